/* Matmul and convolution are one product, result[batch, m, n] = sum over k of a[batch, m, k] * b[batch, n, k]. They
 * differ only in how those coordinates map to their tensors. */
#ifndef PM_VULKAN_PRODUCT_H
#define PM_VULKAN_PRODUCT_H

#include "vulkan/generate.h"

/* Sets the site's coordinates, and may add guards. */
typedef void (*pm_vk_locator)(pm_vk_site *site, const pm_index *batch, const pm_index *row, const pm_index *column);

typedef struct pm_vk_product {
  const pm_index *batches, *m, *k;
  /* k is made of `runs` runs of `run` elements, each padded to `run_pitch`. */
  const pm_index *runs, *run, *run_pitch;
  pm_vk_locator locate_a;      /* (batch, m, k) */
  pm_vk_locator locate_b;      /* (batch, n, k), for weights that are computed */
  pm_vk_locator locate_result; /* (batch, m, n) */
  int column_axis;             /* the axis of each part's domain that holds n, once for each of `column_batches` */
  int64_t column_batches;
  const int *weight_order; /* takes constant weights to [batch and n, k...] */
} pm_vk_product;

void pm_vk_generate_product(pm_vk_writer *writer, const pm_vk_product *product);

/* The shape that the kernel's constant weights are packed to. Its last extent is a multiple of four. */
pm_tuple pm_vk_packed_shape(const pm_kernel *kernel);
pm_tuple pm_vk_packed_conv_shape(const pm_kernel *kernel);
/* That of a product with these sizes. */
pm_tuple pm_vk_packed_product_shape(const pm_index *batches, const pm_index *n, const pm_index *k);
bool pm_vk_weights_fit_texture(const pm_vk_limits *limits, const pm_kernel *kernel);
/* Whether a convolution runs as a product, and not as direct sums. */
bool pm_vk_conv_is_product(const pm_kernel *kernel);
/* Moves the rows of a paired matmul's part to their turns. */
void pm_vk_interleave(pm_vk_piece *piece, int part);
/* The node's elements, seen in `shape`, in the product's order and runs. */
pm_vk_piece pm_vk_weights_piece(const pm_vk_product *product, const pm_node *node, const pm_tuple *shape,
                                int64_t row_pitch);
/* Adds an operand that is packed from these pieces. */
pm_value *pm_vk_add_packed(pm_vk_writer *writer, pm_vk_piece_list pieces, pm_tuple shape, pm_dtype dtype,
                           pm_representation representation);
/* Adds an operand for the packed weights, and returns a load of it. */
const pm_expr *pm_vk_add_packed_weights(pm_vk_writer *writer, pm_vk_piece_list pieces);
/* At most what the kernel's constant weights take when they are packed. */
int64_t pm_vk_packed_weight_bytes(const pm_kernel *kernel);
/* Whether the kernel is a matmul whose time goes to reading its weights. */
bool pm_vk_has_few_rows(const pm_kernel *kernel);

/* A workgroup's share of the product. With matrices, its subgroups split it along each axis. */
typedef struct pm_vk_tile {
  int m, n, k;
  int split_m, split_n, split_k;
  int workgroup_size;
} pm_vk_tile;

typedef struct pm_vk_product_size {
  int64_t batches, m, n, k;
} pm_vk_product_size;

enum { PM_VK_MOST_TILES = 13 };

typedef struct pm_vk_tile_set {
  int count;
  pm_vk_tile items[PM_VK_MOST_TILES];
} pm_vk_tile_set;

pm_vk_tile_set pm_vk_legal_tiles(const pm_vk_limits *limits, bool matrices);
/* The place in `legal`, which is not empty, of the tile to use where nothing was measured. */
int pm_vk_estimate_best_tile(const pm_vk_limits *limits, bool matrices, const pm_vk_tile_set *legal,
                             pm_vk_product_size size);

/* Returns false if no tile suits the device. */
bool pm_vk_choose_matrix_tile(const pm_vk_limits *limits, pm_vk_product_size size, pm_vk_tile *out_tile);
/* In how many parts a matrix tile's results go through shared memory. */
int pm_vk_result_passes(const pm_vk_limits *limits, const pm_vk_tile *tile);
pm_vk_tile pm_vk_choose_register_tile(const pm_vk_limits *limits, pm_vk_product_size size);
pm_vk_tile pm_vk_choose_integer_tile(const pm_vk_limits *limits, pm_vk_product_size size);

#endif
