/* The micro-kernels of one instruction set. They have no state, allocate nothing, start no threads and never raise. */
#ifndef PM_CPU_ISA_H
#define PM_CPU_ISA_H

#include "graph/scalar_op.h"

/* ---- Scalar ops over a block ---- */

/* A block of lanes. A lane is a float (for half and bfloat16 too), a double, an int64 (for every integer dtype), or
 * for bool an int32 that is 0 or -1. Strides count lanes, and `column_stride` is 0 or 1. */
typedef struct pm_cpu_view {
  void *data;
  int64_t row_stride, column_stride;
} pm_cpu_view;

static inline size_t pm_cpu_lane_bytes(pm_dtype dtype) {
  return dtype == PM_BOOL || (dtype >= PM_FLOAT16 && dtype <= PM_FLOAT32) ? 4 : 8;
}
static inline bool pm_cpu_has_float_lanes(pm_dtype dtype) { return pm_dtype_is_float(dtype) && dtype != PM_FLOAT64; }

/* The result may be one of the arguments, but must not otherwise overlap them. */
typedef struct pm_cpu_operation {
  pm_scalar_op op;
  pm_dtype operand_dtype, result_dtype;
  int64_t rows, columns;
  pm_cpu_view result, args[3];
} pm_cpu_operation;

typedef void (*pm_cpu_loop)(const pm_cpu_operation *operation);

/* ---- Products ---- */

#define PM_CPU_TILE_ROWS 6
#define PM_CPU_MAX_PANEL 64
#define PM_CPU_ADDENDS 3
#define PM_CPU_CACHE_LINE 64

/* One tile of a product: at most PM_CPU_TILE_ROWS rows by one panel of columns. The summed axis comes in segments, and
 * element i of a segment of a row is inputs[segment * segment_stride + row][first + i * step]. */
typedef struct pm_cpu_tile_product {
  int rows, columns;
  const float *const *inputs;
  int64_t segments, segment_stride;
  int64_t first, length, step;
  /* [segments][length][columns, padded to whole vectors] */
  const void *weights;
  /* Memory that a later tile will need. One cache line of it is fetched for each element of the summed axis. */
  uintptr_t upcoming;
  /* The sums have these added in order, where they are not NULL. Then they are clamped and stored. */
  const float *addends[PM_CPU_ADDENDS];
  int64_t addend_strides[PM_CPU_ADDENDS];
  bool clamps;
  float low, high;
  float *result;
  int64_t result_stride;
  /* Where the results end up, perhaps after further work, so that it can be fetched meanwhile. May be NULL. */
  float *destination;
  int64_t destination_stride;
} pm_cpu_tile_product;

typedef void (*pm_cpu_multiply)(const pm_cpu_tile_product *product);

/* One step of a running softmax, with a column for each query. `scores` [keys][width] become weights, and `maxima`,
 * `sums` and `outputs` [output_rows][width] are brought up to date. `width` is whole vectors. */
typedef struct pm_cpu_softmax_step {
  int64_t width, keys, output_rows;
  float *scores, *maxima, *sums, *outputs;
} pm_cpu_softmax_step;

/* ---- Winograd's convolution ---- */

/* A tile of size 2 uses the points 0, 1, -1 and infinity. One of size 4 has these and their negatives in place of 1 and
 * -1: they lose much less to rounding than the usual 1 and 2. */
#define PM_CPU_WINOGRAD_NEAR_POINT 0.625F
#define PM_CPU_WINOGRAD_FAR_POINT 1.5F

/* From one tile's (size + 2)^2 pixels to as many points, which are padded to whole vectors. */
typedef struct pm_cpu_input_transform {
  int size;
  int64_t channels;
  const float *const *pixels;
  float *points;
  int64_t pixel_stride, point_stride;
} pm_cpu_input_transform;

/* From one tile's points to its pixels, [size][size][channels]. `channels` is whole vectors. */
typedef struct pm_cpu_output_transform {
  int size;
  int64_t channels;
  const float *points;
  float *pixels;
  int64_t point_stride, line_stride;
} pm_cpu_output_transform;

/* ---- Instruction sets ---- */

typedef struct pm_cpu_isa {
  const char *name;
  int lanes; /* floats in a vector */
  int panel; /* the most columns of a product's tile */

  /* By op, or NULL: on floats, except that the logical ops are on bool. The result's column_stride must be 1. */
  pm_cpu_loop loops[PM_SCALAR_OP_COUNT];
  pm_cpu_loop round_to_half, round_to_bfloat;
  /* By op, or NULL: these combine the floats of args[1] along its rows, or its columns, into the result. */
  pm_cpu_loop fold_rows[PM_SCALAR_OP_COUNT], fold_columns[PM_SCALAR_OP_COUNT];
  void (*widen_halves)(float *result, const uint16_t *halves, int64_t count);

  pm_cpu_multiply multiply, multiply_halves; /* by the type of the weights */
  /* Here a segment has one element, and each column reads its own: inputs[...][first + column]. */
  pm_cpu_multiply multiply_depthwise;
  void (*softmax_step)(const pm_cpu_softmax_step *step);
  void (*transform_input)(const pm_cpu_input_transform *transform);
  void (*transform_output)(const pm_cpu_output_transform *transform);
} pm_cpu_isa;

extern const pm_cpu_isa pm_cpu_portable;
#ifdef PM_WITH_X86_KERNELS
extern const pm_cpu_isa pm_cpu_avx2, pm_cpu_avx512;
#endif

/* The instruction sets that this machine runs, from the plainest up, and NULL past the last. */
const pm_cpu_isa *pm_cpu_isa_at(int index);
/* The best of them, or the one that the environment variable PUMICE_CPU_ISA names. */
const pm_cpu_isa *pm_cpu_isa_choose(void);

/* Runs `product`, with float weights and one segment, on any number of rows that lie `row_stride` apart. */
void pm_cpu_multiply_rows(const pm_cpu_isa *isa, pm_cpu_tile_product product, const float *input, int64_t rows,
                          int64_t row_stride);

/* Moves `product` past the rows that it has done, and past what it has fetched of the memory up to `upcoming_end`. */
static inline void pm_cpu_next_tile(pm_cpu_tile_product *product, uintptr_t upcoming_end) {
  product->result += product->rows * product->result_stride;
  if (product->destination) product->destination += product->rows * product->destination_stride;
  for (int i = 0; i < PM_CPU_ADDENDS; i++)
    if (product->addends[i]) product->addends[i] += product->rows * product->addend_strides[i];
  uintptr_t unfetched = product->upcoming + (uintptr_t)(product->segments * product->length) * PM_CPU_CACHE_LINE;
  if (unfetched < upcoming_end) product->upcoming = unfetched;
}

#endif
