/* Decides what is used of a device: the limits that kernels see, what to enable for them, and why the rest is off. */
#ifndef PM_VULKAN_CAPABILITIES_H
#define PM_VULKAN_CAPABILITIES_H

#include "base/text.h"
#include "vulkan/device.h"
#include "vulkan/instance.h"

typedef struct pm_vk_feature {
  const char *name;
  const char *why_off; /* NULL if it is on */
} pm_vk_feature;

typedef struct pm_vk_capabilities {
  pm_vk_limits limits;
  pm_vk_subgroup_request subgroup_request;
  PM_LIST(pm_vk_feature) features;
  const char *driver;
  /* For VkDeviceCreateInfo. */
  pm_string_list extensions;
  VkPhysicalDeviceFeatures core_features;
  void *feature_chain;
} pm_vk_capabilities;

/* The environment's PUMICE_VULKAN_DISABLE can name features to leave off, between commas. */
pm_vk_capabilities pm_vk_capabilities_choose(pm_arena *arena, const pm_vk_functions *vk, const pm_vk_adapter *adapter,
                                             bool minimum_limits);

#endif
