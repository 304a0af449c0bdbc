#include "cpu/sweep_layout.h"

#include "base/checked.h"

/* Fewer columns than this leave most of a vector idle. */
#define FEW_COLUMNS 8L
/* The outer group is summed term by term, which is accurate only for so many. */
#define MOST_WINDOW_ELEMENTS 256
/* A row this long fills tiles by itself. */
#define LONG_ROW 2048

typedef struct planner {
  pm_cpu_tiling tiling;
  PM_LIST(const pm_index *) indices; /* all that the kernel evaluates, loads first */
  pm_cpu_axes order;
  uint32_t row_axes;
} planner;

static void gather_indices(pm_arena *arena, const pm_kernel *kernel, planner *p) {
  pm_expr_list exprs = pm_kernel_exprs(arena, kernel);
  for (int i = 0; i < exprs.count; i++) {
    const pm_expr *expr = exprs.items[i];
    if (expr->kind == PM_EXPR_LOAD) PM_PUSH(arena, &p->indices, pm_value_offset(expr->value, &expr->coords));
  }
  for (int i = 0; i < exprs.count; i++) {
    const pm_expr *expr = exprs.items[i];
    if (expr->kind == PM_EXPR_INDEX) PM_PUSH(arena, &p->indices, expr->index);
    for (int j = 0; j < expr->guards.count; j++) PM_PUSH(arena, &p->indices, expr->guards.items[j]);
  }
  const pm_part *part = &kernel->parts.items[0];
  for (int i = 0; i < part->stores.count; i++) PM_PUSH(arena, &p->indices, pm_cpu_store_offset(&part->stores.items[i]));
}

/* ---- Splitting axes. A reshape leaves i / n and i % n in an index; with i as two axes, it is linear again. ---- */

static bool divides_coords(const pm_atom *atom) {
  return atom->axes && (atom->kind == PM_ATOM_DIV || atom->kind == PM_ATOM_MOD);
}

static int count_divisions(const pm_index *index) {
  int count = 0;
  for (int i = 0; i < index->term_count; i++) {
    for (int j = 0; j < index->terms[i].factor_count; j++) {
      const pm_atom *atom = index->terms[i].factors[j];
      if (divides_coords(atom)) count += 1 + count_divisions(atom->a);
    }
  }
  return count;
}

static bool saves_divisions(const planner *p, const pm_tuple *coords) {
  int saved = 0;
  for (int i = 0; i < p->indices.count; i++)
    saved += count_divisions(p->indices.items[i]) - count_divisions(pm_index_substitute(p->indices.items[i], coords));
  return saved > 0;
}

/* Gives the axis a new inner axis of extent `inner`, if that is exact and helps. */
static bool try_split(planner *p, int axis, const pm_index *inner) {
  pm_tuple domain = p->tiling.domain;
  if (inner->axes || inner->min < 1 || pm_index_is(inner, 1) || domain.rank == PM_MAX_AXES) return false;
  const pm_index *outer = pm_index_div(domain.at[axis], inner);
  if (pm_index_is(outer, 1) || pm_index_mul(outer, inner) != domain.at[axis]) return false;
  int added = domain.rank;
  pm_tuple coords = {.rank = axis + 1};
  coords.at[axis] = pm_index_add(pm_index_mul(pm_index_coord(axis, outer), inner), pm_index_coord(added, inner));
  if (!saves_divisions(p, &coords)) return false;

  for (int i = 0; i < p->indices.count; i++) p->indices.items[i] = pm_index_substitute(p->indices.items[i], &coords);
  if (!p->tiling.kernel_coords.rank) p->tiling.kernel_coords = pm_shape_coords(&domain);
  p->tiling.kernel_coords = pm_tuple_substitute(&p->tiling.kernel_coords, &coords);
  p->tiling.domain.at[axis] = outer;
  pm_tuple_push(&p->tiling.domain, inner);
  p->row_axes |= (p->row_axes >> axis & 1) << added;
  int place = p->order.count++;
  for (; p->order.at[place - 1] != axis; place--) p->order.at[place] = p->order.at[place - 1];
  p->order.at[place] = added;
  return true;
}

static bool split_for(planner *p, const pm_index *index);

static bool split_for_division(planner *p, const pm_atom *division) {
  for (int i = 0; i < p->order.count; i++) {
    const pm_index *stride = pm_index_stride(division->a, p->order.at[i]);
    if (stride && stride->min > 0 && try_split(p, p->order.at[i], pm_index_div(division->b, stride))) return true;
  }
  return split_for(p, division->a);
}

static bool split_for(planner *p, const pm_index *index) {
  for (int i = 0; i < index->term_count; i++) {
    for (int j = 0; j < index->terms[i].factor_count; j++) {
      const pm_atom *atom = index->terms[i].factors[j];
      if (divides_coords(atom) && split_for_division(p, atom)) return true;
    }
  }
  return false;
}

/* ---- Grouping ---- */

static pm_cpu_axes axes_between(const pm_cpu_axes *axes, int first, int end) {
  pm_cpu_axes some = {0};
  for (int i = first; i < end; i++) some.at[some.count++] = axes->at[i];
  return some;
}

static int64_t example_extent(const planner *p, const pm_cpu_axes *axes) {
  return pm_index_example(pm_cpu_axes_extent(&p->tiling, axes));
}

/* The axes just before `end`: one, or as many as every index crosses evenly. */
static pm_cpu_axes merged_axes(const planner *p, const pm_cpu_axes *axes, int end) {
  for (int first = end - 2; first >= 0; first--) {
    pm_cpu_axes wider = axes_between(axes, first, end);
    for (int i = 0; i < p->indices.count; i++)
      if (!pm_cpu_axes_stride(&p->tiling, &wider, p->indices.items[i])) return axes_between(axes, first + 1, end);
  }
  return axes_between(axes, 0, end);
}

/* Shares out `axes` between the columns and the rows. */
static void choose_columns(planner *p, const pm_cpu_axes *axes) {
  int end = axes->count;
  pm_cpu_axes columns = merged_axes(p, axes, end), next = merged_axes(p, axes, end - columns.count);
  if (example_extent(p, &columns) < FEW_COLUMNS && example_extent(p, &next) >= 2 * FEW_COLUMNS) {
    end -= columns.count;
    columns = next;
  }
  p->tiling.groups[PM_CPU_COLUMNS] = columns;
  for (int i = 0; i < axes->count; i++)
    if (i < end - columns.count || i >= end) pm_cpu_tiling_add(&p->tiling, PM_CPU_ROWS, axes->at[i]);
}

static int64_t example_stride(const pm_index *index, int axis) {
  const pm_index *stride = pm_index_stride(index, axis);
  return stride ? pm_distance(pm_index_example(stride), 0) : INT64_MAX;
}

/* A long row is read once for each pass and written only once, so the order of its first whole load matters most. */
static void follow_loads(const planner *p, pm_cpu_axes *axes) {
  const pm_index *offset = NULL;
  for (int i = 0; i < p->indices.count && !offset; i++) {
    offset = p->indices.items[i];
    for (int j = 0; j < axes->count && offset; j++)
      if (!pm_index_uses_axis(offset, axes->at[j])) offset = NULL;
  }
  for (int i = 1; offset && i < axes->count; i++) {
    int axis = axes->at[i], place = i;
    for (; place > 0 && example_stride(offset, axes->at[place - 1]) < example_stride(offset, axis); place--)
      axes->at[place] = axes->at[place - 1];
    axes->at[place] = axis;
  }
}

static int reduce_innermost(planner *p, const pm_cpu_axes *kept, pm_cpu_axes *reduced) {
  if (example_extent(p, reduced) < LONG_ROW || merged_axes(p, reduced, reduced->count).count == reduced->count) {
    p->tiling.groups[PM_CPU_ROWS] = *kept;
    p->tiling.groups[PM_CPU_COLUMNS] = *reduced;
    return PM_CPU_BY_COLUMN;
  }
  follow_loads(p, reduced);
  choose_columns(p, reduced);
  p->tiling.groups[PM_CPU_OUTER] = *kept;
  return PM_CPU_BY_ROW | PM_CPU_BY_COLUMN;
}

/* Returns the reduced groups. */
static int group_axes(planner *p) {
  pm_cpu_axes kept = {0}, reduced = {0};
  bool innermost_reduced = false;
  for (int i = 0; i < p->order.count; i++) {
    innermost_reduced = p->row_axes >> p->order.at[i] & 1;
    pm_cpu_axes *axes = innermost_reduced ? &reduced : &kept;
    axes->at[axes->count++] = p->order.at[i];
  }
  int64_t row_length = example_extent(p, &reduced);
  bool window = pm_cpu_axes_extent(&p->tiling, &reduced)->max <= MOST_WINDOW_ELEMENTS;
  if (innermost_reduced && (!window || row_length >= 2 * FEW_COLUMNS || example_extent(p, &kept) < row_length))
    return reduce_innermost(p, &kept, &reduced);
  choose_columns(p, &kept);
  pm_cpu_axes *groups = p->tiling.groups;
  bool fills_tiles = innermost_reduced || row_length <= example_extent(p, &groups[PM_CPU_ROWS]);
  pm_cpu_group group = !reduced.count || (window && fills_tiles) ? PM_CPU_OUTER : PM_CPU_ROWS;
  groups[PM_CPU_OUTER] = groups[PM_CPU_ROWS];
  groups[group] = reduced;
  return 1 << group;
}

static void keep_to_slice(planner *p, const pm_cpu_slice *slice) {
  pm_tuple *coords = &p->tiling.kernel_coords;
  p->tiling.domain.at[slice->axis] = pm_index_constant(p->tiling.pool, slice->end - slice->start);
  *coords = pm_shape_coords(&p->tiling.domain);
  coords->at[slice->axis] = pm_index_offset(coords->at[slice->axis], slice->start);
  for (int i = 0; i < p->indices.count; i++) p->indices.items[i] = pm_index_substitute(p->indices.items[i], coords);
}

pm_cpu_sweep_layout pm_cpu_lay_out_sweep(pm_arena *scratch, pm_index_pool *pool, const pm_kernel *kernel,
                                         const pm_cpu_slice *slice) {
  planner p = {.tiling = {.pool = pool, .domain = kernel->parts.items[0].domain}, .row_axes = kernel->row_axes};
  gather_indices(scratch, kernel, &p);
  if (slice) keep_to_slice(&p, slice);
  for (int i = 0; i < p.tiling.domain.rank; i++)
    if (!pm_index_is(p.tiling.domain.at[kernel->order[i]], 1)) p.order.at[p.order.count++] = kernel->order[i];
  for (int i = 0; i < p.indices.count;) i = split_for(&p, p.indices.items[i]) ? 0 : i + 1;
  int reduced = group_axes(&p);
  return (pm_cpu_sweep_layout){p.tiling, reduced};
}
