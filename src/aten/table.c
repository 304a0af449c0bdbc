/* Joins the families into the op table, and applies its rows. */
#include <stdlib.h>
#include <string.h>

#include "aten/lowering.h"

static const pm_aten_op *const families[] = {
    pm_activation_ops, pm_arithmetic_ops, pm_create_ops, pm_index_ops,  pm_math_ops,   pm_norm_ops, pm_product_ops,
    pm_rearrange_ops,  pm_reduce_ops,     pm_resize_ops, pm_scalar_ops, pm_python_ops, pm_view_ops, pm_window_ops,
};

typedef struct entry {
  const char *name;
  const pm_aten_op *op;
  bool in_place;
} entry;
typedef PM_LIST(entry) entry_list;

static void add_entries(pm_arena *arena, entry_list *entries, const pm_aten_op *op, bool is_aten) {
  for (const char *name = op->names; *name; name += strspn(name, " ")) {
    int length = (int)strcspn(name, " "), stem = (int)strcspn(name, ". ");
    if (is_aten) {
      const char *overload = stem == length ? ".default" : pm_format(arena, "%.*s", length - stem, name + stem);
      /* add becomes add_, and __and__ becomes __iand__. */
      const char *in_place = name[1] == '_' ? pm_format(arena, "aten.__i%.*s%s", stem - 2, name + 2, overload)
                                            : pm_format(arena, "aten.%.*s_%s", stem, name, overload);
      PM_PUSH(arena, entries, ((entry){pm_format(arena, "aten.%.*s%s", stem, name, overload), op, false}));
      PM_PUSH(arena, entries, ((entry){in_place, op, true}));
    } else {
      PM_PUSH(arena, entries, ((entry){pm_format(arena, "%.*s", length, name), op, false}));
    }
    name += length;
  }
}

static entry_list list_entries(pm_arena *arena) {
  entry_list entries = {0};
  for (int i = 0; i < PM_COUNT_OF(families); i++) {
    for (const pm_aten_op *op = families[i]; op->names; op++) {
      add_entries(arena, &entries, op, families[i] != pm_python_ops);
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

pm_string_list pm_aten_op_names(pm_arena *arena) {
  entry_list entries = list_entries(arena);
  pm_string_list names = {0};
  for (int i = 0; i < entries.count; i++) {
    if (!entries.items[i].in_place) PM_PUSH(arena, &names, entries.items[i].name);
  }
  if (names.items) qsort(names.items, (size_t)names.count, sizeof *names.items, compare_names);
  return names;
}

bool pm_aten_supports(const pm_aten *aten, const char *op) { return pm_table_find(&aten->ops, op, strlen(op)) != NULL; }

pm_aten_value pm_aten_apply(pm_aten *aten, const char *op, const pm_aten_argument *arguments, int count) {
  const entry *found = pm_table_find(&aten->ops, op, strlen(op));
  if (!found) pm_raise(PM_ERROR_UNSUPPORTED, "%s is not supported", op);
  const pm_aten_op *row = found->op;
  pm_call call = {.aten = aten, .region = aten->region, .pool = aten->region->graph->pool, .variant = row->variant};
  pm_call_bind(&call, row->schema, arguments, count);
  pm_aten_value result = row->lower ? pm_aten_of_node(aten, row->lower(&call)) : row->evaluate(&call);
  if (!found->in_place) return result;

  /* An op such as squeeze_ changes no element, and later calls use the view that it returns. */
  pm_aten_tensor *self = pm_arg_self_tensor(&call);
  if (result.kind == PM_ATEN_TENSOR && result.tensor->base == self->base) return result;
  pm_aten_write(self, pm_value_node(result, "the result"));
  return pm_aten_of_tensor(self);
}
