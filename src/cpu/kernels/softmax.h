/* The running softmax of attention. Each lane is a query, so nothing is combined across lanes. */
#ifndef PM_CPU_KERNELS_SOFTMAX_H
#define PM_CPU_KERNELS_SOFTMAX_H

#include "cpu/kernels/elementwise.h"

/* A NaN score need not win here, since it reaches the sum anyway. */
INLINE vec larger_score(vec a, vec b, vec unused) {
  (void)unused;
  return vec_max(b, a);
}

static void softmax_step(const pm_cpu_softmax_step *step) {
  const pm_cpu_softmax_step s = *step;
  for (int64_t column = 0; column < s.width; column += LANES) {
    vec before = vec_load(s.maxima + column);
    vec maximum = fold_vectors(s.scores + column, s.keys, s.width, LANES, larger_score, before);
    /* A query that has seen no key yet must get weights of 0, and not NaN. */
    vec shift = vec_select(maximum == -INFINITY, vec_splat(0), maximum);
    vec sum = vec_splat(0);
    for (int64_t key = 0; key < s.keys; key++) {
      float *scores = s.scores + key * s.width + column;
      vec weights = vec_exp_flushed(vec_load(scores) - shift);
      vec_store(scores, weights);
      sum += weights;
    }
    vec decay = vec_exp_flushed(before - shift);
    vec_store(s.maxima + column, maximum);
    vec_store(s.sums + column, vec_fma(vec_load(s.sums + column), decay, sum));
    for (int64_t row = 0; row < s.output_rows; row++) {
      float *outputs = s.outputs + row * s.width + column;
      vec_store(outputs, vec_load(outputs) * decay);
    }
  }
}

#endif
