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

/* One tile of a product: at most PM_CPU_TILE_ROWS rows, by columns that are taken a panel at a time. The summed axis
 * comes in segments, and element i of a segment of a row is inputs[segment * segment_stride + row][first + i * step].
 */
typedef struct pm_cpu_tile_product {
  int rows, columns;
  const float *const *inputs;
  int64_t segments, segment_stride;
  int64_t first, length, step;
  /* [panels][segments][length][columns of the panel, padded to whole vectors] */
  const void *weights;
  /* Memory that a later tile will need. The fetching moves on by a step for each element of each panel's summed axis.
   */
  uintptr_t upcoming;
  int64_t upcoming_step;
  /* In place of that, a depthwise tile fetches what lies this many bytes past its inputs, in the segments with a bit.
   */
  uint64_t fresh_segments;
  int64_t fresh_distance;
  /* The sums have these added in order, where they are not NULL. Then they are multiplied by any `factors`, clamped and
   * stored. */
  const float *addends[PM_CPU_ADDENDS];
  int64_t addend_strides[PM_CPU_ADDENDS];
  const float *factors;
  int64_t factor_stride;
  bool clamps;
  float low, high;
  float *result;
  int64_t result_stride;
  /* Where the results end up, perhaps after further work, so that it can be fetched meanwhile. May be NULL. */
  float *destination;
  int64_t destination_stride;
} pm_cpu_tile_product;

typedef void (*pm_cpu_multiply)(const pm_cpu_tile_product *product);

/* ---- Quantized products ---- */

#define PM_CPU_STRIP_VECTORS 2
#define PM_CPU_CODE_STEP 8
#define PM_CPU_FLOAT_STRIP_ROWS 3

/* A strip has the quantized weights of PM_CPU_STRIP_VECTORS vectors of columns, in the order of reading:
 *   for each group, its codes, as [words][columns] words of four bytes, and then its scales [columns];
 *   then floats [columns], the sum of each column's weights.
 * A word has four signed bytes, or eight signed nibbles in the order of graph/quantized.h. Zeros pad the columns, and
 * pad each group to whole steps of PM_CPU_CODE_STEP. */
typedef struct pm_cpu_strip_layout {
  int bits;
  bool half_scales;
  int64_t groups, group, padded_group;
  int64_t code_bytes, scale_bytes; /* of one group */
} pm_cpu_strip_layout;

/* The byte b of a rounded row stands for (b - zero) * scale. */
typedef struct pm_cpu_rounding {
  float scale, zero;
} pm_cpu_rounding;

/* It includes 0. */
typedef struct pm_cpu_range {
  float lowest, highest;
  bool finite;
} pm_cpu_range;

/* A few rows times the whole of a strip, which is the tile's `weights`. The tile's `inputs` play no part. */
typedef struct pm_cpu_strip_product {
  pm_cpu_tile_product tile;
  const pm_cpu_strip_layout *layout;
  const void *input; /* floats, or bytes if there are `roundings`, with the groups padded like the strip's */
  int64_t input_stride;
  const pm_cpu_rounding *roundings;
  uintptr_t upcoming_end;
  int fetch_ahead; /* for a tile of one row, in place of PM_CPU_STREAM_AHEAD */
} pm_cpu_strip_product;

typedef void (*pm_cpu_multiply_strip)(const pm_cpu_strip_product *product);

/* Strips are read once and in order. Fetching this much ahead hides the latency of memory, across pages too. */
#define PM_CPU_STREAM_AHEAD 4096
/* Some cores get more from memory by reading several streams at once, and one row leaves the registers for that. */
#define PM_CPU_STREAMS 4

/* Products of rounded rows, by the tile's rows less one. */
typedef struct pm_cpu_integer_kernels {
  int tallest; /* the most rows of a tile */
  pm_cpu_multiply_strip on_nibbles[PM_CPU_TILE_ROWS], on_bytes[PM_CPU_TILE_ROWS];
  /* These take PM_CPU_STREAMS products of one row, which differ only in their tiles. */
  pm_cpu_multiply_strip on_nibble_streams, on_byte_streams;
  /* For a strip of nibbles that has been given the layout of bytes. They fetch a line of `upcoming` for each group. */
  pm_cpu_multiply_strip on_unpacked[PM_CPU_TILE_ROWS];
  void (*unpack_nibbles)(uint8_t *result, const uint8_t *strip, const pm_cpu_strip_layout *layout);
} pm_cpu_integer_kernels;

/* A stretch of a strip's depth, from its first `vectors`, as rows of floats. */
typedef struct pm_cpu_widening {
  const pm_cpu_strip_layout *layout;
  const uint8_t *strip;
  int64_t first, count, vectors;
  float *result;
  int64_t result_stride;
} pm_cpu_widening;

/* ---- Attention ---- */

/* A few queries against a block of keys or values, which are `rows` of floats or halves. `input` and `result` have a
 * row for each query, which is padded to whole vectors. */
typedef struct pm_cpu_query_block {
  int64_t queries, keys, width;
  const void *rows;
  bool halves;
  const float *input;
  float *result;
  int64_t row_stride, input_stride, result_stride;
  /* Rows to fetch while keys are scored, one for each. These count bytes. */
  uintptr_t upcoming;
  int64_t upcoming_stride, upcoming_bytes;
} pm_cpu_query_block;

/* One query's running softmax. */
typedef struct pm_cpu_softmax_row {
  float maximum, sum;
  _Alignas(PM_CPU_CACHE_LINE) float outputs[];
} pm_cpu_softmax_row;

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
  /* args[0] times a function of args[1]. Every column_stride must be 1. */
  pm_cpu_loop times_sigmoid, times_normal_cdf, times_hard_sigmoid;
  /* By op, or NULL: these combine the floats of args[1] along its rows, or its columns, into the result. */
  pm_cpu_loop fold_rows[PM_SCALAR_OP_COUNT], fold_columns[PM_SCALAR_OP_COUNT];
  void (*widen_halves)(float *result, const uint16_t *halves, int64_t count);
  void (*narrow_floats)(uint16_t *result, const float *floats, int64_t count);
  /* `rows` and `columns` are the result's, which must not overlap the source. */
  void (*transpose)(float *result, int64_t result_stride, const float *source, int64_t source_stride, int64_t rows,
                    int64_t columns);

  pm_cpu_multiply multiply, multiply_halves; /* by the type of the weights */
  /* Here a segment has one element, and each column reads its own: inputs[...][first + column]. */
  pm_cpu_multiply multiply_depthwise;

  const pm_cpu_integer_kernels *integers;
  pm_cpu_range (*find_range)(const float *row, int64_t count);
  /* It rounds to numbers from 0 to 255, and takes `row_bias` off them: 128 where products need signed bytes, else 0. */
  int row_bias;
  void (*round_row)(uint8_t *result, const float *row, int64_t count, float inverse_scale, float zero);
  /* Products of rows of floats, by their number less one. The groups must need no padding. */
  pm_cpu_multiply_strip on_nibbles[PM_CPU_FLOAT_STRIP_ROWS], on_bytes[PM_CPU_FLOAT_STRIP_ROWS];
  void (*widen_codes)(const pm_cpu_widening *widening);

  void (*softmax_step)(const pm_cpu_softmax_step *step);
  /* From queries to scores; from scores to weights, in place; and from weights to what is added to the outputs. */
  void (*score_keys)(const pm_cpu_query_block *block);
  void (*softmax_row)(pm_cpu_softmax_row *row, int64_t width, float *scores, int64_t keys);
  void (*mix_values)(const pm_cpu_query_block *block);

  void (*transform_input)(const pm_cpu_input_transform *transform);
  void (*transform_output)(const pm_cpu_output_transform *transform);
} pm_cpu_isa;

extern const pm_cpu_isa pm_cpu_portable;
#ifdef PM_WITH_X86_KERNELS
extern const pm_cpu_isa pm_cpu_avx2, pm_cpu_avx512, pm_cpu_avx512vnni;
extern const pm_cpu_integer_kernels pm_cpu_vnni_integers;
#endif
#ifdef PM_WITH_ARM_KERNELS
extern const pm_cpu_isa pm_cpu_neon, pm_cpu_neondot, pm_cpu_neoni8mm;
extern const pm_cpu_integer_kernels pm_cpu_dot_integers, pm_cpu_i8mm_integers;
#endif

/* The instruction sets that this machine runs, from the plainest up, and NULL past the last. */
const pm_cpu_isa *pm_cpu_isa_at(int index);
/* The best of them, or the one that the environment variable PUMICE_CPU_ISA names. */
const pm_cpu_isa *pm_cpu_isa_choose(void);

/* Runs `product`, with float weights and one segment, on any number of rows that lie `row_stride` apart. */
void pm_cpu_multiply_rows(const pm_cpu_isa *isa, pm_cpu_tile_product product, const float *input, int64_t rows,
                          int64_t row_stride);

/* The height of the next tile, when this many rows are left. The last tiles share theirs, so that none is very short.
 */
static inline int pm_cpu_tile_height(int64_t rows) {
  if (rows <= PM_CPU_TILE_ROWS) return (int)rows;
  if (rows <= 2L * PM_CPU_TILE_ROWS) return (int)(rows + 1) / 2;
  return rows <= 3L * (PM_CPU_TILE_ROWS - 1) ? PM_CPU_TILE_ROWS - 1 : PM_CPU_TILE_ROWS;
}

/* The `upcoming_step` with which all the tiles of `rows` together fetch this many bytes for each element of the summed
 * axis. Fetching faster than that would only make the first tiles wait for memory. */
static inline int64_t pm_cpu_fetch_step(int64_t bytes, int64_t rows) {
  int64_t tiles = (rows + PM_CPU_TILE_ROWS - 1) / PM_CPU_TILE_ROWS, step = (bytes + tiles - 1) / tiles;
  return step < PM_CPU_CACHE_LINE ? step : PM_CPU_CACHE_LINE;
}

/* Moves `product` past the rows that it has done. */
static inline void pm_cpu_next_tile(pm_cpu_tile_product *product) {
  product->result += product->rows * product->result_stride;
  if (product->destination) product->destination += product->rows * product->destination_stride;
  for (int i = 0; i < PM_CPU_ADDENDS; i++)
    if (product->addends[i]) product->addends[i] += product->rows * product->addend_strides[i];
  if (product->factors) product->factors += product->rows * product->factor_stride;
}

#endif
