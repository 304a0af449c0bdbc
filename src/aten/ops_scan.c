/* Running sums, products and extremes. */
#include <math.h>

#include "aten/indexing.h"

static pm_node *scan(pm_scalar_op op, pm_node *x, int axis) {
  return pm_build_scan(pm_aten_op_on(op, x->dtype), x, axis);
}

static pm_node *lower_running_total(const pm_call *call) {
  pm_node *self = pm_arg_self(call);
  pm_dtype dtype = pm_arg_dtype(call, "dtype", pm_dtype_is_float(self->dtype) ? self->dtype : PM_INT64);
  pm_node *x = pm_aten_widen(pm_build_cast(pm_aten_extend_rank(self, 1), dtype));
  pm_node *y = scan(call->variant, x, pm_arg_axis(call, "dim", x->shape.rank));
  return pm_build_reshape(pm_build_cast(y, dtype), self->shape);
}

/* Of equal elements, and of NaNs, the latest gives the position. */
static pm_aten_value evaluate_running_extreme(const pm_call *call) {
  pm_node *self = pm_arg_self(call), *x = pm_aten_extend_rank(self, 1);
  int axis = pm_arg_axis(call, "dim", x->shape.rank);
  pm_node *values = scan(call->variant, x, axis), *positions = pm_aten_positions(x, axis);
  pm_node *leads = pm_aten_binary(PM_OP_OR, pm_aten_binary(PM_OP_EQ, x, values), pm_aten_is_nan(x));
  positions = scan(PM_OP_MAX, pm_build_select(leads, positions, pm_build_fill_like(positions, 0)), axis);
  pm_node *results[] = {pm_build_reshape(values, self->shape), pm_build_reshape(positions, self->shape)};
  return pm_call_results(call, results, 2);
}

/* exp(x - top), which is 1 where both are the same infinity. */
static pm_node *ratio(pm_node *x, pm_node *top) {
  pm_node *quotient = pm_build_unary(PM_OP_EXP, pm_aten_sub(x, top));
  return pm_build_select(pm_aten_binary(PM_OP_EQ, x, top), pm_build_fill_like(x, 1), quotient);
}

/* No one shift suits a whole line, since its early sums would vanish. So each sum is kept relative to the largest
 * element so far, which no SCAN can do, and each round doubles the stretch that a sum covers. */
static pm_node *lower_logcumsumexp(const pm_call *call) {
  pm_node *self = pm_arg_self(call);
  pm_dtype dtype = pm_aten_float_dtype(self->dtype);
  pm_node *x = pm_aten_extend_rank(pm_build_cast(self, pm_aten_math_dtype(dtype)), 1);
  int axis = pm_arg_axis(call, "dim", x->shape.rank);
  int rounds = pm_aten_digits_of(call->region, pm_index_offset(x->shape.at[axis], -1));
  pm_node *top = scan(PM_OP_MAX, x, axis), *sums = ratio(x, top);
  for (int i = 0; i < rounds; i++) {
    int64_t distance = INT64_C(1) << i;
    pm_node *scale = ratio(pm_aten_delay(top, axis, distance, (pm_scalar){.f = -INFINITY}), top);
    sums = pm_aten_add(sums, pm_aten_mul(pm_aten_delay(sums, axis, distance, (pm_scalar){0}), scale));
  }
  return pm_build_reshape(pm_build_cast(pm_aten_add(top, pm_build_unary(PM_OP_LOG, sums)), dtype), self->shape);
}

const pm_aten_op pm_scan_ops[] = {
    {"cumsum", "self, dim, dtype=None", lower_running_total, PM_OP_ADD},
    {"cumprod", "self, dim, dtype=None", lower_running_total, PM_OP_MUL},
    {"cummax", "self, dim", NULL, PM_OP_MAX, evaluate_running_extreme},
    {"cummin", "self, dim", NULL, PM_OP_MIN, evaluate_running_extreme},
    {"logcumsumexp _logcumsumexp", "self, dim", lower_logcumsumexp},
    {0},
};
