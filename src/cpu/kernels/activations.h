/* Activations that would take a program several passes. Each is `a` times a gate from 0 to 1, and the gate is within
 * 2e-7 of the true one.
 *
 * Their chains of dependent instructions are too long for a processor to overlap by itself, so they work on batches of
 * vectors, a step at a time. */
#ifndef PM_CPU_KERNELS_ACTIVATIONS_H
#define PM_CPU_KERNELS_ACTIVATIONS_H

#include "cpu/kernels/elementwise.h"

#define BATCH 4
#define EACH_IN_BATCH UNROLL for (int64_t i = 0; i < BATCH; i++)
#define LOG2_E 1.44269504F

INLINE void batch_horner(vec *sums, const vec *x, const float *coefficients, int count) {
  EACH_IN_BATCH sums[i] = vec_splat(coefficients[0]);
  UNROLL for (int power = 1; power < count; power++) {
    EACH_IN_BATCH sums[i] = vec_fma(sums[i], x[i], vec_splat(coefficients[power]));
  }
}

/* 2^x in place, for x from -127 to 128, where it gives 0 and infinity, and for NaN. */
INLINE void batch_exp2(vec *x) {
  /* 2^r, for |r| up to 1/2 */
  static const float SERIES[] = {0.00132647498F, 0.0096715206F, 0.0555073376F, 0.24022242F, 0.693146978F, 1};
  vec shifted[BATCH], rest[BATCH];
  EACH_IN_BATCH shifted[i] = x[i] + (INTEGER_SHIFTER + 127);
  EACH_IN_BATCH rest[i] = x[i] - (shifted[i] - (INTEGER_SHIFTER + 127));
  batch_horner(x, rest, SERIES, PM_COUNT_OF(SERIES));
  EACH_IN_BATCH x[i] *= (vec)((uvec)shifted[i] << 23);
}

/* These three turn `b` into the result. */
INLINE void times_sigmoid(const vec *a, vec *b) {
  EACH_IN_BATCH b[i] = vec_min(vec_splat(128), vec_max(vec_splat(-127), b[i] * -LOG2_E));
  batch_exp2(b);
  EACH_IN_BATCH b[i] = a[i] / (b[i] + 1.0F);
}

INLINE void times_normal_cdf(const vec *a, vec *b) {
  /* log2 of the normal distribution's tail beyond d, for d up to 6 */
  static const float TAIL[] = {5.33979425e-06F, -2.86642601e-05F, -0.000496750201F, 0.00749352667F,
                               -0.0527576899F,  -0.459136642F,    -1.15111147F,     -1};
  vec distances[BATCH], tails[BATCH];
  EACH_IN_BATCH distances[i] = vec_min(vec_splat(6), vec_abs(b[i]));
  batch_horner(tails, distances, TAIL, PM_COUNT_OF(TAIL));
  batch_exp2(tails);
  EACH_IN_BATCH {
    vec tail = (vec)((ivec)tails[i] & ~(b[i] < -6.0F));
    b[i] = a[i] * vec_abs((vec)((ivec)vec_splat(1) & (b[i] > 0.0F)) - tail);
  }
}

INLINE void times_hard_sigmoid(const vec *a, vec *b) {
  EACH_IN_BATCH b[i] = a[i] * (vec_min(vec_splat(6), vec_max(vec_splat(0), b[i] + 3.0F)) * (1.0F / 6));
}

typedef void (*batch_function)(const vec *a, vec *b);

/* `rows` and `columns` place each vector of the batch. */
INLINE void map_batch(const pm_cpu_operation *o, const int64_t *rows, const int64_t *columns, int64_t lanes,
                      batch_function function) {
  vec a[BATCH], b[BATCH];
  EACH_IN_BATCH {
    a[i] = vec_load_first(view_row(&o->args[0], rows[i]) + columns[i], lanes);
    b[i] = vec_load_first(view_row(&o->args[1], rows[i]) + columns[i], lanes);
  }
  function(a, b);
  EACH_IN_BATCH vec_store_first(view_row(&o->result, rows[i]) + columns[i], b[i], lanes);
}

/* Batches lie along the rows as far as they fit, and then across them. The last of those may repeat a row. */
INLINE void map_batches(const pm_cpu_operation *operation, batch_function function) {
  const pm_cpu_operation o = *operation;
  const int64_t width = (int64_t)BATCH * LANES, whole = o.columns / width * width;
  int64_t rows[BATCH], columns[BATCH];
  for (int64_t row = 0; whole && row < o.rows; row++) {
    for (int64_t column = 0; column < whole; column += width) {
      EACH_IN_BATCH rows[i] = row, columns[i] = column + i * LANES;
      map_batch(&o, rows, columns, LANES, function);
    }
  }
  for (int64_t row = 0; whole < o.columns && row < o.rows; row += BATCH) {
    EACH_IN_BATCH rows[i] = row + i < o.rows ? row + i : row;
    for (int64_t column = whole; column < o.columns; column += LANES) {
      EACH_IN_BATCH columns[i] = column;
      if (column + LANES <= o.columns)
        map_batch(&o, rows, columns, LANES, function);
      else
        map_batch(&o, rows, columns, o.columns - column, function);
    }
  }
}

static void loop_times_sigmoid(const pm_cpu_operation *operation) { map_batches(operation, times_sigmoid); }
static void loop_times_normal_cdf(const pm_cpu_operation *operation) { map_batches(operation, times_normal_cdf); }
static void loop_times_hard_sigmoid(const pm_cpu_operation *operation) { map_batches(operation, times_hard_sigmoid); }

#endif
