#include "vulkan/memory.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/checked.h"
#include "vulkan/owned.h"

enum {
  LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
  MAPPABLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
  CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
};

/* The properties to look for, from the best to the least that will do. */
typedef struct wishes {
  int count;
  VkMemoryPropertyFlags flags[4];
} wishes;

static const wishes UNMAPPED = {2, {LOCAL, 0}};

static wishes wishes_for(const pm_vk_device *device, pm_vk_memory_use use) {
  if (use == PM_VK_FOR_UPLOAD) return (wishes){1, {MAPPABLE}};
  if (use == PM_VK_FOR_DOWNLOAD) return (wishes){2, {MAPPABLE | CACHED, MAPPABLE}};
  if (!device->limits.shares_host_memory) return UNMAPPED;
  if (use == PM_VK_FOR_WEIGHTS) return (wishes){3, {LOCAL | MAPPABLE, LOCAL, 0}};
  return (wishes){4, {LOCAL | MAPPABLE | CACHED, LOCAL | MAPPABLE, LOCAL, 0}};
}

typedef struct memory_type {
  int number;                    /* -1 if there is none */
  VkMemoryPropertyFlags granted; /* the wish that it meets */
} memory_type;

/* Drivers list plainer and faster types first, so the first match is the best. */
static memory_type find_memory_type(const pm_vk_device *device, uint32_t allowed_types, wishes wanted) {
  for (int wish = 0; wish < wanted.count; wish++) {
    VkMemoryPropertyFlags flags = wanted.flags[wish];
    for (uint32_t type = 0; type < device->memory.memoryTypeCount; type++) {
      if ((allowed_types >> type & 1) && (device->memory.memoryTypes[type].propertyFlags & flags) == flags)
        return (memory_type){(int)type, flags};
    }
  }
  return (memory_type){-1};
}

static void require_allocatable(const pm_vk_device *device, int64_t bytes) {
  if (bytes <= device->limits.allocation_bytes) return;
  pm_raise(PM_ERROR_MEMORY, "%" PRId64 " bytes are needed in one piece, and the device allows %" PRId64, bytes,
           device->limits.allocation_bytes);
}

static void map_memory(const pm_vk_device *device, int type, pm_vk_memory *memory) {
  pm_vk_check(device->vk.MapMemory(device->handle, memory->handle, 0, VK_WHOLE_SIZE, 0, &memory->mapped),
              "map a buffer");
  memory_type staged = find_memory_type(device, UINT32_MAX, wishes_for(device, PM_VK_FOR_DOWNLOAD));
  memory->quick_to_read = (device->memory.memoryTypes[type].propertyFlags & CACHED) || !(staged.granted & CACHED);
}

static const pm_vk_memory *allocate(pm_arena *arena, const pm_vk_device *device, VkDeviceSize bytes, memory_type found,
                                    bool addressed) {
  int type = found.number;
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
  VkDeviceMemory *handle = PM_VK_OWNED(arena, device, DeviceMemory);
  PM_VK_FILL(handle, device->vk.AllocateMemory(device->handle, &info, NULL, handle), action);
  pm_vk_memory *memory = PM_NEW(arena, pm_vk_memory);
  memory->handle = *handle;
  if (found.granted & MAPPABLE) map_memory(device, type, memory);
  return memory;
}

const pm_vk_memory *pm_vk_texture_memory_create(pm_arena *arena, const pm_vk_device *device, int64_t bytes,
                                                uint32_t types) {
  require_allocatable(device, bytes);
  return allocate(arena, device, (VkDeviceSize)bytes, find_memory_type(device, types, UNMAPPED), false);
}

static VkBuffer create_handle(pm_arena *arena, const pm_vk_device *device, int64_t bytes, bool addressed,
                              VkMemoryRequirements *out_needs) {
  VkBufferCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = (VkDeviceSize)bytes,
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
               VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
               VK_BUFFER_USAGE_TRANSFER_DST_BIT,
  };
  if (addressed) info.usage |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT_KHR;
  VkBuffer *handle = PM_VK_OWNED(arena, device, Buffer);
  PM_VK_FILL(handle, device->vk.CreateBuffer(device->handle, &info, NULL, handle), "make a buffer");
  device->vk.GetBufferMemoryRequirements(device->handle, *handle, out_needs);
  return *handle;
}

static bool is_addressed(const pm_vk_device *device, pm_vk_memory_use use) {
  return device->limits.addresses && (use == PM_VK_ON_DEVICE || use == PM_VK_FOR_WEIGHTS);
}

static pm_vk_buffer *create_unbound(pm_arena *arena, const pm_vk_device *device, int64_t bytes, bool addressed,
                                    VkMemoryRequirements *out_needs) {
  static _Atomic uint64_t last_serial;
  PM_ASSERT(bytes >= 0);
  require_allocatable(device, bytes);
  pm_vk_buffer *buffer = PM_NEW(arena, pm_vk_buffer);
  buffer->bytes = pm_round_up(pm_max(bytes, 1), 16);
  buffer->serial = atomic_fetch_add(&last_serial, 1) + 1;
  buffer->handle = create_handle(arena, device, buffer->bytes, addressed, out_needs);
  return buffer;
}

static void bind_buffer(const pm_vk_device *device, pm_vk_buffer *buffer, const pm_vk_memory *memory, int64_t offset,
                        bool addressed) {
  buffer->memory = memory;
  buffer->mapped = memory->mapped ? (char *)memory->mapped + offset : NULL;
  pm_vk_check(device->vk.BindBufferMemory(device->handle, buffer->handle, memory->handle, (VkDeviceSize)offset),
              "give a buffer its memory");
  if (!addressed) return;
  VkBufferDeviceAddressInfoKHR which = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO_KHR, .buffer = buffer->handle};
  buffer->address = device->vk.GetBufferDeviceAddressKHR(device->handle, &which);
}

static const pm_vk_buffer *create_buffer(pm_arena *arena, const pm_vk_device *device, int64_t bytes,
                                         pm_vk_memory_use use, uint32_t types) {
  bool addressed = is_addressed(device, use);
  VkMemoryRequirements needs;
  pm_vk_buffer *buffer = create_unbound(arena, device, bytes, addressed, &needs);
  memory_type type = find_memory_type(device, needs.memoryTypeBits & types, wishes_for(device, use));
  bind_buffer(device, buffer, allocate(arena, device, needs.size, type, addressed), 0, addressed);
  return buffer;
}

/* Buffers of one usage allow the same types and have the same alignment. */
pm_vk_buffer **pm_vk_buffers_create(pm_arena *arena, const pm_vk_device *device, const size_t *bytes, int count) {
  bool addressed = is_addressed(device, PM_VK_ON_DEVICE);
  pm_vk_buffer **buffers = PM_NEW_ARRAY(arena, pm_vk_buffer *, count);
  VkMemoryRequirements *needs = PM_NEW_ARRAY(arena, VkMemoryRequirements, count);
  int64_t *offsets = PM_NEW_ARRAY(arena, int64_t, count);
  for (int i = 0; i < count; i++) buffers[i] = create_unbound(arena, device, (int64_t)bytes[i], addressed, &needs[i]);
  int64_t most = pm_min(PM_VK_SHARED_ALLOCATION_BYTES, device->limits.allocation_bytes);
  for (int first = 0, end = 0; first < count; first = end) {
    int64_t total = 0;
    for (; end < count; end++) {
      offsets[end] = pm_round_up(total, (int64_t)needs[end].alignment);
      if (end > first && offsets[end] + (int64_t)needs[end].size > most) break;
      total = offsets[end] + (int64_t)needs[end].size;
    }
    memory_type type = find_memory_type(device, needs[first].memoryTypeBits, wishes_for(device, PM_VK_ON_DEVICE));
    const pm_vk_memory *memory = allocate(arena, device, (VkDeviceSize)total, type, addressed);
    for (int i = first; i < end; i++)
      bind_buffer(device, buffers[i], pm_arena_copy(arena, memory, sizeof *memory), offsets[i], addressed);
  }
  return buffers;
}

const pm_vk_buffer *pm_vk_buffer_create(pm_arena *arena, const pm_vk_device *device, int64_t bytes,
                                        pm_vk_memory_use use) {
  return create_buffer(arena, device, bytes, use, UINT32_MAX);
}

const pm_vk_buffer *pm_vk_joint_buffer_create(pm_arena *arena, const pm_vk_device *device, int64_t bytes,
                                              uint32_t types) {
  return create_buffer(arena, device, bytes, PM_VK_ON_DEVICE, types);
}

/* Buffers of one usage allow the same types, whatever their size. */
bool pm_vk_buffers_can_join(pm_arena *scratch, const pm_vk_device *device, uint32_t types) {
  pm_arena *arena = pm_arena_child(scratch);
  VkMemoryRequirements needs;
  create_handle(arena, device, 16, device->limits.addresses, &needs);
  pm_arena_destroy(arena);
  wishes wanted = wishes_for(device, PM_VK_ON_DEVICE);
  memory_type joint = find_memory_type(device, needs.memoryTypeBits & types, wanted);
  return joint.number >= 0 && joint.granted == find_memory_type(device, needs.memoryTypeBits, wanted).granted;
}
