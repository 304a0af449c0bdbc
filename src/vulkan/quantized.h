/* Products read quantized weights as codes and scales, through quantized.glsl. */
#ifndef PM_VULKAN_QUANTIZED_H
#define PM_VULKAN_QUANTIZED_H

#include "graph/quantized.h"
#include "vulkan/product.h"

/* Whether the kernel keeps its weights quantized, as the first part's are described. Others are widened at load. */
bool pm_vk_keeps_quantized(const pm_kernel *kernel, pm_quantized *out_weights);
/* What they take when they are packed. */
int64_t pm_vk_quantized_bytes(const pm_kernel *kernel);
/* Adds the codes and the scales as operands, and quantized.glsl, which has `load_b`. */
void pm_vk_use_quantized_weights(pm_vk_writer *writer, const pm_vk_product *product, bool in_chunks);

/* Whether a kernel that keeps its weights quantized may run as product_integers.glsl, and has no matrices to use. */
bool pm_vk_takes_integer_tiles(const pm_vk_writer *writer, const pm_quantized *weights);

/* A workgroup's share of quantized_vector.glsl. */
typedef struct pm_vk_vector_tile {
  bool integers; /* it uses integer dot products */
  int workgroup_size, team, loads, own_columns, rounds;
  int columns, depth; /* of all the rounds, and of a block */
} pm_vk_vector_tile;

pm_vk_vector_tile pm_vk_choose_vector_tile(const pm_vk_writer *writer, const pm_quantized *weights, int64_t columns);

#endif
