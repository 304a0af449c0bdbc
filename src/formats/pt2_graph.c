/* A graph's nodes, handed one by one to the op table, and the values that pass between them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "formats/pt2_program.h"

#define SET_GRAD "higher_order.wrap_with_set_grad_enabled"
#define AUTOCAST "higher_order.wrap_with_autocast"
#define COND "higher_order.cond"

/* ---- Origins ---- */

static const char *op_of(json_object *node) {
  static const char prefix[] = "torch.ops.";
  const char *target = pm_pt2_string(node, "target");
  return strncmp(target, prefix, sizeof prefix - 1) == 0 ? target + sizeof prefix - 1 : target;
}

static const char *metadata_of(json_object *node, const char *key) {
  json_object *metadata = pm_pt2_find(node, "metadata");
  return pm_pt2_find(metadata, key) ? pm_pt2_string(metadata, key) : "";
}

/* The innermost frame of the stack trace that is outside PyTorch, or else the innermost. */
static const char *source_of(pm_arena *arena, json_object *node) {
  static const char opening[] = "File \"", middle[] = "\", line ";
  const char *source = "";
  bool outside_torch = false;
  for (const char *at = strstr(metadata_of(node, "stack_trace"), opening); at; at = strstr(at, opening)) {
    at += sizeof opening - 1;
    const char *end = strstr(at, middle);
    if (!end) break;
    const char *path = pm_format(arena, "%.*s", (int)(end - at), at), *name = path;
    bool internal = strstr(path, "/torch/") || strstr(path, "\\torch\\") || strstr(path, "<eval_with_key>");
    if (internal && outside_torch) continue;
    while (strpbrk(name, "/\\")) name = strpbrk(name, "/\\") + 1;
    source = pm_format(arena, "%s:%ld", name, strtol(end + sizeof middle - 1, NULL, 10));
    outside_torch = !internal;
  }
  return source;
}

/* The stack reads "key,path,class;key,path,class". */
static const char *module_of(pm_arena *arena, json_object *node) {
  const char *stack = metadata_of(node, "nn_module_stack"), *last = strrchr(stack, ';');
  const char *path = strchr(last ? last : stack, ',');
  return path ? pm_format(arena, "%.*s", (int)strcspn(path + 1, ","), path + 1) : "";
}

static const char *name_of(json_object *node) {
  if (pm_pt2_find(node, "name")) return pm_pt2_string(node, "name");
  json_object *outputs = pm_pt2_find(node, "outputs");
  const char *name = pm_pt2_length(outputs) ? pm_pt2_value_name(pm_pt2_item(outputs, 0)) : NULL;
  return name ? name : "";
}

/* ---- Ops that can't be lowered ---- */

typedef struct missing_op {
  const char *op, *source;
  int count;
} missing_op;
typedef PM_LIST(missing_op) missing_list;

static json_object *argument_at(json_object *node, int position) {
  return pm_pt2_member(pm_pt2_item(pm_pt2_find(node, "inputs"), position), "arg", json_type_object);
}

static json_object *subgraph_of(json_object *argument) {
  return pm_pt2_member(pm_pt2_member(argument, "as_graph", json_type_object), "graph", json_type_object);
}

static void note_missing(pm_arena *arena, missing_list *missing, json_object *node) {
  int place = 0;
  while (place < missing->count && strcmp(missing->items[place].op, op_of(node)) != 0) place++;
  if (place == missing->count) PM_PUSH(arena, missing, ((missing_op){op_of(node), ""}));
  missing->items[place].count++;
  if (!*missing->items[place].source) missing->items[place].source = source_of(arena, node);
}

static void find_missing(pm_pt2_archive *archive, json_object *graph, missing_list *missing) {
  json_object *nodes = pm_pt2_member(graph, "nodes", json_type_array);
  for (int i = 0; i < pm_pt2_length(nodes); i++) {
    json_object *node = pm_pt2_item(nodes, i);
    const char *op = op_of(node);
    bool structural = strcmp(op, SET_GRAD) == 0 || strcmp(op, AUTOCAST) == 0 || strcmp(op, COND) == 0;
    if (!structural && !pm_aten_supports(archive->aten, op)) note_missing(archive->scratch, missing, node);
    for (int position = 0; position < pm_pt2_length(pm_pt2_find(node, "inputs")); position++) {
      json_object *argument = argument_at(node, position);
      if (pm_pt2_find(argument, "as_graph")) find_missing(archive, subgraph_of(argument), missing);
    }
  }
}

void pm_pt2_check_ops(pm_pt2_archive *archive, const pm_pt2_program *programs, int count) {
  missing_list missing = {0};
  for (int i = 0; i < count; i++) {
    json_object *module = pm_pt2_member(programs[i].document, "graph_module", json_type_object);
    find_missing(archive, pm_pt2_member(module, "graph", json_type_object), &missing);
  }
  if (missing.count == 0) return;
  pm_text list = {.arena = archive->scratch};
  for (int i = 0; i < missing.count; i++) {
    const missing_op *item = &missing.items[i];
    pm_text_printf(&list, "\n  %s: %d %s", item->op, item->count, item->count == 1 ? "call" : "calls");
    if (*item->source) pm_text_printf(&list, ", %s %s", item->count == 1 ? "at" : "first at", item->source);
  }
  pm_raise(PM_ERROR_UNSUPPORTED, "the model uses %d unsupported %s:%s", missing.count,
           missing.count == 1 ? "op" : "ops", pm_text_string(&list));
}

/* ---- Values ---- */

typedef struct binding {
  pm_aten_value value;
  bool checked;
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

/* Compares the inferred type with the recorded one, and takes over the recorded layout. */
static void check_tensor(const pm_pt2_scope *scope, const char *name, pm_aten_tensor *tensor) {
  json_object *meta = pm_pt2_member(pm_pt2_find(scope->graph, "tensor_values"), name, json_type_object);
  json_object *sizes = pm_pt2_find(meta, "sizes"), *strides = pm_pt2_find(meta, "strides");
  pm_pt2_require_strided(pm_pt2_integer(meta, "layout"));
  const pm_node *node = tensor->node;
  bool same = node->dtype == pm_pt2_dtype(pm_pt2_integer(meta, "dtype")) && node->shape.rank == pm_pt2_length(sizes);
  pm_aten_layout layout = {0};
  layout.known = pm_pt2_example_size(pm_pt2_find(meta, "storage_offset"), &layout.offset);
  for (int axis = 0; same && axis < node->shape.rank; axis++) {
    int64_t extent;
    same = !pm_pt2_example_size(pm_pt2_item(sizes, axis), &extent) || extent == pm_index_example(node->shape.at[axis]);
    layout.known = pm_pt2_example_size(pm_pt2_item(strides, axis), &layout.strides[axis]) && layout.known;
  }
  if (!same) raise_mismatch(scope->values.arena, name, node, meta);
  tensor->layout = layout;
}

pm_aten_value pm_pt2_lookup(pm_pt2_scope *scope, const char *name) {
  binding *found = pm_table_find(&scope->values, name, strlen(name));
  if (!found) pm_raise(PM_ERROR_FORMAT, "the archive is damaged: '%s' is used before it is made", name);
  if (found->value.kind == PM_ATEN_NONE && pm_pt2_find(pm_pt2_find(scope->graph, "tensor_values"), name)) {
    pm_raise(PM_ERROR_UNSUPPORTED, "the model uses '%s', a result that serves only gradients and is not computed",
             name);
  }
  if (!found->checked && found->value.tensor) check_tensor(scope, name, found->value.tensor);
  found->checked = true;
  return found->value;
}

const char *pm_pt2_value_name(json_object *argument) {
  pm_pt2_union tagged = pm_pt2_open_union(argument);
  if (strcmp(tagged.tag, "as_tensor") == 0) return pm_pt2_string(tagged.value, "name");
  return pm_pt2_find(tagged.value, "as_name") ? pm_pt2_string(tagged.value, "as_name") : NULL;
}

static void bind_name(pm_pt2_scope *scope, const char *name, pm_aten_value value, bool check_now) {
  *pm_table_slot(&scope->values, name, strlen(name)) =
      pm_arena_copy(scope->values.arena, &(binding){value}, sizeof(binding));
  if (check_now) (void)pm_pt2_lookup(scope, name);
}

static void require_list(pm_aten_value value, int count) {
  if (value.kind != PM_ATEN_LIST || value.count != count) {
    pm_raise(PM_ERROR_FORMAT, "the archive records %d values where there are %d", count,
             value.kind == PM_ATEN_LIST ? value.count : 1);
  }
}

static void bind(pm_pt2_scope *scope, json_object *argument, pm_aten_value value, bool check_now) {
  json_object *tensors = pm_pt2_find(argument, "as_tensors");
  if (tensors) require_list(value, pm_pt2_length(tensors));
  for (int i = 0; i < pm_pt2_length(tensors); i++) {
    bind_name(scope, pm_pt2_string(pm_pt2_item(tensors, i), "name"), value.items[i], check_now);
  }
  const char *name = pm_pt2_value_name(argument);
  if (name) bind_name(scope, name, value, check_now);
}

void pm_pt2_bind(pm_pt2_scope *scope, json_object *argument, pm_aten_value value) {
  bind(scope, argument, value, true);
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

/* ---- Nodes ---- */

typedef struct lowering {
  pm_pt2_scope *scope;
  json_object *node;
} lowering;

static pm_aten_value run_subgraph(pm_pt2_program *program, json_object *argument, pm_aten_value operands) {
  pm_pt2_scope scope = pm_pt2_open_scope(program, subgraph_of(argument));
  json_object *inputs = pm_pt2_find(scope.graph, "inputs");
  require_list(operands, pm_pt2_length(inputs));
  for (int i = 0; i < operands.count; i++) pm_pt2_bind(&scope, pm_pt2_item(inputs, i), operands.items[i]);
  pm_pt2_lower_nodes(&scope);
  json_object *outputs = pm_pt2_find(scope.graph, "outputs");
  pm_aten_value *results = PM_NEW_ARRAY(scope.values.arena, pm_aten_value, pm_pt2_length(outputs));
  for (int i = 0; i < pm_pt2_length(outputs); i++) results[i] = pm_pt2_value(&scope, pm_pt2_item(outputs, i));
  return pm_aten_of_list(results, pm_pt2_length(outputs));
}

/* The subgraph at `position`, on the arguments after it. */
static pm_aten_value inline_subgraph(const lowering *l, int position) {
  json_object *graph = argument_at(l->node, position);
  int count = pm_pt2_length(pm_pt2_find(l->node, "inputs")) - position - 1;
  pm_aten_value *operands = PM_NEW_ARRAY(l->scope->values.arena, pm_aten_value, count);
  for (int i = 0; i < count; i++) operands[i] = pm_pt2_value(l->scope, argument_at(l->node, position + 1 + i));
  return run_subgraph(l->scope->program, graph, pm_aten_of_list(operands, count));
}

static pm_aten_value lower_branch(void *user, bool which, pm_aten_value operands) {
  const lowering *l = user;
  return run_subgraph(l->scope->program, argument_at(l->node, which ? 1 : 2), operands);
}

static pm_aten_value lower_cond(lowering *l) {
  pm_aten_value predicate = pm_pt2_value(l->scope, argument_at(l->node, 0));
  pm_aten_value operands = pm_pt2_value(l->scope, argument_at(l->node, 3));
  require_list(operands, operands.count);
  return pm_aten_cond(l->scope->program->archive->aten, predicate, operands, lower_branch, l);
}

/* ---- Autocast ---- */

/* Its casts are not in the graph, but each result's dtype is. These ops may get a narrower one than their operands. */
static bool autocast_narrows(pm_arena *arena, const char *op) {
  pm_string_list stems = pm_split_commas(
      arena,
      "linear, matmul, mm, bmm, mv, addmm, addmv, addbmm, baddbmm, einsum, prelu, scaled_dot_product_attention,"
      "convolution, conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d");
  const char *stem = op + strcspn(op, ".");
  stem += *stem == '.';
  return pm_string_list_has(&stems, pm_format(arena, "%.*s", (int)strcspn(stem, "."), stem));
}

static pm_aten_value autocast_to(pm_aten *aten, pm_aten_value value, pm_dtype dtype) {
  if (value.kind == PM_ATEN_LIST) {
    pm_aten_value *items = PM_NEW_ARRAY(aten->arena, pm_aten_value, value.count);
    for (int i = 0; i < value.count; i++) items[i] = autocast_to(aten, value.items[i], dtype);
    return pm_aten_of_list(items, value.count);
  }
  pm_dtype own = value.kind == PM_ATEN_TENSOR ? pm_aten_dtype_of(value) : dtype;
  if (own == dtype || own == PM_FLOAT64 || !pm_dtype_is_float(own)) return value;
  return pm_aten_of_node(aten, pm_aten_node_as(aten, value, dtype));
}

/* Casts the operands to the recorded dtype of the first result, where autocast did. */
static void autocast_arguments(const lowering *l, pm_aten_argument *arguments, int count) {
  json_object *outputs = pm_pt2_find(l->node, "outputs");
  const char *name = pm_pt2_length(outputs) ? pm_pt2_value_name(pm_pt2_item(outputs, 0)) : NULL;
  json_object *meta = name ? pm_pt2_find(pm_pt2_find(l->scope->graph, "tensor_values"), name) : NULL;
  if (!meta) return;
  pm_dtype dtype = pm_pt2_dtype(pm_pt2_integer(meta, "dtype"));
  bool casts =
      dtype == PM_FLOAT32 || (pm_dtype_is_float(dtype) && autocast_narrows(l->scope->values.arena, op_of(l->node)));
  for (int i = 0; casts && i < count; i++) {
    arguments[i].value = autocast_to(l->scope->program->archive->aten, arguments[i].value, dtype);
  }
}

static pm_aten_value lower_autocast(const lowering *l) {
  bool outer = l->scope->program->autocasts;
  l->scope->program->autocasts = outer || json_object_get_boolean(pm_pt2_find(argument_at(l->node, 2), "as_bool"));
  pm_aten_value results = inline_subgraph(l, 4);
  l->scope->program->autocasts = outer;
  return results;
}

/* ---- Calls ---- */

static pm_aten_value lower_call(lowering *l) {
  const char *op = op_of(l->node);
  if (strcmp(op, COND) == 0) return lower_cond(l);
  if (strcmp(op, SET_GRAD) == 0) return inline_subgraph(l, 1);
  if (strcmp(op, AUTOCAST) == 0) return lower_autocast(l);
  json_object *inputs = pm_pt2_find(l->node, "inputs");
  pm_aten_argument *arguments = PM_NEW_ARRAY(l->scope->values.arena, pm_aten_argument, pm_pt2_length(inputs));
  for (int i = 0; i < pm_pt2_length(inputs); i++) {
    arguments[i].name = pm_pt2_string(pm_pt2_item(inputs, i), "name");
    arguments[i].value = pm_pt2_value(l->scope, argument_at(l->node, i));
  }
  if (l->scope->program->autocasts) autocast_arguments(l, arguments, pm_pt2_length(inputs));
  return pm_aten_apply(l->scope->program->archive->aten, op, arguments, pm_pt2_length(inputs));
}

static void lower_node(void *user) {
  lowering *l = user;
  pm_aten_value result = lower_call(l);
  json_object *outputs = pm_pt2_find(l->node, "outputs");
  int count = pm_pt2_length(outputs);
  if (count == 0) return;
  if (count == 1 && (result.kind != PM_ATEN_LIST || pm_pt2_find(pm_pt2_item(outputs, 0), "as_tensors"))) {
    pm_pt2_bind(l->scope, pm_pt2_item(outputs, 0), result);
    return;
  }
  /* The types of a norm's statistics depend on the device of the export, so later results are checked only if used. */
  require_list(result, count);
  for (int i = 0; i < count; i++) bind(l->scope, pm_pt2_item(outputs, i), result.items[i], i == 0);
}

void pm_pt2_lower_nodes(pm_pt2_scope *scope) {
  pm_pt2_archive *archive = scope->program->archive;
  pm_region *region = archive->aten->region;
  const pm_origin *outer = region->origin;
  json_object *nodes = pm_pt2_find(scope->graph, "nodes");
  for (int i = 0; i < pm_pt2_length(nodes); i++) {
    pm_raise_if_cancelled(archive->cancel);
    json_object *node = pm_pt2_item(nodes, i);
    pm_origin origin = {op_of(node), name_of(node), module_of(archive->scratch, node),
                        source_of(archive->scratch, node)};
    region->origin = pm_graph_add_origin(archive->graph, origin);
    pm_status status = pm_try(lower_node, &(lowering){scope, node});
    if (status != PM_OK) {
      pm_raise_within(status, "%s ('%s'%s%s)", origin.op, origin.name, *origin.source ? " at " : "", origin.source);
    }
  }
  region->origin = outer;
}
