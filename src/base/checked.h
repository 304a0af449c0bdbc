/* Integer arithmetic on sizes. The checked forms raise on overflow, since sizes come from files and callers. */
#ifndef PM_BASE_CHECKED_H
#define PM_BASE_CHECKED_H

#include "base/error.h"

static inline int64_t pm_checked_add(int64_t a, int64_t b) {
  int64_t sum;
  if (__builtin_add_overflow(a, b, &sum)) pm_raise(PM_ERROR_UNSUPPORTED, "a size does not fit 64 bits");
  return sum;
}

static inline int64_t pm_checked_mul(int64_t a, int64_t b) {
  int64_t product;
  if (__builtin_mul_overflow(a, b, &product)) pm_raise(PM_ERROR_UNSUPPORTED, "a size does not fit 64 bits");
  return product;
}

static inline size_t pm_checked_bytes(uint64_t count, size_t element_size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, element_size, &bytes)) pm_raise(PM_ERROR_MEMORY, "a size exceeds all memory");
  return bytes;
}

static inline int64_t pm_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t pm_max(int64_t a, int64_t b) { return a > b ? a : b; }
/* |a - b|, or INT64_MAX if that is less. */
static inline int64_t pm_distance(int64_t a, int64_t b) {
  int64_t distance;
  return __builtin_sub_overflow(pm_max(a, b), pm_min(a, b), &distance) ? INT64_MAX : distance;
}

/* These three need b > 0. */
static inline int64_t pm_floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }
static inline int64_t pm_ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
static inline int64_t pm_round_up(int64_t a, int64_t b) { return pm_ceil_div(a, b) * b; }

#endif
