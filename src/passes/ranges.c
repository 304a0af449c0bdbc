/* Stored scalars, uniform masks and stored ranges become expressions, which the other passes can reason about. Models
 * keep their positions in such a buffer, and looking those up in a table is then only a slice of it. */
#include "passes/pass.h"

/* Keeps the positions that a range gives, and their differences, within 32 bits. */
enum { LARGEST_POSITION = (1 << 30) - 1 };

static bool is_uniform(const pm_node *constant, int64_t count) {
  int64_t first = pm_scalar_load(constant->dtype, constant->as.data, 0).i;
  for (int64_t i = 1; i < count; i++) {
    if (pm_scalar_load(constant->dtype, constant->as.data, i).i != first) return false;
  }
  return true;
}

static bool are_positions(const int64_t *values, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    if (values[i] < -LARGEST_POSITION || values[i] > LARGEST_POSITION) return false;
  }
  return true;
}

/* The index that gives the elements, if each axis adds a step of its own. Otherwise NULL. */
static const pm_index *as_range(const pm_node *constant, int64_t count) {
  const int64_t *values = constant->as.data;
  if (!are_positions(values, count)) return NULL;
  const pm_index *range = pm_index_constant(constant->region->graph->pool, values[0]);
  int64_t pitch = 1;
  for (int axis = constant->shape.rank - 1; axis >= 0; axis--) {
    const pm_index *extent = constant->shape.at[axis];
    if (extent->constant == 1) continue;
    /* The first `pitch` elements are known to fit, and each later one must be one step from an earlier one. */
    int64_t step = values[pitch] - values[0];
    for (int64_t i = pitch; i < pitch * extent->constant; i++) {
      if (values[i] - values[i - pitch] != step) return NULL;
    }
    range = pm_index_add(range, pm_index_scale(pm_index_coord(axis, extent), step));
    pitch *= extent->constant;
  }
  return range;
}

static pm_node *find_range(void *user, pm_node *node, const pm_node *original) {
  (void)user;
  (void)original;
  if (node->primitive != PM_CONSTANT) return node;
  int64_t count = pm_shape_count(&node->shape, NULL);
  if (count == 0) return node;
  if (count == 1 || ((node->dtype == PM_BOOL || node->dtype == PM_INT64) && is_uniform(node, count))) {
    return pm_build_fill(node->region, node->dtype, node->shape, pm_scalar_load(node->dtype, node->as.data, 0));
  }
  const pm_index *range = node->dtype == PM_INT64 ? as_range(node, count) : NULL;
  return range ? pm_build_index(node->region, node->shape, range) : node;
}

void pm_pass_find_ranges(pm_region *region, pm_arena *scratch) {
  (void)scratch;
  pm_region_rewrite(region, find_range, NULL);
}
