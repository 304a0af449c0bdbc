#include "vulkan/program.h"

#include <inttypes.h>

#include "vulkan/generate.h"

/* Copies what outlives the load out of the generator's arena. */
static pm_vk_dispatch keep_dispatch(pm_arena *arena, pm_vk_dispatch dispatch) {
  pm_vk_shader *shader = &dispatch.shader;
  shader->bindings = pm_arena_copy(arena, shader->bindings, (size_t)shader->binding_count * sizeof *shader->bindings);
  shader->source = NULL;
  dispatch.bounds = (pm_node_list){0};
  dispatch.operands.items =
      pm_arena_copy(arena, dispatch.operands.items, (size_t)dispatch.operands.count * sizeof(pm_vk_operand));
  for (int i = 0; i < dispatch.operands.count; i++) {
    pm_vk_operand *operand = &dispatch.operands.items[i];
    if (operand->pieces.count) operand->value = pm_arena_copy(arena, operand->value, sizeof *operand->value);
    operand->pieces = (pm_vk_piece_list){0};
  }
  return dispatch;
}

const pm_vk_program *pm_vk_program_create(pm_arena *arena, const pm_vk_device *device, pm_thread_pool *pool,
                                          pm_segment *segment) {
  pm_arena *scratch = pm_arena_child(arena);
  int count = segment->kernels.count;
  pm_vk_program *program = PM_NEW(arena, pm_vk_program);
  *program = (pm_vk_program){device, segment,
                             count,  PM_NEW_ARRAY(arena, pm_vk_step, count),
                             {0},    pm_symbol_count(segment->region->graph->pool),
                             false};
  pm_vk_shader *shaders = PM_NEW_ARRAY(scratch, pm_vk_shader, count);
  for (int k = 0; k < count; k++) {
    pm_vk_step *step = &program->steps[k];
    step->dispatch =
        pm_vk_generate(scratch, &device->limits, segment->kernels.items[k], segment->options->half_precision);
    step->first_site = program->bounds.count + 1;
    for (int i = 0; i < step->dispatch.bounds.count; i++)
      PM_PUSH(arena, &program->bounds, step->dispatch.bounds.items[i]);
    program->dynamic |= step->dispatch.sizes_binding != PM_VK_NO_BINDING;
    shaders[k] = step->dispatch.shader;
  }
  const pm_vk_pipeline *pipelines =
      pm_vk_pipelines_create(arena, device, pool, shaders, count, segment->options->cancel);
  pm_vk_upload_constants(arena, pool, program);
  for (int k = 0; k < count; k++) {
    program->steps[k].pipeline = pipelines[k];
    program->steps[k].dispatch = keep_dispatch(arena, program->steps[k].dispatch);
  }
  pm_arena_destroy(scratch);
  return program;
}

void pm_vk_program_check_loops(const pm_vk_program *program, const int64_t *symbols) {
  /* lavapipe silently leaves every loop once an invocation has made 65,535 iterations in all. */
  enum { MOST_ITERATIONS = 60000 };
  for (int k = 0; program->device->limits.emulated && k < program->step_count; k++) {
    const pm_index *iterations = program->steps[k].dispatch.iterations;
    int64_t count = iterations ? pm_index_evaluate(iterations, symbols, NULL) : 0;
    if (count <= MOST_ITERATIONS) continue;
    pm_raise(PM_ERROR_UNSUPPORTED,
             "at these sizes a kernel loops %" PRId64 " times, and this software driver allows %d", count,
             MOST_ITERATIONS);
  }
}
