/* Buffers and textures. Each lasts as long as the arena that it was made in. */
#ifndef PM_VULKAN_MEMORY_H
#define PM_VULKAN_MEMORY_H

#include "vulkan/device.h"

typedef enum pm_vk_memory_use {
  PM_VK_ON_DEVICE,
  PM_VK_FOR_UPLOAD,   /* mapped and coherent */
  PM_VK_FOR_DOWNLOAD, /* mapped and coherent, and cached where the device has that */
} pm_vk_memory_use;

/* Usable for storage, uniforms, indirect dispatches and transfers. `bytes` is at least what was asked for, and a
 * multiple of 16 above 0. */
typedef struct pm_vk_buffer {
  VkBuffer handle;
  int64_t bytes;
  void *mapped;
  uint64_t address; /* on the device, if it has addresses */
  uint64_t serial;  /* never repeats in a process, as handles may */
} pm_vk_buffer;

const pm_vk_buffer *pm_vk_buffer_create(pm_arena *arena, const pm_vk_device *device, int64_t bytes,
                                        pm_vk_memory_use use);

enum { PM_VK_STAGING_BYTES = 16 << 20 };

/* A buffer through which data of any size goes in pieces, in the direction of its `use`. */
typedef struct pm_vk_staging {
  const pm_vk_commands *commands;
  const pm_vk_buffer *buffer;
} pm_vk_staging;

pm_vk_staging pm_vk_staging_create(pm_arena *arena, const pm_vk_device *device, int64_t bytes, pm_vk_memory_use use);
/* These two wait, and allocate nothing. */
void pm_vk_staging_write(const pm_vk_staging *staging, const pm_vk_buffer *buffer, int64_t offset, const void *data,
                         int64_t bytes);
void pm_vk_staging_read(const pm_vk_staging *staging, const pm_vk_buffer *buffer, int64_t offset, void *data,
                        int64_t bytes);

/* These three work through temporary objects in a child of `scratch`, and wait. They are ordered after earlier
 * submissions and before later ones. Staging goes in pieces of at most PM_VK_STAGING_BYTES. */
void pm_vk_buffer_write(pm_arena *scratch, const pm_vk_device *device, const pm_vk_buffer *buffer, int64_t offset,
                        const void *data, int64_t bytes);
void pm_vk_buffer_read(pm_arena *scratch, const pm_vk_device *device, const pm_vk_buffer *buffer, int64_t offset,
                       void *data, int64_t bytes);
void pm_vk_buffer_clear(pm_arena *scratch, const pm_vk_device *device, const pm_vk_buffer *buffer);

/* A 2-D image with four floats or halves in a texel, optimal tiling, and sampled and storage use. */
typedef struct pm_vk_texture {
  VkImage image;
  VkImageView view; /* made by pm_vk_textures_bind */
  VkFormat format;
  VkMemoryRequirements needs;
} pm_vk_texture;

/* It has no memory yet. */
pm_vk_texture *pm_vk_texture_create(pm_arena *arena, const pm_vk_device *device, pm_dtype dtype, int64_t width,
                                    int64_t height);
/* Makes one allocation of `bytes`, and puts each texture at its offset there. They may overlap. */
void pm_vk_textures_bind(pm_arena *arena, const pm_vk_device *device, pm_vk_texture *const *textures,
                         const int64_t *offsets, int count, int64_t bytes);
/* A nearest sampler, for texelFetch. */
VkSampler pm_vk_sampler_create(pm_arena *arena, const pm_vk_device *device);

#endif
