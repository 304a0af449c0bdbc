/* Ops on the parts of a float: its sign, exponent and last digit. They use only products with powers of two, which are
 * exact on every device. */
#include <math.h>

#include "aten/lowering.h"

typedef struct float_format {
  int digits, max_exponent; /* as in float.h */
} float_format;

static float_format format_of(pm_dtype dtype) {
  switch (dtype) {
    case PM_FLOAT16: return (float_format){11, 16};
    case PM_BFLOAT16: return (float_format){8, 128};
    case PM_FLOAT32: return (float_format){24, 128};
    case PM_FLOAT64: return (float_format){53, 1024};
    default: pm_raise(PM_ERROR_FORMAT, "it needs floats, and has %s", pm_dtype_name(dtype));
  }
}

static pm_node *either(pm_node *condition, double if_true, double if_false, pm_node *like) {
  pm_node *first = pm_build_fill_like(like, if_true);
  return pm_aten_select(condition, first, pm_build_fill_like(like, if_false));
}

static pm_node *lower_signbit(const pm_call *call) { return pm_aten_is_negative(pm_arg_self(call)); }

static pm_node *lower_copysign(const pm_call *call) {
  pm_dtype dtype = pm_aten_float_dtype(pm_call_result_dtype(call, 2));
  pm_node *magnitude = pm_build_unary(PM_OP_ABS, pm_call_operand(call, 0, dtype));
  pm_node *negated = pm_build_unary(PM_OP_NEG, magnitude);
  return pm_aten_select(pm_aten_is_negative(pm_call_operand(call, 1, dtype)), negated, magnitude);
}

static pm_node *lower_angle(const pm_call *call) {
  pm_node *x = pm_call_operand(call, 0, pm_aten_float_dtype(pm_arg_self(call)->dtype));
  pm_node *angle = either(pm_aten_with(PM_OP_LT, x, 0), M_PI, 0, x);
  return pm_build_select(pm_build_binary(PM_OP_NE, x, x), x, angle);
}

/* Dividing by the longer side keeps the squares in range. */
static pm_node *lower_hypot(const pm_call *call) {
  pm_dtype result = pm_call_result_dtype(call, 2), dtype = pm_aten_math_dtype(result);
  pm_node *a = pm_build_unary(PM_OP_ABS, pm_call_operand(call, 0, dtype));
  pm_node *b = pm_build_unary(PM_OP_ABS, pm_call_operand(call, 1, dtype));
  pm_node *longer = pm_aten_binary(PM_OP_MAX, a, b), *ratio = pm_aten_div(pm_aten_binary(PM_OP_MIN, a, b), longer);
  pm_node *y = pm_aten_mul(longer, pm_build_unary(PM_OP_SQRT, pm_aten_with(PM_OP_ADD, pm_aten_square(ratio), 1)));
  y = pm_build_select(pm_aten_with(PM_OP_EQ, longer, 0), longer, y);
  y = pm_aten_select(pm_aten_with(PM_OP_EQ, a, INFINITY), a, y);
  return pm_build_cast(pm_aten_select(pm_aten_with(PM_OP_EQ, b, INFINITY), b, y), result);
}

/* x = significand * unit, where unit = 2^exponent and the significand's magnitude is in [1, 2). */
typedef struct parts {
  pm_node *significand, *unit, *exponent;
} parts;

static void shift_where(parts *p, pm_node *condition, int places) {
  p->significand = pm_aten_mul(p->significand, either(condition, ldexp(1, -places), 1, p->unit));
  p->unit = pm_aten_mul(p->unit, either(condition, ldexp(1, places), 1, p->unit));
  p->exponent = pm_aten_add(p->exponent, either(condition, places, 0, p->unit));
}

/* A binary search for the exponent. Zero, infinity and NaN stay as they are, and their other parts mean nothing. */
static parts split_float(pm_node *x) {
  parts p = {x, pm_build_fill_like(x, 1)};
  p.exponent = pm_build_fill_like(x, 0);
  int longest = format_of(x->dtype).max_exponent / 2;
  /* Subnormals need one more long step. */
  shift_where(&p, pm_aten_with(PM_OP_LT, pm_build_unary(PM_OP_ABS, x), ldexp(2, -longest)), -longest);
  for (int places = longest; places > 0; places /= 2) {
    pm_node *magnitude = pm_build_unary(PM_OP_ABS, p.significand);
    shift_where(&p, pm_aten_with(PM_OP_LT, magnitude, ldexp(2, -places)), -places);
    shift_where(&p, pm_aten_binary(PM_OP_LE, pm_build_fill_like(x, ldexp(1, places)), magnitude), places);
  }
  return p;
}

static pm_aten_value evaluate_frexp(const pm_call *call) {
  pm_dtype dtype = pm_arg_self(call)->dtype;
  pm_node *x = pm_aten_widen(pm_arg_self(call));
  parts p = split_float(x);
  pm_node *ordinary = pm_aten_with(PM_OP_LT, pm_build_unary(PM_OP_ABS, x), INFINITY);
  ordinary = pm_aten_binary(PM_OP_AND, ordinary, pm_aten_with(PM_OP_NE, x, 0));
  pm_node *exponent = pm_aten_mul(pm_aten_with(PM_OP_ADD, p.exponent, 1), pm_build_cast(ordinary, x->dtype));
  pm_node *mantissa = pm_build_cast(pm_aten_scale(p.significand, 0.5), dtype);
  return pm_call_results(call, (pm_node *[]){mantissa, pm_build_cast(exponent, PM_INT32)}, 2);
}

static pm_node *lower_nextafter(const pm_call *call) {
  pm_dtype result = pm_call_result_dtype(call, 2), dtype = pm_aten_math_dtype(result);
  float_format format = format_of(result);
  pm_node *x = pm_call_operand(call, 0, dtype), *target = pm_call_operand(call, 1, dtype);
  parts p = split_float(x);
  pm_node *rises = pm_aten_binary(PM_OP_LT, x, target), *direction = either(rises, 1, -1, x);
  /* Just below a power of two, floats are twice as dense. */
  pm_node *denser = pm_aten_with(PM_OP_EQ, pm_aten_mul(p.significand, direction), -1);
  pm_node *gap = pm_aten_mul(p.unit, either(denser, ldexp(1, -format.digits), ldexp(2, -format.digits), x));
  gap = pm_aten_with(PM_OP_MAX, gap, ldexp(1, 3 - format.max_exponent - format.digits));
  pm_node *y = pm_aten_add(x, pm_aten_mul(gap, direction));
  pm_node *largest = pm_aten_scale(direction, -ldexp(1 - ldexp(1, -format.digits), format.max_exponent));
  y = pm_aten_select(pm_aten_with(PM_OP_EQ, pm_build_unary(PM_OP_ABS, x), INFINITY), largest, y);
  pm_node *moves = pm_aten_binary(PM_OP_OR, rises, pm_aten_binary(PM_OP_LT, target, x));
  /* Otherwise they are equal, or one is NaN, which wins. */
  return pm_build_cast(pm_aten_select(moves, y, pm_aten_binary(PM_OP_MAX, x, target)), result);
}

const pm_aten_op pm_float_ops[] = {
    {"signbit", "self", lower_signbit},
    {"copysign.Tensor copysign.Scalar", "self, other", lower_copysign},
    {"angle", "self", lower_angle},
    {"hypot", "self, other", lower_hypot},
    {"frexp.Tensor", "self", .evaluate = evaluate_frexp},
    {"nextafter", "self, other", lower_nextafter},
    {0},
};
