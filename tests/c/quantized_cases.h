/* Graphs with quantized weights, for the tests of every back end. See kernel_cases.h. */
#ifndef PM_TESTS_QUANTIZED_CASES_H
#define PM_TESTS_QUANTIZED_CASES_H

#include "kernel_cases.h"

typedef struct quantized_linear {
  int64_t bits, depth, group, columns;
  pm_dtype scales;
  bool int8_rows;
  epilogue kind;
  bool extreme; /* every code is the lowest, and the inputs are from 0.999 to 1 */
} quantized_linear;

/* A DEQUANTIZE of random codes and scales, and x times its transpose. */
pm_node *quantized_weights(pm_method *method, const quantized_linear *l, int64_t rows);
pm_node *quantized_product(pm_node *x, pm_node *weights, bool int8_rows);
/* The symbol is the rows. */
void build_quantized_linear(pm_method *method, const void *user);
/* Three products of one input, and the first one's weights again with another input, the other `int8_rows` and a gate.
 */
void build_quantized_siblings(pm_method *method, const void *user);

typedef struct quantized_convolution {
  int64_t channels, outputs, groups, window;
  int bits;
  int64_t scales; /* for each output */
} quantized_convolution;

void build_quantized_convolution(pm_method *method, const void *user);

#endif
