/* Chooses a product's tile from its sizes and the device's. */
#include "base/checked.h"
#include "vulkan/product.h"

/* For 16x16x16 matrices. They scale with the device's, which keeps the registers and the code the same. */
enum { NOMINAL_MATRIX = 16 };
static const pm_vk_tile MATRIX_TILES[] = {
    {16, 16, 512, 1, 1, 8, 0}, {16, 32, 256, 1, 1, 8, 0}, {32, 32, 256, 1, 1, 8, 0}, {32, 32, 128, 1, 1, 4, 0},
    {32, 32, 128, 2, 2, 1, 0}, {32, 32, 64, 2, 2, 1, 0},  {32, 64, 128, 1, 2, 4, 0}, {32, 64, 64, 1, 4, 1, 0},
    {64, 64, 128, 2, 2, 2, 0}, {64, 64, 64, 2, 4, 1, 0},  {64, 64, 64, 2, 2, 1, 0},  {128, 64, 64, 4, 2, 1, 0},
};

static int64_t tile_count(const pm_vk_tile *tile, pm_vk_product_size size) {
  return size.batches * pm_ceil_div(size.m, tile->m) * pm_ceil_div(size.n, tile->n);
}

/* The same sum as in product_matrices.glsl. */
static int matrix_shared_bytes(const pm_vk_tile *tile) {
  return 16 * (int)pm_max((int64_t)(tile->m + tile->n) * (tile->k / 8 + 1),
                          (int64_t)tile->split_k * tile->m * (tile->n / 4 + 1));
}

static bool matrix_tile_fits(const pm_vk_limits *limits, const pm_vk_tile *tile) {
  int depth = tile->k / 8, fetch_rows = tile->workgroup_size / depth;
  return tile->workgroup_size <= limits->workgroup_invocations && matrix_shared_bytes(tile) <= limits->shared_bytes &&
         tile->workgroup_size % depth == 0 && tile->m % fetch_rows == 0 && tile->n % fetch_rows == 0 &&
         tile->m / tile->split_m % limits->matrix.m == 0 && tile->n / tile->split_n % limits->matrix.n == 0 &&
         tile->k / tile->split_k % limits->matrix.k == 0;
}

/* Nanoseconds. The costs are a least-squares fit to the products of ResNet-50 and ViT-B on an H200, with every tile. */
static double estimate(const pm_vk_limits *limits, const pm_vk_tile *tile, pm_vk_product_size size) {
  const double per_block = 400, per_byte = 0.02, per_partial_sum = 0.23, per_result_of_an_invocation = 63;
  double tiles_per_unit = (double)pm_ceil_div(tile_count(tile, size), limits->compute_units);
  double blocks = (double)pm_ceil_div(size.k, tile->k), block_bytes = 2.0 * (tile->m + tile->n) * tile->k;
  double results = (double)tile->m * tile->n;
  return blocks * (per_block + tiles_per_unit * block_bytes * per_byte) +
         tiles_per_unit * results * tile->split_k * per_partial_sum +
         results / tile->workgroup_size * per_result_of_an_invocation;
}

bool pm_vk_choose_matrix_tile(const pm_vk_limits *limits, pm_vk_product_size size, pm_vk_tile *out_tile) {
  bool found = false;
  for (int i = 0; i < PM_COUNT_OF(MATRIX_TILES); i++) {
    pm_vk_tile tile = MATRIX_TILES[i];
    tile.m = tile.m / NOMINAL_MATRIX * limits->matrix.m;
    tile.n = tile.n / NOMINAL_MATRIX * limits->matrix.n;
    tile.k = tile.k / NOMINAL_MATRIX * limits->matrix.k;
    tile.workgroup_size = tile.split_m * tile.split_n * tile.split_k * limits->subgroup_size;
    if (!matrix_tile_fits(limits, &tile)) continue;
    if (!found || estimate(limits, &tile, size) < estimate(limits, out_tile, size)) *out_tile = tile;
    found = true;
  }
  return found;
}

pm_vk_tile pm_vk_choose_register_tile(const pm_vk_limits *limits, pm_vk_product_size size) {
  /* From the most arithmetic for each load to the most workgroups. All fit 16 KiB of shared memory. */
  static const pm_vk_tile TILES[] = {{64, 64, 16, 1, 1, 1, PM_VK_WORKGROUP},
                                     {64, 32, 32, 1, 1, 1, PM_VK_WORKGROUP},
                                     {32, 32, 32, 1, 1, 1, PM_VK_WORKGROUP},
                                     {16, 32, 64, 1, 1, 1, PM_VK_WORKGROUP}};
  for (int i = 0; i < PM_COUNT_OF(TILES) - 1; i++) {
    bool mostly_filled = 2 * size.m > TILES[i].m && (size.n > 32 || TILES[i].n == 32);
    if (mostly_filled && tile_count(&TILES[i], size) >= (int64_t)2 * limits->compute_units) return TILES[i];
  }
  return TILES[PM_COUNT_OF(TILES) - 1];
}
