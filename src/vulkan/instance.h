/* A Vulkan instance, and the devices in it that meet the floor: Vulkan 1.1 and a compute queue. */
#ifndef PM_VULKAN_INSTANCE_H
#define PM_VULKAN_INSTANCE_H

#include "vulkan/functions.h"

typedef struct pm_vk_extensions {
  VkExtensionProperties *items;
  uint32_t count;
} pm_vk_extensions;

bool pm_vk_extensions_have(const pm_vk_extensions *extensions, const char *name);

/* A device that is not yet open. */
typedef struct pm_vk_adapter {
  VkPhysicalDevice handle;
  VkPhysicalDeviceProperties properties;
  uint32_t queue_family;
  bool queue_has_timestamps;
  VkPhysicalDeviceMemoryProperties memory;
} pm_vk_adapter;

typedef struct pm_vk_instance {
  pm_vk_functions vk; /* without the device's */
  VkInstance handle;
  PM_LIST(pm_vk_adapter) adapters; /* a device's number is its place here */
  const char *why_empty;           /* NULL if there are adapters */
} pm_vk_instance;

/* A missing loader or driver is no failure, but gives no adapters. The instance lasts as long as the arena. */
const pm_vk_instance *pm_vk_instance_open(pm_arena *arena);

/* The number of the best adapter: discrete, integrated, virtual, and then software. -1 if there is none. */
int pm_vk_instance_best(const pm_vk_instance *instance, bool hardware_only);

/* "discrete", "integrated", "virtual", "software" or "other". */
const char *pm_vk_adapter_kind(const pm_vk_adapter *adapter);

#endif
