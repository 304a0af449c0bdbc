/* Puts a constant's elements in the order, dtype and padding that its kernels read. */
#ifndef PM_VULKAN_PACKING_H
#define PM_VULKAN_PACKING_H

#include "vulkan/shader.h"

/* `target` must hold zeros, which stay as the padding. */
void pm_vk_pack_operand(pm_arena *scratch, pm_thread_pool *pool, const pm_vk_operand *operand, char *target);

#endif
