/* Products of rows that are rounded to bytes with strips of quantized weights. Sums are integers within a group, and
 * are scaled once for each. The rows' zero points are taken off at the end, with the strip's column sums. */
#ifndef PM_CPU_KERNELS_INTEGERS_H
#define PM_CPU_KERNELS_INTEGERS_H

#include "cpu/kernels/bytes.h"
#include "cpu/kernels/strips.h"

typedef enum code_kind { NIBBLES, UNPACKED, BYTES } code_kind;
typedef ivec strip_dots[PM_CPU_TILE_ROWS][PM_CPU_STRIP_VECTORS];

INLINE int64_t step_bytes(code_kind kind) { return VECTOR_BYTES * PM_CPU_STRIP_VECTORS * (kind == NIBBLES ? 1 : 2); }

/* The first or the last four codes of a step. */
INLINE ivec load_half_step(const uint8_t *codes, int64_t half, int64_t vector, code_kind kind) {
  if (kind != NIBBLES) return load_words(codes, half * PM_CPU_STRIP_VECTORS + vector);
  return half ? high_codes(load_words(codes, vector)) : low_codes(load_words(codes, vector));
}

#if defined(NEON) && defined(__ARM_FEATURE_DOTPROD)
#include "cpu/kernels/neon_steps.h"
#else
/* Adds a step's terms to `dots`, in a form that `row_dots` reads. */
INLINE void dot_step(strip_dots dots, const uint8_t *input, int64_t stride, const uint8_t *codes, code_kind kind,
                     int rows) {
  UNROLL for (int64_t half = 0; half < 2; half++) {
    ivec w[PM_CPU_STRIP_VECTORS];
    EACH_STRIP_VECTOR w[v] = load_half_step(codes, half, v, kind);
    EACH_ROW {
      ivec x = splat_word(input + r * stride + half * 4);
      EACH_STRIP_VECTOR dots[r][v] = kind == BYTES ? dot_bytes(dots[r][v], x, w[v]) : dot_nibbles(dots[r][v], x, w[v]);
    }
  }
}

INLINE ivec row_dots(strip_dots dots, int row, int64_t vector, code_kind kind, int rows) {
  (void)rows;
  return kind == BYTES ? dots[row][vector] : nibble_total(dots[row][vector]);
}
#endif

/* Where a tile has got to along the summed axis. */
typedef struct strip_cursor {
  const uint8_t *input, *codes;
  int64_t input_stride, ahead;
} strip_cursor;

/* Adds as much of the group that ends at `scales` as integer sums can hold. */
INLINE void sum_run(strip_sums sums, strip_cursor *at, const uint8_t *scales, bool half_scales, code_kind kind,
                    int rows) {
  int64_t terms = NIBBLE_RUN;
  if (kind == BYTES) terms = BYTE_RUN;
  int64_t longest = terms / PM_CPU_CODE_STEP * step_bytes(kind);
  const uint8_t *end = scales - at->codes > longest ? at->codes + longest : scales;
  strip_dots dots;
  EACH_ROW { EACH_STRIP_VECTOR dots[r][v] = (ivec){0}; }
  do {
    if (kind != UNPACKED) fetch_stream(at->codes, step_bytes(kind), at->ahead);
    dot_step(dots, at->input, at->input_stride, at->codes, kind, rows);
    at->input += PM_CPU_CODE_STEP;
    at->codes += step_bytes(kind);
  } while (at->codes != end);
  EACH_STRIP_VECTOR {
    vec scale = load_scales(scales, v, half_scales);
    EACH_ROW sums[r][v] = vec_fma(__builtin_convertvector(row_dots(dots, r, v, kind, rows), vec), scale, sums[r][v]);
  }
}

INLINE void sum_group(strip_sums sums, strip_cursor *at, const pm_cpu_strip_layout *layout, code_kind kind, int rows) {
  const uint8_t *scales = at->codes + layout->code_bytes;
  if (kind != UNPACKED) fetch_stream(scales, 1, at->ahead);
  do sum_run(sums, at, scales, layout->half_scales, kind, rows);
  while (at->codes != scales);
  at->codes += layout->scale_bytes;
}

/* `ending` is where the strip's groups end, and its column sums begin. */
INLINE void finish_integers(const pm_cpu_strip_product *p, strip_sums sums, const uint8_t *ending, code_kind kind,
                            int rows) {
  strip_sums results;
  EACH_STRIP_VECTOR {
    vec column_sums = load_scales(ending, v, false);
    EACH_ROW {
      vec sum = sums[r][v] * (kind == BYTES ? 1.0F : 1.0F / NIBBLE_FACTOR);
      results[r][v] = vec_fma(column_sums, vec_splat(-p->roundings[r].zero), sum) * p->roundings[r].scale;
    }
  }
  finish_strip(&p->tile, results);
}

INLINE void multiply_integers(const pm_cpu_strip_product *p, code_kind kind, int rows) {
  const pm_cpu_strip_layout layout = *p->layout;
  strip_cursor at = {p->input, p->tile.weights, p->input_stride, stream_ahead(p, rows)};
  uintptr_t upcoming = p->tile.upcoming;
  strip_sums sums;
  start_strip(&p->tile);
  EACH_ROW { EACH_STRIP_VECTOR sums[r][v] = vec_splat(0); }
  for (int64_t group = 0; group < layout.groups; group++, upcoming += PM_CPU_CACHE_LINE) {
    if (kind == UNPACKED) fetch_address(upcoming);
    sum_group(sums, &at, &layout, kind, rows);
  }
  finish_integers(p, sums, at.codes, kind, rows);
}

#define EACH_STREAM UNROLL for (int s = 0; s < PM_CPU_STREAMS; s++)

INLINE void multiply_streams(const pm_cpu_strip_product *p, code_kind kind) {
  const pm_cpu_strip_layout layout = *p->layout;
  const uint8_t *input = p->input;
  int64_t offset = 0;
  strip_sums sums[PM_CPU_STREAMS];
  EACH_STREAM {
    start_strip(&p[s].tile);
    EACH_STRIP_VECTOR sums[s][0][v] = vec_splat(0);
  }
  for (int64_t group = 0; group < layout.groups; group++) {
    EACH_STREAM {
      strip_cursor at = {input, (const uint8_t *)p[s].tile.weights + offset, 0, p->fetch_ahead};
      sum_group(sums[s], &at, &layout, kind, 1);
    }
    input += layout.padded_group;
    offset += layout.code_bytes + layout.scale_bytes;
  }
  EACH_STREAM finish_integers(&p[s], sums[s], (const uint8_t *)p[s].tile.weights + offset, kind, 1);
}

static void nibble_streams(const pm_cpu_strip_product *p) { multiply_streams(p, NIBBLES); }
static void byte_streams(const pm_cpu_strip_product *p) { multiply_streams(p, BYTES); }

/* The integer sums of a taller tile would not leave registers to work in. */
#if LANES == 16 || defined(NEON)
#define TALLEST 6
#define EACH_HEIGHT(X, kind) X(kind, 1) X(kind, 2) X(kind, 3) X(kind, 4) X(kind, 5) X(kind, 6)
#else
#define TALLEST 4
#define EACH_HEIGHT(X, kind) X(kind, 1) X(kind, 2) X(kind, 3) X(kind, 4)
#endif
#define DEFINE_HEIGHT(kind, rows) \
  static void integers_##kind##_##rows(const pm_cpu_strip_product *p) { multiply_integers(p, kind, rows); }
#define NAME_HEIGHT(kind, rows) integers_##kind##_##rows,
EACH_HEIGHT(DEFINE_HEIGHT, NIBBLES)
EACH_HEIGHT(DEFINE_HEIGHT, UNPACKED)
EACH_HEIGHT(DEFINE_HEIGHT, BYTES)

static void unpack_nibbles(uint8_t *result, const uint8_t *strip, const pm_cpu_strip_layout *layout) {
  float *target = (float *)(void *)result;
  for (int64_t group = 0; group < layout->groups; group++) {
    for (const uint8_t *end = strip + layout->code_bytes; strip < end; strip += step_bytes(NIBBLES)) {
      EACH_STRIP_VECTOR {
        ivec words = load_words(strip, v);
        vec_store(target + v * LANES, (vec)low_codes(words));
        vec_store(target + (PM_CPU_STRIP_VECTORS + v) * LANES, (vec)high_codes(words));
      }
      target += step_bytes(UNPACKED) / 4;
    }
    for (const uint8_t *end = strip + layout->scale_bytes; strip < end; strip += VECTOR_BYTES, target += LANES)
      vec_store(target, (vec)load_words(strip, 0));
  }
  memcpy(target, strip, PM_CPU_STRIP_VECTORS * VECTOR_BYTES);
}

/* The members of a pm_cpu_integer_kernels. */
#define INTEGER_KERNELS                                                                                                \
  .on_nibbles = {EACH_HEIGHT(NAME_HEIGHT, NIBBLES)}, .on_unpacked = {EACH_HEIGHT(NAME_HEIGHT, UNPACKED)},              \
  .on_bytes = {EACH_HEIGHT(NAME_HEIGHT, BYTES)}, .on_nibble_streams = nibble_streams, .on_byte_streams = byte_streams, \
  .unpack_nibbles = unpack_nibbles, .tallest = TALLEST

#endif
