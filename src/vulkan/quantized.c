#include "vulkan/quantized.h"

#include "base/checked.h"
#include "vulkan/glsl_memory.h"

enum { CHUNK_BYTES = 16, FETCHED_TOGETHER = 8 };
enum { LARGEST_WORKGROUP = 512, MOST_COLUMNS = 256, MOST_CHUNKS_IN_FLIGHT = 8 };

static pm_quantized part_weights(const pm_kernel *kernel, int part) {
  pm_quantized weights;
  bool found = pm_quantized_weights_for(kernel->anchor, kernel->parts.items[part].weights.constant, &weights);
  PM_ASSERT(found);
  return weights;
}

bool pm_vk_keeps_quantized(const pm_kernel *kernel, pm_quantized *out_weights) {
  const pm_node *weights = kernel->parts.items[0].weights.constant;
  if (!weights || !pm_quantized_weights_for(kernel->anchor, weights, out_weights)) return false;
  bool one_group = out_weights->group == out_weights->depth;
  if (kernel->kind == PM_KERNEL_MATMUL) return one_group || out_weights->group % FETCHED_TOGETHER == 0;
  /* A convolution's weights are reordered, which would break up groups and bytes. */
  return pm_vk_conv_is_product(kernel) && one_group && out_weights->bits == 8;
}

/* [rows, bytes] for the codes and [rows, groups] for the scales. */
typedef struct extents {
  int64_t rows, row_bytes, row_scales;
} extents;

static extents packed_extents(const pm_kernel *kernel) {
  pm_quantized first = part_weights(kernel, 0);
  pm_tuple shape = pm_vk_packed_shape(kernel);
  return (extents){shape.at[0]->constant * shape.at[1]->constant,
                   pm_round_up(shape.at[2]->constant * first.bits / 8, CHUNK_BYTES), first.depth / first.group};
}

int64_t pm_vk_quantized_bytes(const pm_kernel *kernel) {
  extents packed = packed_extents(kernel);
  int64_t scale_bytes = (int64_t)pm_dtype_size(part_weights(kernel, 0).scales->dtype);
  return packed.rows * (packed.row_bytes + packed.row_scales * scale_bytes);
}

static pm_vk_piece codes_piece(const pm_kernel *kernel, const pm_vk_product *product, int part, int64_t row_bytes) {
  const pm_node *codes = part_weights(kernel, part).codes;
  if (kernel->kind == PM_KERNEL_MATMUL) {
    int64_t run = codes->shape.at[1]->constant;
    return (pm_vk_piece){codes, 0, run, run, 1, row_bytes};
  }
  return pm_vk_weights_piece(product, codes, &kernel->parts.items[part].weights.shape, row_bytes);
}

static pm_value *add_operand(pm_vk_writer *writer, pm_vk_piece_list pieces, int64_t rows, int64_t pitch) {
  PM_ASSERT(pieces.items);
  pm_dtype dtype = pieces.items[0].node->dtype;
  pm_tuple shape = pm_shape_of(writer->pool, 2, (int64_t[]){rows, pitch});
  return pm_vk_add_packed(writer, pieces, shape, dtype, pm_dense_representation(dtype, shape.rank));
}

void pm_vk_use_quantized_weights(pm_vk_writer *writer, const pm_vk_product *product, bool in_chunks) {
  const pm_kernel *kernel = writer->kernel;
  extents packed = packed_extents(kernel);
  pm_vk_piece_list codes = {0}, scales = {0};
  for (int64_t part = 0, row = 0; part < kernel->parts.count; part++) {
    pm_quantized weights = part_weights(kernel, (int)part);
    int64_t run = packed.row_scales;
    pm_vk_piece pieces[] = {codes_piece(kernel, product, (int)part, packed.row_bytes),
                            {weights.scales, 0, run, run, 1, run}};
    for (int i = 0; i < PM_COUNT_OF(pieces); i++) {
      pieces[i].first_element = row * pieces[i].row_pitch;
      if (kernel->paired) pm_vk_interleave(&pieces[i], (int)part);
    }
    PM_PUSH(writer->arena, &codes, pieces[0]);
    PM_PUSH(writer->arena, &scales, pieces[1]);
    row += pm_round_up(weights.rows, PM_VK_LANES);
  }
  pm_value *code_value = add_operand(writer, codes, packed.rows, packed.row_bytes);
  pm_vk_define(writer, "CODE_WORD(i)", "%s", pm_vk_packed_words(writer, code_value, 1, "i"));
  if (in_chunks) pm_vk_define(writer, "CODE_CHUNK(i)", "%s", pm_vk_packed_words(writer, code_value, 4, "i"));
  pm_vk_define(writer, "SCALE_WORD(i)", "%s",
               pm_vk_packed_words(writer, add_operand(writer, scales, packed.rows, packed.row_scales), 1, "i"));

  pm_quantized first = part_weights(kernel, 0);
  pm_vk_define_number(writer, "BITS", first.bits);
  pm_vk_define_number(writer, "QUANTIZED_GROUP", first.group);
  pm_vk_define_number(writer, "WEIGHT_ROWS", packed.rows / product->batches->constant);
  pm_vk_define_number(writer, "ROW_WORDS", packed.row_bytes / 4);
  pm_vk_define_number(writer, "ROW_SCALES", packed.row_scales);
  pm_vk_define(writer, "HALF_SCALES", "%s", first.scales->dtype == PM_FLOAT16 ? "true" : "false");
  pm_vk_add_template(writer, "quantized");
}

/* Inputs of 16 bits lose nothing that fp16 would keep. A chunk needs one scale, and its inputs one subgroup. */
static bool may_use_integer_dots(const pm_vk_writer *writer, const pm_quantized *weights, int chunk) {
  return writer->limits->integer_dots && writer->half_precision &&
         writer->limits->subgroup_size >= chunk / PM_VK_LANES &&
         (weights->group == weights->depth || weights->group % chunk == 0);
}

/* Only a product that asks for int8 rows gets inputs that coarse. */
bool pm_vk_takes_integer_tiles(const pm_vk_writer *writer, const pm_quantized *weights) {
  enum { CHUNK = 32 };
  const pm_kernel *kernel = writer->kernel;
  return kernel->kind == PM_KERNEL_MATMUL && kernel->anchor->as.matmul.int8_rows && writer->limits->integer_dots &&
         pm_vk_stored_dtype(kernel->anchor->dtype, writer->half_precision) == PM_FLOAT16 &&
         !pm_vk_may_use_matrices(writer) && (weights->group == weights->depth || weights->group % CHUNK == 0);
}

/* The first sum is that of chunks_integer.glsl or chunks_float.glsl. The rest is for results and team.glsl. */
static int most_loads(const pm_vk_limits *limits, const pm_vk_vector_tile *tile, int chunk) {
  int chunk_bytes = tile->integers ? 2 * chunk + 20 : 4 * chunk + 16;
  int room =
      limits->shared_bytes - (limits->subgroup_size >= tile->team ? 0 : 16 * LARGEST_WORKGROUP) - 4 * MOST_COLUMNS - 16;
  return (int)pm_max(1, pm_min(MOST_CHUNKS_IN_FLIGHT, room / (chunk_bytes * tile->team)));
}

/* A workgroup prepares all the inputs for itself, so it takes as many columns as leave the device full. */
static void widen_tile(const pm_vk_writer *writer, pm_vk_vector_tile *tile, int64_t columns, bool one_block) {
  enum { LEAST_GROUPS = 128, MOST_OWN_COLUMNS = 4, MOST_ROUNDS = 4 };
  const pm_vk_limits *limits = writer->limits;
  int64_t groups = limits->emulated ? limits->compute_units : pm_max(LEAST_GROUPS, limits->compute_units);
  int64_t wanted =
      pm_min(MOST_COLUMNS, pm_max(columns / groups * 11 / 10 + 1, writer->kernel->paired ? 2 * PM_VK_LANES : 0));
  int64_t largest = limits->emulated ? PM_VK_WORKGROUP : pm_min(LARGEST_WORKGROUP, limits->workgroup_invocations);
  for (; tile->columns <= wanted / 2; tile->columns *= 2) {
    bool lacks_a_pair = writer->kernel->paired && tile->columns < 2 * PM_VK_LANES;
    if (tile->workgroup_size <= largest / 2) {
      tile->workgroup_size *= 2;
    } else if (lacks_a_pair ||
               (tile->own_columns < MOST_OWN_COLUMNS && 2 * tile->own_columns * tile->loads <= MOST_CHUNKS_IN_FLIGHT)) {
      tile->own_columns *= 2;
    } else if (one_block && tile->rounds < MOST_ROUNDS) {
      tile->rounds *= 2;
    } else {
      break;
    }
  }
}

pm_vk_vector_tile pm_vk_choose_vector_tile(const pm_vk_writer *writer, const pm_quantized *weights, int64_t columns) {
  enum { LEAST_TEAM = 8, MOST_TEAM = 32 };
  int chunk = 8 * CHUNK_BYTES / weights->bits;
  int64_t chunks = pm_ceil_div(weights->depth, chunk);
  pm_vk_vector_tile tile = {may_use_integer_dots(writer, weights, chunk), PM_VK_WORKGROUP, LEAST_TEAM, .own_columns = 1,
                            .rounds = 1};
  while (tile.team < pm_min(MOST_TEAM, writer->limits->subgroup_size) && tile.team < chunks) tile.team *= 2;
  int64_t turns = pm_ceil_div(chunks, tile.team), blocks = pm_ceil_div(turns, most_loads(writer->limits, &tile, chunk));
  tile.loads = (int)pm_ceil_div(turns, blocks);
  tile.depth = tile.team * tile.loads * chunk;
  tile.columns = PM_VK_WORKGROUP / tile.team;
  widen_tile(writer, &tile, columns, blocks == 1);
  return tile;
}
