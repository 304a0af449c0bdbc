/* A convolution or product with stored weights, followed by arithmetic with a constant for each output channel, becomes
 * one with scaled weights and a single bias. This pass only writes the formulas; constant folding computes them. */
#include <math.h>

#include "passes/pass.h"

/* A node that is `product * scale + shift`, seen through `view`, where nothing else uses the steps on the way. */
typedef struct chain {
  pm_node *product;
  pm_node *scale, *shift; /* [channels], or NULL */
  pm_relabelling view;
  double largest_scale; /* a bound on its magnitudes */
} chain;

typedef struct folding {
  pm_arena *scratch;
  const int *uses;
  const chain **chains; /* by original id; only those that may go on */
} folding;

static bool is_stored(pm_node *node) {
  pm_tuple coords = pm_node_viewed_coords(node);
  return pm_node_viewed(node)->primitive == PM_CONSTANT && !pm_tuple_has_symbols(&coords);
}

static int channel_axis(const pm_node *product) { return product->primitive == PM_CONV ? 1 : product->shape.rank - 1; }

static pm_node *spread(pm_node *vector, pm_tuple shape, int axis) {
  return pm_build_view(vector, shape, (pm_tuple){1, {pm_index_coord(axis, shape.at[axis])}});
}

/* The operand as a vector, if it is stored and varies with the product's channel alone. Otherwise NULL. */
static pm_node *per_channel(const chain *from, pm_node *operand) {
  pm_node *source = pm_node_viewed(operand);
  if (source->primitive != PM_CONSTANT) return NULL;
  int axis = channel_axis(from->product);
  const pm_index *channels = from->product->shape.at[axis];
  pm_tuple coords = pm_node_viewed_coords(operand);
  coords = pm_tuple_substitute(&coords, &from->view.inverse);
  if (pm_tuple_axes(&coords) != 1U << axis || pm_tuple_has_symbols(&coords)) return NULL;
  pm_tuple to_vector = {.rank = axis + 1};
  to_vector.at[axis] = pm_index_coord(0, channels);
  return pm_build_view(source, (pm_tuple){1, {channels}}, pm_tuple_substitute(&coords, &to_vector));
}

static pm_node *combine(pm_scalar_op op, pm_node *so_far, double if_none, pm_node *vector) {
  if (!so_far && (op == PM_OP_ADD || op == PM_OP_MUL)) return vector;
  return pm_build_binary(op, so_far ? so_far : pm_build_fill_like(vector, if_none), vector);
}

/* A load may store the scaled weights in half, whose range is narrow. A few tiny scales among larger ones do no harm,
 * since their channels are tiny too. It updates the chain's `largest_scale`. */
static bool keeps_weights_in_range(chain *grown, pm_scalar_op op, const pm_node *constant) {
  const double tiny = 0x1p-8, huge = 0x1p12, so_far = grown->largest_scale;
  int64_t count = pm_shape_count(&constant->shape, NULL), tiny_count = 0;
  grown->largest_scale = 0;
  for (int64_t i = 0; i < count; i++) {
    double element = fabs(pm_scalar_load(constant->dtype, constant->as.data, i).f);
    double scale = op == PM_OP_DIV ? so_far / element : so_far * element;
    grown->largest_scale = fmax(grown->largest_scale, scale);
    tiny_count += scale < tiny;
  }
  return grown->largest_scale <= huge && tiny_count <= count / 2;
}

/* Takes in `map`, whose input number `side` is the chain's end. */
static bool extend_by_map(chain *grown, const pm_node *map, int side) {
  pm_scalar_op op = map->as.op;
  bool scales = op == PM_OP_MUL || (op == PM_OP_DIV && side == 0);
  bool shifts = op == PM_OP_ADD || (op == PM_OP_SUB && side == 0);
  pm_node *vector = scales || shifts ? per_channel(grown, map->inputs[1 - side]) : NULL;
  if (!vector || (scales && !keeps_weights_in_range(grown, op, pm_node_viewed(vector)))) return false;
  if (scales) grown->scale = combine(op, grown->scale, 1, vector);
  if (shifts || grown->shift) grown->shift = combine(op, grown->shift, 0, vector);
  return true;
}

static bool find_chain(const folding *state, pm_node *node, const pm_node *original, chain *out_chain) {
  if (original->primitive == PM_CONV || original->primitive == PM_MATMUL) {
    *out_chain = (chain){.product = node, .view = pm_relabelling_identity(&node->shape), .largest_scale = 1};
    /* Scaled weights could underflow in half. */
    return pm_dtype_is_float(node->dtype) && node->dtype != PM_FLOAT16 && is_stored(node->inputs[1]);
  }
  for (int side = 0; side < original->input_count; side++) {
    const chain *before = state->chains[original->inputs[side]->id];
    if (!before) continue;
    *out_chain = *before;
    if (original->primitive == PM_MAP) return extend_by_map(out_chain, node, side);
    if (original->primitive != PM_VIEW || !original->as.view.invertible) return false;
    pm_relabelling step = pm_relabelling_of(original);
    out_chain->view = pm_relabelling_compose(&step, &before->view);
    return true;
  }
  return false;
}

static pm_node *build_folded(const chain *found, pm_tuple shape) {
  const pm_node *product = found->product;
  pm_node *weights = product->inputs[1];
  pm_node *scale = spread(found->scale, weights->shape, product->primitive == PM_CONV ? 0 : weights->shape.rank - 1);
  /* Simplifying keeps weights that are broadcast over a batch from being stored for each item. */
  pm_node *inputs[] = {product->inputs[0], pm_simplify_map(pm_build_binary(PM_OP_MUL, weights, scale))};
  pm_node *result = pm_build_copy(product->region, product, inputs);
  if (found->shift) {
    result = pm_build_binary(PM_OP_ADD, result, spread(found->shift, result->shape, channel_axis(product)));
  }
  return pm_build_invertible_view(result, shape, found->view.coords, found->view.inverse);
}

/* Every step gets its folded form. Those of all but the last become dead code. */
static pm_node *fold(void *user, pm_node *node, const pm_node *original) {
  folding *state = user;
  chain found;
  if (original->origin->excluded || !find_chain(state, node, original, &found)) return node;
  if (state->uses[original->id] == 1) state->chains[original->id] = pm_arena_copy(state->scratch, &found, sizeof found);
  return found.scale && original->primitive == PM_MAP ? build_folded(&found, node->shape) : node;
}

void pm_pass_fold_batch_norm(pm_region *region, pm_arena *scratch) {
  folding state = {scratch, pm_region_count_uses(scratch, region),
                   PM_NEW_ARRAY(scratch, const chain *, region->nodes.count)};
  pm_region_rewrite(region, fold, &state);
}
