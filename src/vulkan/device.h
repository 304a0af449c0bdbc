/* An open Vulkan device: its functions, what it can do, and its queue. Failures raise. */
#ifndef PM_VULKAN_DEVICE_H
#define PM_VULKAN_DEVICE_H

#include <pthread.h>
#include <stdatomic.h>

#include "vulkan/disk_cache.h"
#include "vulkan/functions.h"
#include "vulkan/result.h"
#include "vulkan/vulkan_backend.h"

typedef struct pm_vk_matrix_shape {
  int m, n, k;
} pm_vk_matrix_shape;

/* What kernels may rely on: the device's limits, cut by the user's choice and by the shader compiler's. */
typedef struct pm_vk_limits {
  int64_t buffer_range, allocation_bytes, buffer_alignment;
  int storage_buffers, sampled_images, storage_images; /* in one kernel */
  int64_t texture_extent, texture_extent_3d;
  int push_constant_bytes, shared_bytes, workgroup_invocations; /* the last holds along x alone too */
  int64_t workgroups[3];
  bool emulated;     /* it runs on the CPU, where compiling unrolled code takes longer than it saves */
  int compute_units; /* a guess, where the driver does not say */
  /* A shader with `uses_subgroups` runs full subgroups of this size, with the basic, arithmetic and shuffle operations,
   * when its workgroup is a multiple of it. 0 if that can't be promised. */
  int subgroup_size;
  /* Subgroup matrices with fp16 operands and fp32 sums; m is 0 without them. They come with fp16 arithmetic, 16-bit
   * storage buffers, the Vulkan memory model and a known subgroup size. */
  pm_vk_matrix_shape matrix;
  bool half_sums; /* its sums also exist in fp16 */
  bool float64, timestamps;
  bool integer_dots; /* of four packed bytes */
  bool addresses;    /* buffers have device addresses, and shaders have 64-bit integers to reach them with */
  /* An integrated or software device with a large memory type that is device-local, host-visible and coherent. */
  bool shares_host_memory;
  const struct pm_vk_profile *profile; /* what was measured, or NULL; see profile.h */
} pm_vk_limits;

/* What a pipeline has to ask for to get the subgroups that the limits promise. */
typedef enum pm_vk_subgroup_request {
  PM_VK_ASK_NOTHING,
  PM_VK_ASK_FULL,
  PM_VK_ASK_FULL_AND_SIZE,
} pm_vk_subgroup_request;

typedef struct pm_vk_device {
  pm_vk_functions vk; /* vk.CreateBuffer is vkCreateBuffer */
  VkInstance instance;
  VkPhysicalDevice physical;
  VkDevice handle;
  VkPhysicalDeviceProperties properties;
  VkPhysicalDeviceMemoryProperties memory;
  pm_vk_limits limits;
  pm_vk_subgroup_request subgroup_request;
  const struct pm_vk_saved_device *imitated; /* from a limits file, or NULL; see limits_file.h */
  int number;
  double submission_work; /* the most in one submission; see work.h */
  pm_cache *cache;        /* may be NULL */
  uint32_t queue_family;
  VkQueue queue;
  pthread_mutex_t *queue_lock;
  atomic_bool *lost;
  struct pm_vk_opening *opening;
  /* For small transfers, which would spend far longer on making their own; see memory.h. */
  const struct pm_vk_staging *staging;
  pthread_mutex_t *staging_lock;
} pm_vk_device;

/* NULL only as PM_VULKAN_BEST_HARDWARE says. The device closes with the arena. */
const pm_vk_device *pm_vk_device_open(pm_arena *arena, const pm_vulkan_options *options);
/* A device that opens in the background has only its properties and limits until this returns. Any thread may call it,
 * and each call raises if the opening failed. */
void pm_vk_device_await(const pm_vk_device *device);
/* The back end must be from pm_vulkan_open. */
const pm_vk_device *pm_vk_device_of(const pm_backend *backend);

/* pm_vk_check, for the calls that can report a lost device. */
void pm_vk_check_work(const pm_vk_device *device, VkResult result, const char *action);
/* Once a device is lost its memory holds anything, and Vulkan's calls may still seem to succeed. */
void pm_vk_require_unlost(const pm_vk_device *device);

/* Command buffers with their pool and fence, for one thread at a time. Each can be recorded again. */
typedef struct pm_vk_commands {
  const pm_vk_device *device;
  VkCommandPool pool;
  VkFence fence;
  VkCommandBuffer *buffers;
} pm_vk_commands;

pm_vk_commands *pm_vk_commands_create(pm_arena *arena, const pm_vk_device *device, int buffer_count);
/* Buffer `number` is recorded between these two. */
VkCommandBuffer pm_vk_commands_begin(const pm_vk_commands *commands, int number);
void pm_vk_commands_end(const pm_vk_commands *commands, int number);
/* Submits and waits, spinning at first on a hardware GPU. It allocates nothing. */
void pm_vk_commands_run(const pm_vk_commands *commands, const VkCommandBuffer *buffers, int count);

#endif
