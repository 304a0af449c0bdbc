#include "vulkan/capabilities.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "vulkan/glsl_compiler.h"
#include "vulkan/reach.h"

enum { VENDOR_AMD = 0x1002, VENDOR_APPLE = 0x106b, VENDOR_NVIDIA = 0x10de, VENDOR_ARM = 0x13b5 };
enum { PREFERRED_SUBGROUP_SIZE = 32, SMALLEST_USEFUL_SUBGROUP = 4, VECTOR_BYTES = 16 };

/* Its name is declared only among the provisional extensions. */
#define PORTABILITY_SUBSET "VK_KHR_portability_subset"

/* What Vulkan 1.1 guarantees. */
static const pm_vk_limits MINIMUM_LIMITS = {
    .buffer_range = 128 << 20,
    .allocation_bytes = 1 << 30,
    .buffer_alignment = 256,
    .storage_buffers = 4,
    .sampled_images = 16,
    .storage_images = 4,
    .texture_extent = 4096,
    .push_constant_bytes = 128,
    .shared_bytes = 16 << 10,
    .workgroup_invocations = 128,
    .workgroups = {65535, 65535, 65535},
};

typedef struct survey {
  pm_arena *arena;
  const pm_vk_functions *vk;
  const pm_vk_adapter *adapter;
  pm_vk_extensions offered;
  pm_vk_capabilities chosen;
} survey;

/* ---- Asking and enabling ---- */

static pm_vk_extensions list_extensions(pm_arena *arena, const pm_vk_functions *vk, VkPhysicalDevice device) {
  const char *action = "list a device's extensions";
  pm_vk_extensions list = {0};
  pm_vk_check(vk->EnumerateDeviceExtensionProperties(device, NULL, &list.count, NULL), action);
  list.items = PM_NEW_ARRAY(arena, VkExtensionProperties, list.count);
  pm_vk_check(vk->EnumerateDeviceExtensionProperties(device, NULL, &list.count, list.items), action);
  return list;
}

static bool offers(const survey *s, const char *extension) { return pm_vk_extensions_have(&s->offered, extension); }

/* These two fill a structure, unless the device lacks its extension. NULL is Vulkan 1.1 itself. */
static bool ask_properties(const survey *s, const char *extension, void *structure) {
  if (extension && !offers(s, extension)) return false;
  VkPhysicalDeviceProperties2 head = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = structure};
  s->vk->GetPhysicalDeviceProperties2(s->adapter->handle, &head);
  return true;
}

static void ask_features(const survey *s, const char *extension, void *structure) {
  if (extension && !offers(s, extension)) return;
  VkPhysicalDeviceFeatures2 head = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = structure};
  s->vk->GetPhysicalDeviceFeatures2(s->adapter->handle, &head);
}

static VkPhysicalDeviceFeatures offered_core_features(const survey *s) {
  VkPhysicalDeviceFeatures2 core = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  s->vk->GetPhysicalDeviceFeatures2(s->adapter->handle, &core);
  return core.features;
}

static void enable(survey *s, const char *extension, const void *features, size_t bytes) {
  if (extension) PM_PUSH(s->arena, &s->chosen.extensions, extension);
  char *link = pm_arena_copy(s->arena, features, bytes);
  memcpy(link + offsetof(VkBaseOutStructure, pNext), (const void *)&s->chosen.feature_chain, sizeof(void *));
  s->chosen.feature_chain = link;
}

/* ---- Limits ---- */

static int64_t at_most(uint64_t reported, int64_t cap) { return reported < (uint64_t)cap ? (int64_t)reported : cap; }

static int64_t largest_allocation(const survey *s) {
  VkPhysicalDeviceMaintenance3Properties memory = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
  VkPhysicalDeviceMaintenance4PropertiesKHR buffer = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR};
  ask_properties(s, NULL, &memory);
  /* Some drivers report 2^64 - 1, which would overflow sums of sizes. */
  int64_t bytes = at_most(memory.maxMemoryAllocationSize, (int64_t)1 << 48);
  if (ask_properties(s, VK_KHR_MAINTENANCE_4_EXTENSION_NAME, &buffer)) bytes = at_most(buffer.maxBufferSize, bytes);
  return bytes - bytes % VECTOR_BYTES;
}

static pm_vk_limits native_limits(const survey *s) {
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
      .push_constant_bytes = (int)device->maxPushConstantsSize,
      .shared_bytes = (int)device->maxComputeSharedMemorySize,
      .workgroup_invocations = (int)pm_min(device->maxComputeWorkGroupInvocations, device->maxComputeWorkGroupSize[0]),
      .workgroups = {device->maxComputeWorkGroupCount[0], device->maxComputeWorkGroupCount[1],
                     device->maxComputeWorkGroupCount[2]},
  };
}

static int count_compute_units(const survey *s) {
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  ask_properties(s, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME, &nvidia);
  if (nvidia.shaderSMCount) return (int)nvidia.shaderSMCount;

  VkPhysicalDeviceShaderCorePropertiesAMD amd = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD};
  ask_properties(s, VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME, &amd);
  uint32_t amd_units = amd.shaderEngineCount * amd.shaderArraysPerEngineCount * amd.computeUnitsPerShaderArray;
  if (amd_units) return (int)amd_units;

#ifdef VK_ARM_shader_core_builtins
  VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM arm = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_BUILTINS_PROPERTIES_ARM};
  ask_properties(s, VK_ARM_SHADER_CORE_BUILTINS_EXTENSION_NAME, &arm);
  if (arm.shaderCoreCount) return (int)arm.shaderCoreCount;
#endif
  return s->adapter->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 32 : 8;
}

static const char *name_driver(const survey *s) {
  VkPhysicalDeviceDriverPropertiesKHR driver = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES_KHR};
  const VkPhysicalDeviceProperties *device = &s->adapter->properties;
  const char *name = ask_properties(s, VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME, &driver)
                         ? pm_format(s->arena, "%s %s", driver.driverName, driver.driverInfo)
                         : pm_format(s->arena, "version %#x", device->driverVersion);
  return pm_format(s->arena, "%s, Vulkan %u.%u", name, VK_API_VERSION_MAJOR(device->apiVersion),
                   VK_API_VERSION_MINOR(device->apiVersion));
}

/* ---- Optional features. Each of the use_ functions turns one on and returns NULL, or says why it can't. ---- */

/* Others, such as Intel's and Qualcomm's, pick a width for each shader unless they are told otherwise. */
static bool has_one_subgroup_width(const VkPhysicalDeviceProperties *device) {
  uint32_t vendor = device->vendorID;
  return vendor == VENDOR_NVIDIA || vendor == VENDOR_AMD || vendor == VENDOR_ARM || vendor == VENDOR_APPLE ||
         device->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

static bool control_subgroups(survey *s) {
  const char *extension = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT control = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT};
  VkPhysicalDeviceSubgroupSizeControlPropertiesEXT sizes = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT};
  ask_features(s, extension, &control);
  ask_properties(s, extension, &sizes);
  if (!control.computeFullSubgroups) return false;

  enable(s, extension, &control, sizeof control);
  s->chosen.subgroup_request = PM_VK_ASK_FULL;
  bool can_choose = control.subgroupSizeControl && (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT);
  if (can_choose && sizes.minSubgroupSize < sizes.maxSubgroupSize) {
    pm_vk_limits *limits = &s->chosen.limits;
    int64_t size = pm_min(pm_max(PREFERRED_SUBGROUP_SIZE, sizes.minSubgroupSize), sizes.maxSubgroupSize);
    limits->subgroup_size = (int)size;
    limits->workgroup_invocations =
        (int)pm_min(limits->workgroup_invocations, size * sizes.maxComputeWorkgroupSubgroups);
    s->chosen.subgroup_request = PM_VK_ASK_FULL_AND_SIZE;
  }
  return true;
}

static const char *use_subgroups(survey *s) {
  const VkSubgroupFeatureFlags needed =
      VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
  VkPhysicalDeviceSubgroupProperties subgroups = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
  ask_properties(s, NULL, &subgroups);
  if (!(subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) ||
      (subgroups.supportedOperations & needed) != needed || subgroups.subgroupSize < SMALLEST_USEFUL_SUBGROUP) {
    return "the device lacks subgroup arithmetic and shuffles";
  }
  /* On AMD and Intel GPUs, Metal picks a width for each shader whatever MoltenVK reports or is asked for. */
  if (offers(s, PORTABILITY_SUBSET) && s->adapter->properties.vendorID != VENDOR_APPLE) {
    return "the driver runs on another API, which can leave subgroups partly idle";
  }
  if (!control_subgroups(s) && !has_one_subgroup_width(&s->adapter->properties)) {
    return "the device can't promise full subgroups of one size";
  }
  if (!s->chosen.limits.subgroup_size) s->chosen.limits.subgroup_size = (int)subgroups.subgroupSize;
  return NULL;
}

#ifdef VK_KHR_cooperative_matrix

static bool suits_kernels(const VkCooperativeMatrixPropertiesKHR *type) {
  return type->scope == VK_SCOPE_SUBGROUP_KHR && !type->saturatingAccumulation &&
         type->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && type->BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
         type->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && type->ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR;
}

/* 16x16x16, or else the first that suits: drivers list their fastest first. */
static pm_vk_matrix_shape find_matrix_shape(const survey *s) {
  PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list = s->vk->GetPhysicalDeviceCooperativeMatrixPropertiesKHR;
  pm_vk_matrix_shape best = {0};
  uint32_t count = 0;
  if (!list || list(s->adapter->handle, &count, NULL) < 0) return best;
  VkCooperativeMatrixPropertiesKHR *types = PM_NEW_ARRAY(s->arena, VkCooperativeMatrixPropertiesKHR, count);
  for (uint32_t i = 0; i < count; i++) types[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR;
  if (list(s->adapter->handle, &count, types) < 0) return best;
  for (uint32_t i = 0; i < count; i++) {
    pm_vk_matrix_shape shape = {(int)types[i].MSize, (int)types[i].NSize, (int)types[i].KSize};
    bool preferred = shape.m == 16 && shape.n == 16 && shape.k == 16;
    if (suits_kernels(&types[i]) && (preferred || !best.m)) best = shape;
  }
  return best;
}

static bool enable_matrices_and_halves(survey *s) {
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceShaderFloat16Int8Features arithmetic = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES};
  VkPhysicalDevice16BitStorageFeatures storage = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES};
  VkPhysicalDeviceVulkanMemoryModelFeatures model = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES};
  ask_features(s, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, &matrices);
  ask_features(s, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME, &arithmetic);
  ask_features(s, NULL, &storage);
  ask_features(s, VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME, &model);
  if (!matrices.cooperativeMatrix || !arithmetic.shaderFloat16 || !storage.storageBuffer16BitAccess ||
      !model.vulkanMemoryModel || !model.vulkanMemoryModelDeviceScope) {
    return false;
  }
  /* Only what the limits promise, so that the validation layer catches a kernel that uses more. */
  matrices = (VkPhysicalDeviceCooperativeMatrixFeaturesKHR){matrices.sType, .cooperativeMatrix = VK_TRUE};
  arithmetic = (VkPhysicalDeviceShaderFloat16Int8Features){arithmetic.sType, .shaderFloat16 = VK_TRUE};
  storage = (VkPhysicalDevice16BitStorageFeatures){storage.sType, .storageBuffer16BitAccess = VK_TRUE};
  /* With the memory model on, even a plain GLSL atomic needs the device scope. */
  model = (VkPhysicalDeviceVulkanMemoryModelFeatures){model.sType, .vulkanMemoryModel = VK_TRUE,
                                                      .vulkanMemoryModelDeviceScope = VK_TRUE};
  enable(s, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, &matrices, sizeof matrices);
  enable(s, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME, &arithmetic, sizeof arithmetic);
  enable(s, NULL, &storage, sizeof storage);
  enable(s, VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME, &model, sizeof model);
  return true;
}

static const char *use_device_matrices(survey *s) {
  if (!offers(s, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME)) return "the device lacks VK_KHR_cooperative_matrix";
  if (s->chosen.subgroup_request == PM_VK_ASK_NOTHING) return "they need full subgroups, which are off";
  pm_vk_matrix_shape shape = find_matrix_shape(s);
  if (!shape.m) return "the device lacks subgroup matrices with fp16 operands and fp32 sums";
  /* lavapipe 26.2 offers them at any vector width, and crashes as it compiles a product at 512 bits. */
  if (s->adapter->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU && s->chosen.limits.subgroup_size > shape.m) {
    return "this software driver's subgroups are wider than its matrices";
  }
  if (!enable_matrices_and_halves(s)) return "the device lacks fp16 arithmetic, 16-bit buffers or the memory model";
  s->chosen.limits.matrix = shape;
  return NULL;
}

#else

static const char *use_device_matrices(survey *s) {
  return pm_format(s->arena, "this build's Vulkan headers (1.3.%d) are too old; 1.3.255 is needed", VK_HEADER_VERSION);
}

#endif

static const char *use_matrices(survey *s) {
  const char *compiler_lacks = pm_glsl_why_no_matrices();
  return compiler_lacks ? compiler_lacks : use_device_matrices(s);
}

static const char *use_float64(survey *s) {
  if (!offered_core_features(s).shaderFloat64) return "the device lacks shaderFloat64";
  s->chosen.core_features.shaderFloat64 = VK_TRUE;
  s->chosen.limits.float64 = true;
  return NULL;
}

static const char *use_timestamps(survey *s) {
  s->chosen.limits.timestamps = s->adapter->queue_has_timestamps && s->adapter->properties.limits.timestampPeriod > 0;
  return s->chosen.limits.timestamps ? NULL : "the device lacks them";
}

static const char *use_addresses(survey *s) {
  const char *extension = VK_KHR_BUFFER_DEVICE_ADDRESS_EXTENSION_NAME;
  VkPhysicalDeviceBufferDeviceAddressFeaturesKHR addresses = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES_KHR};
  ask_features(s, extension, &addresses);
  if (!addresses.bufferDeviceAddress) return "the device lacks VK_KHR_buffer_device_address";
  if (!offered_core_features(s).shaderInt64) return "the device lacks 64-bit integers";
  addresses = (VkPhysicalDeviceBufferDeviceAddressFeaturesKHR){addresses.sType, .bufferDeviceAddress = VK_TRUE};
  enable(s, extension, &addresses, sizeof addresses);
  s->chosen.core_features.shaderInt64 = VK_TRUE;
  s->chosen.limits.addresses = true;
  return NULL;
}

/* A feature may depend on those before it. */
static const struct {
  const char *name;
  const char *(*use)(survey *s);
} FEATURES[] = {{"subgroups", use_subgroups},
                {"matrices", use_matrices},
                {"float64", use_float64},
                {"timestamps", use_timestamps},
                {"addresses", use_addresses}};

static pm_string_list read_disabled(pm_arena *arena) {
  pm_string_list disabled = pm_split_commas(arena, getenv("PUMICE_VULKAN_DISABLE"));
  for (int i = 0; i < disabled.count; i++) {
    bool known = false;
    for (int j = 0; j < PM_COUNT_OF(FEATURES); j++) known |= strcmp(disabled.items[i], FEATURES[j].name) == 0;
    if (!known) {
      pm_raise(PM_ERROR_ARGUMENT,
               "PUMICE_VULKAN_DISABLE has \"%s\"; it takes subgroups, matrices, float64, timestamps and addresses",
               disabled.items[i]);
    }
  }
  return disabled;
}

pm_vk_capabilities pm_vk_capabilities_choose(pm_arena *arena, const pm_vk_functions *vk, const pm_vk_adapter *adapter,
                                             bool minimum_limits) {
  survey s = {arena, vk, adapter, list_extensions(arena, vk, adapter->handle)};
  s.chosen.driver = name_driver(&s);
  s.chosen.limits = minimum_limits ? MINIMUM_LIMITS : native_limits(&s);
  s.chosen.limits.compute_units = count_compute_units(&s);
  s.chosen.limits.emulated = adapter->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  /* A device that offers this must have it enabled. */
  if (offers(&s, PORTABILITY_SUBSET)) PM_PUSH(arena, &s.chosen.extensions, PORTABILITY_SUBSET);

  pm_string_list disabled = read_disabled(arena);
  for (int i = 0; i < PM_COUNT_OF(FEATURES); i++) {
    pm_vk_feature feature = {FEATURES[i].name};
    if (minimum_limits) {
      feature.why_off = "the minimum limits were asked for";
    } else if (pm_string_list_has(&disabled, feature.name)) {
      feature.why_off = "disabled by PUMICE_VULKAN_DISABLE";
    } else {
      feature.why_off = FEATURES[i].use(&s);
    }
    PM_PUSH(arena, &s.chosen.features, feature);
  }
  return s.chosen;
}
