/* One call: check it, give each slot its memory, run the steps, and deliver the results. */
#include <string.h>

#include "base/checked.h"
#include "runtime/api.h"
#include "runtime/overflow.h"
#include "runtime/state.h"

typedef struct call {
  pm_context *context;
  const pm_loaded_method *method;
  pm_method_runner *runner;
  pm_tensor *const *inputs;
  int input_count;
  pm_run_options options;
  pm_segment_runner *running;
  bool started; /* some segment has begun, so the state may have changed */
} call;

static pm_tensor *callers_output(const call *c, int number) {
  return c->options.outputs ? c->options.outputs[number] : NULL;
}

/* A tensor with the type of the node at the call's sizes, and no memory. */
static pm_tensor tensor_like(const call *c, const pm_node *node) {
  pm_tensor tensor = {.device = c->context->model->device, .dtype = node->dtype, .rank = node->shape.rank};
  pm_tuple_evaluate(&node->shape, c->context->symbols, tensor.shape);
  return tensor;
}

/* ---- Checking ---- */

static void check_inputs(const call *c) {
  const pm_method *source = c->method->source;
  int expected = source->body->parameters.count;
  if (c->input_count != expected) {
    pm_raise(PM_ERROR_INPUT, "method '%s': expected %d input%s (%s), got %d", source->name, expected,
             expected == 1 ? "" : "s", c->method->signature.input_names, c->input_count);
  }
  for (int i = 0; i < expected; i++) {
    const char *name = source->input_names.items[i];
    if (!c->inputs || !c->inputs[i]) pm_raise(PM_ERROR_ARGUMENT, "input '%s' is NULL", name);
    if (c->inputs[i]->device != c->context->model->device) {
      pm_raise(PM_ERROR_INPUT, "input '%s' belongs to another pm_device than the model", name);
    }
  }
  pm_signature_bind(&c->method->signature, c->inputs, c->input_count, c->context->symbols);
}

static void check_output(const call *c, int number, const pm_tensor *given) {
  const char *name = c->method->source->destinations.items[number].name;
  if (given->device != c->context->model->device) {
    pm_raise(PM_ERROR_INPUT, "output '%s' belongs to another pm_device than the model", name);
  }
  if (!given->arena) pm_raise(PM_ERROR_ARGUMENT, "output '%s' can't go to a result that a context keeps", name);
  pm_tensor wanted = tensor_like(c, c->method->source->body->results.items[number]);
  if (given->dtype != wanted.dtype || given->rank != wanted.rank ||
      memcmp(given->shape, wanted.shape, (size_t)wanted.rank * sizeof *wanted.shape) != 0) {
    pm_raise(PM_ERROR_INPUT, "output '%s': expected %s, got %s", name, pm_tensor_type_text(&wanted).text,
             pm_tensor_type_text(given).text);
  }
  for (int earlier = 0; earlier < number; earlier++) {
    if (!callers_output(c, earlier) || !pm_memory_overlaps(&callers_output(c, earlier)->memory, &given->memory))
      continue;
    pm_raise(PM_ERROR_INPUT, "outputs '%s' and '%s' share memory", c->method->source->destinations.items[earlier].name,
             name);
  }
}

static void check_outputs(const call *c) {
  if (!c->options.outputs) return;
  int expected = c->method->output_count;
  if (c->options.output_count != expected) {
    pm_raise(PM_ERROR_INPUT, "method '%s': expected %d output%s, got %d", c->method->source->name, expected,
             expected == 1 ? "" : "s", c->options.output_count);
  }
  for (int i = 0; i < expected; i++) {
    if (callers_output(c, i)) check_output(c, i, callers_output(c, i));
  }
}

/* ---- Binding ---- */

static bool overlaps_an_input(const call *c, const pm_memory *memory) {
  for (int i = 0; i < c->input_count; i++) {
    if (pm_memory_overlaps(&c->inputs[i]->memory, memory)) return true;
  }
  return false;
}

static bool overlaps_an_output(const call *c, const pm_memory *memory) {
  for (int i = 0; i < c->method->output_count; i++) {
    if (callers_output(c, i) && pm_memory_overlaps(&callers_output(c, i)->memory, memory)) return true;
  }
  return false;
}

/* Whether the caller passed these bytes in, as an input or, by wrapping them, as an output. */
static bool is_lent(const call *c, const pm_memory *memory) {
  return overlaps_an_input(c, memory) || overlaps_an_output(c, memory);
}

static pm_memory keep_output(const call *c, int number, size_t bytes) {
  pm_kept_output *output = &c->context->outputs[number];
  if (is_lent(c, &output->buffer.memory)) {
    pm_buffer lent = output->buffer;
    output->buffer = output->spare;
    output->spare = lent;
    if (is_lent(c, &output->buffer.memory)) {
      pm_raise(PM_ERROR_ARGUMENT, "a tensor holds a result that is older than the last run, and so has gone");
    }
  }
  return pm_buffer_reserve(c->context, &output->buffer, PM_ON_HOST, bytes);
}

/* Whether a tensor of the call overlaps this input, other than itself. */
static bool is_shared(const call *c, int number) {
  const pm_memory *memory = &c->inputs[number]->memory;
  for (int i = 0; i < c->input_count; i++) {
    if (i != number && pm_memory_overlaps(&c->inputs[i]->memory, memory)) return true;
  }
  return overlaps_an_output(c, memory);
}

static pm_memory stage_on_host(const call *c, pm_binding *binding, size_t bytes) {
  return pm_buffer_reserve(c->context, &binding->buffer, PM_ON_HOST, bytes);
}

/* Steps may change a mutated input where it lies, so they get a copy of one that shares its memory. */
static void bind_input(const call *c, const pm_slot *slot, pm_binding *binding) {
  const pm_memory *given = &c->inputs[slot->number]->memory;
  binding->memory = *given;
  if ((!slot->used_by_host || given->host) && !(slot->successor && is_shared(c, slot->number))) return;
  binding->memory = stage_on_host(c, binding, given->bytes);
  pm_memory_read(c->context->model->device, given, binding->memory.host);
  if (!slot->successor) binding->memory.device = given->device;
}

/* Steps write straight to the destination where they can, and else to the host, from where it is delivered. */
static void bind_result(const call *c, const pm_slot *slot, pm_binding *binding, size_t bytes) {
  const pm_destination *destination = &c->method->source->destinations.items[slot->number];
  int number = destination->number;
  pm_memory target, usable;
  if (destination->kind == PM_TO_STATE) {
    target = usable = c->context->states[number];
  } else if (destination->kind == PM_TO_INPUT) {
    target = c->inputs[number]->memory;
    usable = c->runner->bindings[number].memory;
  } else if (callers_output(c, number)) {
    target = usable = callers_output(c, number)->memory;
    if (overlaps_an_input(c, &target) || (slot->used_by_host && !target.host))
      usable = stage_on_host(c, binding, bytes);
  } else {
    target = usable = keep_output(c, number, bytes);
  }
  binding->memory = slot->waits_for_the_end ? stage_on_host(c, binding, bytes) : usable;
  if (binding->memory.host != target.host) binding->delivery = target;
}

static void bind_slot(const call *c, const pm_slot *slot) {
  pm_context *context = c->context;
  pm_binding *binding = &c->runner->bindings[slot->id];
  size_t bytes = pm_checked_bytes((uint64_t)pm_shape_count(&slot->shape, context->symbols), pm_dtype_size(slot->dtype));
  binding->delivery = (pm_memory){0};
  switch (slot->role) {
    case PM_SLOT_TEMPORARY:
      binding->memory =
          pm_buffer_reserve(context, &binding->buffer, slot->used_by_host ? PM_ON_HOST : PM_ON_DEVICE, bytes);
      break;
    case PM_SLOT_INPUT: bind_input(c, slot, binding); break;
    case PM_SLOT_STATE: binding->memory = context->states[slot->number]; break;
    case PM_SLOT_RESULT: bind_result(c, slot, binding, bytes); break;
  }
}

/* ---- Running ---- */

static void gather_memory(const call *c, const pm_backend *backend, const pm_slot_list *slots, pm_memory *out_memory) {
  for (int i = 0; i < slots->count; i++) {
    pm_memory memory = c->runner->bindings[slots->items[i]->id].memory;
    if (backend->allocate && memory.device) {
      memory.host = NULL;
    } else {
      memory.device = NULL;
    }
    out_memory[i] = memory;
  }
}

static void run_segment(call *c, const pm_step *step) {
  const pm_backend *backend = step->segment->backend;
  pm_segment_runner *runner = c->running = &c->runner->segments[step->number];
  if (!runner->executor) {
    runner->arena = pm_arena_child(c->context->arena);
    runner->inputs = PM_NEW_ARRAY(runner->arena, pm_memory, step->inputs.count);
    runner->outputs = PM_NEW_ARRAY(runner->arena, pm_memory, step->outputs.count);
    runner->executor = backend->create_executor(runner->arena, step->segment);
  }
  gather_memory(c, backend, &step->inputs, runner->inputs);
  gather_memory(c, backend, &step->outputs, runner->outputs);
  c->started = true;
  pm_run_or_overflow(c->context, runner, step->segment,
                     &(pm_segment_call){c->context->symbols, runner->inputs, runner->outputs, &c->options.cancel});
  c->running = NULL;
}

static void run_steps(call *c, const pm_step_list *steps) {
  for (int i = 0; i < steps->count; i++) {
    const pm_step *step = steps->items[i];
    pm_raise_if_cancelled(&c->options.cancel);
    if (step->segment) {
      run_segment(c, step);
    } else {
      const uint8_t *truth = c->runner->bindings[step->inputs.items[0]->id].memory.host;
      run_steps(c, &step->branches[*truth ? 0 : 1]);
    }
  }
}

/* Mutated inputs come after the outputs among the slots. Going backwards lets an output have the last word. */
static void deliver(const call *c) {
  for (int id = c->method->plan->slots.count - 1; id >= 0; id--) {
    const pm_binding *binding = &c->runner->bindings[id];
    pm_memory_write(c->context->model->device, &binding->delivery, binding->memory.host);
  }
}

static void show_outputs(const call *c) {
  const pm_method *source = c->method->source;
  for (int id = 0; id < c->method->plan->slots.count; id++) {
    const pm_slot *slot = c->method->plan->slots.items[id];
    if (slot->role != PM_SLOT_RESULT) continue;
    const pm_destination *destination = &source->destinations.items[slot->number];

    if (destination->kind != PM_TO_OUTPUT) continue;
    pm_kept_output *output = &c->context->outputs[slot->number];
    output->shown = callers_output(c, slot->number);
    if (output->shown) continue;
    output->tensor = tensor_like(c, source->body->results.items[slot->number]);
    output->tensor.memory = c->runner->bindings[id].memory;
    output->shown = &output->tensor;
  }
}

static void run_call(void *user) {
  call *c = user;
  pm_context *context = c->context;
  const pm_plan *plan = c->method->plan;
  pm_states_require_whole(context);
  check_inputs(c);
  check_outputs(c);
  size_t symbol_bytes = (size_t)pm_symbol_count(context->model->graph->pool) * sizeof *context->symbols;
  memcpy(c->runner->symbols, context->symbols, symbol_bytes);
  for (int i = 0; i < context->output_capacity; i++) context->outputs[i].shown = NULL;
  for (int id = 0; id < plan->slots.count; id++) bind_slot(c, plan->slots.items[id]);
  run_steps(c, &plan->steps);
  deliver(c);
  show_outputs(c);
}

pm_status pm_context_run(pm_context *context, pm_tensor *const *inputs, int input_count,
                         const pm_run_options *options) {
  PM_REQUIRE(context);
  call c = {.context = context, .inputs = inputs, .input_count = input_count};
  pm_status status = pm_struct_read(&c.options, sizeof c.options, options, "pm_run_options");
  if (status != PM_OK) return status;
  int number = pm_model_find_method(context->model, c.options.method);
  if (number < 0) return PM_ERROR_ARGUMENT;
  c.method = &context->model->methods.items[number];
  c.runner = &context->methods[number];
  status = pm_try(run_call, &c);
  if (status != PM_OK && c.started && c.method->writes_state) pm_states_spoil(context);
  /* An executor that failed while it was made or grown may be half built, so the next call makes a new one. */
  if (c.running && (!c.running->executor || (status != PM_ERROR_INPUT && status != PM_ERROR_CANCELLED))) {
    pm_arena_destroy(c.running->arena);
    *c.running = (pm_segment_runner){0};
  }
  return status;
}
