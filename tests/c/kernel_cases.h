/* Graphs that the tests of every back end's kernels share. Each `build_` function suits a test_case, and takes the
 * struct above it as its `user` unless noted. */
#ifndef PM_TESTS_KERNEL_CASES_H
#define PM_TESTS_KERNEL_CASES_H

#include "support.h"

/* In a shape, the extent that is the method's symbol `number`, which may be 0 to 100000. Use them in order. */
#define DYNAMIC(number) (-1 - (number))
#define MIXED_SHAPE(method, ...) \
  mixed_shape(method, (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]){__VA_ARGS__})
pm_tuple mixed_shape(pm_method *method, int rank, const int64_t *extents);

/* x + a constant that varies along one axis. */
pm_node *add_bias(pm_method *method, pm_node *x, int axis);
/* Along the last axis, with a bias. */
pm_node *layer_norm(pm_method *method, pm_node *x);

/* ---- Maps and rows ---- */

/* These two take a pm_dtype. The symbols are the rows and the columns. */
void build_views(pm_method *method, const void *user);
void build_guards(pm_method *method, const void *user);
/* The symbols are the table's rows and columns, and the op is aten.index.Tensor. */
void build_gathers(pm_method *method, const void *user);
/* Takes the axes, as a uint32_t. The symbols are the rows and the columns. */
void build_softmax(pm_method *method, const void *user);
/* Takes a bool: whether channels come last. The symbols are the height and the width. */
void build_pooling(pm_method *method, const void *user);

typedef struct reduction {
  pm_scalar_op op;
  pm_dtype dtype;
  uint32_t axes;
} reduction;
/* Over [s0, 3, s1]. */
void build_reduction(pm_method *method, const void *user);

typedef struct grouping {
  int64_t channels, groups;
  bool dynamic;
} grouping;
void build_group_scaling(pm_method *method, const void *user);

/* ---- Products ---- */

typedef enum epilogue { NONE, CLAMPED, RESIDUAL, GENERAL, TRANSPOSED, EPILOGUES } epilogue;
/* Outputs `y` after the epilogue. */
void output_after_epilogue(pm_method *method, pm_node *y, int column_axis, epilogue kind);

typedef struct linear {
  int64_t k, n;
  epilogue kind;
  pm_dtype dtype;
} linear;
/* The symbol is the rows. */
void build_linear(pm_method *method, const void *user);
/* The symbol is the rows. */
void build_siblings(pm_method *method, const void *user);
/* The symbols are m, k and n. */
void build_batched(pm_method *method, const void *user);
/* Weights that fp16 can't hold. */
void build_large_weights(pm_method *method, const void *user);

typedef struct normed_products {
  int64_t rows, k; /* the rows may be DYNAMIC(0) */
  int count;
} normed_products;
/* A layer norm, and up to three products of its result. */
void build_normed_products(pm_method *method, const void *user);

typedef struct convolution {
  int rank;
  int64_t channels, outputs, groups, window, stride, dilation, pad;
  bool input_weights;
  epilogue kind;
} convolution;
/* The symbols are the batch and the width, which is at least 7. */
void build_convolution(pm_method *method, const void *user);

typedef struct attention {
  int64_t depth, width;
  enum { NO_MASK, KEPT_KEYS, KEPT_PAIRS, BIAS, MASKS } mask;
  pm_attention_attributes attributes;
} attention;
/* The symbols are the queries and the keys. */
void build_attention(pm_method *method, const void *user);

#endif
