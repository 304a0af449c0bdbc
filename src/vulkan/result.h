/* Vulkan's result codes, as failures. */
#ifndef PM_VULKAN_RESULT_H
#define PM_VULKAN_RESULT_H

#include "vulkan/functions.h"

const char *pm_vk_result_text(VkResult result);

/* Raises unless `result` is VK_SUCCESS. `action` completes "Vulkan could not ...". */
void pm_vk_check(VkResult result, const char *action);

#endif
