/* Joins the families into the op table, and applies its rows. */
#include <stdlib.h>
#include <string.h>

#include "aten/formula.h"
#include "aten/indexing.h"

static const pm_aten_op *const families[] = {
    pm_activation_ops, pm_algebra_ops,     pm_assemble_ops,   pm_bin_ops,        pm_composite_ops, pm_layout_ops,
    pm_loss_ops,       pm_transformer_ops, pm_arithmetic_ops, pm_count_ops,      pm_dynamic_ops,   pm_create_ops,
    pm_einsum_ops,     pm_float_ops,       pm_index_ops,      pm_math_ops,       pm_norm_ops,      pm_order_ops,
    pm_package_ops,    pm_scan_ops,        pm_scatter_ops,    pm_product_ops,    pm_rearrange_ops, pm_recurrent_ops,
    pm_reduce_ops,     pm_resize_ops,      pm_sample_ops,     pm_scalar_ops,     pm_python_ops,    pm_slice_ops,
    pm_view_ops,       pm_window_ops,      pm_quantized_ops,  pm_executorch_ops, pm_et_vulkan_ops,
};

typedef struct entry {
  const char *name;
  const pm_aten_op *op;
  enum { AS_LISTED, IN_PLACE, RESTRIDING, COPYING, WITH_OUT } form;
  const struct entry *next; /* WITH_OUT: the op's other overloads */
} entry;
typedef PM_LIST(entry) entry_list;

/* A row also serves its derived forms: add_ and add.out beside add, __iand__ beside __and__, and view_copy beside view.
 */
static void add_forms(pm_arena *arena, entry_list *entries, const pm_aten_op *op, const char *name,
                      const pm_aten_op *family) {
  const char *dot = strchr(name, '.'), *overload = dot ? dot : ".default";
  const char *stem = pm_format(arena, "%.*s", (int)strcspn(name, "."), name);
  const char *in_place =
      strncmp(stem, "__", 2) == 0 ? pm_format(arena, "__i%s", stem + 2) : pm_format(arena, "%s_", stem);
  bool is_view = op->evaluate && (family == pm_view_ops || family == pm_slice_ops || family == pm_layout_ops);
  PM_PUSH(arena, entries, ((entry){pm_format(arena, "aten.%s%s", stem, overload), op, AS_LISTED}));
  PM_PUSH(arena, entries,
          ((entry){pm_format(arena, "aten.%s%s", in_place, overload), op, is_view ? RESTRIDING : IN_PLACE}));
  if (is_view) {
    PM_PUSH(arena, entries, ((entry){pm_format(arena, "aten.%s_copy%s", stem, overload), op, COPYING}));
  } else {
    PM_PUSH(arena, entries, ((entry){pm_format(arena, "aten.%s.out", stem), op, WITH_OUT}));
  }
}

static bool has_full_names(const pm_aten_op *family) {
  return family == pm_python_ops || family == pm_package_ops || family == pm_quantized_ops ||
         family == pm_executorch_ops || family == pm_et_vulkan_ops;
}

static void add_entries(pm_arena *arena, entry_list *entries, const pm_aten_op *op, const pm_aten_op *family) {
  for (const char *at = op->names; *at; at += strspn(at, " ")) {
    const char *name = pm_format(arena, "%.*s", (int)strcspn(at, " "), at);
    if (has_full_names(family)) {
      PM_PUSH(arena, entries, ((entry){name, op, AS_LISTED}));
    } else {
      add_forms(arena, entries, op, name, family);
    }
    at += strlen(name);
  }
}

static entry_list list_entries(pm_arena *arena) {
  entry_list entries = {0};
  for (int i = 0; i < PM_COUNT_OF(families); i++) {
    for (const pm_aten_op *op = families[i]; op->names; op++) {
      add_entries(arena, &entries, op, families[i]);
    }
  }
  return entries;
}

pm_aten *pm_aten_create(pm_arena *arena) {
  pm_aten *aten = PM_NEW(arena, pm_aten);
  aten->arena = arena;
  aten->ops.arena = aten->repacked.arena = aten->repacked_constants.arena = arena;
  entry_list entries = list_entries(arena);
  for (int i = 0; i < entries.count; i++) {
    void **slot = pm_table_slot(&aten->ops, entries.items[i].name, strlen(entries.items[i].name));
    PM_ASSERT(*slot == NULL || entries.items[i].form == WITH_OUT);
    entries.items[i].next = *slot;
    *slot = &entries.items[i];
  }
  return aten;
}

static int compare_names(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

pm_string_list pm_aten_op_names(pm_arena *arena, bool derived) {
  entry_list entries = list_entries(arena);
  pm_string_list names = {0};
  pm_table seen = {.arena = arena};
  for (int i = 0; i < entries.count; i++) {
    void **slot = pm_table_slot(&seen, entries.items[i].name, strlen(entries.items[i].name));
    if (!*slot && (entries.items[i].form != AS_LISTED) == derived) PM_PUSH(arena, &names, entries.items[i].name);
    *slot = &entries.items[i];
  }
  if (names.items) qsort(names.items, (size_t)names.count, sizeof *names.items, compare_names);
  return names;
}

/* The names of out= overloads follow no rule beyond their ending, as in sum.IntList_out, so they share an entry. */
static const entry *find(const pm_aten *aten, const char *op) {
  const char *ending = strrchr(op, '_'), *dot = strrchr(op, '.');
  if (ending && dot && strcmp(ending, "_out") == 0) op = pm_format(aten->arena, "%.*s.out", (int)(dot - op), op);
  return pm_table_find(&aten->ops, op, strlen(op));
}

bool pm_aten_supports(const pm_aten *aten, const char *op) { return find(aten, op) != NULL; }

pm_string_list pm_aten_parameters(const pm_aten *aten, const char *op) {
  const entry *found = find(aten, op);
  if (!found) pm_raise(PM_ERROR_UNSUPPORTED, "%s is not supported", op);
  pm_string_list names = pm_split_commas(aten->arena, found->op->schema);
  for (int i = 0; i < names.count; i++) {
    names.items[i] = pm_format(aten->arena, "%.*s", (int)strcspn(names.items[i], "="), names.items[i]);
  }
  return names;
}

static pm_aten_value copy_of(const pm_aten *aten, pm_aten_value views) {
  if (views.kind == PM_ATEN_TENSOR) return pm_aten_of_node(aten, pm_aten_read(views.tensor));
  pm_aten_value *items = PM_NEW_ARRAY(aten->arena, pm_aten_value, views.count);
  for (int i = 0; i < views.count; i++) items[i] = copy_of(aten, views.items[i]);
  return pm_aten_of_list(items, views.count);
}

/* An in-place form calls its target "self", even where the row calls it "input", as dropout's does. */
static const pm_aten_argument *with_target_first(const pm_aten *aten, const pm_aten_argument *arguments, int count) {
  pm_aten_argument *copy = PM_NEW_ARRAY(aten->arena, pm_aten_argument, count);
  for (int i = 0; i < count; i++) copy[i] = arguments[i];
  if (count > 0 && copy[0].name && strcmp(copy[0].name, "self") == 0) copy[0].name = NULL;
  return copy;
}

static pm_aten_value result_of(const pm_aten_op *row, const pm_call *call) {
  if (row->formula) return pm_formula(call, row->formula);
  if (row->wide_formula) return pm_wide_formula(call, row->wide_formula);
  return row->lower ? pm_aten_of_node(call->aten, row->lower(call)) : row->evaluate(call);
}

static pm_call call_of(pm_aten *aten, const pm_aten_op *row, const pm_aten_argument *arguments, int count) {
  pm_call call = {.aten = aten, .region = aten->region, .pool = aten->region->graph->pool, .variant = row->variant};
  pm_call_bind(&call, row->schema, arguments, count);
  return call;
}

/* The arguments' names choose the overload. An empty `out` takes the result's shape, as a new tensor. */
static pm_aten_value apply_with_out(pm_aten *aten, const entry *overload, const pm_aten_argument *arguments,
                                    int count) {
  const pm_aten_argument *out = count > 0 ? &arguments[--count] : NULL;
  while (overload && !pm_schema_fits(overload->op->schema, arguments, count)) overload = overload->next;
  if (!overload || !out || out->value.kind != PM_ATEN_TENSOR) {
    pm_raise(PM_ERROR_UNSUPPORTED, "this form with out= is not supported");
  }
  pm_aten_tensor *target = out->value.tensor;
  pm_call call = call_of(aten, overload->op, arguments, count);
  if (pm_call_position_of(&call, "dtype") >= 0 && !pm_arg_given(&call, "dtype")) {
    call = pm_call_with(&call, "dtype", (pm_aten_value){PM_ATEN_DTYPE, target->node->dtype});
  }
  pm_node *y = pm_build_cast(pm_value_node(result_of(overload->op, &call), "the result"), target->node->dtype);
  if (pm_aten_is_empty(target->node)) return pm_aten_of_node(aten, y);
  pm_aten_require_rank(target->node, y->shape.rank, y->shape.rank);
  pm_aten_write(target, pm_aten_reshape(y, *pm_aten_shape(target)));
  return out->value;
}

pm_aten_value pm_aten_apply(pm_aten *aten, const char *op, const pm_aten_argument *arguments, int count) {
  const entry *found = find(aten, op);
  if (!found) pm_raise(PM_ERROR_UNSUPPORTED, "%s is not supported", op);
  if (found->form == WITH_OUT) return apply_with_out(aten, found, arguments, count);
  const pm_aten_op *row = found->op;
  if (found->form == IN_PLACE) arguments = with_target_first(aten, arguments, count);
  pm_call call = call_of(aten, row, arguments, count);
  pm_aten_value result = result_of(row, &call);
  /* An op such as squeeze_ or resize_ changes no element, and later calls use the tensor that it returns. */
  if (found->form == AS_LISTED || found->form == RESTRIDING) return result;
  if (found->form == COPYING) return copy_of(aten, result);
  pm_aten_tensor *self = pm_arg_self_tensor(&call);
  if (result.kind == PM_ATEN_TENSOR && result.tensor == self) return result;
  pm_aten_write(self, pm_value_node(result, "the result"));
  return pm_aten_of_tensor(self);
}
