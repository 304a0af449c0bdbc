/* What a device has been asked so far, and what is chosen of it. */
#ifndef PM_VULKAN_SURVEY_H
#define PM_VULKAN_SURVEY_H

#include "vulkan/capabilities.h"

/* Its name is declared only among the provisional extensions. */
#define PM_VK_PORTABILITY_SUBSET "VK_KHR_portability_subset"

typedef struct pm_vk_survey {
  pm_arena *arena;
  const pm_vk_functions *vk;
  const pm_vk_adapter *adapter;
  pm_vk_extensions offered;
  pm_vk_capabilities chosen;
} pm_vk_survey;

static inline bool pm_vk_offers(const pm_vk_survey *s, const char *extension) {
  return pm_vk_extensions_have(&s->offered, extension);
}

/* It fills a structure, unless the device lacks its extension. NULL is Vulkan 1.1 itself. */
static inline bool pm_vk_ask_properties(const pm_vk_survey *s, const char *extension, void *structure) {
  if (extension && !pm_vk_offers(s, extension)) return false;
  VkPhysicalDeviceProperties2 head = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = structure};
  s->vk->GetPhysicalDeviceProperties2(s->adapter->handle, &head);
  return true;
}

/* Turns on each optional feature that the device has and the user allows, and lists why the rest are off. */
void pm_vk_choose_features(pm_vk_survey *s, bool minimum_limits);

#endif
