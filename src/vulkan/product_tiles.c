/* Chooses a product's tile from its sizes and the device's, and from what was measured. */
#include "base/checked.h"
#include "vulkan/profile.h"

/* For 16x16x16 matrices. They scale with the device's, which keeps the registers and the code the same. */
enum { NOMINAL_MATRIX = 16 };
static const pm_vk_tile MATRIX_TILES[PM_VK_MOST_TILES] = {
    {16, 16, 512, 1, 1, 8, 0},  {16, 32, 256, 1, 1, 8, 0}, {32, 32, 128, 1, 1, 4, 0}, {32, 32, 128, 2, 2, 1, 0},
    {32, 32, 64, 2, 2, 1, 0},   {48, 64, 128, 1, 4, 2, 0}, {64, 64, 128, 2, 2, 2, 0}, {64, 64, 64, 2, 2, 1, 0},
    {96, 64, 128, 2, 4, 1, 0},  {96, 64, 64, 2, 2, 1, 0},  {128, 64, 64, 4, 2, 1, 0}, {96, 96, 64, 2, 2, 1, 0},
    {128, 128, 64, 2, 2, 1, 0},
};

/* From the most arithmetic for each load to the most workgroups. All fit 16 KiB of shared memory. */
static const pm_vk_tile_set REGISTER_TILES = {4,
                                              {{64, 64, 16, 1, 1, 1, PM_VK_WORKGROUP},
                                               {64, 32, 32, 1, 1, 1, PM_VK_WORKGROUP},
                                               {32, 32, 32, 1, 1, 1, PM_VK_WORKGROUP},
                                               {16, 32, 64, 1, 1, 1, PM_VK_WORKGROUP}}};

/* Likewise. */
static const pm_vk_tile INTEGER_TILES[] = {{64, 128, 64, 1, 1, 1, 2 * PM_VK_WORKGROUP},
                                           {64, 64, 64, 1, 1, 1, 2 * PM_VK_WORKGROUP},
                                           {64, 64, 64, 1, 1, 1, PM_VK_WORKGROUP},
                                           {32, 64, 64, 1, 1, 1, PM_VK_WORKGROUP},
                                           {16, 64, 64, 1, 1, 1, PM_VK_WORKGROUP}};

static int64_t tile_count(const pm_vk_tile *tile, pm_vk_product_size size) {
  return size.batches * pm_ceil_div(size.m, tile->m) * pm_ceil_div(size.n, tile->n);
}

/* These two take turns in shared memory, as in product_matrices.glsl. */
static int operand_bytes(const pm_vk_tile *tile) { return 16 * (tile->m + tile->n) * (tile->k / 8 + 1); }
static int sum_bytes(const pm_vk_tile *tile, int passes) {
  return 16 * tile->split_k * tile->m / passes * (tile->n / 4 + 1);
}

/* Shared memory limits how many workgroups run at once, so the sums try to need no more of it than the operands. */
int pm_vk_result_passes(const pm_vk_limits *limits, const pm_vk_tile *tile) {
  int matrices = (int)pm_max(1, tile->m / tile->split_m / limits->matrix.m), passes = 1;
  while (passes < matrices && (matrices % passes || sum_bytes(tile, passes) > operand_bytes(tile))) passes++;
  return passes;
}

static int matrix_shared_bytes(const pm_vk_limits *limits, const pm_vk_tile *tile) {
  return (int)pm_max(operand_bytes(tile), sum_bytes(tile, pm_vk_result_passes(limits, tile)));
}

static bool matrix_tile_fits(const pm_vk_limits *limits, const pm_vk_tile *tile) {
  int depth = tile->k / 8, fetch_rows = tile->workgroup_size / depth;
  return tile->workgroup_size <= limits->workgroup_invocations &&
         matrix_shared_bytes(limits, tile) <= limits->shared_bytes && tile->workgroup_size % depth == 0 &&
         tile->m % fetch_rows == 0 && tile->n % fetch_rows == 0 && tile->m / tile->split_m % limits->matrix.m == 0 &&
         tile->n / tile->split_n % limits->matrix.n == 0 && tile->k / tile->split_k % limits->matrix.k == 0;
}

/* How many workgroups a compute unit has the registers for: their sums, their next block, and some for all else. */
static int64_t resident_tiles(const pm_vk_tile *tile) {
  enum { REGISTERS = 1 << 16, OTHERS_OF_AN_INVOCATION = 60 };
  int sums = tile->m * tile->n * tile->split_k, fetched = (tile->m + tile->n) * tile->k / 2;
  return pm_max(1, REGISTERS / (sums + fetched + OTHERS_OF_AN_INVOCATION * tile->workgroup_size));
}

/* Nanoseconds. Resident workgroups wait together, and take turns to move bytes. The costs are a least-squares fit to 54
 * products and convolutions on an H200, with every tile. */
static double estimate(const pm_vk_limits *limits, const pm_vk_tile *tile, pm_vk_product_size size) {
  const double per_block = 390, per_fetched_byte = 0.0058, per_loaded_byte = 0.0034;
  const double per_partial_sum = 0.07, per_result_of_an_invocation = 90;
  int64_t tiles_per_unit = pm_ceil_div(tile_count(tile, size), limits->compute_units);
  double waves = (double)pm_ceil_div(tiles_per_unit, resident_tiles(tile));
  double blocks = (double)pm_ceil_div(size.k, tile->k), results = (double)tile->m * tile->n;
  double fetched = 2.0 * tile->k * (tile->m + tile->n);
  double loaded = 2.0 * tile->k * (tile->m * tile->split_n + tile->n * tile->split_m);
  double waiting = blocks * per_block + results / tile->workgroup_size * per_result_of_an_invocation;
  double moving =
      blocks * (fetched * per_fetched_byte + loaded * per_loaded_byte) + results * tile->split_k * per_partial_sum;
  return waves * waiting + (double)tiles_per_unit * moving;
}

pm_vk_tile_set pm_vk_legal_tiles(const pm_vk_limits *limits, bool matrices) {
  if (!matrices) return REGISTER_TILES;
  pm_vk_tile_set legal = {0};
  for (int i = 0; limits->matrix.m && i < PM_COUNT_OF(MATRIX_TILES); i++) {
    pm_vk_tile tile = MATRIX_TILES[i];
    tile.m = tile.m / NOMINAL_MATRIX * limits->matrix.m;
    tile.n = tile.n / NOMINAL_MATRIX * limits->matrix.n;
    tile.k = tile.k / NOMINAL_MATRIX * limits->matrix.k;
    tile.workgroup_size = tile.split_m * tile.split_n * tile.split_k * limits->subgroup_size;
    if (matrix_tile_fits(limits, &tile)) legal.items[legal.count++] = tile;
  }
  return legal;
}

static bool fills_the_device(const pm_vk_limits *limits, const pm_vk_tile *tile, pm_vk_product_size size) {
  bool mostly_filled = 2 * size.m > tile->m && (size.n > 32 || tile->n == 32);
  return mostly_filled && tile_count(tile, size) >= (int64_t)2 * limits->compute_units;
}

int pm_vk_estimate_best_tile(const pm_vk_limits *limits, bool matrices, const pm_vk_tile_set *legal,
                             pm_vk_product_size size) {
  int best = 0;
  if (!matrices) {
    while (best < legal->count - 1 && !fills_the_device(limits, &legal->items[best], size)) best++;
    return best;
  }
  for (int i = 1; i < legal->count; i++) {
    if (estimate(limits, &legal->items[i], size) < estimate(limits, &legal->items[best], size)) best = i;
  }
  return best;
}

pm_vk_tile pm_vk_choose_integer_tile(const pm_vk_limits *limits, pm_vk_product_size size) {
  const pm_vk_tile *tile = INTEGER_TILES, *smallest = &INTEGER_TILES[PM_COUNT_OF(INTEGER_TILES) - 1];
  while (tile < smallest && (tile->workgroup_size > limits->workgroup_invocations || 2 * size.m <= tile->m ||
                             10 * tile_count(tile, size) < (int64_t)9 * limits->compute_units)) {
    tile++;
  }
  return *tile;
}

/* ---- What was measured ---- */

/* -1 if it is not there. */
static int find_tile(const pm_vk_tile_set *legal, const pm_vk_tile *wanted) {
  for (int i = 0; i < legal->count; i++) {
    const pm_vk_tile *tile = &legal->items[i];
    if (tile->m == wanted->m && tile->n == wanted->n && tile->k == wanted->k && tile->split_m == wanted->split_m &&
        tile->split_n == wanted->split_n && tile->split_k == wanted->split_k) {
      return i;
    }
  }
  return -1;
}

static bool is_near(double size, double measured, double factor) {
  return size > measured / factor && size <= measured * factor;
}

static double padded_work(const pm_vk_tile *tile, pm_vk_product_size size) {
  return (double)tile_count(tile, size) * tile->m * tile->n * (double)pm_round_up(size.k, tile->k);
}

/* A win counts for products of nearly its sizes, and only against the tile that it beat. */
static int choose_among(const pm_vk_limits *limits, bool matrices, const pm_vk_tile_set *legal,
                        pm_vk_product_size size) {
  const double most_added_padding = 1.1;
  const pm_vk_profile *profile = limits->profile;
  if (profile && profile->trial && find_tile(legal, profile->trial) >= 0) return find_tile(legal, profile->trial);
  int usual = pm_vk_estimate_best_tile(limits, matrices, legal, size);
  for (int i = 0; profile && i < profile->wins.count; i++) {
    const pm_vk_tile_win *win = &profile->wins.items[i];
    int winner = win->matrices == matrices ? find_tile(legal, &win->winner) : -1;
    if (winner < 0 || !is_near((double)size.batches * (double)size.m, win->rows, 2) ||
        !is_near((double)size.n, win->width, 2) || !is_near((double)size.k, win->width, 4)) {
      continue;
    }
    pm_vk_product_size measured = {1, win->rows, win->width, win->width};
    if (pm_vk_estimate_best_tile(limits, matrices, legal, measured) == usual &&
        padded_work(&legal->items[winner], size) <= most_added_padding * padded_work(&legal->items[usual], size)) {
      return winner;
    }
  }
  return usual;
}

bool pm_vk_choose_matrix_tile(const pm_vk_limits *limits, pm_vk_product_size size, pm_vk_tile *out_tile) {
  pm_vk_tile_set legal = pm_vk_legal_tiles(limits, true);
  if (legal.count) *out_tile = legal.items[choose_among(limits, true, &legal, size)];
  return legal.count > 0;
}

pm_vk_tile pm_vk_choose_register_tile(const pm_vk_limits *limits, pm_vk_product_size size) {
  return REGISTER_TILES.items[choose_among(limits, false, &REGISTER_TILES, size)];
}
