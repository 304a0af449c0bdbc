#include "vulkan/result.h"

const char *pm_vk_result_text(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "the host is out of memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "the device is out of memory";
    case VK_ERROR_OUT_OF_POOL_MEMORY: return "a pool is full";
    case VK_ERROR_TOO_MANY_OBJECTS: return "there are too many objects of the kind";
    case VK_ERROR_MEMORY_MAP_FAILED: return "the memory can't be mapped";
    case VK_ERROR_DEVICE_LOST: return "the device was lost";
    case VK_ERROR_INITIALIZATION_FAILED: return "initialisation failed";
    case VK_ERROR_LAYER_NOT_PRESENT: return "a layer that was asked for can't be loaded";
    case VK_ERROR_EXTENSION_NOT_PRESENT: return "an extension is missing";
    case VK_ERROR_FEATURE_NOT_PRESENT: return "a feature is missing";
    case VK_ERROR_FORMAT_NOT_SUPPORTED: return "the format is not supported";
    default: return "the driver failed";
  }
}

void pm_vk_check(VkResult result, const char *action) {
  if (result == VK_SUCCESS) return;
  bool out_of_memory = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
  pm_raise(out_of_memory ? PM_ERROR_MEMORY : PM_ERROR_DEVICE, "Vulkan could not %s: %s (VkResult %d)", action,
           pm_vk_result_text(result), (int)result);
}
