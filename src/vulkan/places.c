#include "vulkan/places.h"

#include "base/checked.h"

pm_vk_range pm_vk_operand_range(const pm_vk_workspace *workspace, const pm_vk_step *step, int number) {
  const pm_value *value = step->dispatch.operands.items[number].value;
  return value->role == PM_VALUE_CONSTANT ? step->constants[number] : workspace->homes[value->id];
}

const pm_vk_texture *pm_vk_operand_texture(const pm_vk_workspace *workspace, const pm_vk_step *step, int number) {
  const pm_value *value = step->dispatch.operands.items[number].value;
  return value->role == PM_VALUE_CONSTANT ? step->textures[number] : workspace->textures[value->id];
}

pm_vk_range pm_vk_span(pm_vk_range a, pm_vk_range b) {
  if (!a.buffer) return b;
  int64_t start = pm_min(a.offset, b.offset);
  return (pm_vk_range){a.buffer, start, pm_max(a.offset + a.bytes, b.offset + b.bytes) - start};
}

static bool lie_far_apart(const pm_vk_limits *limits, const pm_vk_dispatch *dispatch, const pm_vk_range *places,
                          int binding) {
  pm_vk_range all = {0};
  int count = 0;
  for (int i = 0; i < dispatch->operands.count; i++) {
    if (dispatch->operands.items[i].binding != binding) continue;
    if (count++ && places[i].buffer != all.buffer) return true;
    all = pm_vk_span(all, places[i]);
  }
  return count > 1 && all.bytes > limits->buffer_range;
}

int64_t pm_vk_find_places(const pm_vk_workspace *workspace, const pm_vk_step *step, const pm_vk_buffer *spill,
                          pm_vk_range *out_places) {
  const pm_vk_limits *limits = &workspace->program->device->limits;
  const pm_vk_dispatch *dispatch = &step->dispatch;
  for (int i = 0; i < dispatch->operands.count; i++) {
    if (!dispatch->operands.items[i].value->representation.texture)
      out_places[i] = pm_vk_operand_range(workspace, step, i);
  }
  int64_t spilled = 0;
  for (int binding = 0; dispatch->shares_bindings && binding < dispatch->shader.binding_count; binding++) {
    if (!lie_far_apart(limits, dispatch, out_places, binding)) continue;
    for (int i = 0; i < dispatch->operands.count; i++) {
      if (dispatch->operands.items[i].binding != binding) continue;
      out_places[i] = (pm_vk_range){spill, spilled, out_places[i].bytes};
      spilled += pm_round_up(out_places[i].bytes, pm_vk_alignment(limits));
    }
  }
  return spilled;
}

static int64_t window_count(const pm_vk_workspace *workspace, const pm_vk_step *step, int number) {
  const pm_vk_operand *operand = &step->dispatch.operands.items[number];
  if (!operand->windowed) return 1;
  int64_t bytes = pm_min(operand->end_byte, pm_vk_operand_range(workspace, step, number).bytes) - operand->first_byte;
  return pm_ceil_div(pm_max(1, bytes), pm_vk_window_bytes(&workspace->program->device->limits));
}

int64_t pm_vk_pass_count(const pm_vk_workspace *workspace, const pm_vk_step *step) {
  int64_t passes = 1;
  for (int i = 0; i < step->dispatch.operands.count; i++) passes *= window_count(workspace, step, i);
  return passes;
}

pm_vk_range pm_vk_window(const pm_vk_workspace *workspace, const pm_vk_step *step, int number, int64_t pass) {
  const pm_vk_operand *operands = step->dispatch.operands.items;
  for (int i = 0; i < step->dispatch.operands.count; i++) {
    if (operands[i].written && (i < number || !operands[number].written)) pass /= window_count(workspace, step, i);
  }
  pm_vk_range home = pm_vk_operand_range(workspace, step, number);
  int64_t bytes = pm_vk_window_bytes(&workspace->program->device->limits);
  int64_t start = operands[number].first_byte + pass % window_count(workspace, step, number) * bytes;
  /* At small sizes the kernel may touch nothing of the value. */
  if (start >= home.bytes) start = 0;
  return (pm_vk_range){home.buffer, home.offset + start, pm_min(bytes, home.bytes - start)};
}
