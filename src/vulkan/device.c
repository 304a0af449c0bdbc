#include "vulkan/device.h"

#include <stdio.h>

#include "vulkan/capabilities.h"
#include "vulkan/instance.h"
#include "vulkan/limits_file.h"
#include "vulkan/memory.h"
#include "vulkan/profile.h"
#include "vulkan/work.h"

/* -1 only for PM_VULKAN_BEST_HARDWARE. */
static int choose_number(const pm_vk_instance *instance, int wanted) {
  if (wanted == PM_VULKAN_BEST_HARDWARE) return pm_vk_instance_best(instance, true);
  if (instance->why_empty) pm_raise(PM_ERROR_DEVICE, "%s", instance->why_empty);
  int number = wanted == PM_VULKAN_BEST ? pm_vk_instance_best(instance, false) : wanted;
  if (number < 0 || number >= instance->adapters.count) {
    pm_raise(PM_ERROR_DEVICE, "there is no device vulkan:%d; the last is vulkan:%d", number,
             instance->adapters.count - 1);
  }
  return number;
}

static void destroy_lock(void *lock) { pthread_mutex_destroy(lock); }

static pthread_mutex_t *create_lock(pm_arena *arena) {
  pthread_mutex_t *lock = PM_NEW(arena, pthread_mutex_t);
  if (pthread_mutex_init(lock, NULL) != 0) pm_raise(PM_ERROR_MEMORY, "can't make a lock");
  pm_arena_defer(arena, destroy_lock, lock);
  return lock;
}

/* ---- Opening ---- */

typedef struct pm_vk_opening {
  pm_arena *arena;
  pm_vk_device *device;
  pm_vk_capabilities capabilities;
  VkResult result;
  pthread_t thread;
  pthread_mutex_t *lock; /* for the members below */
  bool has_thread, finished;
} opening;

/* It may run on a thread of its own, so it uses no arena. */
static void *create_device(void *user) {
  opening *self = user;
  pm_vk_device *device = self->device;
  const float priority = 1;
  VkDeviceQueueCreateInfo queue = {
      .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
      .queueFamilyIndex = device->queue_family,
      .queueCount = 1,
      .pQueuePriorities = &priority,
  };
  VkDeviceCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = self->capabilities.feature_chain,
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue,
      .enabledExtensionCount = (uint32_t)self->capabilities.extensions.count,
      .ppEnabledExtensionNames = self->capabilities.extensions.items,
      .pEnabledFeatures = &self->capabilities.core_features,
  };
  self->result = device->vk.CreateDevice(device->physical, &info, NULL, &device->handle);
  return NULL;
}

static void join_thread(opening *self) {
  if (self->has_thread) pthread_join(self->thread, NULL);
  self->has_thread = false;
}

static void destroy_device(void *resource) {
  opening *self = resource;
  join_thread(self);
  if (self->result == VK_SUCCESS) self->device->vk.DestroyDevice(self->device->handle, NULL);
}

static void start_opening(pm_arena *arena, pm_vk_device *device, pm_vk_capabilities capabilities, bool in_background) {
  device->lost = PM_NEW(arena, atomic_bool);
  device->queue_lock = create_lock(arena);
  device->staging_lock = create_lock(arena);
  opening *self = device->opening = PM_NEW(arena, opening);
  *self = (opening){arena, device, capabilities, VK_NOT_READY, .lock = create_lock(arena)};
  pm_arena_defer(arena, destroy_device, self);
  self->has_thread = in_background && pthread_create(&self->thread, NULL, create_device, self) == 0;
  if (self->has_thread) return;
  create_device(self);
  pm_vk_device_await(device);
}

static void finish_opening(void *user) {
  opening *self = user;
  pm_vk_device *device = self->device;
  join_thread(self);
  pm_vk_check(self->result, "open the device");
  pm_vk_load_device(&device->vk, device->handle);
  device->vk.GetDeviceQueue(device->handle, device->queue_family, 0, &device->queue);
  pm_vk_staging staging = pm_vk_staging_create(self->arena, device, PM_VK_SMALL_TRANSFER_BYTES, PM_VK_FOR_DOWNLOAD);
  device->staging = pm_arena_copy(self->arena, &staging, sizeof staging);
}

void pm_vk_device_await(const pm_vk_device *device) {
  opening *self = device->opening;
  pthread_mutex_lock(self->lock);
  pm_status status = self->finished ? PM_OK : pm_try(finish_opening, self);
  self->finished = status == PM_OK; /* a lack of memory may pass */
  pthread_mutex_unlock(self->lock);
  if (status != PM_OK) pm_raise_again(status);
}

const pm_vk_device *pm_vk_device_open(pm_arena *arena, const pm_vulkan_options *options) {
  const pm_vk_saved_device *imitated =
      options->limits_file ? pm_vk_read_limits_file(arena, options->limits_file) : NULL;
  const pm_vk_instance *instance = pm_vk_instance_open(arena);
  if (imitated && instance->why_empty) {
    pm_raise(PM_ERROR_DEVICE, "a limits file needs a Vulkan device, for which a software driver will do: %s",
             instance->why_empty);
  }
  int number = choose_number(instance, options->number);
  if (number < 0) return NULL;

  const pm_vk_adapter *adapter = &instance->adapters.items[number];
  pm_vk_capabilities capabilities = pm_vk_capabilities_choose(arena, &instance->vk, adapter, options->minimum_limits);
  pm_vk_device *device = PM_NEW(arena, pm_vk_device);
  *device = (pm_vk_device){
      .vk = instance->vk,
      .instance = instance->handle,
      .physical = adapter->handle,
      .properties = adapter->properties,
      .memory = adapter->memory,
      .limits = capabilities.limits,
      .subgroup_request = capabilities.subgroup_request,
      .imitated = imitated,
      .number = number,
      .cache = pm_cache_open(arena, options->cache_dir, options->cache_bytes),
      .queue_family = adapter->queue_family,
  };

  pm_string_list unread = {0}, *notes = options->notes ? options->notes : &unread;
  if (imitated) {
    pm_vk_imitate(arena, imitated, &device->limits, notes);
  } else {
    device->limits.profile = pm_vk_profile_read(arena, options->cache_dir, &device->properties, notes);
  }
  device->submission_work = pm_vk_submission_work(device);
  start_opening(arena, device, capabilities, options->in_background);
  return device;
}

void pm_vk_check_work(const pm_vk_device *device, VkResult result, const char *action) {
  if (result == VK_ERROR_DEVICE_LOST) atomic_store(device->lost, true);
  pm_vk_require_unlost(device);
  pm_vk_check(result, action);
}

void pm_vk_require_unlost(const pm_vk_device *device) {
  if (!atomic_load(device->lost)) return;
  pm_raise(PM_ERROR_DEVICE,
           "the device was lost, as it is when the system resets a GPU. Open it and load the model again");
}
