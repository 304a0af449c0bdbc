/* Records a program's steps, with a barrier only where a step's bindings conflict with those since the last one. */
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "vulkan/owned.h"
#include "vulkan/places.h"

typedef struct access {
  pm_vk_range range;
  bool written;
} access;

typedef PM_LIST(access) access_list;

typedef struct recorder {
  pm_arena *scratch;
  const pm_vk_workspace *workspace;
  const pm_vk_device *device;
  VkCommandBuffer buffer;
  VkDescriptorPool descriptors;
  const pm_vk_buffer *spill; /* NULL unless a step needs it */
  pm_vk_range addresses;     /* the next step's part of the table of addresses */
  char *host_addresses;      /* the whole table, while it is filled */
  access_list unordered;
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

static VkDescriptorPool create_descriptor_pool(pm_arena *arena, const pm_vk_workspace *workspace) {
  const pm_vk_program *program = workspace->program;
  uint32_t sets = 1;
  VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1},
                                  {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, 1},
                                  {VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, 1},
                                  {VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, 1}};
  for (int k = 0; k < program->step_count; k++) {
    const pm_vk_shader *shader = &program->steps[k].dispatch.shader;
    uint32_t passes = (uint32_t)pm_vk_pass_count(workspace, &program->steps[k]);
    sets += passes;
    for (int binding = 0; binding < shader->binding_count; binding++) {
      for (int i = 0; i < PM_COUNT_OF(sizes); i++)
        sizes[i].descriptorCount += sizes[i].type == shader->bindings[binding] ? passes : 0;
    }
  }
  VkDescriptorPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                     .maxSets = sets,
                                     .poolSizeCount = PM_COUNT_OF(sizes),
                                     .pPoolSizes = sizes};
  const pm_vk_device *device = program->device;
  VkDescriptorPool *pool = PM_VK_OWNED(arena, device, DescriptorPool);
  pm_vk_check(device->vk.CreateDescriptorPool(device->handle, &info, NULL, pool), "make a descriptor pool");
  return *pool;
}

/* Fills the spilled places before a step, or empties those that it wrote. */
static void copy_spilled(const recorder *self, const pm_vk_step *step, const pm_vk_range *places, bool written) {
  VkPipelineStageFlags both = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  pm_vk_barrier(self->device, self->buffer, both, both);
  for (int i = 0; i < step->dispatch.operands.count; i++) {
    const pm_vk_buffer *buffer = places[i].buffer;
    if (!buffer || buffer != self->spill || step->dispatch.operands.items[i].written != written) continue;
    pm_vk_range home = pm_vk_operand_range(self->workspace, step, i);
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
    bytes = pm_max(bytes, pm_vk_find_places(self->workspace, &program->steps[k], NULL, places));
  }
  if (bytes > self->device->limits.allocation_bytes)
    pm_raise(PM_ERROR_UNSUPPORTED, "at these sizes a kernel's tensors don't fit side by side in one allocation");
  return bytes ? pm_vk_buffer_create(arena, self->device, bytes, PM_VK_ON_DEVICE) : NULL;
}

static int64_t address_bytes(const recorder *self, const pm_vk_step *step) {
  if (step->dispatch.reach != PM_VK_BY_ADDRESS) return 0;
  return pm_round_up((int64_t)sizeof(uint64_t) * step->dispatch.operands.count, self->device->limits.buffer_alignment);
}

static void create_address_table(pm_arena *arena, recorder *self) {
  const pm_vk_program *program = self->workspace->program;
  int64_t bytes = 0;
  for (int k = 0; k < program->step_count; k++) bytes += address_bytes(self, &program->steps[k]);
  if (!bytes) return;
  self->addresses.buffer = pm_vk_buffer_create(arena, self->device, bytes, PM_VK_ON_DEVICE);
  self->host_addresses = PM_NEW_ARRAY(self->scratch, char, bytes);
}

static void list_addresses(recorder *self, const pm_vk_step *step, const pm_vk_range *places) {
  self->addresses.offset += self->addresses.bytes;
  self->addresses.bytes = address_bytes(self, step);
  for (int i = 0; self->addresses.bytes && i < step->dispatch.operands.count; i++) {
    uint64_t address = places[i].buffer ? places[i].buffer->address + (uint64_t)places[i].offset : 0;
    memcpy(self->host_addresses + self->addresses.offset + (size_t)i * sizeof address, &address, sizeof address);
  }
}

/* By binding: the least range that holds its operands. Textures have no buffer. Those with no binding come last. */
static access_list find_accesses(const recorder *self, const pm_vk_step *step, const pm_vk_range *places,
                                 int64_t pass) {
  const pm_vk_workspace *workspace = self->workspace;
  const pm_vk_dispatch *dispatch = &step->dispatch;
  int count = dispatch->shader.binding_count;
  access *accesses = PM_NEW_ARRAY(self->scratch, access, count + dispatch->operands.count);
  for (int i = 0; i < dispatch->operands.count; i++) {
    const pm_vk_operand *operand = &dispatch->operands.items[i];
    if (operand->value->representation.texture) continue;
    if (operand->binding == PM_VK_NO_BINDING) {
      accesses[count++] = (access){places[i], operand->written};
      continue;
    }
    pm_vk_range range = operand->windowed ? pm_vk_window(workspace, step, i, pass)
                                          : pm_vk_span(accesses[operand->binding].range, places[i]);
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
  if (dispatch->addresses_binding != PM_VK_NO_BINDING) accesses[dispatch->addresses_binding].range = self->addresses;
  return (access_list){accesses, count, count};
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
    int binding = dispatch->operands.items[i].binding;
    if (binding == PM_VK_NO_BINDING || !places[i].buffer) continue;
    words[1 + i] = (int32_t)((places[i].offset - accesses[binding].range.offset) / 16);
  }
  self->device->vk.CmdPushConstants(self->buffer, step->pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                    (uint32_t)dispatch->shader.push_constant_bytes, words);
}

static void record_pass(recorder *self, int number, const pm_vk_range *places, int64_t pass) {
  const pm_vk_program *program = self->workspace->program;
  const pm_vk_functions *vk = &self->device->vk;
  const pm_vk_step *step = &program->steps[number];
  access_list accesses = find_accesses(self, step, places, pass);
  VkDescriptorSet set = write_descriptors(self, step, accesses.items);
  order_after_conflicts(self, accesses.items, accesses.count);
  for (int i = 0; i < step->dispatch.operands.count; i++) {
    const pm_vk_operand *operand = &step->dispatch.operands.items[i];
    if (pass == 0 && operand->written && operand->value->representation.texture)
      start_texture(self, self->workspace->textures[operand->value->id]);
  }
  vk->CmdBindPipeline(self->buffer, VK_PIPELINE_BIND_POINT_COMPUTE, step->pipeline.handle);
  vk->CmdBindDescriptorSets(self->buffer, VK_PIPELINE_BIND_POINT_COMPUTE, step->pipeline.layout, 0, 1, &set, 0, NULL);
  push_constants(self, step, places, accesses.items);
  if (pm_index_is_constant(step->dispatch.groups)) {
    uint32_t grid[3];
    pm_vk_fold_grid(&self->device->limits, step->dispatch.groups->constant, grid);
    vk->CmdDispatch(self->buffer, grid[0], grid[1], grid[2]);
  } else {
    vk->CmdDispatchIndirect(self->buffer, self->workspace->sizes->handle,
                            (VkDeviceSize)pm_vk_grid_offset(program, number));
  }
}

static void record_step(recorder *self, int number) {
  const pm_vk_step *step = &self->workspace->program->steps[number];
  pm_vk_range *places = PM_NEW_ARRAY(self->scratch, pm_vk_range, step->dispatch.operands.count);
  bool spills = pm_vk_find_places(self->workspace, step, self->spill, places) > 0;
  list_addresses(self, step, places);
  if (spills) copy_spilled(self, step, places, false);
  for (int64_t pass = 0; pass < pm_vk_pass_count(self->workspace, step); pass++)
    record_pass(self, number, places, pass);
  if (spills) copy_spilled(self, step, places, true);
}

void pm_vk_record_steps(pm_arena *arena, const pm_vk_workspace *workspace) {
  const pm_vk_program *program = workspace->program;
  const pm_vk_device *device = program->device;
  recorder self = {.workspace = workspace, .device = device, .descriptors = create_descriptor_pool(arena, workspace)};
  self.scratch = pm_arena_child(arena);
  self.spill = create_spill(arena, &self);
  create_address_table(arena, &self);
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
  if (self.host_addresses)
    pm_vk_buffer_write(self.scratch, device, self.addresses.buffer, 0, self.host_addresses,
                       self.addresses.offset + self.addresses.bytes);
  pm_arena_destroy(self.scratch);
}
