#include "vulkan/capabilities.h"

#include "base/checked.h"
#include "vulkan/limit_table.h"
#include "vulkan/reach.h"
#include "vulkan/survey.h"

enum { VECTOR_BYTES = 16 };

static pm_vk_extensions list_extensions(pm_arena *arena, const pm_vk_functions *vk, VkPhysicalDevice device) {
  const char *action = "list a device's extensions";
  pm_vk_extensions list = {0};
  pm_vk_check(vk->EnumerateDeviceExtensionProperties(device, NULL, &list.count, NULL), action);
  list.items = PM_NEW_ARRAY(arena, VkExtensionProperties, list.count);
  pm_vk_check(vk->EnumerateDeviceExtensionProperties(device, NULL, &list.count, list.items), action);
  return list;
}

static int64_t at_most(uint64_t reported, int64_t cap) { return reported < (uint64_t)cap ? (int64_t)reported : cap; }

static int64_t largest_allocation(const pm_vk_survey *s) {
  VkPhysicalDeviceMaintenance3Properties memory = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
  VkPhysicalDeviceMaintenance4PropertiesKHR buffer = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR};
  pm_vk_ask_properties(s, NULL, &memory);
  /* Some drivers report 2^64 - 1, which would overflow sums of sizes. */
  int64_t bytes = at_most(memory.maxMemoryAllocationSize, (int64_t)1 << 48);
  if (pm_vk_ask_properties(s, VK_KHR_MAINTENANCE_4_EXTENSION_NAME, &buffer))
    bytes = at_most(buffer.maxBufferSize, bytes);
  return bytes - bytes % VECTOR_BYTES;
}

static pm_vk_limits native_limits(const pm_vk_survey *s) {
  const VkPhysicalDeviceLimits *device = &s->adapter->properties.limits;
  int64_t allocation_bytes = largest_allocation(s);
  int64_t range = at_most(device->maxStorageBufferRange, pm_min(PM_VK_MOST_BYTES, allocation_bytes));
  int64_t alignment = (int64_t)(device->minStorageBufferOffsetAlignment > device->minUniformBufferOffsetAlignment
                                    ? device->minStorageBufferOffsetAlignment
                                    : device->minUniformBufferOffsetAlignment);
  /* One limit holds for all kinds of descriptors together, uniform buffers included. */
  int64_t share = device->maxPerStageResources / 4;
  int64_t samplers = pm_min(device->maxPerStageDescriptorSampledImages, device->maxPerStageDescriptorSamplers);
  return (pm_vk_limits){
      .buffer_range = range - range % VECTOR_BYTES,
      .allocation_bytes = allocation_bytes,
      .buffer_alignment = pm_max(alignment, VECTOR_BYTES),
      .storage_buffers = (int)pm_min(device->maxPerStageDescriptorStorageBuffers, share),
      .sampled_images = (int)pm_min(samplers, share),
      .storage_images = (int)pm_min(device->maxPerStageDescriptorStorageImages, share),
      .texture_extent = device->maxImageDimension2D,
      .texture_extent_3d = device->maxImageDimension3D,
      .push_constant_bytes = (int)device->maxPushConstantsSize,
      .shared_bytes = (int)device->maxComputeSharedMemorySize,
      .workgroup_invocations = (int)pm_min(device->maxComputeWorkGroupInvocations, device->maxComputeWorkGroupSize[0]),
      .workgroups = {device->maxComputeWorkGroupCount[0], device->maxComputeWorkGroupCount[1],
                     device->maxComputeWorkGroupCount[2]},
  };
}

static int count_compute_units(const pm_vk_survey *s) {
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  pm_vk_ask_properties(s, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME, &nvidia);
  if (nvidia.shaderSMCount) return (int)nvidia.shaderSMCount;

  VkPhysicalDeviceShaderCorePropertiesAMD amd = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD};
  pm_vk_ask_properties(s, VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME, &amd);
  uint32_t amd_units = amd.shaderEngineCount * amd.shaderArraysPerEngineCount * amd.computeUnitsPerShaderArray;
  if (amd_units) return (int)amd_units;

#ifdef VK_ARM_shader_core_builtins
  VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM arm = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_BUILTINS_PROPERTIES_ARM};
  pm_vk_ask_properties(s, VK_ARM_SHADER_CORE_BUILTINS_EXTENSION_NAME, &arm);
  if (arm.shaderCoreCount) return (int)arm.shaderCoreCount;
#endif
  return s->adapter->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 32 : 8;
}

static const char *name_driver(const pm_vk_survey *s) {
  VkPhysicalDeviceDriverPropertiesKHR driver = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES_KHR};
  const VkPhysicalDeviceProperties *device = &s->adapter->properties;
  const char *name = pm_vk_ask_properties(s, VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME, &driver)
                         ? pm_format(s->arena, "%s %s", driver.driverName, driver.driverInfo)
                         : pm_format(s->arena, "version %#x", device->driverVersion);
  return pm_format(s->arena, "%s, Vulkan %u.%u", name, VK_API_VERSION_MAJOR(device->apiVersion),
                   VK_API_VERSION_MINOR(device->apiVersion));
}

pm_vk_capabilities pm_vk_capabilities_choose(pm_arena *arena, const pm_vk_functions *vk, const pm_vk_adapter *adapter,
                                             bool minimum_limits) {
  pm_vk_survey s = {arena, vk, adapter, list_extensions(arena, vk, adapter->handle)};
  s.chosen.driver = name_driver(&s);
  s.chosen.limits = minimum_limits ? PM_VK_MINIMUM_LIMITS : native_limits(&s);
  s.chosen.limits.compute_units = count_compute_units(&s);
  s.chosen.limits.emulated = adapter->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  /* A device that offers this must have it enabled. */
  if (pm_vk_offers(&s, PM_VK_PORTABILITY_SUBSET)) PM_PUSH(arena, &s.chosen.extensions, PM_VK_PORTABILITY_SUBSET);
  pm_vk_choose_features(&s, minimum_limits);
  return s.chosen;
}
