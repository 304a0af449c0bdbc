/* The driver's compiled pipelines, kept on disk. There is one file for each device and set of shaders, so none grows,
 * and a new version of the driver replaces it. */
#ifndef PM_VULKAN_DRIVER_CACHE_H
#define PM_VULKAN_DRIVER_CACHE_H

#include "vulkan/device.h"
#include "vulkan/disk_cache.h"

typedef struct pm_vk_driver_cache {
  const pm_vk_device *device;
  VkPipelineCache handle; /* null if the device has no cache folder */
  pm_cache_entry entry;
  size_t loaded_bytes;
} pm_vk_driver_cache;

pm_vk_driver_cache pm_vk_driver_cache_load(pm_arena *arena, const pm_vk_device *device, pm_cache_key shaders);
/* Writes nothing unless the cache has grown. */
void pm_vk_driver_cache_save(pm_arena *arena, const pm_vk_driver_cache *cache);

#endif
