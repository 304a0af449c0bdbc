/* A gather's source is always stored. A view of a cache would be copied for the sake of a few rows. */
#include "passes/pass.h"

/* `coord` is in terms of the coordinates of the gather's source. Returns it for each element of the result, or NULL
 * unless it moves evenly with the indices. */
static pm_node *compute_coord(pm_node *gather, const pm_index *coord) {
  pm_tuple known = gather->as.gather.coords;
  pm_node *sum = NULL;
  for (int axis = 0, next = 1; axis < known.rank; axis++) {
    if (known.at[axis]) continue;
    known.at[axis] = pm_index_constant(coord->pool, 0);
    pm_node *term = gather->inputs[next++];
    if (!(coord->axes >> axis & 1)) continue;
    const pm_index *stride = pm_index_stride(coord, axis);
    if (!stride) return NULL;
    if (!pm_index_is(stride, 1))
      term = pm_build_binary(PM_OP_MUL, term, pm_build_index(gather->region, gather->shape, stride));
    sum = sum ? pm_build_binary(PM_OP_ADD, sum, term) : term;
  }
  const pm_index *start = pm_index_substitute(coord, &known);
  if (pm_index_is(start, 0)) return sum;
  return pm_build_binary(PM_OP_ADD, sum, pm_build_index(gather->region, gather->shape, start));
}

pm_node *pm_gather_beneath_view(pm_node *gather) {
  const pm_node *view = gather->inputs[0];
  pm_node *source = pm_node_viewed(gather->inputs[0]);
  bool is_stored =
      source->primitive == PM_PARAMETER || source->primitive == PM_STATE || source->primitive == PM_SCATTER;
  if (source == view || !is_stored) return gather;
  pm_tuple coords = view->as.view.coords;
  uint32_t indexed = 0;
  for (int axis = 0; axis < view->shape.rank; axis++) {
    if (gather->as.gather.coords.at[axis]) continue;
    /* A bad index reads position 0, which has to exist. */
    if (view->shape.at[axis]->min < 1) return gather;
    indexed |= 1U << axis;
  }
  /* An index that the view ignores would go unchecked. */
  if (indexed & ~pm_tuple_axes(&coords)) return gather;

  pm_node *indices[PM_MAX_AXES];
  int count = 0;
  for (int axis = 0; axis < coords.rank; axis++) {
    if (!(coords.at[axis]->axes & indexed)) {
      coords.at[axis] = pm_index_substitute(coords.at[axis], &gather->as.gather.coords);
      continue;
    }
    indices[count] = compute_coord(gather, coords.at[axis]);
    if (!indices[count++]) return gather;
    coords.at[axis] = NULL;
  }
  return pm_build_gather(source, coords, indices, count);
}
