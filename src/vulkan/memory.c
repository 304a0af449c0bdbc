#include "vulkan/memory.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/checked.h"
#include "vulkan/owned.h"

enum { MAPPABLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT };

static const struct {
  VkMemoryPropertyFlags preferred, required;
} MEMORY_FLAGS[] = {
    [PM_VK_ON_DEVICE] = {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0},
    [PM_VK_FOR_UPLOAD] = {MAPPABLE, MAPPABLE},
    [PM_VK_FOR_DOWNLOAD] = {MAPPABLE | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, MAPPABLE},
};

/* Drivers list plainer and faster types first, so the first match is the best. -1 if there is none. */
static int find_memory_type(const pm_vk_device *device, uint32_t allowed_types, VkMemoryPropertyFlags flags) {
  for (uint32_t type = 0; type < device->memory.memoryTypeCount; type++) {
    if ((allowed_types >> type & 1) && (device->memory.memoryTypes[type].propertyFlags & flags) == flags)
      return (int)type;
  }
  return -1;
}

static void require_allocatable(const pm_vk_device *device, int64_t bytes) {
  if (bytes <= device->limits.allocation_bytes) return;
  pm_raise(PM_ERROR_MEMORY, "%" PRId64 " bytes are needed in one piece, and the device allows %" PRId64, bytes,
           device->limits.allocation_bytes);
}

static VkDeviceMemory allocate(pm_arena *arena, const pm_vk_device *device, VkDeviceSize bytes, uint32_t allowed_types,
                               pm_vk_memory_use use, bool addressed) {
  int type = find_memory_type(device, allowed_types, MEMORY_FLAGS[use].preferred);
  if (type < 0) type = find_memory_type(device, allowed_types, MEMORY_FLAGS[use].required);
  if (type < 0) pm_raise(PM_ERROR_DEVICE, "the device has no memory of the kind that is needed");

  char action[64];
  (void)snprintf(action, sizeof action, "allocate %" PRIu64 " bytes", (uint64_t)bytes);
  /* Asking for more than the heap holds is invalid, and not a mere failure. */
  VkDeviceSize heap_bytes = device->memory.memoryHeaps[device->memory.memoryTypes[type].heapIndex].size;
  if (bytes > heap_bytes) pm_vk_check(VK_ERROR_OUT_OF_DEVICE_MEMORY, action);

  VkMemoryAllocateInfo info = {
      .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .allocationSize = bytes, .memoryTypeIndex = (uint32_t)type};
  VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                     .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT_KHR};
  if (addressed) info.pNext = &flags;
  VkDeviceMemory *memory = PM_VK_OWNED(arena, device, DeviceMemory);
  pm_vk_check(device->vk.AllocateMemory(device->handle, &info, NULL, memory), action);
  return *memory;
}

const pm_vk_buffer *pm_vk_buffer_create(pm_arena *arena, const pm_vk_device *device, int64_t bytes,
                                        pm_vk_memory_use use) {
  static _Atomic uint64_t last_serial;
  const pm_vk_functions *vk = &device->vk;
  PM_ASSERT(bytes >= 0);
  require_allocatable(device, bytes);
  pm_vk_buffer *buffer = PM_NEW(arena, pm_vk_buffer);
  buffer->bytes = pm_round_up(pm_max(bytes, 1), 16);
  buffer->serial = atomic_fetch_add(&last_serial, 1) + 1;

  VkBufferCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = (VkDeviceSize)buffer->bytes,
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
               VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
               VK_BUFFER_USAGE_TRANSFER_DST_BIT,
  };
  bool addressed = device->limits.addresses && use == PM_VK_ON_DEVICE;
  if (addressed) info.usage |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT_KHR;
  VkBuffer *handle = PM_VK_OWNED(arena, device, Buffer);
  pm_vk_check(vk->CreateBuffer(device->handle, &info, NULL, handle), "make a buffer");
  buffer->handle = *handle;

  VkMemoryRequirements needs;
  vk->GetBufferMemoryRequirements(device->handle, buffer->handle, &needs);
  VkDeviceMemory memory = allocate(arena, device, needs.size, needs.memoryTypeBits, use, addressed);
  pm_vk_check(vk->BindBufferMemory(device->handle, buffer->handle, memory, 0), "give a buffer its memory");
  if (use != PM_VK_ON_DEVICE) {
    pm_vk_check(vk->MapMemory(device->handle, memory, 0, VK_WHOLE_SIZE, 0, &buffer->mapped), "map a buffer");
  }
  if (addressed) {
    VkBufferDeviceAddressInfoKHR which = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO_KHR, .buffer = buffer->handle};
    buffer->address = vk->GetBufferDeviceAddressKHR(device->handle, &which);
  }
  return buffer;
}

pm_vk_texture *pm_vk_texture_create(pm_arena *arena, const pm_vk_device *device, pm_dtype dtype, int64_t width,
                                    int64_t height) {
  PM_ASSERT(dtype == PM_FLOAT32 || dtype == PM_FLOAT16);
  PM_ASSERT(pm_min(width, height) >= 1 && pm_max(width, height) <= device->limits.texture_extent);
  pm_vk_texture *texture = PM_NEW(arena, pm_vk_texture);
  texture->format = dtype == PM_FLOAT16 ? VK_FORMAT_R16G16B16A16_SFLOAT : VK_FORMAT_R32G32B32A32_SFLOAT;
  VkImageCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
      .imageType = VK_IMAGE_TYPE_2D,
      .format = texture->format,
      .extent = {(uint32_t)width, (uint32_t)height, 1},
      .mipLevels = 1,
      .arrayLayers = 1,
      .samples = VK_SAMPLE_COUNT_1_BIT,
      .tiling = VK_IMAGE_TILING_OPTIMAL,
      .usage = VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_STORAGE_BIT,
      .initialLayout = VK_IMAGE_LAYOUT_UNDEFINED,
  };
  VkImage *image = PM_VK_OWNED(arena, device, Image);
  pm_vk_check(device->vk.CreateImage(device->handle, &info, NULL, image), "make a texture");
  texture->image = *image;
  device->vk.GetImageMemoryRequirements(device->handle, texture->image, &texture->needs);
  return texture;
}

static VkImageView create_view(pm_arena *arena, const pm_vk_device *device, const pm_vk_texture *texture) {
  VkImageViewCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
      .image = texture->image,
      .viewType = VK_IMAGE_VIEW_TYPE_2D,
      .format = texture->format,
      .subresourceRange = {.aspectMask = VK_IMAGE_ASPECT_COLOR_BIT, .levelCount = 1, .layerCount = 1},
  };
  VkImageView *view = PM_VK_OWNED(arena, device, ImageView);
  pm_vk_check(device->vk.CreateImageView(device->handle, &info, NULL, view), "make a texture's view");
  return *view;
}

void pm_vk_textures_bind(pm_arena *arena, const pm_vk_device *device, pm_vk_texture *const *textures,
                         const int64_t *offsets, int count, int64_t bytes) {
  if (count == 0) return;
  uint32_t allowed_types = UINT32_MAX;
  for (int i = 0; i < count; i++) {
    const VkMemoryRequirements *needs = &textures[i]->needs;
    PM_ASSERT(offsets[i] >= 0 && offsets[i] % (int64_t)needs->alignment == 0);
    PM_ASSERT(offsets[i] + (int64_t)needs->size <= bytes);
    allowed_types &= needs->memoryTypeBits;
  }
  require_allocatable(device, bytes);
  VkDeviceMemory memory = allocate(arena, device, (VkDeviceSize)bytes, allowed_types, PM_VK_ON_DEVICE, false);
  for (int i = 0; i < count; i++) {
    pm_vk_check(device->vk.BindImageMemory(device->handle, textures[i]->image, memory, (VkDeviceSize)offsets[i]),
                "give a texture its memory");
    textures[i]->view = create_view(arena, device, textures[i]);
  }
}

VkSampler pm_vk_sampler_create(pm_arena *arena, const pm_vk_device *device) {
  VkSamplerCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_SAMPLER_CREATE_INFO,
      .magFilter = VK_FILTER_NEAREST,
      .minFilter = VK_FILTER_NEAREST,
      .addressModeU = VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE,
      .addressModeV = VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE,
      .addressModeW = VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE,
  };
  VkSampler *sampler = PM_VK_OWNED(arena, device, Sampler);
  pm_vk_check(device->vk.CreateSampler(device->handle, &info, NULL, sampler), "make a sampler");
  return *sampler;
}
