/* Fused attention. */
#include <math.h>

#include "base/checked.h"
#include "vulkan/bindings.h"
#include "vulkan/generate.h"

enum { TEAM = 8, QUERIES = PM_VK_WORKGROUP / TEAM, PLAIN_BLOCK_KEYS = 32, MOST_RESULT_COLUMNS = 128 };
enum { MATRIX_MULTIPLE = 16 };

/* A workgroup's share. Results wider than `result_columns` are split between workgroups, each with the same scores. */
typedef struct tiling {
  bool matrices;
  int block_keys, result_columns, queries;
  const pm_index *depth; /* of queries and keys, padded */
  int team;              /* the invocations to a query */
  const char *products;  /* the template that attention.glsl takes them from */
} tiling;

static const pm_index *extent_of(const pm_operand *operand, int from_end) {
  return operand->shape.at[operand->shape.rank - from_end];
}

/* The same sum as in attention_matrices.glsl and team.glsl. */
static int64_t matrix_shared_bytes(int64_t block_keys, int64_t depth, int64_t columns) {
  int64_t queries = QUERIES * (depth / 8 + 1), block = block_keys * (pm_max(depth, columns) / 8 + 1);
  int64_t sums = QUERIES * (pm_max(block_keys, columns) / 4 + 1), weights = QUERIES * (block_keys / 8 + 1);
  return 16 * (queries + block + sums + weights + PM_VK_WORKGROUP);
}

static tiling choose_tiling(const pm_vk_writer *writer) {
  enum { MOST_KEYS = 128, MOST_FETCHED = 8 * 8 * PM_VK_WORKGROUP };
  const pm_vk_limits *limits = writer->limits;
  const pm_operand *operands = writer->kernel->operands;
  const pm_index *depth = extent_of(&operands[0], 1), *width = extent_of(&operands[2], 1);
  bool matrices = pm_vk_may_use_matrices(writer) && pm_index_is_constant(depth) && pm_index_is_constant(width) &&
                  depth->min > 0 && width->min > 0 && PM_VK_WORKGROUP % limits->subgroup_size == 0 &&
                  MATRIX_MULTIPLE % limits->matrix.m == 0 && MATRIX_MULTIPLE % limits->matrix.n == 0 &&
                  MATRIX_MULTIPLE % limits->matrix.k == 0;
  for (int keys = MOST_KEYS; matrices && keys >= PLAIN_BLOCK_KEYS; keys /= 2) {
    /* Every invocation fetches the same whole number of vectors, and few enough for its registers. */
    int64_t multiple = pm_max(MATRIX_MULTIPLE, 8 * PM_VK_WORKGROUP / keys);
    int64_t padded = pm_round_up(depth->constant, multiple), columns = pm_round_up(width->constant, multiple);
    bool oversized = keys > 64 && extent_of(&operands[1], 2)->max <= keys / 2;
    if (oversized || keys * pm_max(padded, columns) > MOST_FETCHED) continue;
    if (matrix_shared_bytes(keys, padded, columns) > limits->shared_bytes) continue;
    return (tiling){
        true, keys, (int)columns, QUERIES, pm_index_constant(writer->pool, padded), TEAM, "attention_matrices"};
  }
  int columns = (int)pm_round_up(pm_max(1, pm_min(width->max, MOST_RESULT_COLUMNS)), (int64_t)TEAM * PM_VK_LANES);
  return (tiling){false, PLAIN_BLOCK_KEYS,     columns, QUERIES, pm_vk_round_up(depth, PM_VK_LANES),
                  TEAM,  "attention_registers"};
}

/* The same sum as in attention_tall.glsl and attention.glsl. */
static int64_t tall_shared_bytes(const tiling *tiles) {
  int64_t key_pitch = tiles->depth->constant / 8 + 1, value_pitch = tiles->result_columns / 8 + 1;
  int64_t queries = tiles->queries, keys = tiles->block_keys;
  int64_t blocks = pm_max(keys * (key_pitch + value_pitch) + queries * (keys / 4 + 2),
                          queries * pm_max(key_pitch, tiles->result_columns / 4 + 2));
  return 16 * blocks + 12 * queries;
}

/* For a kernel that may use matrices. Each subgroup's queries and results must fit its registers. */
static bool choose_tall_tiling(const pm_vk_writer *writer, tiling *out_tiles) {
  enum { SUBGROUPS = 4, WIDEST = 128, LARGEST_TEAM = 4 };
  const pm_vk_limits *limits = writer->limits;
  int64_t depth = pm_round_up(extent_of(&writer->kernel->operands[0], 1)->constant, MATRIX_MULTIPLE);
  int64_t columns = pm_round_up(extent_of(&writer->kernel->operands[2], 1)->constant, MATRIX_MULTIPLE);
  *out_tiles = (tiling){.matrices = true,
                        .block_keys = depth + columns <= WIDEST ? 2 * PLAIN_BLOCK_KEYS : PLAIN_BLOCK_KEYS,
                        .result_columns = (int)columns,
                        .queries = SUBGROUPS * limits->matrix.m,
                        .depth = pm_index_constant(writer->pool, depth),
                        .team = limits->subgroup_size / limits->matrix.m,
                        .products = "attention_tall"};
  return pm_max(depth, columns) <= WIDEST && out_tiles->team >= 1 && out_tiles->team <= LARGEST_TEAM &&
         SUBGROUPS * limits->subgroup_size <= limits->workgroup_invocations &&
         tall_shared_bytes(out_tiles) <= limits->shared_bytes;
}

static const pm_index *count_batches(const pm_vk_writer *writer) {
  pm_tuple batches = pm_vk_batch_shape(writer->kernel);
  return pm_shape_elements(writer->pool, &batches);
}

/* Tall tiles read the keys less often, but are fewer. They are taken once they occupy half of the device, and where
 * only a call can tell, as a variant. */
static tiling choose_variant_tiling(pm_vk_writer *writer) {
  const pm_operand *operands = writer->kernel->operands;
  const pm_index *queries = extent_of(&operands[0], 2);
  tiling usual = choose_tiling(writer), tall;
  if (!usual.matrices || !choose_tall_tiling(writer, &tall) || extent_of(&operands[1], 2)->max <= tall.block_keys)
    return usual;
  const pm_index *half_filled = pm_index_ceil_div_by(pm_index_div_by(queries, tall.queries / 2), 2);
  const pm_index *excess =
      pm_index_offset(pm_index_mul(count_batches(writer), half_filled), -writer->limits->compute_units / 2);
  if (writer->variant == PM_VK_TALL || excess->min > 0) return tall;
  if (writer->variant == PM_VK_USUAL && excess->max > 0) writer->dispatch.tall_excess = excess;
  return usual;
}

/* The site (batch, row, column) in a batch of matrices of this shape. */
static pm_vk_site matrix_site(pm_vk_writer *writer, const pm_tuple *shape, const pm_index *row_limit,
                              const pm_index *column_limit, int lanes) {
  pm_vk_site site = {.writer = writer};
  const pm_index *batches = count_batches(writer);
  const pm_index *batch = pm_vk_site_parameter(&site, "batch", batches, batches);
  const pm_index *row = pm_vk_site_parameter(&site, "row", row_limit, shape->at[shape->rank - 2]);
  pm_vk_locate_matrix(&site, batch, row,
                      pm_vk_site_vectors(&site, "column", lanes, column_limit, shape->at[shape->rank - 1]));
  return site;
}

/* What is added to the scores. */
static const pm_expr *bias_expr(pm_vk_writer *writer) {
  const pm_expr *zero = pm_expr_scalar(&writer->exprs, PM_FLOAT32, (pm_scalar){0});
  if (!pm_attention_mask(writer->kernel->anchor)) return zero;
  const pm_expr *mask = writer->kernel->operands[3].expr;
  if (mask->dtype != PM_BOOL) return mask;
  const pm_expr *hidden = pm_expr_scalar(&writer->exprs, PM_FLOAT32, (pm_scalar){.f = -INFINITY});
  return pm_expr_select(&writer->exprs, mask, zero, hidden);
}

static const pm_expr *with_integer(pm_vk_writer *writer, pm_scalar_op op, const pm_expr *x, int64_t number) {
  return pm_expr_binary(&writer->exprs, op, x, pm_expr_scalar(&writer->exprs, x->dtype, (pm_scalar){.i = number}));
}

/* An int64 as an int from -1 up, where the larger ones are past every key. */
static const pm_expr *as_key(pm_vk_writer *writer, const pm_expr *number) {
  const pm_expr *clamped = with_integer(writer, PM_OP_MIN, with_integer(writer, PM_OP_MAX, number, -1), INT32_MAX - 1);
  return pm_expr_cast(&writer->exprs, clamped, PM_INT32);
}

/* `load_last_key(batch, row, 0).x` is the query's last key, or -1 where it sees none or there is no query. */
static void write_last_key_reader(pm_vk_writer *writer, const pm_index *queries) {
  const pm_operand *last_keys = &writer->kernel->operands[writer->kernel->operand_count - 1];
  pm_vk_site site = matrix_site(writer, &last_keys->shape, queries, extent_of(last_keys, 1), PM_VK_LANES);
  pm_vk_write_reader(&site, "load_last_key", as_key(writer, last_keys->expr), (pm_scalar){.i = -1});
  pm_vk_define_number(writer, "LIMITED", 1);
}

/* `fresh_k(batch, 0, column)` stands for `load_k(batch, place_k(batch, 0, 0).x, column)`, and likewise for v. */
static void write_fresh_row_readers(pm_vk_writer *writer, const pm_index *column_limit, int side) {
  const pm_fresh_row *fresh = &writer->kernel->fresh_rows[side];
  pm_vk_define_number(writer, side ? "FRESH_V" : "FRESH_K", fresh->place != NULL);
  if (!fresh->place) return;
  const pm_tuple *shape = &writer->kernel->operands[1 + side].shape;
  pm_vk_site site = matrix_site(writer, shape, pm_index_constant(writer->pool, 1), column_limit, PM_VK_LANES);
  pm_vk_write_reader(&site, side ? "place_v" : "place_k", as_key(writer, fresh->place), (pm_scalar){.i = -1});
  pm_vk_write_reader(&site, side ? "fresh_v" : "fresh_k", fresh->elements, (pm_scalar){0});
}

static void write_accessors(pm_vk_writer *writer, const tiling *tiles) {
  const pm_operand *operands = writer->kernel->operands;
  const pm_part *part = &writer->kernel->parts.items[0];
  const pm_index *queries = pm_vk_round_up(extent_of(&operands[0], 2), tiles->queries);
  const pm_index *keys = pm_vk_round_up(extent_of(&operands[1], 2), tiles->block_keys);
  const pm_index *columns = pm_vk_round_up(extent_of(&operands[2], 1), tiles->result_columns);
  for (int i = 0; i < 3; i++) {
    const char *name = (const char *[]){"load_q", "load_k", "load_v"}[i];
    const pm_index *row_limit = i == 0 ? queries : keys, *column_limit = i == 2 ? columns : tiles->depth;
    pm_vk_site site = matrix_site(writer, &operands[i].shape, row_limit, column_limit, PM_VK_LANES);
    pm_vk_write_reader(&site, name, operands[i].expr, (pm_scalar){0});
    if (!tiles->matrices) continue;
    site = matrix_site(writer, &operands[i].shape, row_limit, column_limit, 2 * PM_VK_LANES);
    pm_vk_write_halves_reader(&site, name, operands[i].expr);
  }
  pm_tuple scores = operands[0].shape;
  scores.at[scores.rank - 1] = extent_of(&operands[1], 2);
  pm_vk_site site = matrix_site(writer, &scores, queries, keys, PM_VK_LANES);
  pm_vk_write_reader(&site, "load_bias", bias_expr(writer), (pm_scalar){0});
  if (writer->kernel->anchor->as.attention.limited) write_last_key_reader(writer, queries);
  site = matrix_site(writer, &part->domain, queries, columns, PM_VK_LANES);
  pm_vk_write_stores(&site, "store", part->stores.items, part->stores.count);
}

bool pm_vk_has_few_queries(const pm_kernel *kernel) {
  enum { FEW_QUERIES = 4, WIDEST = 256 };
  if (kernel->kind != PM_KERNEL_ATTENTION) return false;
  const pm_index *depth = extent_of(&kernel->operands[0], 1), *width = extent_of(&kernel->operands[2], 1);
  return extent_of(&kernel->operands[0], 2)->max <= FEW_QUERIES && extent_of(&kernel->operands[1], 2)->min > 0 &&
         pm_index_is_constant(depth) && pm_index_is_constant(width) && depth->min > 0 && width->min > 0 &&
         depth->max <= WIDEST && width->max <= WIDEST;
}

/* The more teams, the more keys are in flight. The last sum is that of attention_vector.glsl and team.glsl. */
static int choose_vector_workgroup(const pm_vk_writer *writer, int team, int64_t result_vectors) {
  enum { LARGEST = 256 };
  int64_t size = PM_VK_WORKGROUP, keys = extent_of(&writer->kernel->operands[1], 2)->max;
  while (!writer->limits->emulated && 2 * size <= pm_min(LARGEST, writer->limits->workgroup_invocations) &&
         size / team * PM_VK_LANES < keys &&
         16 * (2 * size / team * (result_vectors + 1) + 2 * size) <= writer->limits->shared_bytes) {
    size *= 2;
  }
  return (int)size;
}

/* As many workgroups to a query as give each compute unit two. */
static int choose_shares(pm_vk_writer *writer, const pm_index *rows, int block_keys, int64_t result_vectors) {
  enum { MOST_SHARES = 16, LEAST_BLOCKS = 3 };
  int64_t blocks = pm_ceil_div(extent_of(&writer->kernel->operands[1], 2)->max, block_keys);
  if (blocks < LEAST_BLOCKS || !pm_index_is_constant(rows) || rows->max < 1 || rows->max > PM_VK_COUNTERS) return 1;
  int64_t shares = pm_min(pm_min(MOST_SHARES, blocks), (int64_t)2 * writer->limits->compute_units / rows->max);
  return shares > 1 && pm_vk_ask_for_scratch(writer, rows->max * shares * (result_vectors + 1)) ? (int)shares : 1;
}

static void generate_for_few_queries(pm_vk_writer *writer) {
  enum { WIDE_TEAM = 16 };
  const pm_operand *operands = writer->kernel->operands;
  int64_t depth = extent_of(&operands[0], 1)->constant, width = extent_of(&operands[2], 1)->constant;
  int team = pm_max(depth, width) > (int64_t)TEAM * PM_VK_LANES ? WIDE_TEAM : TEAM, step = team * PM_VK_LANES;
  int64_t result_vectors = pm_ceil_div(width, PM_VK_LANES);
  int workgroup = choose_vector_workgroup(writer, team, result_vectors);
  tiling tiles = {false, workgroup / team * PM_VK_LANES, (int)pm_round_up(width, step), 1,
                  pm_index_constant(writer->pool, pm_round_up(depth, step))};
  pm_tuple rows = operands[0].shape;
  rows.rank--;
  pm_vk_write_prologue(writer, tiles.depth);
  pm_vk_define_turns(writer, pm_index_div_by(tiles.depth, step));
  write_accessors(writer, &tiles);
  write_fresh_row_readers(writer, tiles.depth, 0);
  write_fresh_row_readers(writer, pm_index_constant(writer->pool, tiles.result_columns), 1);
  pm_vk_define_size(writer, "QUERIES", extent_of(&operands[0], 2));
  pm_vk_define_number(writer, "DEPTH_VECTORS", pm_ceil_div(depth, PM_VK_LANES));
  pm_vk_define_number(writer, "RESULT_VECTORS", result_vectors);
  const pm_index *row_count = pm_shape_elements(writer->pool, &rows);
  int shares = choose_shares(writer, row_count, tiles.block_keys, result_vectors);
  pm_vk_define_number(writer, "SHARES", shares);
  pm_vk_set_grid(writer, workgroup, pm_index_scale(row_count, shares));
  writer->dispatch.iterations =
      pm_index_scale(pm_index_ceil_div_by(extent_of(&operands[1], 2), tiles.block_keys), PM_VK_LANES + 1);
  pm_vk_use_teams(writer, team, 1);
  pm_vk_add_template(writer, "attention_vector");
}

static void generate_tiled(pm_vk_writer *writer) {
  const pm_operand *operands = writer->kernel->operands;
  tiling tiles = choose_variant_tiling(writer);
  write_accessors(writer, &tiles);

  const pm_index *query_tiles = pm_index_ceil_div_by(extent_of(&operands[0], 2), tiles.queries);
  const pm_index *result_tiles = pm_index_ceil_div_by(extent_of(&operands[2], 1), tiles.result_columns);

  pm_vk_define_size(writer, "QUERY_TILES", query_tiles);
  pm_vk_define_size(writer, "RESULT_TILES", result_tiles);
  pm_vk_define_size(writer, "DEPTH_VECTORS", pm_index_div_by(tiles.depth, PM_VK_LANES));
  pm_vk_define_number(writer, "RESULT_VECTORS", tiles.result_columns / PM_VK_LANES);
  pm_vk_define_number(writer, "BLOCK_KEYS", tiles.block_keys);
  pm_vk_define_number(writer, "IN_PLACE", writer->limits->half_sums && !pm_attention_mask(writer->kernel->anchor));
  pm_vk_set_grid(writer, tiles.queries * tiles.team,
                 pm_index_mul(count_batches(writer), pm_index_mul(query_tiles, result_tiles)));
  const pm_index *block_iterations = pm_index_offset(pm_index_div_by(tiles.depth, 2), (int64_t)2 * tiles.block_keys);
  writer->dispatch.iterations =
      pm_index_mul(pm_index_ceil_div_by(extent_of(&operands[1], 2), tiles.block_keys), block_iterations);

  if (tiles.matrices) pm_vk_use_matrices(writer);
  pm_vk_use_teams(writer, tiles.team, 1);
  pm_vk_add_template(writer, "attention");
  pm_vk_add_template(writer, tiles.products);
}

void pm_vk_generate_attention(pm_vk_writer *writer) {
  const pm_attention_attributes *attributes = &writer->kernel->anchor->as.attention;
  pm_vk_define_size(writer, "KEYS", extent_of(&writer->kernel->operands[1], 2));
  pm_vk_define(writer, "SCALE", "%s", pm_vk_literal(writer, PM_FLOAT32, (pm_scalar){.f = attributes->scale}));
  pm_vk_define(writer, "CAUSAL", "%s", attributes->causal ? "true" : "false");
  pm_vk_define(writer, "HIDDEN_ROW", "%s", attributes->hidden_rows_nan ? "NAN" : "0");
  writer->uses_functions = true;
  (pm_vk_has_few_queries(writer->kernel) ? generate_for_few_queries : generate_tiled)(writer);
}
