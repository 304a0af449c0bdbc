/* add(reshape(product), x) becomes reshape(add(product, unreshape(x))). A kernel then computes and stores in one shape,
 * and views are left only in loads. */
#include "graph/rewrite.h"
#include "plan/groups.h"
#include "plan/stages.h"

typedef struct sinker {
  pm_arena *scratch;
  PM_LIST(int) newest_anchor; /* by node id: the last anchor that it depends on, or -1 */
} sinker;

static void catch_up(sinker *self, const pm_region *region) {
  while (self->newest_anchor.count < region->nodes.count) {
    const pm_node *node = region->nodes.items[self->newest_anchor.count];
    int newest = pm_node_is_anchor(node) ? node->id : -1;
    for (int i = 0; i < node->input_count; i++) {
      int through = self->newest_anchor.items[node->inputs[i]->id];
      if (through > newest) newest = through;
    }
    PM_PUSH(self->scratch, &self->newest_anchor, newest);
  }
}

/* The invertible view that all of the map's newest inputs go through, or NULL. */
static pm_node *view_to_sink(const sinker *self, const pm_node *map) {
  int newest = self->newest_anchor.items[map->id];
  pm_node *chosen = NULL;
  for (int i = 0; newest >= 0 && i < map->input_count; i++) {
    pm_node *input = map->inputs[i];
    if (self->newest_anchor.items[input->id] != newest) continue;
    if (input->primitive != PM_VIEW || !input->as.view.invertible) return NULL;
    if (chosen && !pm_tuple_equal(&chosen->as.view.coords, &input->as.view.coords)) return NULL;
    chosen = input;
  }
  return chosen;
}

static pm_node *sink(void *user, pm_node *node, const pm_node *original) {
  sinker *self = user;
  /* A cast to the same dtype is there to keep two views apart. */
  if (original->primitive != PM_MAP || (node->as.op == PM_OP_CAST && node->dtype == node->inputs[0]->dtype))
    return node;
  catch_up(self, node->region);
  const pm_node *view = view_to_sink(self, node);
  if (!view) return node;
  const pm_tuple *coords = &view->as.view.coords, *inverse = &view->as.view.inverse, *shape = &view->inputs[0]->shape;
  pm_node *inputs[3];
  for (int i = 0; i < node->input_count; i++) {
    pm_node *input = node->inputs[i];
    bool same_view = input->primitive == PM_VIEW && pm_tuple_equal(&input->as.view.coords, coords) &&
                     pm_tuple_equal(&input->inputs[0]->shape, shape);
    inputs[i] = same_view ? input->inputs[0] : pm_build_invertible_view(input, *shape, *inverse, *coords);
  }
  return pm_build_invertible_view(pm_build_copy(node->region, node, inputs), node->shape, *coords, *inverse);
}

void pm_sink_views(pm_region *region) {
  sinker self = {.scratch = pm_arena_child(region->graph->arena)};
  pm_region_rewrite(region, sink, &self);
  pm_arena_destroy(self.scratch);
}
