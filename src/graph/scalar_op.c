#include "graph/scalar_op.h"

#include <math.h>

static const pm_scalar_op_info OPS[PM_SCALAR_OP_COUNT] = {
#define PM_DESCRIBE(id, name, operands, dtypes, cost) {#name, operands, PM_TAKES_##dtypes, cost},
    PM_SCALAR_OPS(PM_DESCRIBE)
#undef PM_DESCRIBE
};

const pm_scalar_op_info *pm_scalar_op_describe(pm_scalar_op op) { return &OPS[op]; }

bool pm_scalar_op_takes(pm_scalar_op op, pm_dtype dtype) {
  if (dtype == PM_BOOL) return OPS[op].takes & PM_TAKES_BOOL;
  return OPS[op].takes & (pm_dtype_is_float(dtype) ? PM_TAKES_FLOAT : PM_TAKES_INTEGER);
}

static double apply_to_floats(pm_scalar_op op, double a, double b) {
  switch (op) {
    case PM_OP_NEG: return -a;
    case PM_OP_ABS: return fabs(a);
    case PM_OP_FLOOR: return floor(a);
    case PM_OP_CEIL: return ceil(a);
    case PM_OP_TRUNC: return trunc(a);
    case PM_OP_ROUND: return nearbyint(a);
    case PM_OP_SQRT: return sqrt(a);
    case PM_OP_RSQRT: return 1 / sqrt(a);
    case PM_OP_EXP: return exp(a);
    case PM_OP_EXPM1: return expm1(a);
    case PM_OP_LOG: return log(a);
    case PM_OP_LOG1P: return log1p(a);
    case PM_OP_SIGMOID: return 1 / (1 + exp(-a));
    case PM_OP_TANH: return tanh(a);
    case PM_OP_ERF: return erf(a);
    case PM_OP_SIN: return sin(a);
    case PM_OP_COS: return cos(a);
    case PM_OP_ADD: return a + b;
    case PM_OP_SUB: return a - b;
    case PM_OP_MUL: return a * b;
    case PM_OP_DIV: return a / b;
    case PM_OP_REM: return fmod(a, b);
    case PM_OP_POW: return pow(a, b);
    case PM_OP_ATAN2: return atan2(a, b);
    case PM_OP_MIN: return a < b || isnan(a) ? a : b;
    case PM_OP_MAX: return a > b || isnan(a) ? a : b;
    case PM_OP_EQ: return a == b;
    case PM_OP_NE: return a != b;
    case PM_OP_LT: return a < b;
    case PM_OP_LE: return a <= b;
    default: return NAN;
  }
}

static int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t power = 1, square = (uint64_t)base;
  for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, square *= square) {
    if (bits & 1) power *= square;
  }
  return (int64_t)power;
}

static int64_t apply_to_integers(pm_scalar_op op, pm_dtype dtype, int64_t a, int64_t b) {
  /* Unsigned arithmetic wraps, where signed overflow would be undefined. */
  uint64_t x = (uint64_t)a, y = (uint64_t)b;
  bool shifts_out = y >= 8 * pm_dtype_size(dtype);
  switch (op) {
    case PM_OP_NEG: return (int64_t)-x;
    case PM_OP_ABS: return a < 0 ? (int64_t)-x : a;
    case PM_OP_NOT: return dtype == PM_BOOL ? !a : ~a;
    case PM_OP_ADD: return (int64_t)(x + y);
    case PM_OP_SUB: return (int64_t)(x - y);
    case PM_OP_MUL: return (int64_t)(x * y);
    case PM_OP_DIV: return b == 0 || b == -1 ? (int64_t)(x * y) : a / b;
    case PM_OP_REM: return b == 0 || b == -1 ? 0 : a % b;
    case PM_OP_POW: return integer_power(a, b);
    case PM_OP_MIN: return a < b ? a : b;
    case PM_OP_MAX: return a > b ? a : b;
    case PM_OP_AND: return a & b;
    case PM_OP_OR: return a | b;
    case PM_OP_XOR: return a ^ b;
    case PM_OP_SHL: return shifts_out ? 0 : (int64_t)(x << y);
    case PM_OP_SHR: return a >> (shifts_out ? 63 : y);
    case PM_OP_EQ: return a == b;
    case PM_OP_NE: return a != b;
    case PM_OP_LT: return a < b;
    case PM_OP_LE: return a <= b;
    default: return 0;
  }
}

pm_scalar pm_scalar_apply(pm_scalar_op op, pm_dtype operand_dtype, pm_dtype result_dtype, const pm_scalar *operands) {
  if (op == PM_OP_CAST) return pm_scalar_cast(operands[0], operand_dtype, result_dtype);
  if (op == PM_OP_SELECT) return operands[operands[0].i ? 1 : 2];
  pm_scalar a = operands[0], b = operands[OPS[op].operand_count - 1];
  if (pm_dtype_is_float(operand_dtype)) {
    return pm_scalar_cast((pm_scalar){.f = apply_to_floats(op, a.f, b.f)}, PM_FLOAT64, result_dtype);
  }
  return pm_scalar_cast((pm_scalar){.i = apply_to_integers(op, operand_dtype, a.i, b.i)}, PM_INT64, result_dtype);
}

pm_scalar pm_reduction_identity(pm_scalar_op op, pm_dtype dtype) {
  bool extreme = op == PM_OP_MIN || op == PM_OP_MAX;
  if (pm_dtype_is_float(dtype)) {
    if (extreme) return (pm_scalar){.f = op == PM_OP_MIN ? INFINITY : -INFINITY};
    return (pm_scalar){.f = op == PM_OP_MUL};
  }
  if (!extreme) return pm_scalar_cast((pm_scalar){.i = op == PM_OP_AND ? -1 : op == PM_OP_MUL}, PM_INT64, dtype);
  if (dtype == PM_UINT8) return (pm_scalar){.i = op == PM_OP_MIN ? UINT8_MAX : 0};
  int64_t largest = INT64_MAX >> (64 - 8 * pm_dtype_size(dtype));
  return (pm_scalar){.i = op == PM_OP_MIN ? largest : -largest - 1};
}
