#include "vulkan/workspace.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"

bool pm_vk_is_placed(const pm_value *value) {
  return value->role != PM_VALUE_CONSTANT && !value->representation.texture && !value->resident;
}

int64_t pm_vk_grid_offset(const pm_vk_program *program, int step) {
  return (int64_t)sizeof(int64_t) * program->symbol_count + (int64_t)sizeof(uint32_t) * 3 * step;
}

void pm_vk_fold_grid(const pm_vk_limits *limits, int64_t groups, uint32_t out_grid[3]) {
  int64_t rows = pm_max(1, pm_ceil_div(groups, limits->workgroups[0]));
  out_grid[0] = (uint32_t)pm_ceil_div(pm_max(0, groups), rows);
  out_grid[1] = (uint32_t)rows;
  out_grid[2] = 1;
}

/* Textures have the size that their values can reach, and share one allocation by lifetime. */
static void create_textures(pm_arena *arena, pm_vk_workspace *workspace) {
  const pm_vk_device *device = workspace->program->device;
  const pm_segment *segment = workspace->program->segment;
  int64_t *reserved = PM_NEW_ARRAY(arena, int64_t, segment->values.count), alignment = 1;
  PM_LIST(pm_vk_texture *) made = {0};
  workspace->textures = PM_NEW_ARRAY(arena, pm_vk_texture *, segment->values.count);
  for (int id = 0; id < segment->values.count; id++) {
    const pm_representation *representation = &segment->values.items[id]->representation;
    if (!representation->texture) continue;
    pm_vk_texture *texture =
        pm_vk_texture_create(arena, device, representation->dtype, representation->width, representation->height);
    workspace->textures[id] = texture;
    reserved[id] = (int64_t)texture->needs.size;
    alignment = pm_max(alignment, (int64_t)texture->needs.alignment);
    PM_PUSH(arena, &made, texture);
  }
  if (!made.count) return;
  pm_placement placement = pm_place(arena, segment, reserved, alignment);
  PM_LIST(int64_t) offsets = {0};
  for (int id = 0; id < segment->values.count; id++) {
    if (workspace->textures[id]) PM_PUSH(arena, &offsets, placement.offsets[id]);
  }
  pm_vk_textures_bind(arena, device, made.items, offsets.items, made.count, placement.total_bytes);
  workspace->sampler = pm_vk_sampler_create(arena, device);
}

/* Makes one allocation for the homeless values that end within its reach. Returns whether any are left, which keep
 * their bytes in `homeless`. */
static bool fill_allocation(pm_arena *arena, pm_vk_workspace *workspace, const pm_placement *placement,
                            int64_t *homeless) {
  const pm_vk_device *device = workspace->program->device;
  const pm_segment *segment = workspace->program->segment;
  int64_t most = device->limits.allocation_bytes, total = 0, largest_left = 0;
  for (int id = 0; id < segment->values.count; id++) {
    if (!homeless[id]) continue;
    int64_t end = placement->offsets[id] + homeless[id];
    if (end <= most) total = pm_max(total, end);
    if (end > most) largest_left = pm_max(largest_left, homeless[id]);
  }
  if (largest_left > most) {
    pm_raise(PM_ERROR_UNSUPPORTED,
             "at these sizes a tensor needs %" PRId64 " bytes in one allocation, and the device allows %" PRId64,
             largest_left, most);
  }
  const pm_vk_buffer *buffer = pm_vk_buffer_create(arena, device, total, PM_VK_ON_DEVICE);
  for (int id = 0; id < segment->values.count; id++) {
    if (!homeless[id] || placement->offsets[id] + homeless[id] > most) continue;
    workspace->homes[id] = (pm_vk_range){buffer, placement->offsets[id], homeless[id]};
    homeless[id] = 0;
  }
  return largest_left > 0;
}

/* In one allocation if the device allows that. What lies past its end is placed again, in the next. */
static void house_buffers(pm_arena *arena, pm_vk_workspace *workspace) {
  const pm_segment *segment = workspace->program->segment;
  int64_t *homeless = PM_NEW_ARRAY(arena, int64_t, segment->values.count);
  workspace->homes = PM_NEW_ARRAY(arena, pm_vk_range, segment->values.count);
  for (int id = 0; id < segment->values.count; id++) {
    /* An empty value is still bound, with 16 bytes. */
    if (pm_vk_is_placed(segment->values.items[id]))
      homeless[id] = pm_round_up(pm_max(1, workspace->placement.reserved[id]), 16);
  }
  pm_placement placement = workspace->placement;
  while (fill_allocation(arena, workspace, &placement, homeless)) {
    placement = pm_place(arena, segment, homeless, pm_vk_alignment(&workspace->program->device->limits));
  }
}

pm_vk_workspace *pm_vk_workspace_create(pm_arena *arena, const pm_vk_program *program, const pm_placement *placement,
                                        const pm_memory *inputs) {
  const pm_vk_device *device = program->device;
  pm_vk_workspace *workspace = PM_NEW(arena, pm_vk_workspace);
  workspace->program = program;
  workspace->placement = *placement;
  house_buffers(arena, workspace);
  for (int id = 0; id < program->segment->values.count; id++) {
    const pm_value *value = program->segment->values.items[id];
    const pm_vk_buffer *buffer = value->resident ? inputs[value->number].device : NULL;
    if (buffer) workspace->homes[id] = (pm_vk_range){buffer, 0, buffer->bytes};
  }
  create_textures(arena, workspace);
  if (program->dynamic) {
    int64_t bytes = pm_vk_grid_offset(program, program->step_count);
    workspace->host_sizes = pm_vk_buffer_create(arena, device, bytes, PM_VK_FOR_UPLOAD);
    workspace->sizes = pm_vk_buffer_create(arena, device, bytes, PM_VK_ON_DEVICE);
  }
  if (program->bounds.count) {
    workspace->fault = pm_vk_buffer_create(arena, device, sizeof(pm_vk_fault), PM_VK_FOR_DOWNLOAD);
    memset(workspace->fault->mapped, 0, sizeof(pm_vk_fault));
  }
  workspace->commands = pm_vk_commands_create(arena, device, 1);
  pm_vk_record_steps(arena, workspace);
  return workspace;
}

void pm_vk_workspace_set_sizes(const pm_vk_workspace *workspace, const int64_t *symbols) {
  const pm_vk_program *program = workspace->program;
  if (!program->dynamic) return;
  int64_t *sizes = workspace->host_sizes->mapped;
  for (int i = 0; i < program->symbol_count; i++) sizes[i] = symbols[i];
  uint32_t *words = (uint32_t *)(sizes + program->symbol_count);
  for (int k = 0; k < program->step_count; k++, words += 3) {
    pm_vk_fold_grid(&program->device->limits, pm_index_evaluate(program->steps[k].dispatch.groups, symbols, NULL),
                    words);
  }
}
