/* Works out who reads what, and how much memory it takes. */
#include "base/checked.h"
#include "base/table.h"
#include "plan/precision.h"
#include "runtime/explain.h"

typedef struct surveyor {
  pm_arena *arena;
  const int64_t *symbols;
  pm_segment_survey *result;
  pm_table packed; /* from a constant and its storage to its pm_packed_weights */
} surveyor;

static bool is_temporary(const pm_value *value) { return value->role == PM_VALUE_TEMPORARY; }

static int64_t dense_bytes(pm_dtype dtype, const pm_tuple *shape, const int64_t *symbols) {
  return pm_checked_mul(pm_shape_count(shape, symbols), (int64_t)pm_dtype_size(dtype));
}

static pm_dtype stored_dtype(const pm_segment *segment, const pm_node *constant, bool half) {
  return segment->backend->stored_dtype(segment->backend, constant->dtype, half);
}

static void describe_codes(pm_packed_weights *weights) {
  pm_quantized stored = pm_quantized_describe(pm_find_dequantize(weights->constant));
  weights->bits = stored.bits;
  weights->group = stored.group;
  weights->dtype = PM_INT8;
  weights->bytes = dense_bytes(stored.codes->dtype, &stored.codes->shape, NULL) +
                   dense_bytes(stored.scales->dtype, &stored.scales->shape, NULL);
}

/* Kernels that pack the same constant for the same storage share it. */
static void note_weights(surveyor *self, int kernel, const pm_node *constant, bool texture) {
  if (!constant) return;
  pm_segment_survey *result = self->result;
  const pm_backend *backend = result->segment->backend;
  const pm_kernel *reader = result->segment->kernels.items[kernel];
  bool half = pm_kernel_is_half(result->segment->options, reader);
  const void *key[] = {constant, texture ? self : NULL, half ? self : NULL};
  void **entry = pm_table_slot(&self->packed, (const void *)key, sizeof key);
  pm_packed_weights *weights = *entry;
  if (!weights) {
    *entry = weights = PM_NEW(self->arena, pm_packed_weights);
    *weights = (pm_packed_weights){.constant = constant,
                                   .dtype = stored_dtype(result->segment, constant, half),
                                   .texture = texture,
                                   .id = result->segment->values.count + result->weights.count,
                                   .first_kernel = kernel,
                                   .last_kernel = -1};
    weights->bytes = dense_bytes(weights->dtype, &constant->shape, NULL);
    pm_quantized codes;
    if (backend->keeps_quantized && backend->keeps_quantized(reader, &codes)) describe_codes(weights);
    result->weight_bytes += weights->bytes;
    PM_PUSH(self->arena, &result->weights, weights);
  }
  if (weights->last_kernel != kernel) PM_PUSH(self->arena, &result->uses[kernel].loads, weights->id);
  weights->last_kernel = kernel;
}

static void note_uses(surveyor *self, int number) {
  const pm_kernel *kernel = self->result->segment->kernels.items[number];
  pm_kernel_uses *uses = &self->result->uses[number];
  pm_arena *scratch = pm_arena_child(self->arena);
  pm_value_list loaded = pm_kernel_loaded_values(scratch, kernel), stored = pm_kernel_stored_values(scratch, kernel);
  for (int i = 0; i < loaded.count; i++) {
    PM_PUSH(self->arena, &uses->loads, loaded.items[i]->id);
    PM_PUSH(self->arena, &self->result->readers[loaded.items[i]->id], number);
  }
  for (int i = 0; i < stored.count; i++) PM_PUSH(self->arena, &uses->stores, stored.items[i]->id);
  pm_arena_destroy(scratch);
  for (int i = 0; i < kernel->operand_count; i++) note_weights(self, number, kernel->operands[i].constant, false);
  for (int i = 0; i < kernel->parts.count; i++) {
    note_weights(self, number, kernel->parts.items[i].weights.constant, kernel->weights_in_texture);
  }
}

/* A quantized table that is tied to a product is read from that product's bytes. */
static bool is_tied(const surveyor *self, const pm_node *constant) {
  while (constant->primitive == PM_VIEW) constant = constant->inputs[0];
  for (int i = 0; i < self->result->weights.count; i++) {
    const pm_packed_weights *weights = self->result->weights.items[i];
    if (!weights->bits) continue;
    pm_quantized stored = pm_quantized_describe(pm_find_dequantize(weights->constant));
    if (constant == stored.node || constant == stored.codes || constant == stored.scales) return true;
  }
  return false;
}

static void count_constants(surveyor *self) {
  const pm_segment *segment = self->result->segment;
  /* A back end without kernels reads its region's constants as they are. */
  for (int i = 0; !segment->backend->refusal && i < segment->region->nodes.count; i++) {
    const pm_node *node = segment->region->nodes.items[i];
    if (node->primitive != PM_CONSTANT) continue;
    self->result->weight_bytes += dense_bytes(stored_dtype(segment, node, false), &node->shape, NULL);
  }
  for (int i = 0; i < segment->values.count; i++) {
    const pm_value *value = segment->values.items[i];
    if (value->role != PM_VALUE_CONSTANT || is_tied(self, value->node)) continue;
    self->result->weight_bytes += pm_index_evaluate(value->bytes, self->symbols, NULL);
  }
}

static void find_peak(surveyor *self) {
  pm_segment_survey *result = self->result;
  const pm_segment *segment = result->segment;
  int64_t *changes = PM_NEW_ARRAY(self->arena, int64_t, segment->kernels.count + 1), live = 0;
  for (int i = 0; i < segment->values.count; i++) {
    const pm_value *value = segment->values.items[i];
    if (!is_temporary(value)) continue;
    int64_t bytes = pm_value_bytes(value, self->symbols);
    changes[value->first_kernel] += bytes;
    changes[value->last_kernel + 1] -= bytes;
  }
  for (int k = 0; k < segment->kernels.count; k++) {
    live += changes[k];
    if (live <= result->peak_live_bytes) continue;
    result->peak_live_bytes = live;
    result->peak_kernel = k;
  }
}

static void survey_segment(pm_arena *arena, pm_segment_survey *result, const int64_t *symbols) {
  const pm_segment *segment = result->segment;
  surveyor self = {arena, symbols, result, {.arena = arena}};
  result->uses = PM_NEW_ARRAY(arena, pm_kernel_uses, segment->kernels.count);
  result->readers = PM_NEW_ARRAY(arena, pm_id_list, segment->values.count);
  for (int k = 0; k < segment->kernels.count; k++) note_uses(&self, k);
  count_constants(&self);
  result->placement = pm_placement_grow(arena, &(pm_placement){0}, segment, is_temporary, symbols, PM_DATA_ALIGNMENT);
  find_peak(&self);
}

static void note_writers(pm_arena *arena, const pm_segment_survey *surveyed, pm_id_list *writers) {
  for (int i = 0; i < surveyed->segment->values.count; i++) {
    const pm_value *value = surveyed->segment->values.items[i];
    if (value->role != PM_VALUE_OUTPUT && !value->is_also_output) continue;
    const pm_slot *slot = surveyed->step->outputs.items[value->is_also_output ? value->output_number : value->number];
    PM_PUSH(arena, &writers[slot->id], surveyed->first_value + i);
  }
}

/* Inputs, results and what passes between segments. A result that overwrites its predecessor takes no more. */
static int64_t count_io_bytes(const pm_plan *plan, const int64_t *symbols) {
  int64_t bytes = 0;
  for (int i = 0; i < plan->slots.count; i++) {
    const pm_slot *slot = plan->slots.items[i], *successor = slot->successor;
    if (slot->role != PM_SLOT_STATE) bytes = pm_checked_add(bytes, dense_bytes(slot->dtype, &slot->shape, symbols));
    if (successor && !successor->waits_for_the_end) bytes -= dense_bytes(successor->dtype, &successor->shape, symbols);
  }
  return bytes;
}

pm_survey pm_survey_method(pm_arena *arena, const pm_context *context, int method) {
  method = pm_model_method_for(context->model, method, context->methods[method].symbols);
  pm_survey survey = {context, &context->model->methods.items[method], &context->methods[method]};
  const pm_plan *plan = survey.method->plan;
  survey.writers = PM_NEW_ARRAY(arena, pm_id_list, plan->slots.count);
  for (int s = 0, kernels = 0, values = 0; s < plan->segments.count; s++) {
    const pm_step *step = plan->segments.items[s];
    pm_segment_survey surveyed = {step, step->segment, .first_kernel = kernels, .first_value = values};
    survey_segment(arena, &surveyed, survey.runner->symbols);
    note_writers(arena, &surveyed, survey.writers);
    kernels += step->segment->kernels.count;
    values += step->segment->values.count + surveyed.weights.count;
    PM_PUSH(arena, &survey.segments, surveyed);
  }
  for (int i = 0; i < context->model->graph->states.count; i++) survey.state_bytes += (int64_t)context->states[i].bytes;
  survey.io_bytes = count_io_bytes(plan, survey.runner->symbols);
  return survey;
}
