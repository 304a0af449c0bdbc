/* The operations on single elements. Operands share one dtype, which is the result's too, unless noted.
 *
 * Integers wrap to their dtype after every op. Half and bfloat16 arithmetic may be carried in fp32 from op to op, but
 * a cast to them always rounds. Floats follow IEEE 754 and C's math library. */
#ifndef PM_GRAPH_SCALAR_OP_H
#define PM_GRAPH_SCALAR_OP_H

#include "base/dtype.h"

/* Which dtypes an op takes. */
enum {
  PM_TAKES_BOOL = 1,
  PM_TAKES_INTEGER = 2,
  PM_TAKES_FLOAT = 4,
  PM_TAKES_BITS = PM_TAKES_BOOL | PM_TAKES_INTEGER,
  PM_TAKES_NUMBER = PM_TAKES_INTEGER | PM_TAKES_FLOAT,
  PM_TAKES_ANY = PM_TAKES_BOOL | PM_TAKES_NUMBER,
};

/* X(enum suffix, name, operands, dtypes, rough cost) */
#define PM_SCALAR_OPS(X)                                                                                   \
  X(CAST, cast, 1, ANY, 1) /* to the result's dtype, as pm_scalar_cast */                                  \
  X(NEG, neg, 1, NUMBER, 1)                                                                                \
  X(ABS, abs, 1, NUMBER, 1)                                                                                \
  X(NOT, not, 1, BITS, 1) /* logical on bool, bitwise on integers */                                       \
  X(FLOOR, floor, 1, FLOAT, 1)                                                                             \
  X(CEIL, ceil, 1, FLOAT, 1)                                                                               \
  X(TRUNC, trunc, 1, FLOAT, 1)                                                                             \
  X(ROUND, round, 1, FLOAT, 1) /* ties to even */                                                          \
  X(SQRT, sqrt, 1, FLOAT, 4)                                                                               \
  X(RSQRT, rsqrt, 1, FLOAT, 4)                                                                             \
  X(EXP, exp, 1, FLOAT, 8)                                                                                 \
  X(EXPM1, expm1, 1, FLOAT, 12)                                                                            \
  X(LOG, log, 1, FLOAT, 8)                                                                                 \
  X(LOG1P, log1p, 1, FLOAT, 12)                                                                            \
  X(SIGMOID, sigmoid, 1, FLOAT, 12)                                                                        \
  X(TANH, tanh, 1, FLOAT, 12)                                                                              \
  X(ERF, erf, 1, FLOAT, 16)                                                                                \
  X(SIN, sin, 1, FLOAT, 16)                                                                                \
  X(COS, cos, 1, FLOAT, 16)                                                                                \
  X(ADD, add, 2, NUMBER, 1)                                                                                \
  X(SUB, sub, 2, NUMBER, 1)                                                                                \
  X(MUL, mul, 2, NUMBER, 1)                                                                                \
  X(DIV, div, 2, NUMBER, 4)  /* integers truncate, and give 0 for a divisor of 0 */                        \
  X(REM, rem, 2, NUMBER, 8)  /* has the dividend's sign, as fmod; integers give 0 for a divisor of 0 */    \
  X(POW, pow, 2, NUMBER, 24) /* an integer to a negative power is 0, unless it is 1 or -1 */               \
  X(ATAN2, atan2, 2, FLOAT, 24)                                                                            \
  X(MIN, min, 2, NUMBER, 1) /* NaN wins */                                                                 \
  X(MAX, max, 2, NUMBER, 1) /* NaN wins */                                                                 \
  X(AND, and, 2, BITS, 1)                                                                                  \
  X(OR, or, 2, BITS, 1)                                                                                    \
  X(XOR, xor, 2, BITS, 1)                                                                                  \
  X(SHL, shl, 2, INTEGER, 1) /* a count that is negative, or not below the width, shifts everything out */ \
  X(SHR, shr, 2, INTEGER, 1) /* likewise, and keeps the sign */                                            \
  X(EQ, eq, 2, ANY, 1)       /* the four comparisons give bool */                                          \
  X(NE, ne, 2, ANY, 1)                                                                                     \
  X(LT, lt, 2, NUMBER, 1)                                                                                  \
  X(LE, le, 2, NUMBER, 1)                                                                                  \
  X(SELECT, select, 3, ANY, 1) /* a bool, then the values for true and for false */

typedef enum pm_scalar_op {
#define PM_ENUMERATE(id, name, operands, dtypes, cost) PM_OP_##id,
  PM_SCALAR_OPS(PM_ENUMERATE)
#undef PM_ENUMERATE
      PM_SCALAR_OP_COUNT
} pm_scalar_op;

typedef struct pm_scalar_op_info {
  const char *name;
  int operand_count;
  int takes;
  int cost;
} pm_scalar_op_info;

const pm_scalar_op_info *pm_scalar_op_describe(pm_scalar_op op);
bool pm_scalar_op_takes(pm_scalar_op op, pm_dtype dtype);
static inline bool pm_scalar_op_compares(pm_scalar_op op) { return op >= PM_OP_EQ && op <= PM_OP_LE; }

/* The definition of each op. For SELECT, `operand_dtype` is that of the values. The result is rounded or wrapped. */
pm_scalar pm_scalar_apply(pm_scalar_op op, pm_dtype operand_dtype, pm_dtype result_dtype, const pm_scalar *operands);

/* Reductions combine with ADD, MUL, MIN, MAX, AND or OR. This is the result of combining nothing. */
pm_scalar pm_reduction_identity(pm_scalar_op op, pm_dtype dtype);

#endif
