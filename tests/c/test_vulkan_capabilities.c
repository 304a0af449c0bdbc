/* The choices made for kinds of GPU that the tests can't count on, with a mock in place of the driver. */
#include <stdlib.h>
#include <string.h>

#include "vulkan/capabilities.h"
#include "vulkan_support.h"

#define SIZE_CONTROL "VK_EXT_subgroup_size_control"
#define PORTABILITY "VK_KHR_portability_subset"

typedef struct mock_gpu {
  uint32_t vendor, subgroup_size, smallest_subgroup, largest_subgroup;
  const char *extension, *second_extension;
} mock_gpu;

static const mock_gpu NVIDIA = {0x10de, 32, 32, 32, SIZE_CONTROL, "VK_NV_shader_sm_builtins"};
static const mock_gpu RADEON = {0x1002, 64, 32, 64, SIZE_CONTROL};
static const mock_gpu RADEON_ON_METAL = {0x1002, 64, 32, 64, SIZE_CONTROL, PORTABILITY};
static const mock_gpu APPLE = {0x106b, 32, 32, 32, SIZE_CONTROL, PORTABILITY};
static const mock_gpu ADRENO = {0x5143, 128, 64, 128, SIZE_CONTROL};
static const mock_gpu OLD_INTEL = {0x8086, 32};
static const mock_gpu OLD_MALI = {0x13b5, 16};

static VkResult list_extensions(VkPhysicalDevice handle, const char *layer, uint32_t *out_count,
                                VkExtensionProperties *out_list) {
  (void)layer;
  const mock_gpu *gpu = (const void *)handle;
  const char *names[] = {gpu->extension, gpu->second_extension};
  *out_count = (names[0] != NULL) + (names[1] != NULL);
  for (int i = 0; out_list && i < 2; i++) {
    if (names[i]) memcpy(out_list[i].extensionName, names[i], strlen(names[i]) + 1);
  }
  return VK_SUCCESS;
}

static void get_properties(VkPhysicalDevice handle, VkPhysicalDeviceProperties2 *head) {
  const mock_gpu *gpu = (const void *)handle;
  VkStructureType type = *(VkStructureType *)head->pNext;
  if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES) {
    ((VkPhysicalDeviceMaintenance3Properties *)head->pNext)->maxMemoryAllocationSize = UINT64_MAX;
  } else if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV) {
    ((VkPhysicalDeviceShaderSMBuiltinsPropertiesNV *)head->pNext)->shaderSMCount = 132;
  } else if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES) {
    *(VkPhysicalDeviceSubgroupProperties *)head->pNext =
        (VkPhysicalDeviceSubgroupProperties){type, NULL, gpu->subgroup_size, VK_SHADER_STAGE_COMPUTE_BIT, 0xff};
  } else if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT) {
    *(VkPhysicalDeviceSubgroupSizeControlPropertiesEXT *)head->pNext =
        (VkPhysicalDeviceSubgroupSizeControlPropertiesEXT){
            type, NULL, gpu->smallest_subgroup, gpu->largest_subgroup, 16, VK_SHADER_STAGE_COMPUTE_BIT};
  }
}

static void get_features(VkPhysicalDevice handle, VkPhysicalDeviceFeatures2 *head) {
  (void)handle;
  if (!head->pNext) return;
  if (*(VkStructureType *)head->pNext != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT) return;
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT *control = head->pNext;
  control->subgroupSizeControl = control->computeFullSubgroups = VK_TRUE;
}

static pm_vk_capabilities choose(pm_arena *arena, const mock_gpu *gpu, bool minimum_limits) {
  const pm_vk_functions vk = {.EnumerateDeviceExtensionProperties = list_extensions,
                              .GetPhysicalDeviceProperties2 = get_properties,
                              .GetPhysicalDeviceFeatures2 = get_features};
  pm_vk_adapter adapter = {(VkPhysicalDevice)gpu, {.vendorID = gpu->vendor}};
  adapter.properties.limits = (VkPhysicalDeviceLimits){.maxStorageBufferRange = UINT32_MAX,
                                                       .maxPerStageResources = UINT32_MAX,
                                                       .maxPerStageDescriptorStorageBuffers = UINT32_MAX,
                                                       .maxComputeWorkGroupInvocations = 1024,
                                                       .maxComputeWorkGroupSize = {1024}};
  return pm_vk_capabilities_choose(arena, &vk, &adapter, minimum_limits);
}

static void check_subgroups(pm_arena *arena, const mock_gpu *gpu, int size, pm_vk_subgroup_request request,
                            int invocations) {
  pm_vk_capabilities chosen = choose(arena, gpu, false);
  assert_int_equal(chosen.limits.subgroup_size, size);
  assert_int_equal(chosen.subgroup_request, request);
  assert_int_equal(chosen.limits.workgroup_invocations, invocations);
  assert_int_equal(pm_string_list_has(&chosen.extensions, SIZE_CONTROL), request != PM_VK_ASK_NOTHING);
  assert_int_equal(chosen.features.items[0].why_off != NULL, size == 0);
}

static void a_subgroup_size_is_promised_only_where_it_holds(pm_arena *arena) {
  check_subgroups(arena, &NVIDIA, 32, PM_VK_ASK_FULL, 1024);
  check_subgroups(arena, &APPLE, 32, PM_VK_ASK_FULL, 1024);
  check_subgroups(arena, &RADEON, 32, PM_VK_ASK_FULL_AND_SIZE, 16 * 32);
  check_subgroups(arena, &ADRENO, 64, PM_VK_ASK_FULL_AND_SIZE, 1024);
  check_subgroups(arena, &OLD_MALI, 16, PM_VK_ASK_NOTHING, 1024);
  check_subgroups(arena, &OLD_INTEL, 0, PM_VK_ASK_NOTHING, 1024);
  check_subgroups(arena, &RADEON_ON_METAL, 0, PM_VK_ASK_NOTHING, 1024);
}

static void huge_limits_are_capped(pm_arena *arena) {
  pm_vk_limits limits = choose(arena, &NVIDIA, false).limits;
  assert_int_equal(limits.buffer_range, 2147483648);
  assert_true(limits.allocation_bytes >= limits.buffer_range);
  assert_true(limits.storage_buffers > 4);
  assert_int_equal(limits.compute_units, 132);
}

static void minimum_limits_enable_only_what_a_portable_driver_demands(pm_arena *arena) {
  pm_vk_capabilities chosen = choose(arena, &APPLE, true);
  assert_null(chosen.feature_chain);
  assert_int_equal(chosen.extensions.count, 1);
  assert_string_equal(chosen.extensions.items[0], PORTABILITY);
  for (int i = 0; i < chosen.features.count; i++) assert_text_has(chosen.features.items[i].why_off, "minimum limits");
}

static void choose_natively(void *arena) { choose(arena, &NVIDIA, false); }

static void the_environment_turns_features_off(pm_arena *arena) {
  setenv("PUMICE_VULKAN_DISABLE", "matrices, subgroups", 1);
  check_subgroups(arena, &RADEON, 0, PM_VK_ASK_NOTHING, 1024);
  setenv("PUMICE_VULKAN_DISABLE", "matrixes", 1);
  assert_int_equal(pm_try(choose_natively, arena), PM_ERROR_ARGUMENT);
  assert_text_has(pm_error_message(), "\"matrixes\"");
}

static void the_best_device_is_chosen_by_kind(pm_arena *arena) {
  const VkPhysicalDeviceType worst_first[] = {VK_PHYSICAL_DEVICE_TYPE_CPU, VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
                                              VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
                                              VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU};
  pm_vk_instance instance = {0};
  for (int i = 0; i < PM_COUNT_OF(worst_first); i++) {
    PM_PUSH(arena, &instance.adapters, (pm_vk_adapter){.properties.deviceType = worst_first[i]});
    assert_int_equal(pm_vk_instance_best(&instance, false), i);
    assert_true(pm_vk_instance_best(&instance, true) == (i ? i : -1));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      VULKAN_TEST(a_subgroup_size_is_promised_only_where_it_holds),
      VULKAN_TEST(huge_limits_are_capped),
      VULKAN_TEST(minimum_limits_enable_only_what_a_portable_driver_demands),
      VULKAN_TEST(the_environment_turns_features_off),
      VULKAN_TEST(the_best_device_is_chosen_by_kind),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
