/* Allocations and buffers. Each lasts as long as the arena that it was made in. */
#ifndef PM_VULKAN_MEMORY_H
#define PM_VULKAN_MEMORY_H

#include "vulkan/device.h"

typedef enum pm_vk_memory_use {
  PM_VK_ON_DEVICE,    /* mapped and coherent, if the device shares the host's memory */
  PM_VK_FOR_WEIGHTS,  /* likewise, but the host only writes it */
  PM_VK_FOR_UPLOAD,   /* mapped and coherent */
  PM_VK_FOR_DOWNLOAD, /* mapped and coherent, and cached where the device has that */
} pm_vk_memory_use;

typedef struct pm_vk_memory {
  VkDeviceMemory handle;
  void *mapped;       /* may be NULL */
  bool quick_to_read; /* it is mapped, and the host would read a staged copy no faster */
} pm_vk_memory;

/* Usable for storage, uniforms, indirect dispatches and transfers. `bytes` is at least what was asked for, and a
 * multiple of 16 above 0. */
typedef struct pm_vk_buffer {
  VkBuffer handle;
  const pm_vk_memory *memory; /* no other buffer has this pointer, so it tells whose bytes may overlap */
  int64_t bytes;
  void *mapped;
  uint64_t address; /* on the device, if it has addresses */
  uint64_t serial;  /* never repeats in a process, as handles may */
} pm_vk_buffer;

const pm_vk_buffer *pm_vk_buffer_create(pm_arena *arena, const pm_vk_device *device, int64_t bytes,
                                        pm_vk_memory_use use);

/* Allocating is slow, and devices allow few allocations, so long-lived data shares them up to this size. */
enum { PM_VK_SHARED_ALLOCATION_BYTES = 1 << 28 };
/* Buffers on the device, in shared allocations. */
pm_vk_buffer **pm_vk_buffers_create(pm_arena *arena, const pm_vk_device *device, const size_t *bytes, int count);

/* `types` has a bit for each memory type that some textures can lie in. */
const pm_vk_memory *pm_vk_texture_memory_create(pm_arena *arena, const pm_vk_device *device, int64_t bytes,
                                                uint32_t types);
/* Whether a buffer on the device loses nothing by lying in one of those types. */
bool pm_vk_buffers_can_join(pm_arena *scratch, const pm_vk_device *device, uint32_t types);
/* Such a buffer, whose memory can take the textures too. */
const pm_vk_buffer *pm_vk_joint_buffer_create(pm_arena *arena, const pm_vk_device *device, int64_t bytes,
                                              uint32_t types);

enum { PM_VK_STAGING_BYTES = 16 << 20, PM_VK_SMALL_TRANSFER_BYTES = 1 << 20 };

/* A buffer through which data of any size goes in pieces. One for downloads serves uploads too. */
typedef struct pm_vk_staging {
  const pm_vk_commands *commands;
  const pm_vk_buffer *buffer;
} pm_vk_staging;

pm_vk_staging pm_vk_staging_create(pm_arena *arena, const pm_vk_device *device, int64_t bytes, pm_vk_memory_use use);
/* These three wait, and allocate nothing. The first sends what the caller has put at the start of the staging buffer.
 */
void pm_vk_staging_send(const pm_vk_staging *staging, const pm_vk_buffer *buffer, int64_t offset, int64_t bytes);
void pm_vk_staging_write(const pm_vk_staging *staging, const pm_vk_buffer *buffer, int64_t offset, const void *data,
                         int64_t bytes);
void pm_vk_staging_read(const pm_vk_staging *staging, const pm_vk_buffer *buffer, int64_t offset, void *data,
                        int64_t bytes);

/* These three use a mapped buffer directly, so no submission may be using it. Otherwise they submit and wait. Clears
 * and small transfers take turns with the device's staging, and allocate nothing. Larger ones make their own in a child
 * of `scratch`. */
void pm_vk_buffer_write(pm_arena *scratch, const pm_vk_device *device, const pm_vk_buffer *buffer, int64_t offset,
                        const void *data, int64_t bytes);
void pm_vk_buffer_read(pm_arena *scratch, const pm_vk_device *device, const pm_vk_buffer *buffer, int64_t offset,
                       void *data, int64_t bytes);
void pm_vk_buffer_clear(const pm_vk_device *device, const pm_vk_buffer *buffer);

#endif
