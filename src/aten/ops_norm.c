/* Softmax and the norms. The fuser joins their reductions into one row kernel. */
#include <float.h>
#include <math.h>

#include "aten/formula.h"
#include "aten/indexing.h"

enum { PLAIN, LOGARITHM, SAFE };

static pm_node *lower_softmax(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  pm_dtype dtype = pm_arg_dtype(call, "dtype", pm_arg_flag(call, "half_to_float") ? PM_FLOAT32 : x->dtype);
  uint32_t axes = pm_arg_axes(call, "dim", x->shape.rank);
  x = pm_aten_widen(pm_build_cast(x, dtype));
  pm_node *top = pm_aten_reduce(PM_OP_MAX, x, axes), *shifted = pm_aten_sub(x, top);
  pm_node *powers = pm_build_unary(PM_OP_EXP, shifted), *sum = pm_aten_reduce(PM_OP_ADD, powers, axes);
  if (call->variant == LOGARITHM) return pm_build_cast(pm_aten_sub(shifted, pm_build_unary(PM_OP_LOG, sum)), dtype);
  pm_node *y = pm_aten_div(powers, sum);
  if (call->variant == SAFE) {
    pm_node *hidden = pm_aten_with(PM_OP_EQ, top, -INFINITY);
    y = pm_aten_select(hidden, pm_build_fill_like(y, 0), y);
  }
  return pm_build_cast(y, dtype);
}

static pm_node *inverse_deviation(pm_node *variance, double epsilon) {
  return pm_build_unary(PM_OP_RSQRT, pm_aten_with(PM_OP_ADD, variance, epsilon));
}

typedef struct normalised {
  pm_node *y, *mean, *inverse_deviation, *variance;
} normalised;

static normalised normalise(const pm_call *call, pm_node *x, uint32_t axes) {
  x = pm_aten_widen(x);
  pm_node *mean = pm_aten_mean(x, axes), *centred = pm_aten_sub(x, mean);
  pm_node *variance = pm_aten_mean(pm_aten_square(centred), axes);
  pm_node *inverse = inverse_deviation(variance, pm_arg_float(call, "eps"));
  return (normalised){pm_aten_mul(centred, inverse), mean, inverse, variance};
}

/* Applies the weight and the bias, extended to `rank` axes, and returns to the input's dtype. */
static pm_node *affine(const pm_call *call, pm_node *y, int rank) {
  if (pm_arg_given(call, "weight")) y = pm_aten_mul(y, pm_aten_extend_rank(pm_arg_as(call, "weight", y->dtype), rank));
  if (pm_arg_given(call, "bias")) y = pm_aten_add(y, pm_aten_extend_rank(pm_arg_as(call, "bias", y->dtype), rank));
  return pm_build_cast(y, pm_arg_self(call)->dtype);
}

/* The variant tells whether the op also returns its statistics. */
enum { RESULT_ONLY, WITH_STATISTICS };

static pm_aten_value results_of(const pm_call *call, normalised n) {
  if (call->variant == RESULT_ONLY) return pm_aten_of_node(call->aten, n.y);
  /* On the CPU, statistics take the dtype of the parameters. */
  pm_dtype dtype = pm_arg_given(call, "weight") ? pm_arg_node(call, "weight")->dtype : n.y->dtype;
  pm_node *mean = pm_build_cast(n.mean, dtype);
  return pm_call_results(call, (pm_node *[]){n.y, mean, pm_build_cast(n.inverse_deviation, dtype)}, 3);
}

static uint32_t normalised_axes(const pm_call *call, const pm_node *x) {
  int count = pm_arg_sizes(call, "normalized_shape").rank;
  pm_aten_require_rank(x, count, PM_MAX_AXES);
  return pm_axes_between(x->shape.rank - count, x->shape.rank);
}

static pm_aten_value evaluate_layer_norm(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  normalised n = normalise(call, x, normalised_axes(call, x));
  n.y = affine(call, n.y, 0);
  return results_of(call, n);
}

static pm_node *lower_rms_norm(const pm_call *call) {
  pm_node *x = pm_aten_widen(pm_arg_self(call));
  double epsilon = x->dtype == PM_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
  if (pm_arg_given(call, "eps")) epsilon = pm_arg_float(call, "eps");
  pm_node *power = pm_aten_mean(pm_aten_square(x), normalised_axes(call, x));
  return affine(call, pm_aten_mul(x, inverse_deviation(power, epsilon)), 0);
}

static pm_aten_value evaluate_group_norm(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  pm_aten_require_rank(x, 2, PM_MAX_AXES);
  int64_t groups;
  pm_arg_ints(call, pm_arg_given(call, "group") ? "group" : "num_groups", 1, 1, &groups);
  pm_tuple rows = x->shape;
  rows.at[1] = pm_index_div_by(rows.at[1], groups);
  rows = pm_shape_merge(call->pool, &rows, 1, rows.rank);
  normalised n =
      normalise(call, pm_aten_reshape(x, pm_tuple_insert(&rows, 1, pm_index_constant(call->pool, groups))), 4);
  n.y = affine(call, pm_aten_reshape(n.y, x->shape), x->shape.rank - 1);
  n.mean = pm_aten_drop_axes(n.mean, 4);
  n.inverse_deviation = pm_aten_drop_axes(n.inverse_deviation, 4);
  return results_of(call, n);
}

static normalised with_running_statistics(const pm_call *call, pm_node *x) {
  pm_node *wide = pm_aten_widen(x);
  pm_node *scale = inverse_deviation(pm_arg_as(call, "running_var", wide->dtype), pm_arg_float(call, "eps"));
  if (pm_arg_given(call, "weight")) scale = pm_aten_mul(scale, pm_arg_as(call, "weight", wide->dtype));
  pm_node *moved = pm_aten_mul(pm_arg_as(call, "running_mean", wide->dtype), scale);
  pm_node *shift = pm_arg_given(call, "bias") ? pm_aten_sub(pm_arg_as(call, "bias", wide->dtype), moved)
                                              : pm_build_unary(PM_OP_NEG, moved);
  pm_node *y = pm_aten_mul(wide, pm_aten_extend_rank(scale, x->shape.rank - 1));
  y = pm_aten_add(y, pm_aten_extend_rank(shift, x->shape.rank - 1));
  pm_node *none = pm_build_fill(call->region, x->dtype, pm_shape_of(call->pool, 1, (int64_t[]){0}), (pm_scalar){0});
  return (normalised){pm_build_cast(y, x->dtype), none, none};
}

/* Moves a running statistic towards the batch's, which is [1 or n, channels, 1...]. */
static void update_running(const pm_call *call, const char *name, pm_node *current) {
  double momentum = pm_arg_float(call, "momentum");
  pm_node *kept = pm_aten_scale(pm_arg_as(call, name, current->dtype), 1 - momentum);
  current = pm_aten_reshape(pm_aten_mean(current, 1), kept->shape);
  pm_aten_write(pm_arg_tensor(call, name), pm_aten_add(kept, pm_aten_scale(current, momentum)));
}

/* Batch norm, and instance norm, which keeps the batch axis apart. */
static pm_aten_value evaluate_batch_norm(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  if (pm_aten_is_empty(x) && call->variant == RESULT_ONLY) return pm_aten_of_node(call->aten, x);
  pm_aten_require_rank(x, 2, PM_MAX_AXES);
  bool per_instance = pm_arg_flag(call, "use_input_stats");
  if (!per_instance && !pm_arg_flag(call, "training")) return results_of(call, with_running_statistics(call, x));
  uint32_t axes = pm_axes_between(2, x->shape.rank) | (per_instance ? 0 : 1);
  normalised n = normalise(call, x, axes);
  n.y = affine(call, n.y, x->shape.rank - 1);
  if (pm_arg_given(call, "running_mean")) update_running(call, "running_mean", n.mean);
  if (pm_arg_given(call, "running_var")) {
    pm_node *count = pm_aten_index_as(call->region, (pm_tuple){0}, pm_aten_count_along(x, axes), n.mean->dtype);
    update_running(call, "running_var", pm_aten_mul(n.variance, pm_aten_div(count, pm_aten_with(PM_OP_SUB, count, 1))));
  }
  n.mean = pm_aten_drop_axes(n.mean, axes);
  n.inverse_deviation = pm_aten_drop_axes(n.inverse_deviation, axes);
  return results_of(call, n);
}

/* Updates copies of the running statistics, and returns them after the other results. */
static pm_aten_value evaluate_functional_batch_norm(const pm_call *call) {
  enum { RUNNING_MEAN = 3, RUNNING_VARIANCE = 4, COUNT = 5 }; /* among the arguments and among the results */
  pm_call on_copies = *call;
  pm_aten_value *results = PM_NEW_ARRAY(call->aten->arena, pm_aten_value, COUNT);
  for (int i = RUNNING_MEAN; i <= RUNNING_VARIANCE; i++) {
    results[i] = pm_aten_of_node(call->aten, pm_value_node(call->arguments[i].value, "a running statistic"));
    on_copies.arguments[i].value = results[i];
  }
  pm_aten_value others = evaluate_batch_norm(&on_copies);
  for (int i = 0; i < others.count; i++) results[i] = others.items[i];
  return pm_aten_of_list(results, COUNT);
}

/* The variant tells whether it trains. The last result is cuDNN's workspace, which is empty on other devices. */
static pm_aten_value evaluate_batch_norm_with_reserve(const pm_call *call) {
  pm_call plain = pm_call_with(call, "training", pm_aten_of_bool(call->aten, call->variant));
  plain.variant = WITH_STATISTICS;
  pm_aten_value others = evaluate_batch_norm(&plain), *results = PM_NEW_ARRAY(call->aten->arena, pm_aten_value, 4);
  for (int i = 0; i < others.count; i++) results[i] = others.items[i];
  results[3] = pm_formula(call, "zeros([0], uint8)");
  return pm_aten_of_list(results, 4);
}

#define STATISTICS "input, weight, bias, running_mean, running_var"

const pm_aten_op pm_norm_ops[] = {
    {"softmax.int special_softmax", "self, dim, dtype=None", lower_softmax, PLAIN},
    {"_softmax", "self, dim, half_to_float", lower_softmax, PLAIN},
    {"log_softmax.int special_log_softmax", "self, dim, dtype=None", lower_softmax, LOGARITHM},
    {"_log_softmax", "self, dim, half_to_float", lower_softmax, LOGARITHM},
    {"_safe_softmax", "self, dim, dtype=None", lower_softmax, SAFE},
    {"layer_norm", "input, normalized_shape, weight=None, bias=None, eps=1/100000, cudnn_enable=True", NULL,
     RESULT_ONLY, evaluate_layer_norm},
    {"native_layer_norm", "input, normalized_shape, weight, bias, eps", NULL, WITH_STATISTICS, evaluate_layer_norm},
    {"rms_norm", "input, normalized_shape, weight=None, eps=None", lower_rms_norm},
    {"group_norm", "input, num_groups, weight=None, bias=None, eps=1/100000, cudnn_enabled=True", NULL, RESULT_ONLY,
     evaluate_group_norm},
    {"native_group_norm", "input, weight, bias, N, C, HxW, group, eps", NULL, WITH_STATISTICS, evaluate_group_norm},
    {"batch_norm", STATISTICS ", training, momentum, eps, cudnn_enabled", NULL, RESULT_ONLY, evaluate_batch_norm},
    {"instance_norm", STATISTICS ", use_input_stats, momentum, eps, cudnn_enabled", NULL, RESULT_ONLY,
     evaluate_batch_norm},
    {"native_batch_norm _native_batch_norm_legit", STATISTICS ", training, momentum, eps", NULL, WITH_STATISTICS,
     evaluate_batch_norm},
    {"_native_batch_norm_legit_no_training", STATISTICS ", momentum, eps", NULL, WITH_STATISTICS, evaluate_batch_norm},
    {"_native_batch_norm_legit.no_stats", "input, weight, bias, training, momentum, eps", NULL, WITH_STATISTICS,
     evaluate_batch_norm},
    {"_native_batch_norm_legit_functional", STATISTICS ", training, momentum, eps", NULL, WITH_STATISTICS,
     evaluate_functional_batch_norm},
    {"_batch_norm_no_update", STATISTICS ", momentum, eps", NULL, false, evaluate_batch_norm_with_reserve},
    {"_batch_norm_with_update", STATISTICS ", momentum, eps", NULL, true, evaluate_batch_norm_with_reserve},
    {0},
};
