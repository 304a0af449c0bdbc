/* Between floats and quantized numbers: rows are rounded to bytes, and strips of weights are read as floats. */
#ifndef PM_CPU_KERNELS_CODES_H
#define PM_CPU_KERNELS_CODES_H

#include "cpu/kernels/bytes.h"
#include "cpu/kernels/functions.h"
#include "cpu/kernels/strips.h"

/* ---- Rounding rows ---- */

static pm_cpu_range find_range(const float *row, int64_t count) {
  vec lowest = vec_splat(0), highest = lowest, zeros = lowest;
  for (int64_t i = 0; i < count; i += LANES) {
    vec x = count - i < LANES ? vec_load_first(row + i, count - i) : vec_load(row + i);
    lowest = vec_min(lowest, x);
    highest = vec_max(highest, x);
    zeros = (vec)((ivec)zeros | (ivec)(x * 0.0F));
  }
  pm_cpu_range range = {.finite = true};
  for (int i = 0; i < LANES; i++) {
    range.lowest = lowest[i] < range.lowest ? lowest[i] : range.lowest;
    range.highest = highest[i] > range.highest ? highest[i] : range.highest;
    range.finite &= zeros[i] == 0;
  }
  return range;
}

INLINE ivec round_to_bytes(vec x, float inverse_scale, float zero) {
  vec scaled = x * inverse_scale;
  vec whole = (scaled + INTEGER_SHIFTER) - INTEGER_SHIFTER;
  return __builtin_convertvector(vec_min(vec_max(whole + zero, vec_splat(0)), vec_splat(255)), ivec) ^ ROW_BIAS;
}

static void round_row(uint8_t *result, const float *row, int64_t count, float inverse_scale, float zero) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES)
    vec_store_bytes(result + i, round_to_bytes(vec_load(row + i), inverse_scale, zero));
  if (i == count) return;
  ivec last = round_to_bytes(vec_load_first(row + i, count - i), inverse_scale, zero);
  for (int lane = 0; lane < count - i; lane++) result[i + lane] = (uint8_t)last[lane];
}

/* ---- Strips as floats ---- */

/* The codes of element `i` of the step that begins at `codes`. */
INLINE vec load_codes(const uint8_t *codes, int64_t vector, int i, int bits) {
  int shift = i % 4 * 8 + (bits == 4 ? i / 4 * 4 : 0);
  uvec words = (uvec)load_words(codes, bits == 4 ? vector : (int64_t)(i / 4) * PM_CPU_STRIP_VECTORS + vector);
#if LANES == 16
  const vec signed_nibbles = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};
  if (bits == 4) return _mm512_permutexvar_ps((__m512i)(words >> shift), signed_nibbles);
#endif
  return __builtin_convertvector((ivec)(words << (32 - bits - shift)) >> (32 - bits), vec);
}

INLINE int64_t code_step_bytes(int bits) { return VECTOR_BYTES * PM_CPU_STRIP_VECTORS * bits / 4; }

INLINE void multiply_codes(const pm_cpu_strip_product *p, int bits, int rows) {
  const pm_cpu_strip_layout layout = *p->layout;
  const float *input = p->input;
  const uint8_t *codes = p->tile.weights;
  const int64_t ahead = stream_ahead(p, rows);
  strip_sums sums, parts;
  start_strip(&p->tile);
  EACH_ROW { EACH_STRIP_VECTOR sums[r][v] = vec_splat(0); }
  for (int64_t group = 0; group < layout.groups; group++, codes += layout.scale_bytes) {
    EACH_ROW { EACH_STRIP_VECTOR parts[r][v] = vec_splat(0); }
    for (const uint8_t *end = codes + layout.code_bytes; codes < end; codes += code_step_bytes(bits)) {
      fetch_stream(codes, code_step_bytes(bits), ahead);
      UNROLL for (int i = 0; i < PM_CPU_CODE_STEP; i++, input++) {
        EACH_STRIP_VECTOR {
          vec w = load_codes(codes, v, i, bits);
          EACH_ROW parts[r][v] = vec_fma(vec_splat(input[r * p->input_stride]), w, parts[r][v]);
        }
      }
    }
    fetch_stream(codes, 1, ahead);
    EACH_STRIP_VECTOR {
      vec scale = load_scales(codes, v, layout.half_scales);
      EACH_ROW sums[r][v] = vec_fma(parts[r][v], scale, sums[r][v]);
    }
  }
  finish_strip(&p->tile, sums);
}

#define EACH_FLOAT_HEIGHT(X, bits) X(bits, 1) X(bits, 2) X(bits, 3)
#define DEFINE_FLOAT_HEIGHT(bits, rows) \
  static void codes_##bits##_##rows(const pm_cpu_strip_product *p) { multiply_codes(p, bits, rows); }
#define NAME_FLOAT_HEIGHT(bits, rows) codes_##bits##_##rows,
EACH_FLOAT_HEIGHT(DEFINE_FLOAT_HEIGHT, 4)
EACH_FLOAT_HEIGHT(DEFINE_FLOAT_HEIGHT, 8)

/* Elements `first` to `end` - 1 of one group. */
INLINE void widen_group(const pm_cpu_widening *w, float *result, const uint8_t *codes, int64_t first, int64_t end,
                        int bits) {
  for (int64_t v = 0; v < w->vectors; v++) {
    vec scale = load_scales(codes + w->layout->code_bytes, v, w->layout->half_scales);
    float *target = result + v * LANES;
    for (int64_t k = first, stride = w->result_stride; k < end;) {
      const uint8_t *step = codes + k / PM_CPU_CODE_STEP * code_step_bytes(bits);
      if (k % PM_CPU_CODE_STEP || end - k < PM_CPU_CODE_STEP) {
        vec_store(target, load_codes(step, v, (int)(k++ % PM_CPU_CODE_STEP), bits) * scale);
        target += stride;
        continue;
      }
      UNROLL for (int i = 0; i < PM_CPU_CODE_STEP; i++, k++, target += stride) {
        vec_store(target, load_codes(step, v, i, bits) * scale);
      }
    }
  }
}

static void widen_codes(const pm_cpu_widening *w) {
  const pm_cpu_strip_layout *layout = w->layout;
  const uint8_t *codes = w->strip + w->first / layout->group * (layout->code_bytes + layout->scale_bytes);
  for (int64_t done = 0, first = w->first % layout->group; done < w->count; first = 0) {
    int64_t count = w->count - done < layout->group - first ? w->count - done : layout->group - first;
    if (layout->bits == 4)
      widen_group(w, w->result + done * w->result_stride, codes, first, first + count, 4);
    else
      widen_group(w, w->result + done * w->result_stride, codes, first, first + count, 8);
    done += count;
    codes += layout->code_bytes + layout->scale_bytes;
  }
}

#endif
