/* Finds the loop for any scalar op in any dtype: a vector loop if the instruction set has one, and else a plain one. */
#ifndef PM_CPU_LOOPS_H
#define PM_CPU_LOOPS_H

#include "cpu/isa.h"

/* For SELECT, `operand_dtype` is that of the values. */
pm_cpu_loop pm_cpu_find_loop(const pm_cpu_isa *isa, pm_scalar_op op, pm_dtype operand_dtype, pm_dtype result_dtype);
/* A plain loop goes through the lanes in order, and takes a result with strides of 0. So it can reduce as well. */
pm_cpu_loop pm_cpu_find_plain_loop(pm_scalar_op op, pm_dtype operand_dtype, pm_dtype result_dtype);
/* The division and remainder of index expressions, on int64. */
void pm_cpu_loop_floor_div(const pm_cpu_operation *operation);
void pm_cpu_loop_floor_mod(const pm_cpu_operation *operation);

static inline pm_scalar pm_cpu_lane_load(pm_dtype dtype, const void *lanes, int64_t index) {
  if (dtype == PM_BOOL) return (pm_scalar){.i = ((const int32_t *)lanes)[index] != 0};
  if (dtype == PM_FLOAT64) return (pm_scalar){.f = ((const double *)lanes)[index]};
  if (pm_dtype_is_float(dtype)) return (pm_scalar){.f = ((const float *)lanes)[index]};
  return (pm_scalar){.i = ((const int64_t *)lanes)[index]};
}

static inline void pm_cpu_lane_store(pm_dtype dtype, void *lanes, int64_t index, pm_scalar value) {
  if (dtype == PM_BOOL)
    ((int32_t *)lanes)[index] = value.i ? -1 : 0;
  else if (dtype == PM_FLOAT64)
    ((double *)lanes)[index] = value.f;
  else if (pm_dtype_is_float(dtype))
    ((float *)lanes)[index] = (float)value.f;
  else
    ((int64_t *)lanes)[index] = value.i;
}

#endif
