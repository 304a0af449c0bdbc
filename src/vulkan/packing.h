/* Puts a constant's elements in the order, dtype and padding that its kernels read. */
#ifndef PM_VULKAN_PACKING_H
#define PM_VULKAN_PACKING_H

#include "vulkan/shader.h"

/* Writes all the `bytes` of `target`, with zeros as the padding. They are at least the value's. */
void pm_vk_pack_operand(pm_arena *scratch, pm_thread_pool *pool, pm_evaluator *evaluate, const pm_vk_operand *operand,
                        char *target, int64_t bytes);

/* Whether the piece is stored data that packing would leave as it is, and all of the value. */
bool pm_vk_is_plain_copy(const pm_value *value, const pm_vk_piece *piece);
void pm_vk_copy_in_parallel(pm_thread_pool *pool, void *target, const void *source, int64_t bytes);

/* The operand's own, with their views built, or else the one piece that is its whole value. */
pm_vk_piece_list pm_vk_pieces_of(pm_arena *arena, const pm_vk_operand *operand);

#endif
