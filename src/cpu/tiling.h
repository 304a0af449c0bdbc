/* How a kernel's domain is walked. Its axes fall into three groups, and each group is flattened to one position.
 * A tile has one outer position, a range of rows and a range of columns. */
#ifndef PM_CPU_TILING_H
#define PM_CPU_TILING_H

#include "plan/kernel.h"

typedef enum pm_cpu_group { PM_CPU_OUTER, PM_CPU_ROWS, PM_CPU_COLUMNS, PM_CPU_GROUPS } pm_cpu_group;
/* For sets of groups. */
enum { PM_CPU_BY_OUTER = 1 << PM_CPU_OUTER, PM_CPU_BY_ROW = 1 << PM_CPU_ROWS, PM_CPU_BY_COLUMN = 1 << PM_CPU_COLUMNS };

/* Outermost first. */
typedef struct pm_cpu_axes {
  int count;
  int at[PM_MAX_AXES];
} pm_cpu_axes;

/* Axes of extent 1 are in no group. */
typedef struct pm_cpu_tiling {
  pm_index_pool *pool;
  pm_tuple domain;
  pm_cpu_axes groups[PM_CPU_GROUPS];
  /* If `domain` splits or slices some of the kernel's axes: the kernel's coordinates in terms of its own. */
  pm_tuple kernel_coords;
} pm_cpu_tiling;

/* base + the sum of each group's position times its stride. These depend on symbols alone. */
typedef struct pm_cpu_linear {
  const pm_index *base, *strides[PM_CPU_GROUPS];
} pm_cpu_linear;

/* Makes the axis the innermost of the group. */
void pm_cpu_tiling_add(pm_cpu_tiling *tiling, pm_cpu_group group, int axis);
/* The number of positions. */
const pm_index *pm_cpu_axes_extent(const pm_cpu_tiling *tiling, const pm_cpu_axes *axes);
/* How far `index` moves from each position of the axes to the next, or NULL if that is not always the same. */
const pm_index *pm_cpu_axes_stride(const pm_cpu_tiling *tiling, const pm_cpu_axes *axes, const pm_index *index);
/* Splits `index` into a linear part and the rest, which it returns: NULL if there is none. */
const pm_index *pm_cpu_split_linear(const pm_cpu_tiling *tiling, const pm_index *index, pm_cpu_linear *out_linear);
/* Where a store writes, in terms of the domain's coordinates. */
const pm_index *pm_cpu_store_offset(const pm_store *store);

static inline int64_t pm_cpu_size(const pm_index *size, const int64_t *symbols) {
  return pm_index_is_constant(size) ? size->constant : pm_index_evaluate(size, symbols, NULL);
}

/* It wraps, since an element that a guard hides may have any offset. */
static inline int64_t pm_cpu_advance(int64_t offset, int64_t count, int64_t step) {
  return (int64_t)((uint64_t)offset + (uint64_t)count * (uint64_t)step);
}

/* The value at `positions`, which has one for each group. */
static inline int64_t pm_cpu_linear_at(const pm_cpu_linear *linear, const int64_t *symbols, const int64_t *positions) {
  int64_t sum = pm_cpu_size(linear->base, symbols);
  for (int group = 0; group < PM_CPU_GROUPS; group++)
    sum = pm_cpu_advance(sum, positions[group], pm_cpu_size(linear->strides[group], symbols));
  return sum;
}

/* A tensor whose elements lie evenly along each axis: at base + the sum of each coordinate times its stride. */
typedef struct pm_cpu_strided {
  const pm_value *value; /* NULL for a constant */
  const pm_index *base;
  pm_tuple shape, strides;
} pm_cpu_strided;

/* False if `offset`, which is in terms of the coordinates of `shape`, is not of that form. */
bool pm_cpu_find_strides(const pm_index *offset, const pm_tuple *shape, pm_cpu_strided *out_strided);
/* False unless the operand is a bare load of stored floats, of that form. */
bool pm_cpu_operand_strides(const pm_operand *operand, pm_cpu_strided *out_strided);
/* How far one position of the flattened `axes` lies from the base. */
int64_t pm_cpu_strided_offset(const pm_cpu_strided *strided, const pm_cpu_axes *axes, int64_t position,
                              const int64_t *symbols);

#endif
