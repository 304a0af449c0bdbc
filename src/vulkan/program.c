#include "vulkan/program.h"

#include <inttypes.h>

#include "base/table.h"
#include "plan/precision.h"
#include "vulkan/generate.h"
#include "vulkan/work.h"

/* Copies what outlives the load out of the generator's arena. */
static pm_vk_dispatch keep_dispatch(pm_arena *arena, pm_vk_dispatch dispatch) {
  pm_vk_shader *shader = &dispatch.shader;
  shader->bindings = pm_arena_copy(arena, shader->bindings, (size_t)shader->binding_count * sizeof *shader->bindings);
  shader->source = NULL;
  dispatch.bounds = (pm_node_list){0};
  dispatch.ceilings.items =
      pm_arena_copy(arena, dispatch.ceilings.items, (size_t)dispatch.ceilings.count * sizeof(pm_vk_ceiling));
  dispatch.operands.items =
      pm_arena_copy(arena, dispatch.operands.items, (size_t)dispatch.operands.count * sizeof(pm_vk_operand));
  for (int i = 0; i < dispatch.operands.count; i++) {
    pm_vk_operand *operand = &dispatch.operands.items[i];
    if (operand->pieces.count) operand->value = pm_arena_copy(arena, operand->value, sizeof *operand->value);
    operand->pieces = (pm_vk_piece_list){0};
  }
  return dispatch;
}

static void gather_ceilings(pm_arena *arena, pm_arena *scratch, pm_vk_program *program) {
  pm_table seen = {.arena = scratch};
  program->ceilings = (pm_vk_ceiling_list){0};
  for (int k = 0; k < program->step_count; k++) {
    const pm_vk_ceiling_list *own = &program->steps[k].dispatch.ceilings;
    for (int i = 0; i < own->count; i++) {
      int64_t key[] = {own->items[i].size->id, own->items[i].most};
      void **slot = pm_table_slot(&seen, key, sizeof key);
      if (!*slot) PM_PUSH(arena, &program->ceilings, own->items[i]);
      *slot = program;
    }
  }
}

typedef PM_LIST(pm_vk_step *) step_list;

/* The steps and variants that have just been generated, which are those with a source. */
static step_list list_new_steps(pm_arena *scratch, const pm_vk_program *program) {
  step_list steps = {0};
  for (int k = 0; k < program->step_count; k++) {
    for (pm_vk_step *step = &program->steps[k]; step; step = step->tall) {
      if (step->dispatch.shader.source) PM_PUSH(scratch, &steps, step);
    }
  }
  return steps;
}

static void compile_steps(pm_arena *arena, pm_arena *scratch, pm_thread_pool *pool, pm_vk_program *program) {
  step_list steps = list_new_steps(scratch, program);
  pm_vk_shader *shaders = PM_NEW_ARRAY(scratch, pm_vk_shader, steps.count);
  for (int i = 0; i < steps.count; i++) shaders[i] = steps.items[i]->dispatch.shader;
  const pm_vk_pipeline *pipelines =
      pm_vk_pipelines_create(arena, program->device, pool, shaders, steps.count, program->segment->options->cancel);
  for (int i = 0; i < steps.count; i++) steps.items[i]->pipeline = pipelines[i];
}

static void keep_steps(pm_arena *arena, pm_arena *scratch, pm_vk_program *program) {
  step_list steps = list_new_steps(scratch, program);
  for (int i = 0; i < steps.count; i++) steps.items[i]->dispatch = keep_dispatch(arena, steps.items[i]->dispatch);
  gather_ceilings(arena, scratch, program);
}

static pm_vk_dispatch generate_step(pm_table *sources, const pm_vk_program *program, int step, pm_vk_variant variant) {
  const pm_kernel *kernel = program->segment->kernels.items[step];
  return pm_vk_generate(sources->arena, &program->device->limits, kernel,
                        pm_kernel_is_half(program->segment->options, kernel), variant, sources);
}

/* A software driver would spend longer on compiling it than it could save. */
static pm_vk_step *generate_tall(pm_arena *arena, pm_table *sources, const pm_vk_program *program, int step) {
  const pm_vk_dispatch *usual = &program->steps[step].dispatch;
  if (!usual->tall_excess || program->device->limits.emulated) return NULL;
  pm_vk_step tall = {.dispatch = generate_step(sources, program, step, PM_VK_TALL)};
  bool same_bindings = tall.dispatch.shader.binding_count == usual->shader.binding_count;
  return same_bindings ? pm_arena_copy(arena, &tall, sizeof tall) : NULL;
}

static bool has_textures(const pm_vk_dispatch *dispatch) {
  for (int i = 0; i < dispatch->operands.count; i++) {
    if (dispatch->operands.items[i].value->representation.texture) return true;
  }
  return false;
}

const pm_vk_program *pm_vk_program_create(pm_arena *arena, const pm_vk_device *device, pm_thread_pool *pool,
                                          pm_segment *segment) {
  pm_arena *scratch = pm_arena_child(arena);
  pm_table sources = {.arena = scratch};
  int count = segment->kernels.count;
  pm_vk_program *program = PM_NEW(arena, pm_vk_program);
  *program = (pm_vk_program){.device = device,
                             .segment = segment,
                             .step_count = count,
                             .steps = PM_NEW_ARRAY(arena, pm_vk_step, count),
                             .symbol_count = pm_symbol_count(segment->region->graph->pool)};
  bool samples = false;
  for (int k = 0; k < count; k++) {
    pm_vk_step *step = &program->steps[k];
    step->dispatch = generate_step(&sources, program, k, PM_VK_USUAL);
    step->tall = generate_tall(arena, &sources, program, k);
    step->first_site = program->bounds.count + 1;
    for (int i = 0; i < step->dispatch.bounds.count; i++)
      PM_PUSH(arena, &program->bounds, step->dispatch.bounds.items[i]);
    program->dynamic |= step->dispatch.sizes_binding != PM_VK_NO_BINDING;
    step->element_work = pm_vk_element_work(scratch, segment->kernels.items[k]);
    program->most_work += pm_vk_kernel_work(segment->kernels.items[k], step->element_work, NULL);
    samples |= has_textures(&step->dispatch);
  }
  pm_vk_device_await(device);
  if (samples) program->sampler = pm_vk_sampler_create(arena, device);
  compile_steps(arena, scratch, pool, program);
  pm_vk_upload_constants(arena, pool, program);
  keep_steps(arena, scratch, program);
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

static bool may_be_outgrown(const pm_vk_dispatch *dispatch) {
  return dispatch->reach != PM_VK_BY_ADDRESS && (dispatch->ceilings.count || dispatch->shares_bindings);
}

const pm_vk_program *pm_vk_program_widen(pm_arena *arena, pm_thread_pool *pool, const pm_vk_program *narrow) {
  bool helps = false;
  for (int k = 0; k < narrow->step_count; k++) helps |= may_be_outgrown(&narrow->steps[k].dispatch);
  if (!helps || !narrow->device->limits.addresses) return NULL;
  pm_arena *scratch = pm_arena_child(arena);
  pm_table sources = {.arena = scratch};
  pm_vk_program *program = pm_arena_copy(arena, narrow, sizeof *narrow);
  program->steps = pm_arena_copy(arena, narrow->steps, (size_t)narrow->step_count * sizeof *narrow->steps);
  for (int k = 0; k < program->step_count; k++) {
    if (!may_be_outgrown(&program->steps[k].dispatch)) continue;
    program->steps[k].dispatch = generate_step(&sources, program, k, PM_VK_ADDRESSED);
    program->steps[k].tall = NULL;
    PM_ASSERT(program->steps[k].dispatch.operands.count == narrow->steps[k].dispatch.operands.count);
  }
  compile_steps(arena, scratch, pool, program);
  keep_steps(arena, scratch, program);
  pm_arena_destroy(scratch);
  return program;
}

void pm_vk_check_ceilings(const pm_vk_program *program, const int64_t *symbols) {
  for (int i = 0; i < program->ceilings.count; i++) {
    const pm_vk_ceiling *ceiling = &program->ceilings.items[i];
    int64_t size = pm_index_evaluate(ceiling->size, symbols, NULL);
    if (size <= ceiling->most) continue;
    pm_raise(PM_ERROR_UNSUPPORTED, "at these sizes %s (node '%s') needs %" PRId64 " %s, and the device allows %" PRId64,
             ceiling->origin->op, ceiling->origin->name, size, ceiling->unit, ceiling->most);
  }
}
