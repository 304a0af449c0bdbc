/* Where a step's shader finds each of its operands, in a workspace. */
#ifndef PM_VULKAN_PLACES_H
#define PM_VULKAN_PLACES_H

#include "vulkan/workspace.h"

/* Where the operand, which is no texture, lives. */
pm_vk_range pm_vk_operand_range(const pm_vk_workspace *workspace, const pm_vk_step *step, int number);
/* The operand's texture, or NULL if it is in a buffer. */
const pm_vk_texture *pm_vk_operand_texture(const pm_vk_workspace *workspace, const pm_vk_step *step, int number);
/* The least range that holds both. `a` may have no buffer. */
pm_vk_range pm_vk_span(pm_vk_range a, pm_vk_range b);

/* By operand; textures have no buffer. Values that share a binding may lie further apart than it can reach. Those get
 * places side by side in `spill` instead, and must be copied. Returns the bytes that this takes. */
int64_t pm_vk_find_places(const pm_vk_workspace *workspace, const pm_vk_step *step, const pm_vk_buffer *spill,
                          pm_vk_range *out_places);

/* A step runs once for each choice of its operands' windows. What it reads moves on last. */
int64_t pm_vk_pass_count(const pm_vk_workspace *workspace, const pm_vk_step *step);
pm_vk_range pm_vk_window(const pm_vk_workspace *workspace, const pm_vk_step *step, int number, int64_t pass);

#endif
