/* Algebraic simplification. Every rule looks at one node and its inputs, and keeps the result exact. */
#include <math.h>

#include "passes/pass.h"

/* The builder has already dropped the axes of extent 1. */
static pm_node *simplify_reduce(pm_node *reduce) {
  pm_node *x = reduce->inputs[0];
  pm_scalar_op op = reduce->as.reduce.op;
  bool repeats_matter = op == PM_OP_ADD || op == PM_OP_MUL;
  if (x->primitive != PM_FILL || repeats_matter) return reduce;
  for (int axis = 0; axis < x->shape.rank; axis++) {
    if (reduce->as.reduce.axes >> axis & 1 && x->shape.at[axis]->min < 1) return reduce;
  }
  return pm_build_fill(reduce->region, reduce->dtype, reduce->shape, x->as.scalar);
}

static bool hides_nothing(pm_node *mask) {
  double neutral = mask->dtype == PM_BOOL ? 1 : 0;
  const pm_node *stored = pm_node_viewed(mask);
  if (stored->primitive != PM_CONSTANT) return pm_node_is_fill_of(mask, neutral);
  for (int64_t i = pm_shape_count(&stored->shape, NULL) - 1; i >= 0; i--) {
    pm_scalar element = pm_scalar_load(stored->dtype, stored->as.data, i);
    if (pm_scalar_cast(element, stored->dtype, PM_FLOAT64).f != neutral) return false;
  }
  return true;
}

/* The keys to keep, if the bias only chooses between 0 and -inf. Otherwise the bias. */
static pm_node *bias_as_mask(pm_node *bias) {
  const pm_node *select = pm_node_viewed(bias);
  if (!pm_node_is_map(select, PM_OP_SELECT) || select->origin->excluded) return bias;
  pm_node *const *inputs = select->inputs;
  if (pm_node_is_fill_of(inputs[1], 0) && pm_node_is_fill_of(inputs[2], -INFINITY)) {
    return pm_node_with_viewed(bias, inputs[0]);
  }
  if (pm_node_is_fill_of(inputs[1], -INFINITY) && pm_node_is_fill_of(inputs[2], 0)) {
    return pm_node_with_viewed(bias, pm_simplify_map(pm_build_unary(PM_OP_NOT, inputs[0])));
  }
  return bias;
}

static bool is_causal(pm_node *mask) {
  pm_tuple coords = pm_shape_coords(&mask->shape);
  return mask->dtype == PM_BOOL &&
         pm_condition_as_index(mask) == pm_index_sub(coords.at[coords.rank - 2], coords.at[coords.rank - 1]);
}

static pm_node *simplify_attention(pm_node *attention) {
  if (!pm_attention_mask(attention)) return attention;
  pm_node *const *inputs = attention->inputs;
  pm_attention_attributes attributes = attention->as.attention;
  pm_node *mask = bias_as_mask(inputs[3]);
  bool causal = is_causal(mask);
  attributes.causal |= causal;
  if (causal || hides_nothing(mask)) mask = NULL;
  if (mask == inputs[3]) return attention;
  return pm_build_limited_attention(inputs, mask, pm_attention_last_keys(attention), &attributes);
}

static pm_node *simplify(void *user, pm_node *node, const pm_node *original) {
  (void)user;
  (void)original;
  if (pm_node_touches_excluded(node)) return node;
  switch (node->primitive) {
    case PM_MAP: return pm_simplify_map(node);
    case PM_REDUCE: return simplify_reduce(node);
    case PM_BOUND: return pm_simplify_bound(node);
    case PM_GATHER:
      node = pm_simplify_gather(node);
      if (node->primitive == PM_GATHER) node = pm_gather_beneath_view(node);
      return node->primitive == PM_GATHER ? pm_select_for_short_gather(node) : node;
    case PM_ATTENTION: return simplify_attention(node);
    default: return node;
  }
}

void pm_pass_simplify(pm_region *region, pm_arena *scratch) {
  (void)scratch;
  pm_region_rewrite(region, simplify, NULL);
}
