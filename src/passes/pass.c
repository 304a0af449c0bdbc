#include "passes/pass.h"

bool pm_node_is_fill_of(const pm_node *node, double value) {
  return node->primitive == PM_FILL && pm_scalar_cast(node->as.scalar, node->dtype, PM_FLOAT64).f == value;
}

pm_tuple pm_node_viewed_coords(const pm_node *node) {
  return node->primitive == PM_VIEW ? node->as.view.coords : pm_shape_coords(&node->shape);
}

pm_node *pm_node_with_viewed(const pm_node *node, pm_node *source) {
  if (node->primitive != PM_VIEW) return source;
  if (!node->as.view.invertible) return pm_build_view(source, node->shape, node->as.view.coords);
  return pm_build_invertible_view(source, node->shape, node->as.view.coords, node->as.view.inverse);
}

bool pm_node_touches_excluded(const pm_node *node) {
  for (int i = 0; i < node->input_count; i++) {
    if (node->inputs[i]->origin->excluded) return true;
  }
  return node->origin->excluded;
}

pm_relabelling pm_relabelling_identity(const pm_tuple *shape) {
  pm_tuple coords = pm_shape_coords(shape);
  return (pm_relabelling){coords, coords};
}

pm_relabelling pm_relabelling_of(const pm_node *view) {
  return (pm_relabelling){view->as.view.coords, view->as.view.inverse};
}

pm_relabelling pm_relabelling_compose(const pm_relabelling *outer, const pm_relabelling *inner) {
  return (pm_relabelling){pm_tuple_substitute(&inner->coords, &outer->coords),
                          pm_tuple_substitute(&outer->inverse, &inner->inverse)};
}
