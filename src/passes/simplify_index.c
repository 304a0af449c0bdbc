/* Simplification of integers that are known as expressions of their coordinates: ranges, sizes and int64 fills. */
#include "passes/pass.h"

static bool within(int64_t value, int64_t limit) { return value >= -limit && value <= limit; }

/* Index expressions are meant for positions, whereas int64 data may be of any size and must wrap. Two expressions that
 * pass this test can be combined without overflow. */
static bool is_modest(const pm_index *index) {
  enum { MOST_TERMS = 8, LARGEST_IF_BOUNDED = 1 << 27, LARGEST_IF_UNBOUNDED = 1 << 12 };
  bool bounded = within(index->min, INT32_MAX) && within(index->max, INT32_MAX);
  int64_t limit = bounded ? LARGEST_IF_BOUNDED : LARGEST_IF_UNBOUNDED;
  for (int t = 0; t < index->term_count; t++) {
    const pm_term *term = &index->terms[t];
    if (!within(term->coefficient, limit) || term->factor_count > (bounded ? PM_MAX_FACTORS / 2 : 2)) return false;
  }
  return index->term_count <= MOST_TERMS && within(index->constant, limit);
}

/* NULL unless the node is such an integer. */
static const pm_index *as_index(const pm_node *node) {
  const pm_index *index = node->primitive == PM_INDEX ? node->as.index : NULL;
  if (node->primitive == PM_FILL && node->dtype == PM_INT64) {
    index = pm_index_constant(node->region->graph->pool, node->as.scalar.i);
  }
  return index && is_modest(index) ? index : NULL;
}

static const pm_index *combine(pm_scalar_op op, const pm_index *a, const pm_index *b) {
  /* Here truncating is the same as rounding down. */
  bool divides = a->min >= 0 && b->min > 0;
  switch (op) {
    case PM_OP_NEG: return pm_index_scale(a, -1);
    case PM_OP_ADD: return pm_index_add(a, b);
    case PM_OP_SUB: return pm_index_sub(a, b);
    case PM_OP_MUL: return pm_index_mul(a, b);
    case PM_OP_DIV: return divides ? pm_index_div(a, b) : NULL;
    case PM_OP_REM: return divides ? pm_index_mod(a, b) : NULL;
    case PM_OP_MIN: return pm_index_min(a, b);
    case PM_OP_MAX: return pm_index_max(a, b);
    default: return NULL;
  }
}

static pm_node *decide(pm_node *comparison, const pm_index *a, const pm_index *b) {
  bool differ = pm_index_proves_lt(a, b) || pm_index_proves_lt(b, a), always, never;
  switch (comparison->as.op) {
    case PM_OP_EQ: always = a == b, never = differ; break;
    case PM_OP_NE: always = differ, never = a == b; break;
    case PM_OP_LT: always = pm_index_proves_lt(a, b), never = pm_index_proves_le(b, a); break;
    default: always = pm_index_proves_le(a, b), never = pm_index_proves_lt(b, a); break;
  }
  return always || never ? pm_build_fill_like(comparison, always) : comparison;
}

pm_node *pm_simplify_index_map(pm_node *map) {
  const pm_index *a = as_index(map->inputs[0]), *b = as_index(map->inputs[map->input_count - 1]);
  if (!a || !b) return map;
  if (pm_scalar_op_compares(map->as.op)) return decide(map, a, b);
  const pm_index *result = combine(map->as.op, a, b);
  return result && is_modest(result) ? pm_build_index(map->region, map->shape, result) : map;
}

const pm_index *pm_condition_as_index(pm_node *condition) {
  pm_tuple coords = pm_node_viewed_coords(condition);
  const pm_node *test = pm_node_viewed(condition);
  bool negated = pm_node_is_map(test, PM_OP_NOT) && !test->origin->excluded;
  if (negated) {
    pm_tuple inner = pm_node_viewed_coords(test->inputs[0]);
    coords = pm_tuple_substitute(&inner, &coords);
    test = pm_node_viewed(test->inputs[0]);
  }
  bool strict = pm_node_is_map(test, PM_OP_LT);
  if (!(strict || pm_node_is_map(test, PM_OP_LE)) || test->origin->excluded) return NULL;
  const pm_index *a = as_index(test->inputs[0]), *b = as_index(test->inputs[1]);
  if (!a || !b) return NULL;
  const pm_index *margin = pm_index_substitute(pm_index_offset(pm_index_sub(b, a), strict ? -1 : 0), &coords);
  return negated ? pm_index_offset(pm_index_scale(margin, -1), -1) : margin;
}

pm_node *pm_simplify_bound(pm_node *bound) {
  const pm_index *index = as_index(bound->inputs[0]), *extent = bound->as.bound.extent;
  if (!index) return bound;
  const pm_index *zero = pm_index_constant(index->pool, 0);
  if (bound->as.bound.wraps && pm_index_proves_lt(index, zero)) index = pm_index_add(index, extent);
  if (!pm_index_proves_le(zero, index) || !pm_index_proves_lt(index, extent)) return bound;
  return pm_build_index(bound->region, bound->shape, index);
}

/* Known indices move into the index map. With none left, the gather is a view. */
pm_node *pm_simplify_gather(pm_node *gather) {
  pm_tuple coords = gather->as.gather.coords;
  pm_node *unknown[PM_MAX_AXES];
  int unknown_count = 0, next = 1;
  for (int axis = 0; axis < coords.rank; axis++) {
    if (coords.at[axis]) continue;
    pm_node *indices = gather->inputs[next++];
    coords.at[axis] = as_index(indices);
    if (!coords.at[axis]) unknown[unknown_count++] = indices;
  }
  if (unknown_count == 0) return pm_build_view(gather->inputs[0], gather->shape, coords);
  if (unknown_count == gather->input_count - 1) return gather;
  return pm_build_gather(gather->inputs[0], coords, unknown, unknown_count);
}
