/* TEMPORARY PLACEHOLDER, to be overwritten by the Vulkan back end. */
#include "vulkan/vulkan_backend.h"

const pm_backend *pm_vulkan_open(pm_arena *arena, const pm_vulkan_options *options) {
  (void)arena;
  if (options->number == PM_VULKAN_BEST_HARDWARE) return NULL;
  pm_raise(PM_ERROR_DEVICE, "the Vulkan back end is a placeholder");
}
