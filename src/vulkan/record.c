/* Records a program's steps, with a barrier only where a step's bindings conflict with those since the last one. */
#include <inttypes.h>

#include "base/checked.h"
#include "vulkan/owned.h"
#include "vulkan/workspace.h"

typedef struct access {
  pm_vk_range range;
  bool written;
} access;

typedef struct recorder {
  pm_arena *scratch;
  const pm_vk_workspace *workspace;
  const pm_vk_device *device;
  VkCommandBuffer buffer;
  VkDescriptorPool descriptors;
  const pm_vk_buffer *spill; /* NULL unless a step needs it */
  PM_LIST(access) unordered;
} recorder;

VkCommandBuffer pm_vk_begin(const pm_vk_commands *commands, int number) {
  VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  pm_vk_check(commands->device->vk.BeginCommandBuffer(commands->buffers[number], &info), "record commands");
  return commands->buffers[number];
}

void pm_vk_end(const pm_vk_commands *commands, int number) {
  pm_vk_check(commands->device->vk.EndCommandBuffer(commands->buffers[number]), "record commands");
}

static VkAccessFlags accesses_of(VkPipelineStageFlags stages) {
  VkAccessFlags accesses = 0;
  if (stages & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT) accesses |= VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
  if (stages & VK_PIPELINE_STAGE_TRANSFER_BIT) accesses |= VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  if (stages & VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT)
    accesses |= VK_ACCESS_INDIRECT_COMMAND_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT;
  if (stages & VK_PIPELINE_STAGE_HOST_BIT) accesses |= VK_ACCESS_HOST_READ_BIT;
  return accesses;
}

/* It is always a memory barrier, since some drivers drop those that only order execution. */
void pm_vk_barrier(const pm_vk_device *device, VkCommandBuffer buffer, VkPipelineStageFlags earlier,
                   VkPipelineStageFlags later) {
  VkMemoryBarrier barrier = {
      .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
      .srcAccessMask = accesses_of(earlier) & (VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT),
      .dstAccessMask = accesses_of(later)};
  device->vk.CmdPipelineBarrier(buffer, earlier, later, 0, 1, &barrier, 0, NULL, 0, NULL);
}

static VkDescriptorPool create_descriptor_pool(pm_arena *arena, const pm_vk_program *program) {
  VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1},
                                  {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, 1},
                                  {VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, 1},
                                  {VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, 1}};
  for (int k = 0; k < program->step_count; k++) {
    const pm_vk_shader *shader = &program->steps[k].dispatch.shader;
    for (int binding = 0; binding < shader->binding_count; binding++) {
      for (int i = 0; i < PM_COUNT_OF(sizes); i++)
        sizes[i].descriptorCount += sizes[i].type == shader->bindings[binding];
    }
  }
  VkDescriptorPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                     .maxSets = (uint32_t)program->step_count + 1,
                                     .poolSizeCount = PM_COUNT_OF(sizes),
                                     .pPoolSizes = sizes};
  const pm_vk_device *device = program->device;
  VkDescriptorPool *pool = PM_VK_OWNED(arena, device, DescriptorPool);
  pm_vk_check(device->vk.CreateDescriptorPool(device->handle, &info, NULL, pool), "make a descriptor pool");
  return *pool;
}

static pm_vk_range operand_range(const pm_vk_workspace *workspace, const pm_vk_step *step, int number) {
  const pm_value *value = step->dispatch.operands.items[number].value;
  if (value->role == PM_VALUE_CONSTANT) return step->constants[number];
  if (value->resident) {
    const pm_vk_buffer *buffer = workspace->inputs[value->number].device;
    return (pm_vk_range){buffer, 0, buffer->bytes};
  }
  int64_t bytes = pm_round_up(pm_max(1, workspace->placement.reserved[value->id]), 16);
  return (pm_vk_range){workspace->activations, workspace->placement.offsets[value->id], bytes};
}

/* Ranges of two buffers span more than any binding reaches. */
static pm_vk_range span(pm_vk_range a, pm_vk_range b) {
  if (!a.buffer) return b;
  if (a.buffer != b.buffer) return (pm_vk_range){a.buffer, 0, INT64_MAX};
  int64_t start = pm_min(a.offset, b.offset);
  return (pm_vk_range){a.buffer, start, pm_max(a.offset + a.bytes, b.offset + b.bytes) - start};
}

/* By operand: where the shader finds it. Values that share a binding may lie further apart than it can reach. Those
 * get places side by side in `spill` instead, and are copied. Returns the bytes that this takes. */
static int64_t find_places(const recorder *self, const pm_vk_step *step, pm_vk_range *out_places) {
  const pm_vk_dispatch *dispatch = &step->dispatch;
  pm_vk_range *windows = PM_NEW_ARRAY(self->scratch, pm_vk_range, dispatch->shader.binding_count);
  for (int i = 0; i < dispatch->operands.count; i++) {
    const pm_vk_operand *operand = &dispatch->operands.items[i];
    if (operand->value->representation.texture) continue;
    out_places[i] = operand_range(self->workspace, step, i);
    windows[operand->binding] = span(windows[operand->binding], out_places[i]);
  }
  int64_t spilled = 0;
  for (int binding = 0; dispatch->shares_bindings && binding < dispatch->shader.binding_count; binding++) {
    if (windows[binding].bytes <= self->device->limits.buffer_range) continue;
    for (int i = 0; i < dispatch->operands.count; i++) {
      if (dispatch->operands.items[i].binding != binding) continue;
      out_places[i] = (pm_vk_range){self->spill, spilled, out_places[i].bytes};
      spilled += pm_round_up(out_places[i].bytes, pm_vk_alignment(&self->device->limits));
    }
  }
  return spilled;
}

/* Fills the spilled places before a step, or empties those that it wrote. */
static void copy_spilled(const recorder *self, const pm_vk_step *step, const pm_vk_range *places, bool written) {
  VkPipelineStageFlags both = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  pm_vk_barrier(self->device, self->buffer, both, both);
  for (int i = 0; i < step->dispatch.operands.count; i++) {
    const pm_vk_buffer *buffer = places[i].buffer;
    if (!buffer || buffer != self->spill || step->dispatch.operands.items[i].written != written) continue;
    pm_vk_range home = operand_range(self->workspace, step, i);
    pm_vk_range from = written ? places[i] : home, to = written ? home : places[i];
    VkBufferCopy region = {(VkDeviceSize)from.offset, (VkDeviceSize)to.offset, (VkDeviceSize)from.bytes};
    self->device->vk.CmdCopyBuffer(self->buffer, from.buffer->handle, to.buffer->handle, 1, &region);
  }
  pm_vk_barrier(self->device, self->buffer, both, both);
}

static const pm_vk_buffer *create_spill(pm_arena *arena, const recorder *self) {
  const pm_vk_program *program = self->workspace->program;
  int64_t bytes = 0;
  for (int k = 0; k < program->step_count; k++) {
    pm_vk_range *places = PM_NEW_ARRAY(self->scratch, pm_vk_range, program->steps[k].dispatch.operands.count);
    bytes = pm_max(bytes, find_places(self, &program->steps[k], places));
  }
  return bytes ? pm_vk_buffer_create(arena, self->device, bytes, PM_VK_ON_DEVICE) : NULL;
}

/* By binding: the least range that holds its operands. Textures have no buffer. */
static access *find_accesses(const recorder *self, const pm_vk_step *step, const pm_vk_range *places) {
  const pm_vk_workspace *workspace = self->workspace;
  const pm_vk_dispatch *dispatch = &step->dispatch;
  access *accesses = PM_NEW_ARRAY(self->scratch, access, dispatch->shader.binding_count);
  for (int i = 0; i < dispatch->operands.count; i++) {
    const pm_vk_operand *operand = &dispatch->operands.items[i];
    if (operand->value->representation.texture) continue;
    pm_vk_range range = span(accesses[operand->binding].range, places[i]);
    if (range.bytes > self->device->limits.buffer_range) {
      pm_raise(PM_ERROR_UNSUPPORTED,
               "at these sizes %s (node '%s') needs %" PRId64 " bytes in one binding, and the device allows %" PRId64,
               operand->value->node->origin->op, operand->value->node->origin->name, range.bytes,
               self->device->limits.buffer_range);
    }
    accesses[operand->binding] = (access){range, operand->written};
  }
  if (dispatch->sizes_binding != PM_VK_NO_BINDING) {
    accesses[dispatch->sizes_binding].range =
        (pm_vk_range){workspace->sizes, 0, pm_round_up(pm_vk_grid_offset(workspace->program, 0), 16)};
  }
  if (dispatch->fault_binding != PM_VK_NO_BINDING) {
    accesses[dispatch->fault_binding] = (access){{workspace->fault, 0, workspace->fault->bytes}, true};
  }
  return accesses;
}

static VkDescriptorSet write_descriptors(const recorder *self, const pm_vk_step *step, const access *accesses) {
  const pm_vk_device *device = self->device;
  const pm_vk_dispatch *dispatch = &step->dispatch;
  VkDescriptorSetAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                      .descriptorPool = self->descriptors,
                                      .descriptorSetCount = 1,
                                      .pSetLayouts = &step->pipeline.set_layout};
  VkDescriptorSet set;
  pm_vk_check(device->vk.AllocateDescriptorSets(device->handle, &info, &set), "make a descriptor set");
  VkDescriptorImageInfo *images = PM_NEW_ARRAY(self->scratch, VkDescriptorImageInfo, dispatch->shader.binding_count);
  for (int i = 0; i < dispatch->operands.count; i++) {
    const pm_vk_operand *operand = &dispatch->operands.items[i];
    if (!operand->value->representation.texture) continue;
    images[operand->binding] = (VkDescriptorImageInfo){
        self->workspace->sampler, self->workspace->textures[operand->value->id]->view, VK_IMAGE_LAYOUT_GENERAL};
  }
  for (int binding = 0; binding < dispatch->shader.binding_count; binding++) {
    pm_vk_range range = accesses[binding].range;
    VkDescriptorBufferInfo buffer = {range.buffer ? range.buffer->handle : VK_NULL_HANDLE, (VkDeviceSize)range.offset,
                                     (VkDeviceSize)range.bytes};
    VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                  .dstSet = set,
                                  .dstBinding = (uint32_t)binding,
                                  .descriptorCount = 1,
                                  .descriptorType = dispatch->shader.bindings[binding],
                                  .pImageInfo = &images[binding],
                                  .pBufferInfo = &buffer};
    device->vk.UpdateDescriptorSets(device->handle, 1, &write, 0, NULL);
  }
  return set;
}

/* Textures alias each other in ways that only the driver knows, so any two conflict. */
static bool conflict(const access *a, const access *b) {
  if (a->range.buffer != b->range.buffer) return false;
  if (!a->range.buffer) return true;
  return (a->written || b->written) && a->range.offset < b->range.offset + b->range.bytes &&
         b->range.offset < a->range.offset + a->range.bytes;
}

static void order_after_conflicts(recorder *self, const access *accesses, int count) {
  bool conflicts = false;
  for (int i = 0; i < count; i++) {
    for (int j = 0; j < self->unordered.count; j++) conflicts |= conflict(&accesses[i], &self->unordered.items[j]);
  }
  if (conflicts) {
    pm_vk_barrier(self->device, self->buffer, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                  VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT);
    self->unordered.count = 0;
  }
  for (int i = 0; i < count; i++) PM_PUSH(self->scratch, &self->unordered, accesses[i]);
}

/* A texture's memory held others before, so its life starts from no layout. */
static void start_texture(const recorder *self, const pm_vk_texture *texture) {
  VkImageMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                  .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                                  .dstAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                                  .oldLayout = VK_IMAGE_LAYOUT_UNDEFINED,
                                  .newLayout = VK_IMAGE_LAYOUT_GENERAL,
                                  .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                  .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                  .image = texture->image,
                                  .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
  self->device->vk.CmdPipelineBarrier(self->buffer, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 0, NULL, 0, NULL, 1, &barrier);
}

static void push_constants(const recorder *self, const pm_vk_step *step, const pm_vk_range *places,
                           const access *accesses) {
  const pm_vk_dispatch *dispatch = &step->dispatch;
  if (!dispatch->shader.push_constant_bytes) return;
  int32_t *words = PM_NEW_ARRAY(self->scratch, int32_t, 1 + dispatch->operands.count);
  words[0] = step->first_site;
  for (int i = 0; i < dispatch->operands.count; i++) {
    pm_vk_range window = accesses[dispatch->operands.items[i].binding].range;
    if (window.buffer) words[1 + i] = (int32_t)((places[i].offset - window.offset) / 16);
  }
  self->device->vk.CmdPushConstants(self->buffer, step->pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                    (uint32_t)dispatch->shader.push_constant_bytes, words);
}

static void record_step(recorder *self, int number) {
  const pm_vk_program *program = self->workspace->program;
  const pm_vk_functions *vk = &self->device->vk;
  const pm_vk_step *step = &program->steps[number];
  pm_vk_range *places = PM_NEW_ARRAY(self->scratch, pm_vk_range, step->dispatch.operands.count);
  bool spills = find_places(self, step, places) > 0;
  const access *accesses = find_accesses(self, step, places);
  if (spills) copy_spilled(self, step, places, false);
  VkDescriptorSet set = write_descriptors(self, step, accesses);
  order_after_conflicts(self, accesses, step->dispatch.shader.binding_count);
  for (int i = 0; i < step->dispatch.operands.count; i++) {
    const pm_vk_operand *operand = &step->dispatch.operands.items[i];
    if (operand->written && operand->value->representation.texture)
      start_texture(self, self->workspace->textures[operand->value->id]);
  }
  vk->CmdBindPipeline(self->buffer, VK_PIPELINE_BIND_POINT_COMPUTE, step->pipeline.handle);
  vk->CmdBindDescriptorSets(self->buffer, VK_PIPELINE_BIND_POINT_COMPUTE, step->pipeline.layout, 0, 1, &set, 0, NULL);
  push_constants(self, step, places, accesses);
  if (pm_index_is_constant(step->dispatch.groups)) {
    uint32_t grid[3];
    pm_vk_fold_grid(&self->device->limits, step->dispatch.groups->constant, grid);
    vk->CmdDispatch(self->buffer, grid[0], grid[1], grid[2]);
  } else {
    vk->CmdDispatchIndirect(self->buffer, self->workspace->sizes->handle,
                            (VkDeviceSize)pm_vk_grid_offset(program, number));
  }
  if (spills) copy_spilled(self, step, places, true);
}

void pm_vk_record_steps(pm_arena *arena, const pm_vk_workspace *workspace) {
  const pm_vk_program *program = workspace->program;
  const pm_vk_device *device = program->device;
  recorder self = {.workspace = workspace, .device = device, .descriptors = create_descriptor_pool(arena, program)};
  self.scratch = pm_arena_child(arena);
  self.spill = create_spill(arena, &self);
  self.buffer = pm_vk_begin(workspace->commands, 0);
  if (program->dynamic) {
    VkBufferCopy all = {0, 0, (VkDeviceSize)pm_vk_grid_offset(program, program->step_count)};
    device->vk.CmdCopyBuffer(self.buffer, workspace->host_sizes->handle, workspace->sizes->handle, 1, &all);
  }
  pm_vk_barrier(device, self.buffer, VK_PIPELINE_STAGE_TRANSFER_BIT,
                VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT);
  for (int k = 0; k < program->step_count; k++) record_step(&self, k);
  pm_vk_barrier(device, self.buffer, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                VK_PIPELINE_STAGE_TRANSFER_BIT | VK_PIPELINE_STAGE_HOST_BIT);
  pm_vk_end(workspace->commands, 0);
  pm_arena_destroy(self.scratch);
}
