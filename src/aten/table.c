/* Joins the families into the op table, and applies its rows. */
#include <stdlib.h>
#include <string.h>

#include "aten/formula.h"

static const pm_aten_op *const families[] = {
    pm_activation_ops, pm_algebra_ops,   pm_assemble_ops, pm_composite_ops, pm_loss_ops,    pm_transformer_ops,
    pm_arithmetic_ops, pm_count_ops,     pm_create_ops,   pm_einsum_ops,    pm_float_ops,   pm_index_ops,
    pm_math_ops,       pm_norm_ops,      pm_order_ops,    pm_scan_ops,      pm_scatter_ops, pm_product_ops,
    pm_rearrange_ops,  pm_recurrent_ops, pm_reduce_ops,   pm_resize_ops,    pm_sample_ops,  pm_scalar_ops,
    pm_python_ops,     pm_slice_ops,     pm_view_ops,     pm_window_ops,
};

typedef struct entry {
  const char *name;
  const pm_aten_op *op;
  enum { AS_LISTED, IN_PLACE, COPYING } form;
} entry;
typedef PM_LIST(entry) entry_list;

/* A row also serves its derived forms: add_ beside add, __iand__ beside __and__, and view_copy beside view. */
static void add_forms(pm_arena *arena, entry_list *entries, const pm_aten_op *op, const char *name, bool is_view) {
  const char *dot = strchr(name, '.'), *overload = dot ? dot : ".default";
  const char *stem = pm_format(arena, "%.*s", (int)strcspn(name, "."), name);
  const char *in_place =
      strncmp(stem, "__", 2) == 0 ? pm_format(arena, "__i%s", stem + 2) : pm_format(arena, "%s_", stem);
  PM_PUSH(arena, entries, ((entry){pm_format(arena, "aten.%s%s", stem, overload), op, AS_LISTED}));
  PM_PUSH(arena, entries, ((entry){pm_format(arena, "aten.%s%s", in_place, overload), op, IN_PLACE}));
  if (is_view) PM_PUSH(arena, entries, ((entry){pm_format(arena, "aten.%s_copy%s", stem, overload), op, COPYING}));
}

static void add_entries(pm_arena *arena, entry_list *entries, const pm_aten_op *op, const pm_aten_op *family) {
  for (const char *at = op->names; *at; at += strspn(at, " ")) {
    const char *name = pm_format(arena, "%.*s", (int)strcspn(at, " "), at);
    if (family == pm_python_ops) {
      PM_PUSH(arena, entries, ((entry){name, op, AS_LISTED}));
    } else {
      add_forms(arena, entries, op, name, op->evaluate && (family == pm_view_ops || family == pm_slice_ops));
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
  aten->ops.arena = arena;
  entry_list entries = list_entries(arena);
  for (int i = 0; i < entries.count; i++) {
    void **slot = pm_table_slot(&aten->ops, entries.items[i].name, strlen(entries.items[i].name));
    PM_ASSERT(*slot == NULL);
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
  for (int i = 0; i < entries.count; i++) {
    if ((entries.items[i].form != AS_LISTED) == derived) PM_PUSH(arena, &names, entries.items[i].name);
  }
  if (names.items) qsort(names.items, (size_t)names.count, sizeof *names.items, compare_names);
  return names;
}

bool pm_aten_supports(const pm_aten *aten, const char *op) { return pm_table_find(&aten->ops, op, strlen(op)) != NULL; }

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

pm_aten_value pm_aten_apply(pm_aten *aten, const char *op, const pm_aten_argument *arguments, int count) {
  const entry *found = pm_table_find(&aten->ops, op, strlen(op));
  if (!found) pm_raise(PM_ERROR_UNSUPPORTED, "%s is not supported", op);
  const pm_aten_op *row = found->op;
  pm_call call = {.aten = aten, .region = aten->region, .pool = aten->region->graph->pool, .variant = row->variant};
  if (found->form == IN_PLACE) arguments = with_target_first(aten, arguments, count);
  pm_call_bind(&call, row->schema, arguments, count);
  pm_aten_value result = result_of(row, &call);
  if (found->form == AS_LISTED) return result;
  if (found->form == COPYING) return copy_of(aten, result);

  /* An op such as squeeze_ changes no element, and later calls use the view that it returns. */
  pm_aten_tensor *self = pm_arg_self_tensor(&call);
  if (result.kind == PM_ATEN_TENSOR && result.tensor->base == self->base) return result;
  pm_aten_write(self, pm_value_node(result, "the result"));
  return pm_aten_of_tensor(self);
}
