#include "aten/storage.h"

#include "aten/compose.h"

typedef struct update {
  pm_scalar_op op;
  pm_tuple coords;
  pm_node *values;
  pm_node *by_axis[PM_MAX_AXES]; /* the indices, where a coordinate is NULL */
} update;

static update update_of(pm_scalar_op op, pm_tuple coords, pm_node *values, pm_node *const *indices) {
  update made = {op, coords, values};
  for (int axis = 0; axis < coords.rank; axis++) {
    if (!coords.at[axis]) made.by_axis[axis] = *indices++;
  }
  return made;
}

static pm_node *apply(const update *change, pm_node *target) {
  pm_node *indices[PM_MAX_AXES];
  int count = 0;
  for (int axis = 0; axis < change->coords.rank; axis++) {
    if (change->by_axis[axis]) indices[count++] = change->by_axis[axis];
  }
  return pm_build_scatter(change->op, target, change->coords, change->values, indices, count);
}

/* ---- An update of a view, as an update of its source ---- */

static bool needs_indices(const update *change, uint32_t axes) {
  for (int axis = 0; axis < change->coords.rank; axis++) {
    if (change->by_axis[axis] && (axes >> axis & 1)) return true;
  }
  return false;
}

static pm_node *compute_index(const update *change, const pm_index *index);

static pm_node *compute_atom(const update *change, pm_index_pool *pool, const pm_atom *atom) {
  if (!needs_indices(change, atom->axes)) return compute_index(change, pm_index_of_atom(pool, atom));
  if (atom->kind == PM_ATOM_COORD) return change->by_axis[atom->number];
  pm_node *a = compute_index(change, atom->a), *b = compute_index(change, atom->b);
  if (atom->kind == PM_ATOM_MIN || atom->kind == PM_ATOM_MAX) {
    return pm_build_binary(atom->kind == PM_ATOM_MIN ? PM_OP_MIN : PM_OP_MAX, a, b);
  }
  /* The scalar ops round towards zero, and index expressions down. */
  pm_node *rest = pm_build_binary(PM_OP_REM, a, b);
  if (atom->a->min < 0) rest = pm_build_binary(PM_OP_REM, pm_aten_add(rest, b), b);
  return atom->kind == PM_ATOM_MOD ? rest : pm_aten_div(pm_aten_sub(a, rest), b);
}

/* An expression over the coordinates of the update's target, for each of its values. */
static pm_node *compute_index(const update *change, const pm_index *index) {
  pm_region *region = change->values->region;
  if (!needs_indices(change, index->axes)) {
    return pm_build_index(region, change->values->shape, pm_index_substitute(index, &change->coords));
  }
  pm_node *sum = pm_build_index(region, change->values->shape, pm_index_constant(index->pool, index->constant));
  for (const pm_term *term = index->terms; term < index->terms + index->term_count; term++) {
    pm_node *product = pm_build_index(region, sum->shape, pm_index_constant(index->pool, term->coefficient));
    for (int f = 0; f < term->factor_count; f++) {
      product = pm_aten_mul(product, compute_atom(change, index->pool, term->factors[f]));
    }
    sum = pm_aten_add(sum, product);
  }
  return sum;
}

static update through_view(const update *change, const pm_tuple *view) {
  update moved = {change->op, {.rank = view->rank}, change->values};
  for (int axis = 0; axis < view->rank; axis++) {
    if (needs_indices(change, view->at[axis]->axes)) {
      moved.by_axis[axis] = compute_index(change, view->at[axis]);
    } else {
      moved.coords.at[axis] = pm_index_substitute(view->at[axis], &change->coords);
    }
  }
  return moved;
}

/* Where the values are what a scatter made of the very elements that they replace, that scatter is the whole change. */
static bool unwrap(update *change, const pm_node *whole) {
  const pm_node *part = change->values, *inner = pm_node_viewed(change->values);
  if (change->op != PM_OP_REPLACE || needs_indices(change, ~0U) || inner->primitive != PM_SCATTER) return false;
  const pm_node *old = inner->inputs[0];
  bool same_count =
      pm_shape_elements(pm_pool_of(part), &part->shape) == pm_shape_elements(pm_pool_of(part), &old->shape);
  if (old->primitive != PM_VIEW || old->inputs[0] != whole || !same_count) return false;
  pm_tuple read_at =
      part == inner ? old->as.view.coords : pm_tuple_substitute(&old->as.view.coords, &part->as.view.coords);
  if (!pm_tuple_equal(&read_at, &change->coords)) return false;
  update nested = update_of(inner->as.scatter.op, inner->as.scatter.coords, inner->inputs[1], inner->inputs + 2);
  *change = through_view(&nested, &old->as.view.coords);
  return true;
}

/* ---- Scatters ---- */

bool pm_aten_may_outlive_call(const pm_node *node) {
  while (node->primitive == PM_VIEW || node->primitive == PM_SCATTER) node = node->inputs[0];
  return node->primitive == PM_CONSTANT || node->primitive == PM_PARAMETER || node->primitive == PM_STATE;
}

static pm_node *scatter_into(update change, pm_node *target) {
  if (target->primitive == PM_VIEW && target->as.view.invertible && pm_aten_may_outlive_call(target)) {
    pm_node *source = scatter_into(through_view(&change, &target->as.view.coords), target->inputs[0]);
    return pm_build_invertible_view(source, target->shape, target->as.view.coords, target->as.view.inverse);
  }
  while (unwrap(&change, target)) {
  }
  return apply(&change, target);
}

pm_node *pm_aten_scatter(pm_scalar_op op, pm_node *target, pm_tuple coords, pm_node *updates, pm_node *const *indices,
                         int index_count) {
  int missing = 0;
  for (int axis = 0; axis < coords.rank; axis++) missing += !coords.at[axis];
  PM_ASSERT(missing == index_count);
  return scatter_into(update_of(op, coords, updates, indices), target);
}

pm_node *pm_aten_scatter_part(pm_node *whole, pm_tuple coords, pm_node *part) {
  if (!pm_aten_may_outlive_call(whole)) return NULL;
  const pm_index *written = pm_shape_elements(pm_pool_of(part), &part->shape);
  bool is_most = pm_index_proves_lt(pm_shape_elements(pm_pool_of(whole), &whole->shape), pm_index_scale(written, 2));
  if (is_most && pm_node_viewed(part)->primitive != PM_SCATTER) return NULL;
  return scatter_into((update){PM_OP_REPLACE, coords, part}, whole);
}

pm_node *pm_aten_scatter_slab(pm_node *condition, pm_node *slab, pm_node *whole) {
  const pm_node *test = pm_node_viewed(condition);
  if (test->primitive != PM_MAP || test->as.op != PM_OP_EQ) return NULL;
  if (test->inputs[1]->primitive != PM_FILL || test->inputs[1]->dtype != PM_INT64) return NULL;
  /* Along an axis of extent 1 the positions are a fill, and the slab is everything. */
  if (test->inputs[0]->primitive == PM_FILL) {
    return test->inputs[0]->as.scalar.i == test->inputs[1]->as.scalar.i ? slab : NULL;
  }
  if (test->inputs[0]->primitive != PM_INDEX) return NULL;
  const pm_index *tested = test->inputs[0]->as.index;
  if (test != condition) tested = pm_index_substitute(tested, &condition->as.view.coords);
  const pm_atom *coord = pm_index_as_atom(tested);
  int64_t position = test->inputs[1]->as.scalar.i;
  if (!coord || coord->kind != PM_ATOM_COORD || position < 0 || position >= coord->a->min) return NULL;
  const pm_index *start = pm_index_constant(tested->pool, position);
  pm_node *part = pm_build_slice(slab, coord->number, start, pm_index_constant(tested->pool, 1), 1);
  pm_tuple coords = pm_shape_coords(&part->shape);
  coords.at[coord->number] = start;
  return pm_aten_scatter_part(whole, coords, part);
}
