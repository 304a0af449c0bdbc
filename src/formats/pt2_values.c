/* The named values that pass between a graph's nodes, and the arguments that refer to them. */
#include <math.h>
#include <string.h>

#include "formats/pt2_program.h"

typedef struct binding {
  pm_aten_value value;
  bool checked, doubted, misrecorded;
} binding;

pm_pt2_scope pm_pt2_open_scope(pm_pt2_program *program, json_object *graph) {
  return (pm_pt2_scope){program, graph, {.arena = program->archive->scratch}};
}

static _Noreturn void raise_mismatch(pm_arena *arena, const char *name, const pm_node *node, json_object *meta) {
  pm_text recorded = {.arena = arena}, inferred = {.arena = arena};
  json_object *sizes = pm_pt2_find(meta, "sizes");
  for (int axis = 0; axis < pm_pt2_length(sizes); axis++) {
    int64_t extent = -1;
    (void)pm_pt2_example_size(pm_pt2_item(sizes, axis), &extent);
    pm_text_printf(&recorded, "%s%lld", axis ? ", " : "", (long long)extent);
  }
  for (int axis = 0; axis < node->shape.rank; axis++) {
    pm_text_printf(&inferred, "%s%lld", axis ? ", " : "", (long long)pm_index_example(node->shape.at[axis]));
  }
  pm_raise(PM_ERROR_FORMAT, "the archive records '%s' as %s[%s], and it works out as %s[%s]", name,
           pm_dtype_name(pm_pt2_dtype(pm_pt2_integer(meta, "dtype"))), pm_text_string(&recorded),
           pm_dtype_name(node->dtype), pm_text_string(&inferred));
}

/* Compares the inferred type with the recorded one, and takes over the recorded layout if the shapes agree. */
static void check_tensor(const pm_pt2_scope *scope, const char *name, binding *bound) {
  json_object *meta = pm_pt2_member(pm_pt2_find(scope->graph, "tensor_values"), name, json_type_object);
  json_object *sizes = pm_pt2_find(meta, "sizes"), *strides = pm_pt2_find(meta, "strides");
  pm_pt2_require_strided(pm_pt2_integer(meta, "layout"));
  const pm_node *node = bound->value.tensor->node;
  bool same = node->shape.rank == pm_pt2_length(sizes);
  pm_aten_layout layout = {0};
  layout.known = pm_pt2_example_size(pm_pt2_find(meta, "storage_offset"), &layout.offset);
  if (layout.offset < 0) pm_raise(PM_ERROR_FORMAT, "the archive is damaged: '%s' has a negative offset", name);
  for (int axis = 0; same && axis < node->shape.rank; axis++) {
    int64_t extent;
    pm_pt2_learn_symbol(scope->program, pm_pt2_item(sizes, axis), pm_aten_of_size(node->shape.at[axis]));
    same = pm_index_depends_on_data(node->shape.at[axis]) || !pm_pt2_example_size(pm_pt2_item(sizes, axis), &extent) ||
           extent == pm_index_example(node->shape.at[axis]);
    layout.known = pm_pt2_example_size(pm_pt2_item(strides, axis), &layout.strides[axis]) && layout.known;
  }
  bound->misrecorded = !same || node->dtype != pm_pt2_dtype(pm_pt2_integer(meta, "dtype"));
  if (bound->misrecorded && !bound->doubted) raise_mismatch(scope->values.arena, name, node, meta);
  if (same) bound->value.tensor->layout = layout;
}

pm_aten_value pm_pt2_lookup(pm_pt2_scope *scope, const char *name) {
  binding *found = pm_table_find(&scope->values, name, strlen(name));
  if (!found) pm_raise(PM_ERROR_FORMAT, "the archive is damaged: '%s' is used before it is made", name);
  if (found->value.kind == PM_ATEN_NONE && pm_pt2_find(pm_pt2_find(scope->graph, "tensor_values"), name)) {
    pm_raise(PM_ERROR_UNSUPPORTED, "the model uses '%s', a result that serves only gradients and is not computed",
             name);
  }
  if (!found->checked && found->value.tensor) check_tensor(scope, name, found);
  found->checked = true;
  if (found->misrecorded) scope->program->doubts_records = true;
  return found->value;
}

const char *pm_pt2_value_name(json_object *argument) {
  pm_pt2_union tagged = pm_pt2_open_union(argument);
  if (strcmp(tagged.tag, "as_tensor") == 0) return pm_pt2_string(tagged.value, "name");
  return pm_pt2_find(tagged.value, "as_name") ? pm_pt2_string(tagged.value, "as_name") : NULL;
}

static void bind_name(pm_pt2_scope *scope, const char *name, pm_aten_value value, pm_pt2_check check) {
  binding bound = {value, .doubted = check == PM_PT2_DOUBTED || scope->program->doubts_records};
  *pm_table_slot(&scope->values, name, strlen(name)) = pm_arena_copy(scope->values.arena, &bound, sizeof bound);
  if (check != PM_PT2_WHEN_USED) (void)pm_pt2_lookup(scope, name);
  json_object *size = pm_pt2_find(pm_pt2_find(scope->graph, "sym_int_values"), name);
  if (size && value.kind == PM_ATEN_INT) pm_pt2_learn_symbol(scope->program, size, value);
}

void pm_pt2_require_list(pm_aten_value value, int count) {
  if (value.kind != PM_ATEN_LIST || value.count != count) {
    pm_raise(PM_ERROR_FORMAT, "the archive records %d values where there are %d", count,
             value.kind == PM_ATEN_LIST ? value.count : 1);
  }
}

void pm_pt2_bind_checking(pm_pt2_scope *scope, json_object *argument, pm_aten_value value, pm_pt2_check check) {
  json_object *tensors = pm_pt2_find(argument, "as_tensors");
  if (tensors) pm_pt2_require_list(value, pm_pt2_length(tensors));
  for (int i = 0; i < pm_pt2_length(tensors); i++) {
    bind_name(scope, pm_pt2_string(pm_pt2_item(tensors, i), "name"), value.items[i], check);
  }
  const char *name = pm_pt2_value_name(argument);
  if (name) bind_name(scope, name, value, check);
}

void pm_pt2_bind(pm_pt2_scope *scope, json_object *argument, pm_aten_value value) {
  pm_pt2_bind_checking(scope, argument, value, PM_PT2_NOW);
}

static double float_of(json_object *value) {
  if (json_object_is_type(value, json_type_int)) return json_object_get_double(value);
  if (!json_object_is_type(value, json_type_string))
    return json_object_get_double(pm_pt2_expect(value, json_type_double));
  const char *text = json_object_get_string(value);
  if (strcmp(text, "NaN") == 0) return NAN;
  if (strcmp(text + (*text == '-'), "Infinity") != 0) pm_raise(PM_ERROR_FORMAT, "'%s' is no number", text);
  return *text == '-' ? -INFINITY : INFINITY;
}

static int64_t integer_of(json_object *value) { return json_object_get_int64(pm_pt2_expect(value, json_type_int)); }

static pm_aten_value string_value(const char *string) {
  return (pm_aten_value){.kind = PM_ATEN_STRING, .string = string};
}

static pm_aten_value tagged_value(pm_pt2_scope *scope, const char *tag, json_object *value);

/* A list's tag is that of its items, with an s. */
static pm_aten_value list_value(pm_pt2_scope *scope, const char *tag, json_object *list) {
  const char *item_tag = pm_format(scope->values.arena, "%.*s", (int)strlen(tag) - 1, tag);
  pm_aten_value *items = PM_NEW_ARRAY(scope->values.arena, pm_aten_value, pm_pt2_length(list));
  for (int i = 0; i < pm_pt2_length(list); i++) items[i] = tagged_value(scope, item_tag, pm_pt2_item(list, i));
  return pm_aten_of_list(items, pm_pt2_length(list));
}

static pm_aten_value tagged_value(pm_pt2_scope *scope, const char *tag, json_object *value) {
  static const char *const formats[] = {"unknown", "contiguous", "channels_last", "channels_last_3d", "preserve"};
  const pm_aten *aten = scope->program->archive->aten;
  if (strcmp(tag, "as_tensor") == 0) return pm_pt2_lookup(scope, pm_pt2_string(value, "name"));
  if (strcmp(tag, "as_int") == 0) return pm_aten_of_int(aten, integer_of(value));
  if (strcmp(tag, "as_none") == 0) return (pm_aten_value){0};
  if (strcmp(tag, "as_float") == 0) return pm_aten_of_float(float_of(value));
  if (strcmp(tag, "as_bool") == 0)
    return pm_aten_of_bool(aten, json_object_get_boolean(pm_pt2_expect(value, json_type_boolean)));
  if (strcmp(tag, "as_string") == 0)
    return string_value(json_object_get_string(pm_pt2_expect(value, json_type_string)));
  if (strcmp(tag, "as_name") == 0)
    return pm_pt2_lookup(scope, json_object_get_string(pm_pt2_expect(value, json_type_string)));
  if (strcmp(tag, "as_device") == 0) return string_value(pm_pt2_string(value, "type"));
  if (strcmp(tag, "as_scalar_type") == 0) return (pm_aten_value){PM_ATEN_DTYPE, pm_pt2_dtype(integer_of(value))};
  if (strcmp(tag, "as_memory_format") == 0) {
    int64_t code = integer_of(value);
    return string_value(formats[code > 0 && code < PM_COUNT_OF(formats) ? code : 0]);
  }
  if (strcmp(tag, "as_layout") == 0) {
    pm_pt2_require_strided(integer_of(value));
    return string_value("strided");
  }
  if (json_object_is_type(value, json_type_array)) return list_value(scope, tag, value);
  if (strncmp(tag, "as_sym_", strlen("as_sym_")) == 0 || strcmp(tag, "as_optional_tensor") == 0)
    return pm_pt2_value(scope, value);
  pm_raise(PM_ERROR_UNSUPPORTED, "an argument of the kind '%s' is not supported", tag);
}

pm_aten_value pm_pt2_value(pm_pt2_scope *scope, json_object *argument) {
  pm_pt2_union tagged = pm_pt2_open_union(argument);
  return tagged_value(scope, tagged.tag, tagged.value);
}
