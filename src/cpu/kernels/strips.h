/* What the kernels on strips of quantized weights share. */
#ifndef PM_CPU_KERNELS_STRIPS_H
#define PM_CPU_KERNELS_STRIPS_H

#include "cpu/kernels/vector.h"

#define VECTOR_BYTES ((int64_t)sizeof(vec))
#define EACH_STRIP_VECTOR UNROLL for (int64_t v = 0; v < PM_CPU_STRIP_VECTORS; v++)

typedef vec strip_sums[PM_CPU_TILE_ROWS][PM_CPU_STRIP_VECTORS];

INLINE ivec load_words(const uint8_t *codes, int64_t vector) {
  return (ivec)vec_load((const float *)(const void *)codes + vector * LANES);
}

INLINE vec load_scales(const uint8_t *scales, int64_t vector, bool halves) {
  return halves ? vec_load_halves((const uint16_t *)(const void *)scales + vector * LANES)
                : vec_load((const float *)(const void *)scales + vector * LANES);
}

INLINE int64_t stream_ahead(const pm_cpu_strip_product *p, int rows) {
  return rows == 1 ? p->fetch_ahead : PM_CPU_STREAM_AHEAD;
}

INLINE void fetch_stream(const uint8_t *position, int64_t bytes, int64_t ahead) {
  UNROLL for (int64_t i = 0; i < bytes; i += PM_CPU_CACHE_LINE) fetch_address((uintptr_t)position + ahead + i);
}

INLINE void fetch_strip_tile(const pm_cpu_tile_product *p, const float *tile, int64_t stride) {
  for (int64_t r = 0; tile && r < p->rows; r++)
    for (int64_t column = 0; column < p->columns; column += PM_CPU_CACHE_LINE / 4)
      __builtin_prefetch(tile + r * stride + column);
}

/* Has the memory that the tile's end needs arrive while the sums are made. */
INLINE void start_strip(const pm_cpu_tile_product *p) {
  fetch_strip_tile(p, p->destination, p->destination_stride);
  fetch_strip_tile(p, p->factors, p->factor_stride);
  for (int i = 0; i < PM_CPU_ADDENDS; i++) fetch_strip_tile(p, p->addends[i], p->addend_strides[i]);
}

/* For one vector of columns. Every load comes before the stores, whose addresses tend to look alike to a processor. */
INLINE void finish_columns(const pm_cpu_tile_product *p, strip_sums sums, int64_t column, int64_t lanes) {
  for (int64_t r = 0; r < p->rows; r++) {
    vec sum = sums[r][column / LANES];
    for (int i = 0; i < PM_CPU_ADDENDS; i++)
      if (p->addends[i]) sum += vec_load_first(p->addends[i] + r * p->addend_strides[i] + column, lanes);
    if (p->factors) sum *= vec_load_first(p->factors + r * p->factor_stride + column, lanes);
    sums[r][column / LANES] = p->clamps ? vec_min(vec_splat(p->high), vec_max(vec_splat(p->low), sum)) : sum;
  }
  float *result = p->result + column;
  for (int64_t r = 0, rows = p->rows, stride = p->result_stride; r < rows; r++)
    vec_store_first(result + r * stride, sums[r][column / LANES], lanes);
}

static void finish_strip(const pm_cpu_tile_product *p, strip_sums sums) {
  int64_t column = 0;
  for (; column + LANES <= p->columns; column += LANES) finish_columns(p, sums, column, LANES);
  if (column < p->columns) finish_columns(p, sums, column, p->columns - column);
}

#endif
