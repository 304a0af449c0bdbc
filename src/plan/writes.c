/* A scatter kernel always updates its target where it lies. So each scatter first gets a copy of its own as the target.
 * The fuser then computes the target straight into that copy, or drops the copy, wherever it can. */
#include "graph/rewrite.h"
#include "plan/stages.h"

static pm_node *give_own_target(void *user, pm_node *node, const pm_node *original) {
  (void)user;
  if (original->primitive != PM_SCATTER) return node;
  pm_node *copy = pm_build_unary(PM_OP_CAST, node->inputs[0]);
  return pm_build_scatter(node->as.scatter.op, copy, node->as.scatter.coords, node->inputs[1], node->inputs + 2,
                          node->input_count - 2);
}

void pm_separate_targets(pm_region *region) {
  for (int n = 0; n < region->nodes.count; n++) {
    if (region->nodes.items[n]->primitive != PM_SCATTER) continue;
    pm_region_rewrite(region, give_own_target, NULL);
    return;
  }
}
