/* Parameters, buffers and tensor constants. A payload file is a whole storage, of which a tensor is a strided part. */
#include <string.h>

#include "aten/packed.h"
#include "base/checked.h"
#include "base/zeros.h"
#include "formats/pt2_program.h"

/* Tied weights are one of these under several names. */
struct pm_pt2_weight {
  pm_method *method;
  pm_string_list names;
  pm_aten_tensor *tensor;
  pm_node *constant; /* under the tensor, before any write */
  const char *path;
  int64_t first_byte, end_byte;
  bool is_zeros;
  const pm_pt2_weight *next_in_file;
};

typedef struct placement {
  pm_dtype dtype;
  pm_tuple shape;
  int64_t strides[PM_MAX_AXES];
  int64_t offset, span; /* in elements */
} placement;

static int64_t plain_size(json_object *size, const char *name) {
  int64_t value = pm_pt2_integer(size, "as_int");
  if (value < 0) pm_raise(PM_ERROR_FORMAT, "the archive is damaged: '%s' has a negative size, stride or offset", name);
  return value;
}

static placement read_placement(pm_index_pool *pool, json_object *meta, const char *name) {
  pm_pt2_require_strided(pm_pt2_integer(meta, "layout"));
  placement place = {pm_pt2_dtype(pm_pt2_integer(meta, "dtype")), .span = 1};
  json_object *sizes = pm_pt2_member(meta, "sizes", json_type_array);
  int64_t elements = 1;
  for (int axis = 0; axis < pm_pt2_length(sizes); axis++) {
    int64_t extent = plain_size(pm_pt2_item(sizes, axis), name);
    pm_tuple_push(&place.shape, pm_index_constant(pool, extent));
    place.strides[axis] = plain_size(pm_pt2_item(pm_pt2_find(meta, "strides"), axis), name);
    place.span = pm_checked_add(place.span, pm_checked_mul(extent - 1, place.strides[axis]));
    elements = pm_checked_mul(elements, extent);
  }
  pm_shape_check_limit(&place.shape);
  place.offset = elements ? plain_size(pm_pt2_find(meta, "storage_offset"), name) : 0;
  if (elements == 0) place.span = 0;
  return place;
}

/* The constant is the elements as they lie in the file. Where that is not row-major, the tensor is a view of it. */
static void build_tensor(pm_pt2_archive *archive, pm_pt2_weight *weight, const placement *place, const void *data) {
  pm_index_pool *pool = archive->graph->pool;
  pm_tuple stored = place->shape;
  pm_aten_view view = {.kind = PM_VIEW_RESHAPE, .shape = place->shape};
  int order[PM_MAX_AXES];
  bool dense = pm_aten_dense_order(&place->shape, place->strides, order), row_major = dense;
  for (int axis = 0, last = -1; axis < stored.rank; axis++) {
    if (pm_index_is(stored.at[order[axis]], 1)) continue;
    row_major = row_major && order[axis] > last;
    last = order[axis];
  }
  row_major = row_major || place->span == 0;
  if (!row_major && dense) {
    view.kind = PM_VIEW_PERMUTE;
    for (int axis = 0; axis < stored.rank; axis++) {
      stored.at[axis] = place->shape.at[order[axis]];
      view.order[order[axis]] = axis;
    }
  } else if (!row_major) {
    view.kind = PM_VIEW_MAP;
    view.coords = (pm_tuple){1, {pm_index_constant(pool, 0)}};
    for (int axis = 0; axis < stored.rank; axis++) {
      const pm_index *step = pm_index_scale(pm_index_coord(axis, stored.at[axis]), place->strides[axis]);
      view.coords.at[0] = pm_index_add(view.coords.at[0], step);
    }
    stored = pm_shape_of(pool, 1, &place->span);
  }
  weight->constant = pm_build_constant(weight->method->body, place->dtype, stored, data);
  weight->tensor = pm_aten_tensor_create(archive->scratch, weight->constant);
  if (!row_major) weight->tensor = pm_aten_tensor_view(weight->tensor, &view);
}

/* An exporter can swap a buffer of zeros for one zero, expanded, once it has traced the model. The strides then differ
 * from the traced ones, which tells this from a tensor that the model itself expanded. */
static bool stands_for_zeros(const placement *place, const uint8_t *data, json_object *meta, json_object *traced) {
  static const uint8_t zero[16];
  return place->span == 1 && memcmp(data, zero, pm_dtype_size(place->dtype)) == 0 && traced &&
         !json_object_equal(pm_pt2_find(meta, "strides"), pm_pt2_find(traced, "strides"));
}

static void build_zeros(pm_pt2_archive *archive, pm_pt2_weight *weight, const placement *place) {
  size_t bytes = pm_checked_bytes((uint64_t)pm_shape_count(&place->shape, NULL), pm_dtype_size(place->dtype));
  const void *zeros = pm_zeros_allocate(archive->graph->arena, bytes);
  weight->constant = pm_build_constant(weight->method->body, place->dtype, place->shape, zeros);
  weight->tensor = pm_aten_tensor_create(archive->scratch, weight->constant);
}

static pm_pt2_weight *read_weight(pm_pt2_program *program, const char *name, const char *path, json_object *meta,
                                  json_object *traced) {
  pm_pt2_archive *archive = program->archive;
  placement place = read_placement(archive->graph->pool, meta, name);
  int64_t element = (int64_t)pm_dtype_size(place.dtype);
  pm_bytes storage = pm_zip_read(archive->zip, path, (size_t)element, archive->graph->arena);
  pm_pt2_weight *weight = PM_NEW(archive->scratch, pm_pt2_weight);
  *weight = (pm_pt2_weight){.method = program->method, .path = path};
  weight->first_byte = pm_checked_mul(place.offset, element);
  weight->end_byte = pm_checked_add(weight->first_byte, pm_checked_mul(place.span, element));
  if (storage.size == 0 && place.span > 0) {
    pm_raise(PM_ERROR_FORMAT,
             "'%s' has no data, as a tensor on the meta device has none. Load the weights and export again", name);
  }
  if ((uint64_t)weight->end_byte > storage.size) {
    pm_raise(PM_ERROR_FORMAT, "the archive is damaged: '%s' needs %lld bytes of '%s', which has %zu", name,
             (long long)weight->end_byte, path, storage.size);
  }
  const uint8_t *data = storage.data + weight->first_byte;
  weight->is_zeros = stands_for_zeros(&place, data, meta, traced);
  if (weight->is_zeros) {
    build_zeros(archive, weight, &place);
  } else {
    build_tensor(archive, weight, &place, data);
  }
  PM_PUSH(archive->scratch, &archive->weights, weight);
  return weight;
}

static const char *layout_key(pm_arena *arena, const char *path, json_object *meta) {
  static const char *const members[] = {"dtype", "sizes", "strides", "storage_offset"};
  pm_text key = {.arena = arena};
  pm_text_printf(&key, "%s", path);
  for (int i = 0; i < PM_COUNT_OF(members); i++) {
    pm_text_printf(&key, " %s", json_object_to_json_string(pm_pt2_find(meta, members[i])));
  }
  return pm_text_string(&key);
}

pm_aten_tensor *pm_pt2_load_weight(pm_pt2_program *program, const char *name, json_object *traced) {
  pm_pt2_archive *archive = program->archive;
  pm_pt2_weight *weight = pm_table_find(&program->weights_by_name, name, strlen(name));
  if (weight) return weight->tensor;
  pm_raise_if_cancelled(archive->cancel);
  bool is_weight = pm_pt2_find(program->weight_config, name) != NULL;
  json_object *entry =
      pm_pt2_member(is_weight ? program->weight_config : program->constant_config, name, json_type_object);
  if (json_object_get_boolean(pm_pt2_find(entry, "use_pickle"))) {
    pm_raise(PM_ERROR_UNSUPPORTED,
             "'%s' is pickled, as tensor subclasses are, and Pumice never unpickles. Save the result of "
             "program.run_decompositions(), which turns subclasses into plain tensors",
             name);
  }
  json_object *meta = pm_pt2_member(entry, "tensor_meta", json_type_object);
  const char *path = pm_format(archive->scratch, "%sdata/%s/%s", archive->root, is_weight ? "weights" : "constants",
                               pm_pt2_string(entry, "path_name"));
  const char *key = layout_key(archive->scratch, path, meta);
  void **slot = pm_table_slot(&program->weights_by_layout, key, strlen(key));
  if (!*slot) *slot = read_weight(program, name, path, meta, traced);
  weight = *slot;
  *pm_table_slot(&program->weights_by_name, name, strlen(name)) = weight;
  /* Each program numbers its unnamed constants by itself, so those names say nothing about sharing. */
  if (strncmp(name, "lifted_tensor", strlen("lifted_tensor")) == 0) {
    name = pm_format(archive->scratch, "%s.%s", program->method->name, name);
  }
  PM_PUSH(archive->scratch, &weight->names, name);
  return weight->tensor;
}

/* ---- State ---- */

static void require_no_overlap(const pm_table *files, const pm_pt2_weight *written) {
  const pm_pt2_weight *other = pm_table_find(files, written->path, strlen(written->path));
  for (; other; other = other->next_in_file) {
    if (other != written && other->first_byte < written->end_byte && written->first_byte < other->end_byte &&
        other->method == written->method) {
      pm_raise(PM_ERROR_UNSUPPORTED, "the model writes to '%s', which overlaps '%s' in memory; clone one of them",
               written->names.items[0], other->names.items[0]);
    }
  }
}

static const int *find_state(const pm_table *numbers, const pm_pt2_weight *weight) {
  for (int i = 0; i < weight->names.count; i++) {
    const int *number = pm_table_find(numbers, weight->names.items[i], strlen(weight->names.items[i]));
    if (number) return number;
  }
  return NULL;
}

static void add_state(pm_graph *graph, pm_table *numbers, const pm_pt2_weight *weight) {
  pm_limit("the model", graph->states.count + 1, PM_MOST_ARGUMENTS, "states");
  int *number = pm_arena_copy(numbers->arena, &graph->states.count, sizeof *number);
  for (int i = 0; i < weight->names.count; i++) {
    *pm_table_slot(numbers, weight->names.items[i], strlen(weight->names.items[i])) = number;
  }
  const pm_node *constant = weight->constant;
  const char *name = pm_string_copy(graph->arena, weight->names.items[0]);
  const void *initial = weight->is_zeros ? NULL : constant->as.data;
  PM_PUSH(graph->arena, &graph->states, ((pm_state){name, constant->dtype, constant->shape, initial}));
}

static void connect_state(pm_graph *graph, const pm_pt2_weight *weight, int number) {
  const pm_state *state = &graph->states.items[number];
  pm_node *node = weight->constant;
  if (node->dtype != state->dtype || !pm_tuple_equal(&node->shape, &state->shape)) {
    pm_raise(PM_ERROR_UNSUPPORTED, "programs share the state '%s' by name, and give it different types", state->name);
  }
  node->primitive = PM_STATE;
  memset(&node->as, 0, sizeof node->as);
  node->as.number = number;
  if (!pm_aten_was_written(weight->tensor)) return;
  pm_limit("a method", weight->method->destinations.count + 1, PM_MOST_ARGUMENTS, "results");
  PM_PUSH(graph->arena, &weight->method->body->results, weight->tensor->base->node);
  PM_PUSH(graph->arena, &weight->method->destinations, ((pm_destination){PM_TO_STATE, number, state->name}));
}

void pm_pt2_make_states(pm_pt2_archive *archive) {
  pm_table numbers = {.arena = archive->scratch}, files = {.arena = archive->scratch};
  for (int i = archive->weights.count - 1; i >= 0; i--) {
    pm_pt2_weight *weight = archive->weights.items[i];
    void **first = pm_table_slot(&files, weight->path, strlen(weight->path));
    weight->next_in_file = *first;
    *first = weight;
  }
  for (int i = 0; i < archive->weights.count; i++) {
    const pm_pt2_weight *weight = archive->weights.items[i];
    if (!pm_aten_was_written(weight->tensor)) continue;
    require_no_overlap(&files, weight);
    if (!find_state(&numbers, weight)) add_state(archive->graph, &numbers, weight);
  }
  for (int i = 0; i < archive->weights.count; i++) {
    const pm_pt2_weight *weight = archive->weights.items[i];
    const int *number = find_state(&numbers, weight);
    if (!number) continue;
    if (pm_aten_was_repacked(archive->aten, weight->constant)) {
      pm_raise(PM_ERROR_UNSUPPORTED, "the model writes to '%s', which it also reads as packed 4-bit weights",
               weight->names.items[0]);
    }
    connect_state(archive->graph, weight, *number);
  }
}
