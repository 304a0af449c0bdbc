/* Pointwise functions of one tensor. */
#include <float.h>
#include <math.h>

#include "aten/lowering.h"

static pm_node *lower_unary(const pm_call *call) { return pm_build_unary(call->variant, pm_arg_self(call)); }

static pm_node *lower_float_unary(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  return pm_build_unary(call->variant, pm_build_cast(x, pm_aten_float_dtype(x->dtype)));
}

static pm_node *lower_rounding(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  return pm_dtype_is_float(x->dtype) ? pm_build_unary(call->variant, x) : x;
}

static pm_node *lower_logical_not(const pm_call *call) {
  return pm_build_unary(PM_OP_NOT, pm_call_operand(call, 0, PM_BOOL));
}

static pm_node *lower_square(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  return pm_aten_square(x->dtype == PM_BOOL ? pm_build_cast(x, PM_INT64) : x);
}

static pm_node *lower_sign(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  if (x->dtype == PM_BOOL) return x;
  pm_node *positive = pm_build_cast(pm_aten_binary(PM_OP_LT, pm_build_fill_like(x, 0), x), x->dtype);
  return pm_aten_sub(positive, pm_build_cast(pm_aten_with(PM_OP_LT, x, 0), x->dtype));
}

static pm_node *lower_isnan(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  return pm_aten_binary(PM_OP_NE, x, x);
}

/* Compares the magnitude with infinity. */
static pm_node *lower_finiteness(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  x = pm_build_cast(x, pm_aten_float_dtype(x->dtype));
  return pm_aten_with(call->variant, pm_build_unary(PM_OP_ABS, x), INFINITY);
}

static double largest_finite(pm_dtype dtype) {
  switch (dtype) {
    case PM_FLOAT16: return pm_half_to_float(0x7bff);
    case PM_BFLOAT16: return pm_bfloat_to_float(0x7f7f);
    case PM_FLOAT32: return FLT_MAX;
    default: return DBL_MAX;
  }
}

static pm_node *replace(const pm_call *call, pm_node *x, pm_node *where, const char *name, double if_none) {
  double value = pm_arg_given(call, name) ? pm_arg_float(call, name) : if_none;
  return pm_build_select(where, pm_build_fill_like(x, value), x);
}

static pm_node *lower_nan_to_num(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  if (!pm_dtype_is_float(x->dtype)) return x;
  pm_node *y = replace(call, x, pm_aten_binary(PM_OP_NE, x, x), "nan", 0);
  y = replace(call, y, pm_aten_with(PM_OP_EQ, x, INFINITY), "posinf", largest_finite(x->dtype));
  return replace(call, y, pm_aten_with(PM_OP_EQ, x, -INFINITY), "neginf", -largest_finite(x->dtype));
}

/* ---- Functions composed of others ---- */

static pm_node *exp_2(pm_node *x) { return pm_aten_binary(PM_OP_POW, pm_build_fill_like(x, 2), x); }
static pm_node *log_2(pm_node *x) { return pm_aten_with(PM_OP_DIV, pm_build_unary(PM_OP_LOG, x), M_LN2); }
static pm_node *log_10(pm_node *x) { return pm_aten_with(PM_OP_DIV, pm_build_unary(PM_OP_LOG, x), M_LN10); }
static pm_node *fraction(pm_node *x) { return pm_aten_sub(x, pm_build_unary(PM_OP_TRUNC, x)); }
static pm_node *one_minus(pm_node *x) { return pm_aten_sub(pm_build_fill_like(x, 1), x); }
static pm_node *arc_tangent(pm_node *x) { return pm_aten_with(PM_OP_ATAN2, x, 1); }

static pm_node *tangent(pm_node *x) {
  pm_node *sine = pm_build_unary(PM_OP_SIN, x);
  return pm_aten_div(sine, pm_build_unary(PM_OP_COS, x));
}

/* sqrt(1 - x^2), accurate near 1. */
static pm_node *other_leg(pm_node *x) {
  pm_node *below = one_minus(x);
  return pm_build_unary(PM_OP_SQRT, pm_aten_mul(below, pm_aten_with(PM_OP_ADD, x, 1)));
}

static pm_node *arc_sine(pm_node *x) { return pm_aten_binary(PM_OP_ATAN2, x, other_leg(x)); }
static pm_node *arc_cosine(pm_node *x) { return pm_aten_binary(PM_OP_ATAN2, other_leg(x), x); }

/* exp(|x|) / 2, by way of its root, which does not overflow before the result does. */
static pm_node *half_exponential(pm_node *magnitude) {
  pm_node *root = pm_build_unary(PM_OP_EXP, pm_aten_scale(magnitude, 0.5));
  return pm_aten_mul(pm_aten_scale(root, 0.5), root);
}

static pm_node *hyperbolic_cosine(pm_node *x) {
  pm_node *half = half_exponential(pm_build_unary(PM_OP_ABS, x));
  return pm_aten_add(half, pm_aten_div(pm_build_fill_like(x, 0.25), half));
}

static pm_node *hyperbolic_sine(pm_node *x) {
  pm_node *cosine = hyperbolic_cosine(x);
  return pm_aten_mul(pm_build_unary(PM_OP_TANH, x), cosine);
}

static pm_node *area_tangent(pm_node *x) {
  pm_node *above = pm_build_unary(PM_OP_LOG1P, x);
  return pm_aten_scale(pm_aten_sub(above, pm_build_unary(PM_OP_LOG1P, pm_build_unary(PM_OP_NEG, x))), 0.5);
}

/* Past this, x * x + 1 is x * x even in double, and might overflow. */
#define LARGE 0x1p28

/* log1p(near), or log(2x) for a large x. */
static pm_node *area(pm_node *x, pm_node *near) {
  pm_node *far = pm_aten_with(PM_OP_ADD, pm_build_unary(PM_OP_LOG, x), M_LN2);
  near = pm_build_unary(PM_OP_LOG1P, near);
  return pm_build_select(pm_aten_with(PM_OP_LT, x, LARGE), near, far);
}

static pm_node *area_sine(pm_node *x) {
  pm_node *magnitude = pm_build_unary(PM_OP_ABS, x), *square = pm_aten_square(x);
  pm_node *root = pm_build_unary(PM_OP_SQRT, pm_aten_with(PM_OP_ADD, square, 1));
  pm_node *y = area(magnitude, pm_aten_add(magnitude, pm_aten_div(square, pm_aten_with(PM_OP_ADD, root, 1))));
  pm_node *negated = pm_build_unary(PM_OP_NEG, y);
  return pm_build_select(pm_aten_with(PM_OP_LT, x, 0), negated, y);
}

static pm_node *area_cosine(pm_node *x) {
  pm_node *above = pm_aten_with(PM_OP_SUB, x, 1), *root = pm_build_unary(PM_OP_SQRT, above);
  root = pm_aten_mul(root, pm_build_unary(PM_OP_SQRT, pm_aten_with(PM_OP_ADD, x, 1)));
  return area(x, pm_aten_add(above, root));
}

/* Past 2, where 1 - erf(x) has few digits left, this is Laplace's continued fraction. */
static pm_node *erf_complement(pm_node *x) {
  pm_node *denominator = x;
  for (int term = x->dtype == PM_FLOAT64 ? 60 : 14; term > 0; term--) {
    denominator = pm_aten_add(x, pm_aten_div(pm_build_fill_like(x, term / 2.0), denominator));
  }
  pm_node *bell = pm_build_unary(PM_OP_EXP, pm_build_unary(PM_OP_NEG, pm_aten_square(x)));
  pm_node *tail = pm_aten_div(pm_aten_scale(bell, M_2_SQRTPI / 2), denominator);
  pm_node *body = one_minus(pm_build_unary(PM_OP_ERF, x));
  return pm_build_select(pm_aten_with(PM_OP_LT, x, 2), body, tail);
}

/* Winitzki's estimate, which is within 0.2%, and then Newton's method. */
static pm_node *erf_inverse(pm_node *x) {
  const double a = 0.147;
  pm_node *magnitude = pm_build_unary(PM_OP_ABS, x), *rest = one_minus(magnitude);
  pm_node *logarithm = pm_build_unary(PM_OP_LOG, pm_aten_mul(rest, pm_aten_with(PM_OP_ADD, magnitude, 1)));
  pm_node *t = pm_aten_with(PM_OP_ADD, pm_aten_scale(logarithm, 0.5), M_2_PI / a);
  pm_node *u = pm_aten_with(PM_OP_MAX, pm_aten_scale(logarithm, -1 / a), 0);
  pm_node *root = pm_build_unary(PM_OP_SQRT, pm_aten_add(pm_aten_square(t), u));
  pm_node *y = pm_build_unary(PM_OP_SQRT, pm_aten_div(u, pm_aten_add(root, t)));
  for (int step = x->dtype == PM_FLOAT64 ? 4 : 2; step > 0; step--) {
    pm_node *near = pm_aten_sub(pm_build_unary(PM_OP_ERF, y), magnitude), *far = pm_aten_sub(rest, erf_complement(y));
    pm_node *excess = pm_build_select(pm_aten_with(PM_OP_LT, y, 2), near, far);
    y = pm_aten_sub(y,
                    pm_aten_mul(pm_aten_scale(excess, 1 / M_2_SQRTPI), pm_build_unary(PM_OP_EXP, pm_aten_square(y))));
  }
  pm_node *infinity = pm_build_fill_like(y, INFINITY);
  y = pm_build_select(pm_aten_with(PM_OP_EQ, rest, 0), infinity, y);
  pm_node *negated = pm_build_unary(PM_OP_NEG, y);
  return pm_build_select(pm_aten_with(PM_OP_LT, x, 0), negated, y);
}

enum { ERFC, ERFINV, ASINH, ACOSH, RECIPROCAL, EXP2, LOG2, LOG10, FRAC, TAN, ATAN, ASIN, ACOS, COSH, SINH, ATANH };

static pm_node *lower_composed(const pm_call *call) {
  static pm_node *(*const functions[])(pm_node *) = {
      [RECIPROCAL] = pm_aten_reciprocal,
      [EXP2] = exp_2,
      [LOG2] = log_2,
      [LOG10] = log_10,
      [FRAC] = fraction,
      [TAN] = tangent,
      [ATAN] = arc_tangent,
      [ASIN] = arc_sine,
      [ACOS] = arc_cosine,
      [COSH] = hyperbolic_cosine,
      [SINH] = hyperbolic_sine,
      [ATANH] = area_tangent,
      [ASINH] = area_sine,
      [ACOSH] = area_cosine,
      [ERFC] = erf_complement,
      [ERFINV] = erf_inverse,
  };
  pm_dtype result = pm_aten_float_dtype(pm_arg_self(call)->dtype);
  return pm_build_cast(functions[call->variant](pm_call_operand(call, 0, pm_aten_math_dtype(result))), result);
}

const pm_aten_op pm_math_ops[] = {
    {"neg negative", "self", lower_unary, PM_OP_NEG},
    {"abs absolute", "self", lower_unary, PM_OP_ABS},
    {"bitwise_not", "self", lower_unary, PM_OP_NOT},
    {"logical_not", "self", lower_logical_not},
    {"floor", "self", lower_rounding, PM_OP_FLOOR},
    {"ceil", "self", lower_rounding, PM_OP_CEIL},
    {"trunc fix", "self", lower_rounding, PM_OP_TRUNC},
    {"round", "self", lower_rounding, PM_OP_ROUND},
    {"sqrt", "self", lower_float_unary, PM_OP_SQRT},
    {"rsqrt", "self", lower_float_unary, PM_OP_RSQRT},
    {"exp", "self", lower_float_unary, PM_OP_EXP},
    {"expm1 special_expm1", "self", lower_float_unary, PM_OP_EXPM1},
    {"log", "self", lower_float_unary, PM_OP_LOG},
    {"log1p special_log1p", "self", lower_float_unary, PM_OP_LOG1P},
    {"sigmoid special_expit", "self", lower_float_unary, PM_OP_SIGMOID},
    {"tanh", "self", lower_float_unary, PM_OP_TANH},
    {"erf special_erf", "self", lower_float_unary, PM_OP_ERF},
    {"sin", "self", lower_float_unary, PM_OP_SIN},
    {"cos", "self", lower_float_unary, PM_OP_COS},
    {"square", "self", lower_square},
    {"sign sgn", "self", lower_sign},
    {"isnan", "self", lower_isnan},
    {"isinf", "self", lower_finiteness, PM_OP_EQ},
    {"isfinite", "self", lower_finiteness, PM_OP_LT},
    {"nan_to_num", "self, nan=None, posinf=None, neginf=None", lower_nan_to_num},
    {"reciprocal", "self", lower_composed, RECIPROCAL},
    {"exp2 special_exp2", "self", lower_composed, EXP2},
    {"log2", "self", lower_composed, LOG2},
    {"log10", "self", lower_composed, LOG10},
    {"frac", "self", lower_composed, FRAC},
    {"tan", "self", lower_composed, TAN},
    {"atan arctan", "self", lower_composed, ATAN},
    {"asin arcsin", "self", lower_composed, ASIN},
    {"acos arccos", "self", lower_composed, ACOS},
    {"cosh", "self", lower_composed, COSH},
    {"sinh", "self", lower_composed, SINH},
    {"atanh arctanh", "self", lower_composed, ATANH},
    {"asinh arcsinh", "self", lower_composed, ASINH},
    {"acosh arccosh", "self", lower_composed, ACOSH},
    {"erfc special_erfc", "self", lower_composed, ERFC},
    {"erfinv special_erfinv", "self", lower_composed, ERFINV},
    {0},
};
