#include "vulkan/instance.h"

#include <stdatomic.h>
#include <string.h>

#include "base/text.h"
#include "vulkan/result.h"

/* The loader unloads drivers with their last instance, which some don't survive. So one instance is never destroyed. */
static _Atomic(VkInstance) kept_instance;

/* From best to worst. */
static const struct {
  VkPhysicalDeviceType type;
  const char *name;
} KINDS[] = {
    {VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, "discrete"}, {VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, "integrated"},
    {VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, "virtual"},   {VK_PHYSICAL_DEVICE_TYPE_OTHER, "other"},
    {VK_PHYSICAL_DEVICE_TYPE_CPU, "software"},
};

bool pm_vk_extensions_have(const pm_vk_extensions *extensions, const char *name) {
  for (uint32_t i = 0; i < extensions->count; i++) {
    if (strcmp(extensions->items[i].extensionName, name) == 0) return true;
  }
  return false;
}

static pm_vk_extensions list_extensions(pm_arena *arena, const pm_vk_functions *vk) {
  pm_vk_extensions list = {0};
  if (vk->EnumerateInstanceExtensionProperties(NULL, &list.count, NULL) < 0) return (pm_vk_extensions){0};
  list.items = PM_NEW_ARRAY(arena, VkExtensionProperties, list.count);
  if (vk->EnumerateInstanceExtensionProperties(NULL, &list.count, list.items) < 0) list.count = 0;
  return list;
}

static VkResult create_instance(pm_arena *arena, pm_vk_instance *instance) {
  /* Asking for no more than 1.1 lets the validation layer catch any use of a later version. */
  VkApplicationInfo application = {
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Pumice", .apiVersion = VK_API_VERSION_1_1};
  VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  /* Spelled out, since headers before 1.3.208 lack both. */
  const char *portability = "VK_KHR_portability_enumeration";
  const VkInstanceCreateFlags enumerate_portability_bit = 1;
  pm_vk_extensions extensions = list_extensions(arena, &instance->vk);
  if (pm_vk_extensions_have(&extensions, portability)) {
    info.flags = enumerate_portability_bit;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &portability;
  }
  return instance->vk.CreateInstance(&info, NULL, &instance->handle);
}

static void destroy_instance(void *resource) {
  const pm_vk_instance *instance = resource;
  if (instance->handle != atomic_load(&kept_instance)) {
    instance->vk.DestroyInstance(instance->handle, NULL);
  }
}

/* One without graphics is preferred, if it has timestamps. It stays out of the way of drawing, and on NVIDIA's GPUs it
 * has the shared memory to run more workgroups at once. */
static bool find_compute_queue(pm_arena *arena, const pm_vk_functions *vk, pm_vk_adapter *adapter) {
  uint32_t count = 0;
  vk->GetPhysicalDeviceQueueFamilyProperties(adapter->handle, &count, NULL);
  VkQueueFamilyProperties *families = PM_NEW_ARRAY(arena, VkQueueFamilyProperties, count);
  vk->GetPhysicalDeviceQueueFamilyProperties(adapter->handle, &count, families);
  for (int choosy = 1; choosy >= 0; choosy--) {
    for (uint32_t i = 0; i < count; i++) {
      bool preferred = !(families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT) && families[i].timestampValidBits > 0;
      if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) || (choosy && !preferred)) continue;
      adapter->queue_family = i;
      adapter->queue_has_timestamps = families[i].timestampValidBits > 0;
      return true;
    }
  }
  return false;
}

/* Returns NULL, or why there are none. */
static const char *list_adapters(pm_arena *arena, pm_vk_instance *instance) {
  const pm_vk_functions *vk = &instance->vk;
  const char *why_empty = "no Vulkan driver found a device";
  uint32_t count = 0;
  VkResult result = vk->EnumeratePhysicalDevices(instance->handle, &count, NULL);
  VkPhysicalDevice *handles = PM_NEW_ARRAY(arena, VkPhysicalDevice, result < 0 ? 0 : count);
  if (result >= 0) result = vk->EnumeratePhysicalDevices(instance->handle, &count, handles);
  /* The first is how the loader says that each of its drivers came up empty. */
  if (result == VK_ERROR_INITIALIZATION_FAILED) return why_empty;
  if (result < 0) return pm_format(arena, "Vulkan could not list its devices: %s", pm_vk_result_text(result));
  for (uint32_t i = 0; i < count; i++) {
    pm_vk_adapter adapter = {.handle = handles[i]};
    vk->GetPhysicalDeviceProperties(adapter.handle, &adapter.properties);
    vk->GetPhysicalDeviceMemoryProperties(adapter.handle, &adapter.memory);
    if (adapter.properties.apiVersion >= VK_API_VERSION_1_1 && find_compute_queue(arena, vk, &adapter)) {
      PM_PUSH(arena, &instance->adapters, adapter);
    } else {
      why_empty = pm_format(arena, "%s lacks Vulkan 1.1 or a compute queue", adapter.properties.deviceName);
    }
  }
  return instance->adapters.count ? NULL : why_empty;
}

const pm_vk_instance *pm_vk_instance_open(pm_arena *arena) {
  pm_vk_instance *instance = PM_NEW(arena, pm_vk_instance);
  instance->why_empty = pm_vk_load_loader(arena, &instance->vk);
  if (instance->why_empty) return instance;

  VkResult result = create_instance(arena, instance);
  if (result != VK_SUCCESS) {
    instance->why_empty = result == VK_ERROR_INCOMPATIBLE_DRIVER
                              ? "no Vulkan driver is installed, or none could be loaded"
                              : pm_format(arena, "Vulkan could not start: %s", pm_vk_result_text(result));
    return instance;
  }
  VkInstance none = NULL;
  atomic_compare_exchange_strong(&kept_instance, &none, instance->handle);
  pm_vk_load_instance(&instance->vk, instance->handle);
  pm_arena_defer(arena, destroy_instance, instance);
  instance->why_empty = list_adapters(arena, instance);
  return instance;
}

int pm_vk_instance_best(const pm_vk_instance *instance, bool hardware_only) {
  for (int kind = 0; kind < PM_COUNT_OF(KINDS); kind++) {
    if (hardware_only && KINDS[kind].type == VK_PHYSICAL_DEVICE_TYPE_CPU) continue;
    for (int number = 0; number < instance->adapters.count; number++) {
      if (instance->adapters.items[number].properties.deviceType == KINDS[kind].type) return number;
    }
  }
  return -1;
}

const char *pm_vk_adapter_kind(const pm_vk_adapter *adapter) {
  for (int kind = 0; kind < PM_COUNT_OF(KINDS); kind++) {
    if (adapter->properties.deviceType == KINDS[kind].type) return KINDS[kind].name;
  }
  return "other";
}
