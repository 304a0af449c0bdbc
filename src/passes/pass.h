/* The passes that passes.c lists, and the questions about nodes that several of them ask. */
#ifndef PM_PASSES_PASS_H
#define PM_PASSES_PASS_H

#include "graph/rewrite.h"

/* Each rewrites one region. `scratch` goes when the pass ends. */
void pm_pass_simplify(pm_region *region, pm_arena *scratch);
void pm_pass_merge_common(pm_region *region, pm_arena *scratch);
void pm_pass_recognise_attention(pm_region *region, pm_arena *scratch);
void pm_pass_find_last_keys(pm_region *region, pm_arena *scratch);
void pm_pass_keep_quantized_weights(pm_region *region, pm_arena *scratch);
void pm_pass_fold_constants(pm_region *region, pm_arena *scratch);
void pm_pass_fold_batch_norm(pm_region *region, pm_arena *scratch);
void pm_pass_find_ranges(pm_region *region, pm_arena *scratch);

/* Parts of pm_pass_simplify. Each returns a simpler node, or the one that it was given. */
pm_node *pm_simplify_map(pm_node *map);
/* Integer arithmetic and comparisons on ranges. */
pm_node *pm_simplify_index_map(pm_node *map);
pm_node *pm_simplify_bound(pm_node *bound);
pm_node *pm_simplify_gather(pm_node *gather);
pm_node *pm_gather_beneath_view(pm_node *gather);
pm_node *pm_select_for_short_gather(pm_node *gather);
/* For a bool that compares ranges: an index that is at least 0 exactly where it is true. Otherwise NULL. */
const pm_index *pm_condition_as_index(pm_node *condition);

static inline bool pm_node_is_map(const pm_node *node, pm_scalar_op op) {
  return node->primitive == PM_MAP && node->as.op == op;
}

/* Whether the node may be computed inside its readers' loads, and so reads that input only where they read it. */
bool pm_node_is_lazy_in(const pm_node *node, int input);
/* Either zero counts as 0, and true as 1. */
bool pm_node_is_fill_of(const pm_node *node, double value);
/* Where each element lies in pm_node_viewed(node). */
pm_tuple pm_node_viewed_coords(const pm_node *node);
/* What `node` would be if `source`, of any dtype, stood in for pm_node_viewed(node). */
pm_node *pm_node_with_viewed(const pm_node *node, pm_node *source);
/* Whether the node or one of its inputs is kept off the GPU. */
bool pm_node_touches_excluded(const pm_node *node);

/* The index maps, both ways, between two tensors that hold the same elements. */
typedef struct pm_relabelling {
  pm_tuple coords;  /* the source's coordinates, in terms of the view's */
  pm_tuple inverse; /* the view's, in terms of the source's */
} pm_relabelling;

pm_relabelling pm_relabelling_identity(const pm_tuple *shape);
/* `view` is an invertible VIEW. */
pm_relabelling pm_relabelling_of(const pm_node *view);
/* The one view that `outer` makes of the view `inner`. */
pm_relabelling pm_relabelling_compose(const pm_relabelling *outer, const pm_relabelling *inner);

#endif
