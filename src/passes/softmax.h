/* Finds a softmax among the primitives that it was lowered to. */
#ifndef PM_PASSES_SOFTMAX_H
#define PM_PASSES_SOFTMAX_H

#include "passes/pass.h"

/* The nodes that a pattern would replace, once each. Start it as {.arena = arena}. */
typedef struct pm_claims {
  pm_arena *arena;
  pm_node_list nodes;
} pm_claims;

/* Returns the node. */
pm_node *pm_claim(pm_claims *claims, pm_node *node);

static inline bool pm_node_is_float_cast(const pm_node *node) {
  return pm_node_is_map(node, PM_OP_CAST) && pm_dtype_is_float(node->dtype) &&
         pm_dtype_is_float(node->inputs[0]->dtype);
}

typedef struct pm_softmax {
  pm_node *logits; /* not claimed */
  bool guarded;    /* a row of nothing but -inf gives zeros */
} pm_softmax;

/* Whether `node` is a softmax along its last axis, perhaps guarded, and perhaps cast to other floats. Claims are added
 * even when it is not. */
bool pm_match_softmax(pm_node *node, pm_claims *claims, pm_softmax *out_softmax);

#endif
