/* Reductions. */
#include <math.h>

#include "aten/lowering.h"

/* No "dim", or an empty one, means every axis. */
static uint32_t axes_of(const pm_call *call) {
  int rank = pm_arg_self_tensor(call)->node->shape.rank;
  return pm_arg_sizes(call, "dim").rank ? pm_arg_axes(call, "dim", rank) : pm_axes_between(0, rank);
}

static pm_node *finish(const pm_call *call, pm_node *y, uint32_t axes, pm_dtype dtype) {
  y = pm_build_cast(y, dtype);
  return pm_arg_flag(call, "keepdim") ? y : pm_aten_drop_axes(y, axes);
}

static pm_node *lower_accumulate(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  pm_dtype dtype = pm_arg_dtype(call, "dtype", pm_dtype_is_float(x->dtype) ? x->dtype : PM_INT64);
  uint32_t axes = axes_of(call);
  return finish(call, pm_aten_reduce(call->variant, pm_aten_widen(pm_build_cast(x, dtype)), axes), axes, dtype);
}

static pm_node *lower_mean(const pm_call *call) {
  pm_dtype dtype = pm_arg_dtype(call, "dtype", pm_arg_self(call)->dtype);
  uint32_t axes = axes_of(call);
  return finish(call, pm_aten_mean(pm_call_operand(call, 0, pm_aten_math_dtype(dtype)), axes), axes, dtype);
}

static pm_node *lower_extreme(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  uint32_t axes = axes_of(call);
  return finish(call, pm_aten_reduce(call->variant, x, axes), axes, x->dtype);
}

/* any and all, for which an empty "dim" means no axis. */
static pm_node *lower_truth(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  uint32_t axes = pm_arg_given(call, "dim") ? pm_arg_axes(call, "dim", x->shape.rank) : axes_of(call);
  pm_node *y = pm_aten_reduce(call->variant, pm_build_cast(x, PM_BOOL), axes);
  return finish(call, y, axes, x->dtype == PM_UINT8 ? PM_UINT8 : PM_BOOL);
}

static pm_node *position_of(const pm_call *call, pm_node *x, pm_node *extreme, uint32_t axes) {
  pm_tuple coords = pm_shape_coords(&x->shape), extents = pm_tuple_without(&x->shape, ~axes);
  coords = pm_tuple_without(&coords, ~axes);
  pm_node *positions = pm_build_index(call->region, x->shape, pm_shape_flatten(call->pool, &extents, &coords));
  return finish(call, pm_aten_first_position(x, extreme, positions, axes), axes, PM_INT64);
}

static pm_node *lower_position(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  uint32_t axes = axes_of(call);
  return position_of(call, x, pm_aten_reduce(call->variant, x, axes), axes);
}

static pm_aten_value evaluate_extreme_and_position(const pm_call *call) {
  uint32_t axes = axes_of(call);
  pm_node *x = pm_arg_self(call), *extreme = pm_aten_reduce(call->variant, x, axes);
  pm_node *values = finish(call, extreme, axes, x->dtype);
  return pm_call_results(call, (pm_node *[]){values, position_of(call, x, extreme, axes)}, 2);
}

enum { VARIANCE, DEVIATION };

static pm_aten_value evaluate_spread_and_mean(const pm_call *call) {
  double correction = pm_arg_given(call, "unbiased") ? pm_arg_flag(call, "unbiased") : 1;
  if (pm_arg_given(call, "correction")) correction = pm_arg_float(call, "correction");
  uint32_t axes = axes_of(call);
  pm_dtype dtype = pm_arg_self(call)->dtype;
  pm_node *x = pm_aten_widen(pm_arg_self(call)), *mean = pm_aten_mean(x, axes);
  pm_node *squares = pm_aten_reduce(PM_OP_ADD, pm_aten_square(pm_aten_sub(x, mean)), axes);
  pm_node *count = pm_aten_index_as(call->region, squares->shape, pm_aten_count_along(x, axes), x->dtype);
  if (correction != 0) count = pm_aten_with(PM_OP_MAX, pm_aten_with(PM_OP_SUB, count, correction), 0);
  pm_node *spread = pm_aten_div(squares, count);
  spread = finish(call, call->variant == DEVIATION ? pm_build_unary(PM_OP_SQRT, spread) : spread, axes, dtype);
  return pm_call_results(call, (pm_node *[]){spread, finish(call, mean, axes, dtype)}, 2);
}

static pm_aten_value evaluate_spread(const pm_call *call) { return evaluate_spread_and_mean(call).items[0]; }

static pm_node *lower_logsumexp(const pm_call *call) {
  pm_dtype dtype = pm_aten_float_dtype(pm_arg_self(call)->dtype);
  uint32_t axes = axes_of(call);
  pm_node *x = pm_call_operand(call, 0, pm_aten_math_dtype(dtype)), *top = pm_aten_reduce(PM_OP_MAX, x, axes);
  pm_node *infinite = pm_aten_with(PM_OP_EQ, pm_build_unary(PM_OP_ABS, top), INFINITY);
  top = pm_build_select(infinite, pm_build_fill_like(top, 0), top);
  pm_node *sum = pm_aten_reduce(PM_OP_ADD, pm_build_unary(PM_OP_EXP, pm_aten_sub(x, top)), axes);
  return finish(call, pm_aten_add(pm_build_unary(PM_OP_LOG, sum), top), axes, dtype);
}

static pm_node *norm_of(pm_node *x, double order, uint32_t axes) {
  if (order == 2) return pm_build_unary(PM_OP_SQRT, pm_aten_reduce(PM_OP_ADD, pm_aten_square(x), axes));
  if (order == 0) return pm_aten_reduce(PM_OP_ADD, pm_build_cast(pm_build_cast(x, PM_BOOL), x->dtype), axes);
  x = pm_build_unary(PM_OP_ABS, x);
  if (order == 1) return pm_aten_reduce(PM_OP_ADD, x, axes);
  if (isinf(order)) return pm_aten_reduce(order > 0 ? PM_OP_MAX : PM_OP_MIN, x, axes);
  return pm_aten_with(PM_OP_POW, pm_aten_reduce(PM_OP_ADD, pm_aten_with(PM_OP_POW, x, order), axes), 1 / order);
}

static pm_node *lower_vector_norm(const pm_call *call) {
  pm_dtype dtype = pm_arg_dtype(call, "dtype", pm_arg_self(call)->dtype);
  uint32_t axes = axes_of(call);
  double order = call->arguments[1].value.kind == PM_ATEN_NONE ? 2 : pm_value_float(call->arguments[1].value, "ord");
  return finish(call, norm_of(pm_call_operand(call, 0, pm_aten_math_dtype(dtype)), order, axes), axes, dtype);
}

static pm_node *lower_cosine_similarity(const pm_call *call) {
  pm_dtype result = pm_call_result_dtype(call, 2);
  pm_tuple shape = pm_aten_broadcast_shapes(pm_arg_self(call)->shape, pm_arg_node(call, "x2")->shape);
  uint32_t axes = pm_arg_axes(call, "dim", shape.rank);
  pm_node *units[2];
  for (int i = 0; i < 2; i++) {
    pm_node *x = pm_aten_expand(pm_call_operand(call, i, pm_aten_math_dtype(result)), shape);
    units[i] = pm_aten_div(x, pm_aten_with(PM_OP_MAX, norm_of(x, 2, axes), pm_arg_float(call, "eps")));
  }
  return finish(call, pm_aten_reduce(PM_OP_ADD, pm_aten_mul(units[0], units[1]), axes), axes, result);
}

/* v, scaled so that each slice along "dim" has the length g. A "dim" of -1 stands for the whole tensor. */
static pm_node *lower_weight_norm(const pm_call *call) {
  pm_node *v = pm_aten_widen(pm_arg_self(call));
  uint32_t kept = pm_arg_int(call, "dim") == -1 ? 0 : pm_arg_axes(call, "dim", v->shape.rank);
  pm_node *length = norm_of(v, 2, pm_axes_between(0, v->shape.rank) & ~kept);
  return pm_build_cast(pm_aten_mul(v, pm_aten_div(pm_arg_as(call, "g", v->dtype), length)), pm_arg_self(call)->dtype);
}

/* The norm of a - b along the last axis, in the dtype of the call's first argument. */
static pm_node *distance(const pm_call *call, pm_node *a, pm_node *b) {
  pm_node *difference = pm_aten_sub(pm_aten_widen(a), pm_aten_widen(b));
  uint32_t axes = 1U << (difference->shape.rank - 1);
  pm_node *norm = norm_of(difference, pm_arg_float(call, "p"), axes);
  /* With no columns, the largest difference is 0. */
  return finish(call, pm_aten_with(PM_OP_MAX, norm, 0), axes, a->dtype);
}

static pm_node *lower_cdist(const pm_call *call) {
  pm_node *a = pm_arg_self(call), *b = pm_arg_node(call, "x2");
  pm_aten_require_rank(a, 2, PM_MAX_AXES);
  pm_aten_require_rank(b, 2, PM_MAX_AXES);
  a = pm_aten_unsqueeze(a, a->shape.rank - 1);
  return distance(call, a, pm_aten_unsqueeze(b, b->shape.rank - 2));
}

/* Counted from the end, pair k has its first row r places before the last but one, where r (r + 1) / 2 <= k. */
static pm_node *lower_pdist(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  pm_aten_require_rank(x, 2, 2);
  const pm_index *last = pm_index_offset(x->shape.at[0], -1);
  pm_tuple pairs = {1, {pm_index_div_by(pm_index_mul(x->shape.at[0], last), 2)}};
  const pm_index *from_end = pm_index_sub(pm_index_offset(pairs.at[0], -1), pm_index_coord(0, pairs.at[0]));
  pm_node *k = pm_build_index(call->region, pairs, from_end), *end = pm_build_index(call->region, pairs, last);
  pm_node *root =
      pm_build_unary(PM_OP_SQRT, pm_aten_scale(pm_aten_with(PM_OP_ADD, pm_build_cast(k, PM_FLOAT64), 1), 2));
  pm_node *r = pm_build_cast(pm_aten_with(PM_OP_SUB, root, 0.5), PM_INT64), *next = pm_aten_with(PM_OP_ADD, r, 1);
  pm_node *within_row = pm_aten_sub(k, pm_aten_with(PM_OP_DIV, pm_aten_mul(r, next), 2));
  pm_node *first = pm_aten_take(x, 0, pm_aten_sub(end, next));
  return distance(call, first, pm_aten_take(x, 0, pm_aten_sub(end, within_row)));
}

#define ALONG "self, dim=None, keepdim=False"
#define CORRECTED "self, dim=None, correction=None, keepdim=False"
#define UNBIASED "self, dim, unbiased=True, keepdim=False"

const pm_aten_op pm_reduce_ops[] = {
    {"sum", "self, dtype=None", lower_accumulate, PM_OP_ADD},
    {"sum.dim_IntList", ALONG ", dtype=None", lower_accumulate, PM_OP_ADD},
    {"prod", "self, dtype=None", lower_accumulate, PM_OP_MUL},
    {"prod.dim_int", ALONG ", dtype=None", lower_accumulate, PM_OP_MUL},
    {"mean", "self, dtype=None", lower_mean},
    {"mean.dim", ALONG ", dtype=None", lower_mean},
    {"amax max", ALONG, lower_extreme, PM_OP_MAX},
    {"amin min", ALONG, lower_extreme, PM_OP_MIN},
    {"argmax", ALONG, lower_position, PM_OP_MAX},
    {"argmin", ALONG, lower_position, PM_OP_MIN},
    {"max.dim", ALONG, NULL, PM_OP_MAX, evaluate_extreme_and_position},
    {"min.dim", ALONG, NULL, PM_OP_MIN, evaluate_extreme_and_position},
    {"any any.dim any.dims", ALONG, lower_truth, PM_OP_OR},
    {"all all.dim all.dims", ALONG, lower_truth, PM_OP_AND},
    {"var", "self, unbiased=True", NULL, VARIANCE, evaluate_spread},
    {"var.dim", UNBIASED, NULL, VARIANCE, evaluate_spread},
    {"var.correction", CORRECTED, NULL, VARIANCE, evaluate_spread},
    {"std", "self, unbiased=True", NULL, DEVIATION, evaluate_spread},
    {"std.dim", UNBIASED, NULL, DEVIATION, evaluate_spread},
    {"std.correction", CORRECTED, NULL, DEVIATION, evaluate_spread},
    {"var_mean", "self, unbiased=True", NULL, VARIANCE, evaluate_spread_and_mean},
    {"var_mean.dim", UNBIASED, NULL, VARIANCE, evaluate_spread_and_mean},
    {"var_mean.correction", CORRECTED, NULL, VARIANCE, evaluate_spread_and_mean},
    {"std_mean", "self, unbiased=True", NULL, DEVIATION, evaluate_spread_and_mean},
    {"std_mean.dim", UNBIASED, NULL, DEVIATION, evaluate_spread_and_mean},
    {"std_mean.correction", CORRECTED, NULL, DEVIATION, evaluate_spread_and_mean},
    {"logsumexp special_logsumexp", ALONG, lower_logsumexp},
    {"linalg_vector_norm", "self, ord=2, dim=None, keepdim=False, dtype=None", lower_vector_norm},
    {"norm.Scalar norm.ScalarOpt_dtype norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype",
     "self, p=2, dim=None, keepdim=False, dtype=None", lower_vector_norm},
    {"cosine_similarity", "x1, x2, dim=1, eps=1/100000000", lower_cosine_similarity},
    {"cdist _cdist_forward", "x1, x2, p=2, compute_mode=None", lower_cdist},
    {"pdist _pdist_forward", "self, p=2", lower_pdist},
    {"_weight_norm", "v, g, dim=0", lower_weight_norm},
    {"_weight_norm_interface", "v, g, dim=0",
     .formula = "norms = linalg_vector_norm(flatten.using_ints(unsqueeze(movedim.int(v, dim, 0), -1), 1), 2, 1);"
                "[_weight_norm(v, g, dim), reshape_as(norms, g)]"},
    {0},
};
