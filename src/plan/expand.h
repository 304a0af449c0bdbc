/* Writes the nodes that a back end has no single kernel for as several simpler ones. Sizes stay symbolic. */
#ifndef PM_PLAN_EXPAND_H
#define PM_PLAN_EXPAND_H

#include "graph/build.h"
#include "plan/backend.h"

bool pm_node_needs_expanding(const pm_segment *segment, const pm_node *node);
/* Builds what stands for the node, none of which needs expanding. That is the node itself if it doesn't. */
pm_node *pm_expand_node(const pm_segment *segment, pm_node *node);
void pm_expand_region(const pm_segment *segment);

/* A segment whose only result is a copy of the node. Its inputs are parameters, except for those that cost nothing. */
pm_segment pm_segment_of_node(pm_arena *arena, const pm_backend *backend, const pm_plan_options *options,
                              const pm_node *node);

/* ---- The expansions, each after its test ---- */

bool pm_row_is_long(const pm_segment *segment, const pm_node *reduce_or_scan);
pm_node *pm_expand_reduce(const pm_segment *segment, pm_node *node);
pm_node *pm_expand_scan(const pm_segment *segment, pm_node *node);

bool pm_sort_needs_other_runs(const pm_segment *segment, const pm_node *node);
pm_node *pm_expand_sort(const pm_segment *segment, pm_node *node);

bool pm_product_is_plain(const pm_segment *segment, const pm_node *matmul_conv_or_attention);
pm_node *pm_expand_matmul(const pm_segment *segment, pm_node *node);
pm_node *pm_expand_conv(const pm_segment *segment, pm_node *node);
pm_node *pm_expand_attention(const pm_segment *segment, pm_node *node);

bool pm_scatter_needs_order(const pm_segment *segment, const pm_node *node);
pm_node *pm_expand_scatter(const pm_segment *segment, pm_node *node);

/* ---- Shared by the expansions ---- */

/* Stages are added until they cover this length, where a size has no lower limit of its own. */
#define PM_LONGEST_ROW (INT64_C(1) << 31)

pm_tuple pm_tuple_with(const pm_tuple *tuple, int place, const pm_index *item);
/* Half and bfloat16 as fp32, in which their sums are kept. */
pm_node *pm_widen_halves(pm_node *x);

#endif
