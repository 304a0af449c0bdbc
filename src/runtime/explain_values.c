/* The `values` of pm_context_explain: how each is represented, and when and where it is in memory. */
#include "base/checked.h"
#include "base/json_writer.h"
#include "runtime/explain.h"

static void write_null(pm_text *json, const char *key) { pm_json_string(json, key, NULL); }

static void write_integer_if(pm_text *json, const char *key, bool known, int64_t integer) {
  if (known) {
    pm_json_integer(json, key, integer);
  } else {
    write_null(json, key);
  }
}

static void write_type(pm_text *json, pm_dtype dtype, const pm_tuple *shape, const int64_t *symbols) {
  pm_json_string(json, "dtype", pm_dtype_name(dtype));
  pm_json_open(json, "shape", '[');
  for (int i = 0; i < shape->rank; i++) pm_json_integer(json, NULL, pm_index_evaluate(shape->at[i], symbols, NULL));
  pm_json_close(json, ']');
}

void pm_explain_ids(pm_text *json, const char *key, pm_id_list ids, int first) {
  pm_json_open(json, key, '[');
  for (int i = 0; i < ids.count; i++) pm_json_integer(json, NULL, first + ids.items[i]);
  pm_json_close(json, ']');
}

/* ---- Representations ---- */

static void describe_order(pm_text *text, const int *order, int rank) {
  bool contiguous = true, channels_last = rank > 2;
  for (int i = 0; i < rank; i++) {
    contiguous &= order[i] == i;
    channels_last &= order[i] == (i == 0 ? 0 : i == rank - 1 ? 1 : i + 1);
  }
  pm_text_printf(text, "%s", contiguous ? "contiguous" : channels_last ? "channels_last" : "axes");
  for (int i = 0; i < rank && !contiguous && !channels_last; i++) pm_text_printf(text, " %d", order[i]);
}

/* The axes have the names that they would have in a convolution. */
static const char *axis_name(pm_arena *arena, int axis, int rank) {
  if (axis == rank - 1) return "width";
  if (axis == 1) return "channels";
  return axis == rank - 2 ? "height" : pm_format(arena, "axis %d", axis);
}

static const char *describe_layout(pm_arena *arena, const pm_representation *representation, int rank) {
  pm_text text = {.arena = arena};
  describe_order(&text, representation->order, rank);
  if (representation->texture) {
    pm_text_printf(&text, ", packed along %s", axis_name(arena, representation->order[rank - 1], rank));
  } else if (representation->pack > 1) {
    pm_text_printf(&text, ", packed by %d", representation->pack);
  }
  return text.data;
}

static void write_texture(pm_text *json, const pm_representation *representation) {
  bool layered = pm_storage_kind_of(representation) == PM_IN_TEXTURE_3D;
  write_integer_if(json, "texture_dimensions", representation->texture, layered ? 3 : 2);
  if (!representation->texture) {
    write_null(json, "texture_extent");
    return;
  }
  pm_json_open(json, "texture_extent", '[');
  pm_json_integer(json, NULL, representation->width);
  pm_json_integer(json, NULL, representation->height);
  if (layered) pm_json_integer(json, NULL, representation->depth);
  pm_json_close(json, ']');
}

static void write_representation(pm_text *json, const pm_representation *representation, int rank) {
  pm_json_string(json, "storage", representation->texture ? "texture" : "buffer");
  pm_json_string(json, "layout", describe_layout(json->arena, representation, rank));
  pm_json_open(json, "order", '[');
  for (int i = 0; i < rank; i++) pm_json_integer(json, NULL, representation->order[i]);
  pm_json_close(json, ']');
  pm_json_integer(json, "pack", representation->pack);
  write_integer_if(json, "packed_axis", rank > 0 && representation->pack > 1,
                   representation->order[rank ? rank - 1 : 0]);
  write_texture(json, representation);
}

/* The order and the extent of packed weights are the back end's own affair. */
static void write_packing(pm_text *json, const pm_packed_weights *weights) {
  pm_json_string(json, "storage", weights->texture ? "texture" : "buffer");
  pm_json_string(json, "layout", "packed for its kernel");
  write_null(json, "order");
  write_null(json, "pack");
  write_null(json, "packed_axis");
  write_integer_if(json, "texture_dimensions", weights->texture, 2);
  write_null(json, "texture_extent");
}

/* ---- Values ---- */

/* Inputs and state have the names that the caller knows them by. */
static const char *value_name(const pm_survey *survey, const pm_slot *slot, const pm_value *value) {
  if (slot && slot->role == PM_SLOT_INPUT) return survey->method->source->input_names.items[slot->number];
  if (slot && slot->role == PM_SLOT_STATE) return survey->context->model->graph->states.items[slot->number].name;
  return value->node ? value->node->origin->name : "";
}

/* What is there before the segment starts, or after it ends, lives from its first kernel or until its last. */
static void write_lifetime(pm_text *json, const pm_segment_survey *owner, int first, int last) {
  pm_json_integer(json, "segment", owner->step->number);
  pm_json_integer(json, "first_kernel", owner->first_kernel + pm_max(first, 0));
  pm_json_integer(json, "last_kernel", owner->first_kernel + pm_min(last, owner->segment->kernels.count - 1));
}

static void write_quantization(pm_text *json, int bits, int64_t group) {
  write_integer_if(json, "bits", bits, bits);
  write_integer_if(json, "group_size", bits, group);
}

static void write_value(pm_text *json, const pm_survey *survey, const pm_segment_survey *owner, const pm_value *value) {
  static const char *const roles[] = {[PM_VALUE_TEMPORARY] = "temporary",
                                      [PM_VALUE_CONSTANT] = "constant",
                                      [PM_VALUE_INPUT] = "input",
                                      [PM_VALUE_OUTPUT] = "output"};
  const pm_slot *slot = value->role == PM_VALUE_INPUT ? owner->step->inputs.items[value->number] : NULL;
  pm_json_open(json, NULL, '{');
  pm_json_integer(json, "id", owner->first_value + value->id);
  pm_json_string(json, "name", value_name(survey, slot, value));
  pm_json_string(json, "role", roles[value->role]);
  write_type(json, value->representation.dtype, &value->shape, survey->runner->symbols);
  write_representation(json, &value->representation, value->shape.rank);
  write_quantization(json, 0, 0);
  pm_json_integer(json, "bytes", pm_value_bytes(value, survey->runner->symbols));
  write_lifetime(json, owner, value->first_kernel, value->last_kernel);
  write_integer_if(json, "offset", value->role == PM_VALUE_TEMPORARY, owner->placement.offsets[value->id]);
  pm_explain_ids(json, "from", slot ? survey->writers[slot->id] : (pm_id_list){0}, 0);
  pm_json_close(json, '}');
}

static void write_weights(pm_text *json, const pm_segment_survey *owner, const pm_packed_weights *weights) {
  pm_json_open(json, NULL, '{');
  pm_json_integer(json, "id", owner->first_value + weights->id);
  pm_json_string(json, "name", weights->constant->origin->name);
  pm_json_string(json, "role", "constant");
  write_type(json, weights->dtype, &weights->constant->shape, NULL);
  write_packing(json, weights);
  write_quantization(json, weights->bits, weights->group);
  pm_json_integer(json, "bytes", weights->bytes);
  write_lifetime(json, owner, weights->first_kernel, weights->last_kernel);
  write_null(json, "offset");
  pm_explain_ids(json, "from", (pm_id_list){0}, 0);
  pm_json_close(json, '}');
}

void pm_explain_values(pm_text *json, const pm_survey *survey) {
  pm_json_open(json, "values", '[');
  for (int s = 0; s < survey->segments.count; s++) {
    const pm_segment_survey *owner = &survey->segments.items[s];
    const pm_value_list *values = &owner->segment->values;
    for (int i = 0; i < values->count; i++) write_value(json, survey, owner, values->items[i]);
    for (int i = 0; i < owner->weights.count; i++) write_weights(json, owner, owner->weights.items[i]);
  }
  pm_json_close(json, ']');
}
