#include "vulkan/workspace.h"

#include <string.h>

#include "base/checked.h"
#include "vulkan/launches.h"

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

pm_vk_workspace *pm_vk_workspace_create(pm_arena *arena, const pm_vk_program *program, const pm_placement *placement,
                                        const pm_memory *inputs) {
  const pm_vk_device *device = program->device;
  pm_vk_workspace *workspace = PM_NEW(arena, pm_vk_workspace);
  workspace->arena = arena;
  workspace->program = program;
  workspace->placement = *placement;
  pm_vk_house_values(workspace);
  for (int id = 0; id < program->segment->values.count; id++) {
    const pm_value *value = program->segment->values.items[id];
    const pm_vk_buffer *buffer = value->resident ? inputs[value->number].device : NULL;
    if (buffer) workspace->homes[id] = (pm_vk_range){buffer, 0, buffer->bytes};
  }

  if (program->dynamic) {
    int64_t bytes = pm_vk_grid_offset(program, program->step_count);
    workspace->host_sizes = workspace->sizes = pm_vk_buffer_create(arena, device, bytes, PM_VK_ON_DEVICE);
    if (!workspace->sizes->mapped) workspace->host_sizes = pm_vk_buffer_create(arena, device, bytes, PM_VK_FOR_UPLOAD);
  }
  if (program->bounds.count) {
    workspace->fault = pm_vk_buffer_create(arena, device, sizeof(pm_vk_fault), PM_VK_FOR_DOWNLOAD);
    memset(workspace->fault->mapped, 0, sizeof(pm_vk_fault));
  }
  int64_t scratch_bytes = 0;
  for (int k = 0; k < program->step_count; k++)
    scratch_bytes = pm_max(scratch_bytes, program->steps[k].dispatch.scratch_bytes);
  if (scratch_bytes) workspace->scratch = pm_vk_buffer_create(arena, device, scratch_bytes, PM_VK_ON_DEVICE);
  pm_vk_prepare_launches(workspace);
  pm_vk_prepare_spare_recording(workspace);
  return workspace;
}

void pm_vk_workspace_set_sizes(pm_vk_workspace *workspace, const int64_t *symbols) {
  const pm_vk_program *program = workspace->program;
  pm_vk_record_steps(workspace, symbols);
  if (!program->dynamic) return;
  int64_t *sizes = workspace->host_sizes->mapped;
  for (int i = 0; i < program->symbol_count; i++) sizes[i] = symbols[i];
  uint32_t *words = (uint32_t *)(sizes + program->symbol_count);
  for (int k = 0; k < program->step_count; k++, words += 3) {
    pm_vk_fold_grid(&program->device->limits,
                    pm_index_evaluate(pm_vk_step_for(&program->steps[k], symbols)->dispatch.groups, symbols, NULL),
                    words);
  }
}
