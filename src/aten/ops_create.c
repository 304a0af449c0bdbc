/* Ops that make a tensor from numbers, and those that copy or convert one. */
#include <math.h>

#include "aten/formula.h"

/* The variant is the value, unless an argument gives one. Empty tensors hold zeros. */
static pm_node *filled(const pm_call *call, pm_tuple shape, pm_dtype dtype) {
  pm_aten_value value = pm_arg(call, "fill_value");
  if (value.kind == PM_ATEN_NONE) value = pm_aten_of_int(call->aten, call->variant);
  for (int axis = 0; axis < shape.rank; axis++) {
    pm_aten_require_le(call->region, pm_index_constant(call->pool, 0), shape.at[axis]);
  }
  return pm_build_broadcast(pm_aten_node_as(call->aten, value, pm_arg_dtype(call, "dtype", dtype)), shape);
}

static pm_node *lower_full(const pm_call *call) {
  pm_aten_value value = pm_arg(call, "fill_value");
  pm_dtype dtype = value.kind == PM_ATEN_NONE ? PM_FLOAT32 : pm_aten_result_dtype(&value, 1);
  return filled(call, pm_arg_sizes(call, "size"), dtype);
}

static pm_node *lower_full_like(const pm_call *call) {
  const pm_node *model = pm_arg_self_tensor(call)->node;
  return filled(call, pm_arg_given(call, "size") ? pm_arg_sizes(call, "size") : model->shape, model->dtype);
}

static pm_node *lower_scalar_tensor(const pm_call *call) {
  return pm_arg_as(call, "s", pm_arg_dtype(call, "dtype", PM_FLOAT32));
}

/* copy and fill. */
static pm_node *lower_copy(const pm_call *call) {
  const pm_node *model = pm_arg_self_tensor(call)->node;
  return pm_aten_expand(pm_call_operand(call, 1, model->dtype), model->shape);
}

static pm_node *positions(const pm_call *call, const pm_index *count, pm_dtype dtype) {
  pm_aten_require_le(call->region, pm_index_constant(call->pool, 0), count);
  return pm_aten_index_as(call->region, (pm_tuple){1, {count}}, pm_index_coord(0, count), dtype);
}

/* start + step * i. For an integer result, PyTorch drops the fractions of both first. */
static pm_node *progression(const pm_call *call, int64_t count, double start, double step, pm_dtype dtype) {
  pm_node *x = positions(call, pm_index_constant(call->pool, count),
                         pm_dtype_is_float(dtype) ? pm_aten_math_dtype(dtype) : PM_INT64);
  return pm_build_cast(pm_aten_with(PM_OP_ADD, pm_aten_scale(x, step), start), dtype);
}

static pm_node *lower_arange(const pm_call *call) {
  pm_aten_value start = pm_arg_given(call, "start") ? pm_arg(call, "start") : pm_aten_of_int(call->aten, 0);
  pm_aten_value step = pm_arg_given(call, "step") ? pm_arg(call, "step") : pm_aten_of_int(call->aten, 1);
  pm_aten_value end = pm_arg(call, "end");
  if (pm_value_float(step, "step") == 0) pm_raise(PM_ERROR_FORMAT, "the step is zero");
  if (start.kind == PM_ATEN_FLOAT || end.kind == PM_ATEN_FLOAT || step.kind == PM_ATEN_FLOAT) {
    double first = pm_value_float(start, "start"), stride = pm_value_float(step, "step");
    double count = ceil((pm_value_float(end, "end") - first) / stride);
    if (!(count >= 0 && count < 0x1p60)) pm_raise(PM_ERROR_FORMAT, "the range has no valid length");
    return progression(call, (int64_t)count, first, stride, pm_arg_dtype(call, "dtype", PM_FLOAT32));
  }
  const pm_index *first = pm_value_size(start, "start"), *stride = pm_value_size(step, "step");
  const pm_index *span = pm_index_sub(pm_value_size(end, "end"), first);
  int sign = stride->constant < 0 ? -1 : 1;
  const pm_index *count = pm_index_ceil_div_by(pm_index_scale(span, sign), pm_index_scale(stride, sign)->constant);
  pm_aten_require_le(call->region, pm_index_constant(call->pool, 0), count);
  const pm_index *value = pm_index_add(first, pm_index_mul(pm_index_coord(0, count), stride));
  return pm_aten_index_as(call->region, (pm_tuple){1, {count}}, value, pm_arg_dtype(call, "dtype", PM_INT64));
}

static pm_node *lower_linspace(const pm_call *call) {
  pm_dtype result = pm_arg_dtype(call, "dtype", PM_FLOAT32);
  pm_dtype dtype = pm_dtype_is_float(result) ? pm_aten_math_dtype(result) : PM_FLOAT64;
  const pm_index *steps = pm_arg_size(call, "steps"), *last = pm_index_offset(steps, -1);
  pm_node *start = pm_build_cast(pm_arg_as(call, "start", pm_aten_math_dtype(result)), dtype);
  pm_node *end = pm_build_cast(pm_arg_as(call, "end", pm_aten_math_dtype(result)), dtype);
  pm_node *gaps = pm_aten_index_as(call->region, (pm_tuple){0}, pm_index_clamp_below(last, 1), dtype);
  pm_node *step = pm_aten_div(pm_aten_sub(end, start), gaps), *i = positions(call, steps, dtype);
  /* Each half counts from its own end, so that both ends are exact. */
  pm_node *rising = pm_aten_add(start, pm_aten_mul(i, step));
  pm_node *falling = pm_aten_sub(end, pm_aten_mul(pm_aten_sub(gaps, i), step));
  return pm_build_cast(pm_aten_select(pm_aten_binary(PM_OP_LT, pm_aten_scale(i, 2), gaps), rising, falling), result);
}

/* Integers come by way of doubles, since a power that is off in its last place would be cut to another integer. */
static pm_node *lower_logspace(const pm_call *call) {
  pm_dtype result = pm_arg_dtype(call, "dtype", PM_FLOAT32);
  pm_aten_value wide = {PM_ATEN_DTYPE, pm_dtype_is_float(result) ? pm_aten_math_dtype(result) : PM_FLOAT64};
  pm_call exponents = pm_call_with(call, "dtype", wide);
  if (!pm_dtype_is_float(result) && !pm_index_is(pm_arg_size(call, "steps"), 1)) {
    exponents = pm_call_with_node(&exponents, "start", pm_arg_as(call, "start", result));
    exponents = pm_call_with_node(&exponents, "end", pm_arg_as(call, "end", result));
  }
  pm_node *base = pm_arg_as(call, "base", wide.dtype);
  return pm_build_cast(pm_aten_binary(PM_OP_POW, base, lower_linspace(&exponents)), result);
}

enum { HANN, HAMMING, BLACKMAN, BARTLETT };

static pm_node *lower_window(const pm_call *call) {
  static const char *const shapes[] = {
      [HANN] = "0.5 - 0.5 * cos(2 * pi * x)",
      [HAMMING] = "alpha - beta * cos(2 * pi * x)",
      [BLACKMAN] = "0.42 - 0.5 * cos(2 * pi * x) + 0.08 * cos(4 * pi * x)",
      [BARTLETT] = "1 - abs(2 * x - 1)",
  };
  pm_dtype dtype = pm_arg_dtype(call, "dtype", PM_FLOAT32);
  const pm_index *length = pm_arg_size(call, "window_length");
  pm_call window = pm_call_with_node(call, "x", positions(call, length, pm_aten_math_dtype(dtype)));
  window = pm_call_with(&window, "x", pm_formula(&window, "x / (periodic ? window_length : window_length - 1)"));
  window = pm_call_with(&window, "y", pm_formula(&window, shapes[call->variant]));
  return pm_build_cast(pm_formula_node(&window, "window_length == 1 ? ones_like(y) : y"), dtype);
}

static pm_node *lower_eye(const pm_call *call) {
  pm_tuple shape = {2, {pm_arg_size(call, "n"), pm_arg_size(call, pm_arg_given(call, "m") ? "m" : "n")}};
  pm_tuple coords = pm_shape_coords(&shape);
  pm_node *distance = pm_build_index(call->region, shape, pm_index_sub(coords.at[0], coords.at[1]));
  return pm_build_cast(pm_aten_with(PM_OP_EQ, distance, 0), pm_arg_dtype(call, "dtype", PM_FLOAT32));
}

/* `to` and `contiguous` return their input itself if nothing changes, and a later write shows it. */
static pm_aten_value evaluate_to(const pm_call *call) {
  pm_aten_tensor *x = pm_arg_self_tensor(call);
  const pm_node *model = pm_arg_given(call, "other") ? pm_arg_tensor(call, "other")->node : x->node;
  pm_dtype dtype = pm_arg_dtype(call, "dtype", model->dtype);
  if (dtype == x->node->dtype && !pm_arg_flag(call, "copy") && pm_call_keeps_memory_format(call))
    return pm_aten_of_tensor(x);
  return pm_aten_of_node(call->aten, pm_build_cast(pm_aten_read(x), dtype));
}

static pm_node *lower_clone(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  return pm_build_cast(x, pm_arg_dtype(call, "dtype", x->dtype));
}

#define LIKE_OPTIONS PM_TENSOR_OPTIONS ", memory_format=None"
#define WINDOW "window_length, periodic=True, "
#define TO_OPTIONS "non_blocking=False, copy=False, memory_format=None"

const pm_aten_op pm_create_ops[] = {
    {"full", "size, fill_value, " PM_TENSOR_OPTIONS, lower_full},
    {"zeros", "size, " PM_TENSOR_OPTIONS, lower_full, 0},
    {"ones", "size, " PM_TENSOR_OPTIONS, lower_full, 1},
    {"empty.memory_format", "size, " LIKE_OPTIONS, lower_full, 0},
    {"empty_strided", "size, stride, " PM_TENSOR_OPTIONS, lower_full, 0},
    {"empty_permuted", "size, physical_layout, " PM_TENSOR_OPTIONS, lower_full, 0},
    {"full_like", "self, fill_value, " LIKE_OPTIONS, lower_full_like},
    {"zeros_like empty_like", "self, " LIKE_OPTIONS, lower_full_like, 0},
    {"ones_like", "self, " LIKE_OPTIONS, lower_full_like, 1},
    {"new_full", "self, size, fill_value, " PM_TENSOR_OPTIONS, lower_full_like},
    {"new_zeros new_empty", "self, size, " PM_TENSOR_OPTIONS, lower_full_like, 0},
    {"new_empty_strided", "self, size, stride, " PM_TENSOR_OPTIONS, lower_full_like, 0},
    {"new_ones", "self, size, " PM_TENSOR_OPTIONS, lower_full_like, 1},
    {"zero", "self", lower_full_like, 0},
    {"scalar_tensor", "s, " PM_TENSOR_OPTIONS, lower_scalar_tensor},
    {"fill.Scalar fill.Tensor", "self, value", lower_copy},
    {"copy", "self, src, non_blocking=False", lower_copy},
    {"arange", "end, " PM_TENSOR_OPTIONS, lower_arange},
    {"arange.start", "start, end, " PM_TENSOR_OPTIONS, lower_arange},
    {"arange.start_step", "start, end, step=1, " PM_TENSOR_OPTIONS, lower_arange},
    {"linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor",
     "start, end, steps, " PM_TENSOR_OPTIONS, lower_linspace},
    {"logspace logspace.Tensor_Tensor logspace.Tensor_Scalar logspace.Scalar_Tensor",
     "start, end, steps, base=10, " PM_TENSOR_OPTIONS, lower_logspace},
    {"hann_window hann_window.periodic", WINDOW PM_TENSOR_OPTIONS, lower_window, HANN},
    {"hamming_window hamming_window.periodic hamming_window.periodic_alpha hamming_window.periodic_alpha_beta",
     WINDOW "alpha=54/100, beta=46/100, " PM_TENSOR_OPTIONS, lower_window, HAMMING},
    {"blackman_window blackman_window.periodic", WINDOW PM_TENSOR_OPTIONS, lower_window, BLACKMAN},
    {"bartlett_window bartlett_window.periodic", WINDOW PM_TENSOR_OPTIONS, lower_window, BARTLETT},
    {"eye", "n, " PM_TENSOR_OPTIONS, lower_eye},
    {"eye.m", "n, m, " PM_TENSOR_OPTIONS, lower_eye},
    {"clone", "self, memory_format=None", lower_clone},
    {"_to_copy", "self, " PM_TENSOR_OPTIONS ", non_blocking=False, memory_format=None", lower_clone},
    {"to.dtype", "self, dtype, " TO_OPTIONS, .evaluate = evaluate_to},
    {"to.device", "self, device, dtype, " TO_OPTIONS, .evaluate = evaluate_to},
    {"to.dtype_layout", "self, " PM_TENSOR_OPTIONS ", " TO_OPTIONS, .evaluate = evaluate_to},
    {"to.other", "self, other, " TO_OPTIONS, .evaluate = evaluate_to},
    {"type_as", "self, other", .evaluate = evaluate_to},
    {"contiguous", "self, memory_format='contiguous'", .evaluate = evaluate_to},
    {0},
};
