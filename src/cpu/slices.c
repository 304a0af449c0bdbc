#include "cpu/slices.h"

#include "base/checked.h"
#include "base/table.h"

/* Below this on average, a slice costs more to start than it saves. */
#define LEAST_SLICE_ELEMENTS 1024

/* A guard that holds on one side of a position. */
typedef struct cut {
  int axis; /* -1 for any other guard */
  int64_t position;
  bool holds_after;
} cut;

static cut cut_of(const pm_index *guard) {
  const pm_term *term = guard->terms;
  if (guard->term_count != 1 || term->factor_count != 1 || term->factors[0]->kind != PM_ATOM_COORD) return (cut){-1};
  if (term->coefficient == 1 && guard->constant < 0) return (cut){term->factors[0]->number, -guard->constant, true};
  return term->coefficient == -1 ? (cut){term->factors[0]->number, guard->constant + 1} : (cut){-1};
}

/* The first position after `start` where a guard changes, or else `end`. */
static int64_t next_cut(const pm_expr_list *exprs, int axis, int64_t start, int64_t end) {
  for (int i = 0; i < exprs->count; i++) {
    for (int g = 0; g < exprs->items[i]->guards.count; g++) {
      cut found = cut_of(exprs->items[i]->guards.items[g]);
      if (found.axis == axis && found.position > start && found.position < end) end = found.position;
    }
  }
  return end;
}

static pm_cpu_slice_list slices_along(pm_arena *arena, const pm_expr_list *exprs, int axis, const pm_index *extent) {
  pm_cpu_slice_list slices = {0};
  for (int64_t start = 0, end; pm_index_is_constant(extent) && start < extent->constant; start = end) {
    if (slices.count == PM_CPU_MOST_SLICES) return (pm_cpu_slice_list){0};
    end = next_cut(exprs, axis, start, extent->constant);
    PM_PUSH(arena, &slices, ((pm_cpu_slice){NULL, axis, start, end}));
  }
  return slices;
}

/* Drops the guards that hold throughout the slice. Returns false if one fails there. */
static bool settle_guards(pm_arena *arena, const pm_cpu_slice *slice, pm_guard_list *guards) {
  pm_guard_list open = {0};
  for (int i = 0; i < guards->count; i++) {
    cut found = cut_of(guards->items[i]);
    if (found.axis != slice->axis) {
      PM_PUSH(arena, &open, guards->items[i]);
    } else if (found.holds_after != (slice->start >= found.position)) {
      return false;
    }
  }
  *guards = open;
  return true;
}

static const pm_expr *within(pm_table *done, const pm_cpu_slice *slice, const pm_expr *expr) {
  if (!(expr->axes >> slice->axis & 1) && !expr->guards.count) return expr;
  void **slot = pm_table_slot(done, (const void *)&expr, sizeof(void *));
  if (*slot) return *slot;
  pm_expr made = *expr;
  if (!settle_guards(done->arena, slice, &made.guards)) made = (pm_expr){PM_EXPR_SCALAR, expr->dtype};
  if (made.kind == PM_EXPR_GUARDS && !made.guards.count) made = (pm_expr){PM_EXPR_SCALAR, PM_BOOL, .scalar.i = 1};
  if (made.kind == PM_EXPR_OP && made.op == PM_OP_SELECT && made.args[0]->kind == PM_EXPR_GUARDS) {
    const pm_expr *condition = within(done, slice, made.args[0]);
    if (condition->kind == PM_EXPR_SCALAR)
      return *slot = (void *)within(done, slice, made.args[condition->scalar.i ? 1 : 2]);
  }
  for (int i = 0; i < made.arg_count; i++) made.args[i] = within(done, slice, made.args[i]);
  return *slot = pm_arena_copy(done->arena, &made, sizeof made);
}

static const pm_kernel *kernel_within(pm_arena *arena, const pm_cpu_slice *slice, const pm_kernel *whole) {
  pm_table done = {.arena = arena};
  pm_kernel *kernel = pm_arena_copy(arena, whole, sizeof *whole);
  pm_part *part = kernel->parts.items = pm_arena_copy(arena, whole->parts.items, sizeof *part);
  part->stores.items = pm_arena_copy(arena, part->stores.items, (size_t)part->stores.count * sizeof(pm_store));
  for (int i = 0; i < part->stores.count; i++)
    part->stores.items[i].expr = within(&done, slice, part->stores.items[i].expr);
  return kernel;
}

pm_cpu_slice_list pm_cpu_slice_map(pm_arena *arena, const pm_kernel *kernel) {
  const pm_tuple *domain = &kernel->parts.items[0].domain;
  pm_cpu_slice_list most = {0};
  if (kernel->kind != PM_KERNEL_MAP || !domain->rank) return most;
  int64_t elements = pm_index_example(pm_shape_elements(domain->at[0]->pool, domain));
  if (elements < LEAST_SLICE_ELEMENTS) return most;
  pm_expr_list exprs = pm_kernel_exprs(arena, kernel);
  for (int axis = 0; axis < domain->rank; axis++) {
    pm_cpu_slice_list slices = slices_along(arena, &exprs, axis, domain->at[axis]);
    if (slices.count > pm_max(most.count, 1) && elements / slices.count >= LEAST_SLICE_ELEMENTS) most = slices;
  }
  for (int i = 0; i < most.count; i++) most.items[i].kernel = kernel_within(arena, &most.items[i], kernel);
  return most;
}
