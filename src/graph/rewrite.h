/* The driver of every graph rewrite. */
#ifndef PM_GRAPH_REWRITE_H
#define PM_GRAPH_REWRITE_H

#include "graph/build.h"

/* Sees `node`, a fresh copy of `original` whose inputs are already rewritten. Returns it, or a node of the same type to
 * stand for it. What the rule builds gets the original's origin. The original and its inputs keep their old ids, so
 * tables made before the rewrite still describe them. */
typedef pm_node *(*pm_rewrite_rule)(void *user, pm_node *node, const pm_node *original);

/* Builds the region again, node by node, and then drops dead code. It does not enter the branches of a COND. */
void pm_region_rewrite(pm_region *region, pm_rewrite_rule rule, void *user);

/* Drops the nodes that no result needs, except parameters and measures, and numbers the rest again. */
void pm_region_drop_dead_code(pm_region *region);
/* By node id: whether that would keep the node. */
bool *pm_region_find_live(pm_arena *arena, const pm_region *region);

/* Calls `visit` on every region of the graph, each before the regions inside it. */
void pm_graph_visit_regions(pm_graph *graph, void (*visit)(void *user, pm_region *region), void *user);

#endif
