/* Element types, and single elements of any of them. */
#ifndef PM_BASE_DTYPE_H
#define PM_BASE_DTYPE_H

#include "base/error.h"

#define PM_DTYPE_COUNT (PM_FLOAT64 + 1)

static inline bool pm_dtype_is_float(pm_dtype dtype) { return dtype >= PM_FLOAT16; }

/* One element. Its dtype says which member holds it: `f` for floats, `i` for integers and bool. */
typedef union pm_scalar {
  int64_t i;
  double f;
} pm_scalar;

/* Narrowing rounds to nearest, ties to even. */
float pm_half_to_float(uint16_t half);
uint16_t pm_float_to_half(float value);
float pm_bfloat_to_float(uint16_t bfloat);
uint16_t pm_float_to_bfloat(float value);
/* Whether no finite value would become infinite. */
bool pm_floats_fit_half(const float *values, int64_t count);

/* `index` counts elements. A store rounds or wraps to the dtype. */
pm_scalar pm_scalar_load(pm_dtype dtype, const void *data, int64_t index);
void pm_scalar_store(pm_dtype dtype, void *data, int64_t index, pm_scalar value);
/* As Tensor.to does it: floats truncate towards zero, integers wrap, and anything but zero is true. A float that fits
 * no int64 becomes INT64_MIN. With from == to it rounds or wraps a wider result to the dtype. */
pm_scalar pm_scalar_cast(pm_scalar value, pm_dtype from, pm_dtype to);

#endif
