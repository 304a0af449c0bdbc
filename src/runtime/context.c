#include "runtime/context.h"

#include "base/checked.h"
#include "runtime/api.h"

pm_memory pm_buffer_reserve(pm_context *context, pm_buffer *buffer, pm_location location, size_t bytes) {
  bool allocated = buffer->memory.host || buffer->memory.device;
  if (!allocated || bytes > buffer->memory.bytes) {
    /* Sizes that creep up don't cause an allocation at every call. */
    size_t ample = buffer->memory.bytes + buffer->memory.bytes / 2;
    pm_arena_destroy(buffer->arena);
    *buffer = (pm_buffer){0};
    buffer->arena = pm_arena_child(context->arena);
    buffer->memory = pm_memory_allocate(buffer->arena, context->model->device, location, bytes > ample ? bytes : ample);
  }
  return (pm_memory){buffer->memory.host, buffer->memory.device, bytes};
}

static bool holds_state(const pm_method *method, const pm_slot *slot, int state) {
  if (slot->role != PM_SLOT_RESULT) return slot->role == PM_SLOT_STATE && slot->number == state;
  const pm_destination *destination = &method->destinations.items[slot->number];
  return destination->kind == PM_TO_STATE && destination->number == state;
}

/* A GPU reaches host memory by itself, so state is on the host if any other step reads or writes it. */
static pm_location state_location(const pm_model *model, int state) {
  for (int m = 0; m < model->methods.count; m++) {
    const pm_loaded_method *method = &model->methods.items[m];
    for (int i = 0; i < method->plan->slots.count; i++) {
      const pm_slot *slot = method->plan->slots.items[i];
      if (slot->used_by_host && holds_state(method->source, slot, state)) return PM_ON_HOST;
    }
  }
  return PM_ON_DEVICE;
}

static void swap_in_initial_state(void *user) {
  pm_context *context = user;
  const pm_graph *graph = context->model->graph;
  for (int i = 0; i < graph->states.count; i++) {
    pm_memory_write(context->model->device, &context->states[i].next, graph->states.items[i].initial);
  }
  for (int i = 0; i < graph->states.count; i++) pm_state_advance(&context->states[i]);
}

static void create_states(pm_context *context) {
  const pm_model *model = context->model;
  context->states = PM_NEW_ARRAY(context->arena, pm_state_copies, model->graph->states.count);
  for (int i = 0; i < model->graph->states.count; i++) {
    const pm_state *state = &model->graph->states.items[i];
    size_t bytes = pm_checked_bytes((uint64_t)pm_shape_count(&state->shape, NULL), pm_dtype_size(state->dtype));
    pm_location location = state_location(model, i);
    context->states[i].current = pm_memory_allocate(context->arena, model->device, location, bytes);
    context->states[i].next = pm_memory_allocate(context->arena, model->device, location, bytes);
  }
  swap_in_initial_state(context);
}

static int64_t *example_symbols(pm_arena *arena, const pm_index_pool *pool) {
  int64_t *symbols = PM_NEW_ARRAY(arena, int64_t, pm_symbol_count(pool));
  for (int i = 0; i < pm_symbol_count(pool); i++) symbols[i] = pm_symbol_at(pool, i)->example;
  return symbols;
}

static void *make_context(pm_arena *arena, void *user) {
  const pm_model *model = *(const pm_model **)user;
  pm_context *context = PM_NEW(arena, pm_context);
  context->arena = arena;
  context->model = model;
  context->symbols = example_symbols(arena, model->graph->pool);
  context->methods = PM_NEW_ARRAY(arena, pm_method_runner, model->methods.count);
  for (int i = 0; i < model->methods.count; i++) {
    const pm_loaded_method *method = &model->methods.items[i];
    context->methods[i].symbols = example_symbols(arena, model->graph->pool);
    context->methods[i].bindings = PM_NEW_ARRAY(arena, pm_binding, method->plan->slots.count);
    context->methods[i].segments = PM_NEW_ARRAY(arena, pm_segment_runner, method->plan->segments.count);
    context->output_capacity = (int)pm_max(context->output_capacity, method->output_count);
  }
  context->outputs = PM_NEW_ARRAY(arena, pm_kept_output, context->output_capacity);
  create_states(context);
  return context;
}

pm_status pm_context_create(const pm_model *model, pm_context **out_context) {
  PM_REQUIRE(out_context);
  *out_context = NULL;
  PM_REQUIRE(model);
  pm_status status;
  *out_context = pm_handle_create(pm_device_allocator(model->device), make_context, (void *)&model, &status);
  return status;
}

void pm_context_release(pm_context *context) {
  if (context) pm_arena_destroy(context->arena);
}

const pm_tensor *pm_context_output(const pm_context *context, int index) {
  return context && index >= 0 && index < context->output_capacity ? context->outputs[index].shown : NULL;
}

pm_status pm_context_reset(pm_context *context) {
  PM_REQUIRE(context);
  return pm_try(swap_in_initial_state, context);
}
