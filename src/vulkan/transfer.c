/* Moves data between the host and the device, outside any recorded plan. */
#include <string.h>

#include "base/checked.h"
#include "vulkan/texture.h"

static void order_memory(const pm_vk_commands *commands, VkPipelineStageFlags later_stages,
                         VkAccessFlags later_accesses) {
  VkMemoryBarrier barrier = {
      .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
      .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
      .dstAccessMask = later_accesses,
  };
  commands->device->vk.CmdPipelineBarrier(commands->buffers[0], VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, later_stages, 0, 1,
                                          &barrier, 0, NULL, 0, NULL);
}

static VkCommandBuffer begin_transfer(const pm_vk_commands *commands) {
  VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                   .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  pm_vk_check(commands->device->vk.BeginCommandBuffer(commands->buffers[0], &info), "record a transfer");
  order_memory(commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT);
  return commands->buffers[0];
}

static void finish_transfer(const pm_vk_commands *commands) {
  order_memory(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT,
               VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_HOST_READ_BIT);
  pm_vk_check(commands->device->vk.EndCommandBuffer(commands->buffers[0]), "record a transfer");
  pm_vk_commands_run(commands, commands->buffers, 1);
}

static void copy(const pm_vk_commands *commands, const pm_vk_buffer *from, int64_t from_offset, const pm_vk_buffer *to,
                 int64_t to_offset, int64_t bytes) {
  VkBufferCopy region = {(VkDeviceSize)from_offset, (VkDeviceSize)to_offset, (VkDeviceSize)bytes};
  commands->device->vk.CmdCopyBuffer(begin_transfer(commands), from->handle, to->handle, 1, &region);
  finish_transfer(commands);
}

pm_vk_staging pm_vk_staging_create(pm_arena *arena, const pm_vk_device *device, int64_t bytes, pm_vk_memory_use use) {
  bytes = pm_min(bytes, pm_min(PM_VK_STAGING_BYTES, device->limits.allocation_bytes));
  return (pm_vk_staging){pm_vk_commands_create(arena, device, 1), pm_vk_buffer_create(arena, device, bytes, use)};
}

static bool holds(const pm_vk_buffer *buffer, int64_t offset, int64_t bytes) {
  return offset >= 0 && bytes >= 0 && bytes <= buffer->bytes - offset;
}

void pm_vk_staging_send(const pm_vk_staging *staging, const pm_vk_buffer *buffer, int64_t offset, int64_t bytes) {
  PM_ASSERT(holds(buffer, offset, bytes) && holds(staging->buffer, 0, bytes));
  copy(staging->commands, staging->buffer, 0, buffer, offset, bytes);
}

void pm_vk_staging_write(const pm_vk_staging *staging, const pm_vk_buffer *buffer, int64_t offset, const void *data,
                         int64_t bytes) {
  PM_ASSERT(holds(buffer, offset, bytes));
  for (int64_t done = 0; done < bytes; done += staging->buffer->bytes) {
    int64_t piece = pm_min(bytes - done, staging->buffer->bytes);
    memcpy(staging->buffer->mapped, (const char *)data + done, (size_t)piece);
    pm_vk_staging_send(staging, buffer, offset + done, piece);
  }
}

void pm_vk_staging_read(const pm_vk_staging *staging, const pm_vk_buffer *buffer, int64_t offset, void *data,
                        int64_t bytes) {
  PM_ASSERT(holds(buffer, offset, bytes));
  for (int64_t done = 0; done < bytes; done += staging->buffer->bytes) {
    int64_t piece = pm_min(bytes - done, staging->buffer->bytes);
    copy(staging->commands, buffer, offset + done, staging->buffer, 0, piece);
    memcpy((char *)data + done, staging->buffer->mapped, (size_t)piece);
  }
}

/* With nothing to write or read, it clears the buffer. */
typedef struct transfer {
  const pm_vk_buffer *buffer;
  int64_t offset, bytes;
  const void *written;
  void *read;
  pm_vk_staging staging;
} transfer;

static void run_transfer(void *user) {
  const transfer *job = user;
  const pm_vk_commands *commands = job->staging.commands;
  if (job->written) {
    pm_vk_staging_write(&job->staging, job->buffer, job->offset, job->written, job->bytes);
  } else if (job->read) {
    pm_vk_staging_read(&job->staging, job->buffer, job->offset, job->read, job->bytes);
  } else {
    commands->device->vk.CmdFillBuffer(begin_transfer(commands), job->buffer->handle, 0, VK_WHOLE_SIZE, 0);
    finish_transfer(commands);
  }
}

static void run_small_transfer(const pm_vk_device *device, transfer job) {
  job.staging = *device->staging;
  pthread_mutex_lock(device->staging_lock);
  pm_status status = pm_try(run_transfer, &job);
  pthread_mutex_unlock(device->staging_lock);
  if (status != PM_OK) pm_raise_again(status);
}

static void stage(pm_arena *scratch, const pm_vk_device *device, transfer job) {
  /* A few more submissions cost less than an allocation. */
  enum { MOST_SMALL_PIECES = 8 };
  if (job.bytes <= MOST_SMALL_PIECES * device->staging->buffer->bytes) {
    run_small_transfer(device, job);
    return;
  }
  pm_arena *arena = pm_arena_child(scratch);
  job.staging = pm_vk_staging_create(arena, device, job.bytes, job.read ? PM_VK_FOR_DOWNLOAD : PM_VK_FOR_UPLOAD);
  run_transfer(&job);
  pm_arena_destroy(arena);
}

void pm_vk_buffer_write(pm_arena *scratch, const pm_vk_device *device, const pm_vk_buffer *buffer, int64_t offset,
                        const void *data, int64_t bytes) {
  PM_ASSERT(holds(buffer, offset, bytes));
  pm_vk_require_unlost(device);
  if (bytes == 0) return;
  if (buffer->mapped) {
    memcpy((char *)buffer->mapped + offset, data, (size_t)bytes);
  } else {
    stage(scratch, device, (transfer){buffer, offset, bytes, .written = data});
  }
}

void pm_vk_buffer_read(pm_arena *scratch, const pm_vk_device *device, const pm_vk_buffer *buffer, int64_t offset,
                       void *data, int64_t bytes) {
  PM_ASSERT(holds(buffer, offset, bytes));
  pm_vk_require_unlost(device);
  if (bytes == 0) return;
  if (buffer->memory->quick_to_read) {
    memcpy(data, (const char *)buffer->mapped + offset, (size_t)bytes);
  } else {
    stage(scratch, device, (transfer){buffer, offset, bytes, .read = data});
  }
}

void pm_vk_buffer_clear(const pm_vk_device *device, const pm_vk_buffer *buffer) {
  pm_vk_require_unlost(device);
  if (buffer->mapped) {
    memset(buffer->mapped, 0, (size_t)buffer->bytes);
  } else {
    run_small_transfer(device, (transfer){buffer});
  }
}

static void change_layout(const pm_vk_commands *commands, const pm_vk_texture *texture, VkImageLayout from,
                          VkImageLayout to) {
  VkImageMemoryBarrier change = pm_vk_layout_change(texture, from, to);
  change.srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT;
  change.dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
  commands->device->vk.CmdPipelineBarrier(commands->buffers[0], VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                                          VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, NULL, 0, NULL, 1, &change);
}

/* Whole layers if `most_rows` make one, and else rows of one layer. Rows are counted through all the layers. */
static VkBufferImageCopy next_piece(VkExtent3D whole, int64_t row, int64_t most_rows) {
  int64_t y = row % whole.height, z = row / whole.height;
  VkExtent3D extent = {whole.width, (uint32_t)pm_min(most_rows, whole.height - y),
                       (uint32_t)pm_max(1, pm_min(most_rows / whole.height, whole.depth - z))};
  return (VkBufferImageCopy){.imageSubresource = {.aspectMask = VK_IMAGE_ASPECT_COLOR_BIT, .layerCount = 1},
                             .imageOffset = {0, (int32_t)y, (int32_t)z},
                             .imageExtent = extent};
}

void pm_vk_texture_write(const pm_vk_staging *staging, const pm_vk_texture *texture, const void *texels) {
  const VkImageLayout filling = VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL;
  const pm_vk_commands *commands = staging->commands;
  int64_t rows = (int64_t)texture->extent.height * texture->extent.depth, row_bytes = pm_vk_texel_bytes(texture) / rows;
  PM_ASSERT(row_bytes <= staging->buffer->bytes);
  for (int64_t row = 0, count; row < rows; row += count) {
    VkBufferImageCopy piece = next_piece(texture->extent, row, staging->buffer->bytes / row_bytes);
    count = (int64_t)piece.imageExtent.height * piece.imageExtent.depth;
    memcpy(staging->buffer->mapped, (const char *)texels + row * row_bytes, (size_t)(count * row_bytes));
    VkCommandBuffer buffer = begin_transfer(commands);
    if (row == 0) change_layout(commands, texture, VK_IMAGE_LAYOUT_UNDEFINED, filling);
    commands->device->vk.CmdCopyBufferToImage(buffer, staging->buffer->handle, texture->image, filling, 1, &piece);
    if (row + count == rows) change_layout(commands, texture, filling, texture->layout);
    finish_transfer(commands);
  }
}

void pm_vk_texture_read(const pm_vk_staging *staging, const pm_vk_texture *texture, VkExtent3D extent, void *texels) {
  const pm_vk_commands *commands = staging->commands;
  int64_t row_bytes = pm_vk_texel_bytes(&(pm_vk_texture){.format = texture->format, .extent = {extent.width, 1, 1}});
  PM_ASSERT(row_bytes <= staging->buffer->bytes);
  for (int64_t row = 0, count; row < (int64_t)extent.height * extent.depth; row += count) {
    VkBufferImageCopy piece = next_piece(extent, row, staging->buffer->bytes / row_bytes);
    count = (int64_t)piece.imageExtent.height * piece.imageExtent.depth;
    commands->device->vk.CmdCopyImageToBuffer(begin_transfer(commands), texture->image, texture->layout,
                                              staging->buffer->handle, 1, &piece);
    finish_transfer(commands);
    memcpy((char *)texels + row * row_bytes, staging->buffer->mapped, (size_t)(count * row_bytes));
  }
}
