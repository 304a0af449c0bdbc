/* A gather's source is always stored. Where there are few positions to choose from, selecting among them is not. */
#include "passes/pass.h"

static pm_node *at_position(const pm_node *gather, int axis, const pm_index *position) {
  pm_tuple coords = gather->as.gather.coords;
  coords.at[axis] = position;
  return pm_build_view(gather->inputs[0], gather->shape, coords);
}

pm_node *pm_select_for_short_gather(pm_node *gather) {
  enum { MOST_POSITIONS = 4 };
  pm_primitive source = pm_node_viewed(gather->inputs[0])->primitive;
  if (gather->input_count != 2 || (source != PM_MAP && source != PM_CONCAT)) return gather;
  int axis = 0;
  while (gather->as.gather.coords.at[axis]) axis++;
  const pm_index *extent = gather->inputs[0]->shape.at[axis];
  /* With a single position, the indices would go unchecked. */
  if (!pm_index_is_constant(extent) || extent->constant < 2 || extent->constant > MOST_POSITIONS) return gather;

  pm_node *chosen = at_position(gather, axis, pm_index_constant(extent->pool, 0));
  for (int i = 1; i < extent->constant; i++) {
    const pm_index *position = pm_index_constant(extent->pool, i);
    pm_node *wanted =
        pm_build_binary(PM_OP_EQ, gather->inputs[1], pm_build_index(gather->region, gather->shape, position));
    chosen = pm_build_select(wanted, at_position(gather, axis, position), chosen);
  }
  return chosen;
}
