/* Activation functions, and dropout, which at inference is none. */
#include <math.h>

#include "aten/lowering.h"

static pm_node *wide_self(const pm_call *call) { return pm_aten_widen(pm_arg_self(call)); }

static pm_node *narrowed(const pm_call *call, pm_node *y) { return pm_build_cast(y, pm_arg_self(call)->dtype); }

static pm_node *clamp(pm_node *x, double low, double high) {
  return pm_aten_with(PM_OP_MIN, pm_aten_with(PM_OP_MAX, x, low), high);
}

static pm_node *if_positive(pm_node *x, pm_node *then, pm_node *otherwise) {
  return pm_aten_select(pm_aten_binary(PM_OP_LT, pm_build_fill_like(x, 0), x), then, otherwise);
}

static pm_node *lower_relu(const pm_call *call) { return pm_aten_with(PM_OP_MAX, pm_arg_self(call), 0); }

static pm_node *lower_relu6(const pm_call *call) { return clamp(pm_arg_self(call), 0, 6); }

static pm_node *lower_hardtanh(const pm_call *call) {
  return clamp(pm_arg_self(call), pm_arg_float(call, "min_val"), pm_arg_float(call, "max_val"));
}

static pm_node *hard_sigmoid(pm_node *x) { return pm_aten_scale(clamp(pm_aten_with(PM_OP_ADD, x, 3), 0, 6), 1.0 / 6); }

static pm_node *lower_hardsigmoid(const pm_call *call) { return narrowed(call, hard_sigmoid(wide_self(call))); }

static pm_node *lower_hardswish(const pm_call *call) {
  pm_node *x = wide_self(call);
  return narrowed(call, pm_aten_mul(x, hard_sigmoid(x)));
}

static pm_node *lower_silu(const pm_call *call) {
  pm_node *x = wide_self(call);
  return narrowed(call, pm_aten_mul(x, pm_build_unary(PM_OP_SIGMOID, x)));
}

static pm_node *lower_gelu(const pm_call *call) {
  pm_node *x = wide_self(call), *curve;
  if (pm_arg_choice(call, "approximate", "none, tanh") == 0) {
    curve = pm_build_unary(PM_OP_ERF, pm_aten_scale(x, M_SQRT1_2));
  } else {
    pm_node *cubic = pm_aten_add(x, pm_aten_scale(pm_aten_mul(pm_aten_square(x), x), 0.044715));
    curve = pm_build_unary(PM_OP_TANH, pm_aten_scale(cubic, M_2_SQRTPI * M_SQRT1_2));
  }
  pm_node *half = pm_aten_scale(x, 0.5);
  return narrowed(call, pm_aten_mul(half, pm_aten_with(PM_OP_ADD, curve, 1)));
}

static pm_node *lower_leaky_relu(const pm_call *call) {
  pm_node *x = wide_self(call);
  return narrowed(call, if_positive(x, x, pm_aten_scale(x, pm_arg_float(call, "negative_slope"))));
}

static pm_node *lower_rrelu(const pm_call *call) {
  if (pm_arg_flag(call, "training")) {
    pm_raise(PM_ERROR_UNSUPPORTED, "random slopes are not supported; call .eval() before exporting");
  }
  pm_node *x = wide_self(call);
  double slope = (pm_arg_float(call, "lower") + pm_arg_float(call, "upper")) / 2;
  return narrowed(call, if_positive(x, x, pm_aten_scale(x, slope)));
}

static pm_node *lower_prelu(const pm_call *call) {
  pm_node *x = pm_arg_self(call), *slope = pm_arg_as(call, "weight", x->dtype);
  slope = x->shape.rank < 2 ? pm_aten_reshape(slope, (pm_tuple){0}) : pm_aten_extend_rank(slope, x->shape.rank - 1);
  return if_positive(x, x, pm_aten_mul(x, slope));
}

static pm_node *exponential_unit(const pm_call *call, double alpha, double scale, double input_scale) {
  pm_node *x = wide_self(call);
  pm_node *below = pm_aten_scale(pm_build_unary(PM_OP_EXPM1, pm_aten_scale(x, input_scale)), alpha);
  return narrowed(call, pm_aten_scale(if_positive(x, x, below), scale));
}

static pm_node *lower_elu(const pm_call *call) {
  return exponential_unit(call, pm_arg_float(call, "alpha"), pm_arg_float(call, "scale"),
                          pm_arg_float(call, "input_scale"));
}

static pm_node *lower_celu(const pm_call *call) {
  return exponential_unit(call, pm_arg_float(call, "alpha"), 1, 1 / pm_arg_float(call, "alpha"));
}

static pm_node *lower_selu(const pm_call *call) {
  return exponential_unit(call, 1.6732632423543772, 1.0507009873554805, 1);
}

/* log(1 + exp(x)), without overflow. */
static pm_node *soft_plus(pm_node *x) {
  pm_node *small = pm_build_unary(PM_OP_EXP, pm_build_unary(PM_OP_NEG, pm_build_unary(PM_OP_ABS, x)));
  pm_node *ramp = pm_aten_with(PM_OP_MAX, x, 0);
  return pm_aten_add(ramp, pm_build_unary(PM_OP_LOG1P, small));
}

static pm_node *lower_softplus(const pm_call *call) {
  double beta = pm_arg_float(call, "beta");
  pm_node *x = wide_self(call), *scaled = pm_aten_scale(x, beta);
  pm_node *curved = pm_aten_with(PM_OP_LE, scaled, pm_arg_float(call, "threshold"));
  return narrowed(call, pm_build_select(curved, pm_aten_scale(soft_plus(scaled), 1 / beta), x));
}

static pm_node *lower_mish(const pm_call *call) {
  pm_node *x = wide_self(call);
  return narrowed(call, pm_aten_mul(x, pm_build_unary(PM_OP_TANH, soft_plus(x))));
}

static pm_node *lower_log_sigmoid(const pm_call *call) {
  return narrowed(call, pm_build_unary(PM_OP_NEG, soft_plus(pm_build_unary(PM_OP_NEG, wide_self(call)))));
}

static pm_node *lower_threshold(const pm_call *call) {
  pm_node *x = pm_arg_self(call), *below = pm_aten_binary(PM_OP_LE, x, pm_arg_as(call, "threshold", x->dtype));
  return pm_aten_select(below, pm_arg_as(call, "value", x->dtype), x);
}

static pm_node *lower_glu(const pm_call *call) {
  pm_node *x = wide_self(call);
  int axis = pm_arg_self_axis(call, "dim");
  const pm_index *half = pm_index_div_by(x->shape.at[axis], 2);
  pm_node *gate = pm_build_unary(PM_OP_SIGMOID, pm_build_slice(x, axis, half, half, 1));
  return narrowed(call, pm_aten_mul(pm_build_slice(x, axis, pm_index_constant(call->pool, 0), half, 1), gate));
}

static pm_aten_value evaluate_dropout(const pm_call *call) {
  if (pm_arg_flag(call, "train") && pm_arg_float(call, "p") != 0) {
    pm_raise(PM_ERROR_UNSUPPORTED, "dropout in training mode is not supported; call .eval() before exporting");
  }
  return pm_aten_of_tensor(pm_arg_self_tensor(call));
}

static pm_aten_value evaluate_dropout_with_mask(const pm_call *call) {
  if (!pm_arg_given(call, "train")) pm_raise(PM_ERROR_UNSUPPORTED, "train=None means training, which is not supported");
  pm_node *x = pm_aten_read(evaluate_dropout(call).tensor);
  return pm_call_results(call, (pm_node *[]){x, pm_build_fill(call->region, PM_BOOL, x->shape, (pm_scalar){.i = 1})},
                         2);
}

const pm_aten_op pm_activation_ops[] = {
    {"relu", "self", lower_relu},
    {"relu6", "self", lower_relu6},
    {"hardtanh", "self, min_val=-1, max_val=1", lower_hardtanh},
    {"hardsigmoid", "self", lower_hardsigmoid},
    {"hardswish", "self", lower_hardswish},
    {"silu", "self", lower_silu},
    {"gelu", "self, approximate='none'", lower_gelu},
    {"leaky_relu", "self, negative_slope=1/100", lower_leaky_relu},
    {"rrelu", "self, lower=1/8, upper=1/3, training=False, generator=None", lower_rrelu},
    {"rrelu_with_noise_functional", "self, noise, lower=1/8, upper=1/3, training=False, generator=None",
     .formula = "[rrelu(self, lower, upper, training), clone(noise)]"},
    {"prelu", "self, weight", lower_prelu},
    {"elu", "self, alpha=1, scale=1, input_scale=1", lower_elu},
    {"celu", "self, alpha=1", lower_celu},
    {"selu", "self", lower_selu},
    {"softplus", "self, beta=1, threshold=20", lower_softplus},
    {"mish", "self", lower_mish},
    {"log_sigmoid", "self", lower_log_sigmoid},
    {"threshold", "self, threshold, value", lower_threshold},
    {"glu", "self, dim=-1", lower_glu},
    {"dropout feature_dropout alpha_dropout feature_alpha_dropout", "input, p, train", .evaluate = evaluate_dropout},
    {"native_dropout", "input, p, train", .evaluate = evaluate_dropout_with_mask},
    {0},
};
