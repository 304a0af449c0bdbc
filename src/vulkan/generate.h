/* The generators: each sizes a template for one kind of kernel and the device, and writes its accessors. */
#ifndef PM_VULKAN_GENERATE_H
#define PM_VULKAN_GENERATE_H

#include "vulkan/accessor.h"

/* Every device runs workgroups of this size. */
enum { PM_VK_WORKGROUP = 128 };
/* Every device has the shared memory to sort this many 64-bit keys with their positions. */
enum { PM_VK_ROW_PIECE = 1024 };

/* NULL if pm_vk_generate takes the kernel, and else the reason. */
const char *pm_vk_refusal(pm_arena *arena, const pm_vk_limits *limits, const pm_kernel *kernel);
/* Kernels that are generated into one arena may share `sources`, and equal ones then share their text. */
pm_vk_dispatch pm_vk_generate(pm_arena *arena, const pm_vk_limits *limits, const pm_kernel *kernel, bool half_precision,
                              pm_vk_variant variant, pm_table *sources);

void pm_vk_generate_map(pm_vk_writer *writer);
void pm_vk_generate_row(pm_vk_writer *writer);
void pm_vk_generate_scan(pm_vk_writer *writer);
void pm_vk_generate_sort(pm_vk_writer *writer);
void pm_vk_generate_matmul(pm_vk_writer *writer);
void pm_vk_generate_conv(pm_vk_writer *writer);
void pm_vk_generate_attention(pm_vk_writer *writer);

/* Whether the kernel is attention that gives each query a workgroup. */
bool pm_vk_has_few_queries(const pm_kernel *kernel);

/* The axes before the last two, for matmul and attention, and the site of an element of one of their matrices. */
pm_tuple pm_vk_batch_shape(const pm_kernel *kernel);
void pm_vk_locate_matrix(pm_vk_site *site, const pm_index *batch, const pm_index *row, const pm_index *column);

/* Writes the reductions along the rows of operands[0], whose lengths the template keeps under `limit`. */
void pm_vk_write_prologue(pm_vk_writer *writer, const pm_index *limit);

/* How floats of this dtype are kept in memory. */
static inline pm_dtype pm_vk_stored_dtype(pm_dtype dtype, bool half_precision) {
  return half_precision && dtype == PM_FLOAT32 ? PM_FLOAT16 : dtype;
}

/* Whether the anchor's operands may be multiplied as halves, and the device has the matrices for it. */
static inline bool pm_vk_may_use_matrices(const pm_vk_writer *writer) {
  const pm_vk_matrix_shape *matrix = &writer->limits->matrix;
  return matrix->m && matrix->k % 8 == 0 && matrix->n % 8 == 0 &&
         pm_vk_stored_dtype(writer->kernel->anchor->dtype, writer->half_precision) == PM_FLOAT16;
}

#endif
