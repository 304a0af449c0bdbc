/* Optional features. Each of the use_ functions turns one on and returns NULL, or says why it can't. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "vulkan/glsl_compiler.h"
#include "vulkan/survey.h"

enum { VENDOR_AMD = 0x1002, VENDOR_APPLE = 0x106b, VENDOR_NVIDIA = 0x10de, VENDOR_ARM = 0x13b5 };
enum { PREFERRED_SUBGROUP_SIZE = 32, SMALLEST_USEFUL_SUBGROUP = 4 };

static void ask_features(const pm_vk_survey *s, const char *extension, void *structure) {
  if (extension && !pm_vk_offers(s, extension)) return;
  VkPhysicalDeviceFeatures2 head = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = structure};
  s->vk->GetPhysicalDeviceFeatures2(s->adapter->handle, &head);
}

static VkPhysicalDeviceFeatures offered_core_features(const pm_vk_survey *s) {
  VkPhysicalDeviceFeatures2 core = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  s->vk->GetPhysicalDeviceFeatures2(s->adapter->handle, &core);
  return core.features;
}

static void enable(pm_vk_survey *s, const char *extension, const void *features, size_t bytes) {
  if (extension) PM_PUSH(s->arena, &s->chosen.extensions, extension);
  char *link = pm_arena_copy(s->arena, features, bytes);
  memcpy(link + offsetof(VkBaseOutStructure, pNext), (const void *)&s->chosen.feature_chain, sizeof(void *));
  s->chosen.feature_chain = link;
}

/* Others, such as Intel's and Qualcomm's, pick a width for each shader unless they are told otherwise. */
static bool has_one_subgroup_width(const VkPhysicalDeviceProperties *device) {
  uint32_t vendor = device->vendorID;
  return vendor == VENDOR_NVIDIA || vendor == VENDOR_AMD || vendor == VENDOR_ARM || vendor == VENDOR_APPLE ||
         device->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

static bool control_subgroups(pm_vk_survey *s) {
  const char *extension = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT control = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT};
  VkPhysicalDeviceSubgroupSizeControlPropertiesEXT sizes = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT};
  ask_features(s, extension, &control);
  pm_vk_ask_properties(s, extension, &sizes);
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

static const char *use_subgroups(pm_vk_survey *s) {
  const VkSubgroupFeatureFlags needed =
      VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
  VkPhysicalDeviceSubgroupProperties subgroups = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
  pm_vk_ask_properties(s, NULL, &subgroups);
  if (!(subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) ||
      (subgroups.supportedOperations & needed) != needed || subgroups.subgroupSize < SMALLEST_USEFUL_SUBGROUP) {
    return "the device lacks subgroup arithmetic and shuffles";
  }
  /* On AMD and Intel GPUs, Metal picks a width for each shader whatever MoltenVK reports or is asked for. */
  if (pm_vk_offers(s, PM_VK_PORTABILITY_SUBSET) && s->adapter->properties.vendorID != VENDOR_APPLE) {
    return "the driver runs on another API, which can leave subgroups partly idle";
  }
  if (!control_subgroups(s) && !has_one_subgroup_width(&s->adapter->properties)) {
    return "the device can't promise full subgroups of one size";
  }
  if (!s->chosen.limits.subgroup_size) s->chosen.limits.subgroup_size = (int)subgroups.subgroupSize;
  return NULL;
}

#ifdef VK_KHR_cooperative_matrix

static bool multiplies_halves(const VkCooperativeMatrixPropertiesKHR *type, VkComponentTypeKHR sums) {
  return type->scope == VK_SCOPE_SUBGROUP_KHR && !type->saturatingAccumulation &&
         type->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && type->BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
         type->CType == sums && type->ResultType == sums;
}

/* 16x16x16, or else the first that suits: drivers list their fastest first. */
static pm_vk_matrix_shape find_matrix_shape(const pm_vk_survey *s, bool *out_half_sums) {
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
    if (multiplies_halves(&types[i], VK_COMPONENT_TYPE_FLOAT32_KHR) && (preferred || !best.m)) best = shape;
  }
  for (uint32_t i = 0; i < count; i++) {
    *out_half_sums |= multiplies_halves(&types[i], VK_COMPONENT_TYPE_FLOAT16_KHR) && (int)types[i].MSize == best.m &&
                      (int)types[i].NSize == best.n;
  }
  return best;
}

static bool enable_matrices_and_halves(pm_vk_survey *s) {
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

static const char *use_device_matrices(pm_vk_survey *s) {
  if (!pm_vk_offers(s, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME)) return "the device lacks VK_KHR_cooperative_matrix";
  if (s->chosen.subgroup_request == PM_VK_ASK_NOTHING) return "they need full subgroups, which are off";
  pm_vk_matrix_shape shape = find_matrix_shape(s, &s->chosen.limits.half_sums);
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

static const char *use_device_matrices(pm_vk_survey *s) {
  return pm_format(s->arena, "this build's Vulkan headers (1.3.%d) are too old; 1.3.255 is needed", VK_HEADER_VERSION);
}

#endif

static const char *use_matrices(pm_vk_survey *s) {
  const char *compiler_lacks = pm_glsl_why_no_matrices();
  return compiler_lacks ? compiler_lacks : use_device_matrices(s);
}

static const char *use_float64(pm_vk_survey *s) {
  if (!offered_core_features(s).shaderFloat64) return "the device lacks shaderFloat64";
  /* lavapipe 26.2 aborts on some kernels with doubles when its vectors have 512 bits. */
  if (s->adapter->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU && s->chosen.limits.subgroup_size > 8)
    return "this software driver's subgroups are too wide for doubles";
  s->chosen.core_features.shaderFloat64 = VK_TRUE;
  s->chosen.limits.float64 = true;
  return NULL;
}

static const char *use_integer_dots(pm_vk_survey *s) {
  const char *extension = VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, *lack = pm_glsl_why_no_integer_dots();
  if (lack) return lack;
  VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dots = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR};
  VkPhysicalDeviceShaderIntegerDotProductPropertiesKHR speeds = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES_KHR};
  ask_features(s, extension, &dots);
  pm_vk_ask_properties(s, extension, &speeds);
  if (!dots.shaderIntegerDotProduct) return "the device lacks VK_KHR_shader_integer_dot_product";
  /* A software driver is there to test the kernels. */
  if (!speeds.integerDotProduct4x8BitPackedSignedAccelerated && !s->chosen.limits.emulated)
    return "the device has no instruction for them";
  enable(s, extension, &dots, sizeof dots);
  s->chosen.limits.integer_dots = true;
  return NULL;
}

static const char *use_timestamps(pm_vk_survey *s) {
  s->chosen.limits.timestamps = s->adapter->queue_has_timestamps && s->adapter->properties.limits.timestampPeriod > 0;
  return s->chosen.limits.timestamps ? NULL : "the device lacks them";
}

static const char *use_addresses(pm_vk_survey *s) {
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

/* Some integrated GPUs have only a window of 256 MiB that is both, which is too small for a model. */
static const char *use_shared_memory(pm_vk_survey *s) {
  const VkMemoryPropertyFlags needed =
      VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const VkDeviceSize least_heap_bytes = 1 << 30;
  VkPhysicalDeviceType kind = s->adapter->properties.deviceType;
  if (kind != VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU && kind != VK_PHYSICAL_DEVICE_TYPE_CPU) {
    return "the device has memory of its own";
  }
  const VkPhysicalDeviceMemoryProperties *memory = &s->adapter->memory;
  for (uint32_t i = 0; i < memory->memoryTypeCount; i++) {
    const VkMemoryType *type = &memory->memoryTypes[i];
    if ((type->propertyFlags & needed) == needed && memory->memoryHeaps[type->heapIndex].size >= least_heap_bytes) {
      s->chosen.limits.shares_host_memory = true;
      return NULL;
    }
  }
  return "the host can map too little of the device's memory";
}

/* A feature may depend on those before it. */
static const struct {
  const char *name;
  const char *(*use)(pm_vk_survey *s);
} FEATURES[] = {{"subgroups", use_subgroups},      {"matrices", use_matrices},   {"float64", use_float64},
                {"timestamps", use_timestamps},    {"addresses", use_addresses}, {"shared_memory", use_shared_memory},
                {"integer_dots", use_integer_dots}};

static pm_string_list read_disabled(pm_arena *arena) {
  pm_string_list disabled = pm_split_commas(arena, getenv("PUMICE_VULKAN_DISABLE"));
  for (int i = 0; i < disabled.count; i++) {
    bool known = false;
    for (int j = 0; j < PM_COUNT_OF(FEATURES); j++) known |= strcmp(disabled.items[i], FEATURES[j].name) == 0;
    if (!known) {
      pm_raise(PM_ERROR_ARGUMENT,
               "PUMICE_VULKAN_DISABLE has \"%s\"; it takes subgroups, matrices, float64, timestamps, addresses, "
               "shared_memory and integer_dots",
               disabled.items[i]);
    }
  }
  return disabled;
}

void pm_vk_choose_features(pm_vk_survey *s, bool minimum_limits) {
  pm_string_list disabled = read_disabled(s->arena);
  for (int i = 0; i < PM_COUNT_OF(FEATURES); i++) {
    pm_vk_feature feature = {FEATURES[i].name};
    if (minimum_limits) {
      feature.why_off = "the minimum limits were asked for";
    } else if (pm_string_list_has(&disabled, feature.name)) {
      feature.why_off = "disabled by PUMICE_VULKAN_DISABLE";
    } else {
      feature.why_off = FEATURES[i].use(s);
    }
    PM_PUSH(s->arena, &s->chosen.features, feature);
  }
}
