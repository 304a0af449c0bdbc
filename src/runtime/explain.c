/* The report of pm_context_explain. Values are numbered through the whole method, segment after segment. */
#include "base/checked.h"
#include "base/json_writer.h"
#include "base/table.h"
#include "plan/placement.h"
#include "runtime/api.h"
#include "runtime/overflow.h"

typedef struct explainer {
  const pm_model *model;
  const pm_loaded_method *method;
  const int64_t *symbols;
  const pm_segment_runner *runners;
} explainer;

static int segment_count(const explainer *e) { return e->method->plan->segments.count; }

static const pm_segment *segment_at(const explainer *e, int number) {
  return e->method->plan->segments.items[number]->segment;
}

static void add_distinct(pm_arena *arena, pm_string_list *list, const char *item) {
  if (*item && !pm_string_list_has(list, item)) PM_PUSH(arena, list, item);
}

static void write_strings(pm_text *json, const char *key, const pm_string_list *list) {
  pm_json_open(json, key, '[');
  for (int i = 0; i < list->count; i++) pm_json_string(json, NULL, list->items[i]);
  pm_json_close(json, ']');
}

/* ---- Totals ---- */

static bool is_temporary(const pm_value *value) { return value->role == PM_VALUE_TEMPORARY; }

/* The bytes of weights that a kernel packs for itself, unless an earlier kernel has the same. */
static int64_t packed_bytes(const pm_segment *segment, const pm_node *constant, pm_table *seen) {
  if (!constant) return 0;
  void **entry = pm_table_slot(seen, (const void *)&constant, sizeof(const pm_node *));
  if (*entry) return 0;
  *entry = seen;
  pm_dtype stored = segment->backend->stored_dtype(segment->backend, constant->dtype, segment->options->half_precision);
  return pm_shape_count(&constant->shape, NULL) * (int64_t)pm_dtype_size(stored);
}

static int64_t weight_bytes(pm_arena *scratch, const pm_segment *segment, const int64_t *symbols) {
  pm_table seen = {.arena = scratch};
  int64_t bytes = 0;
  for (int i = 0; !segment->backend->refusal && i < segment->region->nodes.count; i++) {
    const pm_node *node = segment->region->nodes.items[i];
    if (node->primitive == PM_CONSTANT) bytes += packed_bytes(segment, node, &seen);
  }
  for (int i = 0; i < segment->values.count; i++) {
    const pm_value *value = segment->values.items[i];
    if (value->role == PM_VALUE_CONSTANT) bytes += pm_index_evaluate(value->bytes, symbols, NULL);
  }
  for (int k = 0; k < segment->kernels.count; k++) {
    const pm_kernel *kernel = segment->kernels.items[k];
    for (int i = 0; i < kernel->operand_count; i++) bytes += packed_bytes(segment, kernel->operands[i].constant, &seen);
    for (int i = 0; i < kernel->parts.count; i++) {
      bytes += packed_bytes(segment, kernel->parts.items[i].weights.constant, &seen);
    }
  }
  return bytes;
}

static void write_totals(pm_text *json, const explainer *e) {
  int64_t dispatches = 0, transitions = 0, activations = 0, weights = 0;
  for (int s = 0; s < segment_count(e); s++) {
    const pm_segment *segment = segment_at(e, s);
    dispatches += segment->kernels.count;
    for (int k = 0; k < segment->kernels.count; k++) transitions += segment->kernels.items[k]->transition != NULL;
    pm_placement placement =
        pm_placement_grow(json->arena, &(pm_placement){0}, segment, is_temporary, e->symbols, PM_DATA_ALIGNMENT);
    activations = pm_checked_add(activations, placement.total_bytes);
    weights += weight_bytes(json->arena, segment, e->symbols);
  }
  pm_json_integer(json, "dispatches", dispatches);
  pm_json_integer(json, "transitions", transitions);
  pm_json_integer(json, "activation_bytes", activations);
  pm_json_integer(json, "weight_bytes", weights);
}

/* ---- Segments, kernels and values ---- */

static void write_segments(pm_text *json, const explainer *e) {
  pm_json_open(json, "segments", '[');
  for (int s = 0; s < segment_count(e); s++) {
    pm_json_open(json, NULL, '{');
    pm_json_string(json, "device", segment_at(e, s)->backend->name);
    pm_json_integer(json, "dispatches", segment_at(e, s)->kernels.count);
    pm_json_close(json, '}');
  }
  pm_json_close(json, ']');
}

static void write_value_ids(pm_text *json, const char *key, pm_value_list values, int first_id) {
  pm_json_open(json, key, '[');
  for (int i = 0; i < values.count; i++) pm_json_integer(json, NULL, first_id + values.items[i]->id);
  pm_json_close(json, ']');
}

static void write_kernel(pm_text *json, const pm_kernel *kernel, int segment, int first_id) {
  pm_string_list names = {0}, ops = {0};
  const char *module = kernel->anchor ? kernel->anchor->origin->module : "";
  for (int i = 0; i < kernel->nodes.count; i++) {
    const pm_origin *origin = kernel->nodes.items[i]->origin;
    add_distinct(json->arena, &names, origin->name);
    add_distinct(json->arena, &ops, origin->op);
    if (!*module) module = origin->module;
  }
  pm_json_open(json, NULL, '{');
  pm_json_string(json, "kind", pm_kernel_kind_name(kernel->kind));
  pm_json_integer(json, "segment", segment);
  pm_json_bool(json, "transition", kernel->transition);
  write_strings(json, "nodes", &names);
  write_strings(json, "ops", &ops);
  pm_json_string(json, "module", module);
  write_value_ids(json, "loads", pm_kernel_loaded_values(json->arena, kernel), first_id);
  write_value_ids(json, "stores", pm_kernel_stored_values(json->arena, kernel), first_id);
  pm_json_integer(json, "parts", kernel->parts.count);
  pm_json_integer(json, "reductions", kernel->reductions.count);
  pm_json_close(json, '}');
}

static const char *describe_layout(pm_arena *arena, const pm_value *value) {
  const pm_representation *representation = &value->representation;
  int rank = value->shape.rank;
  bool contiguous = true, channels_last = rank > 2;
  for (int i = 0; i < rank; i++) {
    contiguous &= representation->order[i] == i;
    channels_last &= representation->order[i] == (i == 0 ? 0 : i == rank - 1 ? 1 : i + 1);
  }
  pm_text text = {.arena = arena};
  pm_text_printf(&text, "%s", contiguous ? "contiguous" : channels_last ? "channels_last" : "axes");
  for (int i = 0; i < rank && !contiguous && !channels_last; i++)
    pm_text_printf(&text, " %d", representation->order[i]);
  if (representation->pack > 1) pm_text_printf(&text, ", packed by %d", representation->pack);
  return text.data;
}

/* Inputs and state have the names that the caller knows them by. */
static const char *value_name(const explainer *e, int segment, const pm_value *value) {
  if (value->role == PM_VALUE_INPUT) {
    const pm_slot *slot = e->method->plan->segments.items[segment]->inputs.items[value->number];
    if (slot->role == PM_SLOT_INPUT) return e->method->source->input_names.items[slot->number];
    if (slot->role == PM_SLOT_STATE) return e->model->graph->states.items[slot->number].name;
  }
  return value->node ? value->node->origin->name : "";
}

static void write_value(pm_text *json, const pm_value *value, const char *name, int first_id, const int64_t *symbols) {
  static const char *const roles[] = {[PM_VALUE_TEMPORARY] = "temporary",
                                      [PM_VALUE_CONSTANT] = "constant",
                                      [PM_VALUE_INPUT] = "input",
                                      [PM_VALUE_OUTPUT] = "output"};
  pm_json_open(json, NULL, '{');
  pm_json_integer(json, "id", first_id + value->id);
  pm_json_string(json, "name", name);
  pm_json_string(json, "role", roles[value->role]);
  pm_json_string(json, "dtype", pm_dtype_name(value->representation.dtype));
  pm_json_open(json, "shape", '[');
  for (int axis = 0; axis < value->shape.rank; axis++) {
    pm_json_integer(json, NULL, pm_index_evaluate(value->shape.at[axis], symbols, NULL));
  }
  pm_json_close(json, ']');
  pm_json_string(json, "storage", value->representation.texture ? "texture" : "buffer");
  pm_json_string(json, "layout", describe_layout(json->arena, value));
  pm_json_integer(json, "bytes", pm_index_evaluate(value->bytes, symbols, NULL));
  pm_json_close(json, '}');
}

static void write_kernels_and_values(pm_text *json, const explainer *e) {
  pm_json_open(json, "kernels", '[');
  for (int s = 0, first_id = 0; s < segment_count(e); first_id += segment_at(e, s++)->values.count) {
    const pm_segment *segment = segment_at(e, s);
    for (int k = 0; k < segment->kernels.count; k++) write_kernel(json, segment->kernels.items[k], s, first_id);
  }
  pm_json_close(json, ']');
  pm_json_open(json, "values", '[');
  for (int s = 0, first_id = 0; s < segment_count(e); first_id += segment_at(e, s++)->values.count) {
    const pm_segment *segment = segment_at(e, s);
    for (int i = 0; i < segment->values.count; i++) {
      const pm_value *value = segment->values.items[i];
      write_value(json, value, value_name(e, s, value), first_id, e->symbols);
    }
  }
  pm_json_close(json, ']');
}

/* ---- What was not as asked ---- */

static void write_reason(pm_text *json, const pm_origin *origin, const char *reason) {
  pm_json_open(json, NULL, '{');
  pm_json_string(json, "name", origin->name);
  pm_json_string(json, "op", origin->op);
  pm_json_string(json, "module", origin->module);
  pm_json_string(json, "source", origin->source);
  pm_json_string(json, "reason", reason);
  pm_json_close(json, '}');
}

static void write_copied_writes(pm_text *json, const explainer *e) {
  pm_json_open(json, "copied_writes", '[');
  for (int s = 0; s < segment_count(e); s++) {
    const pm_segment *segment = segment_at(e, s);
    for (int k = 0; k < segment->kernels.count; k++) {
      const pm_kernel *kernel = segment->kernels.items[k];
      if (kernel->copy_reason) write_reason(json, kernel->nodes.items[0]->origin, kernel->copy_reason);
    }
  }
  pm_json_close(json, ']');
}

static void write_fallbacks(pm_text *json, const char *key, const explainer *e, bool from_gpu) {
  const pm_fallback_list *fallbacks = &e->method->plan->fallbacks;
  pm_json_open(json, key, '[');
  for (int i = 0; i < fallbacks->count; i++) {
    const pm_fallback *fallback = &fallbacks->items[i];
    if (fallback->backend->gpu != from_gpu) continue;
    write_reason(json, fallback->origin, fallback->reason);
  }
  pm_json_close(json, ']');
}

static void write_notes(pm_text *json, const explainer *e) {
  pm_string_list notes = {0};
  for (int i = 0; i < e->model->notes.count; i++) add_distinct(json->arena, &notes, e->model->notes.items[i]);
  for (int s = 0; s < segment_count(e); s++) {
    const pm_segment *segment = segment_at(e, s);
    for (int i = 0; i < segment->notes.count; i++) add_distinct(json->arena, &notes, segment->notes.items[i]);
    const char *overflow = pm_overflow_reason(&e->runners[s]);
    if (overflow)
      add_distinct(json->arena, &notes, pm_format(json->arena, "segment %d last ran on the CPU: %s", s, overflow));
  }
  write_strings(json, "notes", &notes);
}

static void write_explanation(pm_text *json, void *user) {
  const explainer *e = user;
  pm_json_string(json, "device", pm_device_name(e->model->device));
  pm_json_string(json, "method", e->method->source->name);
  pm_json_string(json, "precision", e->model->options.half_precision ? "fp16" : "fp32");
  write_totals(json, e);
  write_segments(json, e);
  write_kernels_and_values(json, e);
  write_fallbacks(json, "cpu_nodes", e, true);
  write_fallbacks(json, "reference_nodes", e, false);
  write_copied_writes(json, e);
  write_notes(json, e);
}

pm_status pm_context_explain(const pm_context *context, const char *method, pm_report **out_report) {
  PM_REQUIRE(out_report);
  *out_report = NULL;
  PM_REQUIRE(context);
  const pm_model *model = context->model;
  int number = pm_model_find_method(model, method);
  if (number < 0) return PM_ERROR_ARGUMENT;
  explainer e = {model, &model->methods.items[number], context->methods[number].symbols,
                 context->methods[number].segments};
  return pm_report_create(pm_device_allocator(model->device), write_explanation, &e, out_report);
}
