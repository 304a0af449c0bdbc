/* A graph's nodes, handed one by one to the op table. */
#include <stdlib.h>
#include <string.h>

#include "formats/pt2_program.h"

#define SET_GRAD "higher_order.wrap_with_set_grad_enabled"
#define AUTOCAST "higher_order.wrap_with_autocast"
#define COND "higher_order.cond"
#define ASSERT_METADATA "aten._assert_tensor_metadata.default"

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

/* The name of the first result, or "". */
static const char *result_of(json_object *node) {
  json_object *outputs = pm_pt2_find(node, "outputs");
  const char *name = pm_pt2_length(outputs) ? pm_pt2_value_name(pm_pt2_item(outputs, 0)) : NULL;
  return name ? name : "";
}

static const char *name_of(json_object *node) {
  return pm_pt2_find(node, "name") ? pm_pt2_string(node, "name") : result_of(node);
}

/* ---- Ops that can't be lowered ---- */

/* More than PyTorch has, or a message holds. */
enum { MOST_LISTED = 4096 };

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
  if (place == MOST_LISTED) return;
  if (place == missing->count) PM_PUSH(arena, missing, ((missing_op){op_of(node), ""}));
  missing->items[place].count++;
  if (!*missing->items[place].source) missing->items[place].source = source_of(arena, node);
}

/* Layer drop draws a number even in eval mode, and an export keeps the call. One that nothing reads is left out. */
static bool only_draws_numbers(pm_pt2_archive *archive, json_object *node) {
  const char *op = op_of(node);
  bool writes = strstr(op, "out") || strstr(op, "_.");
  return strncmp(op, "aten.rand", strlen("aten.rand")) == 0 && !writes &&
         pm_graph_find_custom_op(archive->graph, op) < 0;
}

static void note_reads(pm_table *read, json_object *argument) {
  json_object *list = pm_pt2_find(argument, "as_tensors");
  if (!list) list = pm_pt2_find(argument, "as_optional_tensors");
  for (int i = 0; i < (list ? pm_pt2_length(list) : 1); i++) {
    json_object *item = list ? pm_pt2_item(list, i) : argument, *tensor = pm_pt2_find(item, "as_tensor");
    const char *name = json_object_get_string(pm_pt2_find(tensor ? tensor : item, "name"));
    if (name) *pm_table_slot(read, name, strlen(name)) = item;
  }
}

/* `read` holds the names of the tensors that the graph reads, and is filled at the first need. */
static bool is_read(json_object *graph, const char *name, pm_table *read) {
  if (read->count == 0) {
    *pm_table_slot(read, "", 0) = graph;
    json_object *nodes = pm_pt2_find(graph, "nodes"), *outputs = pm_pt2_find(graph, "outputs");
    for (int i = 0; i < pm_pt2_length(nodes); i++) {
      json_object *node = pm_pt2_item(nodes, i);
      for (int k = 0; k < pm_pt2_length(pm_pt2_find(node, "inputs")); k++) note_reads(read, argument_at(node, k));
    }
    for (int i = 0; i < pm_pt2_length(outputs); i++) note_reads(read, pm_pt2_item(outputs, i));
  }
  return pm_table_find(read, name, strlen(name));
}

static void find_missing(pm_pt2_archive *archive, json_object *graph, missing_list *missing) {
  json_object *nodes = pm_pt2_member(graph, "nodes", json_type_array);
  pm_table read = {.arena = archive->scratch};
  for (int i = 0; i < pm_pt2_length(nodes); i++) {
    json_object *node = pm_pt2_item(nodes, i);
    const char *op = op_of(node);
    if (strcmp(op, "export.access_subclass_inner_tensor.default") == 0) {
      pm_raise(PM_ERROR_UNSUPPORTED,
               "the weights are tensor subclasses, as torchao's are. Those are pickled, and Pumice "
               "never unpickles. Save the result of program.run_decompositions({}), which has plain tensors");
    }
    if (only_draws_numbers(archive, node) && !is_read(graph, result_of(node), &read)) continue;
    bool structural = strcmp(op, SET_GRAD) == 0 || strcmp(op, AUTOCAST) == 0 || strcmp(op, COND) == 0;
    if (!structural && !pm_aten_supports(archive->aten, op) && pm_graph_find_custom_op(archive->graph, op) < 0)
      note_missing(archive->scratch, missing, node);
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

/* ---- Nodes ---- */

typedef struct lowering {
  pm_pt2_scope *scope;
  json_object *node;
} lowering;

static pm_aten_value run_subgraph(pm_pt2_program *program, json_object *argument, pm_aten_value operands) {
  pm_pt2_scope scope = pm_pt2_open_scope(program, subgraph_of(argument));
  json_object *inputs = pm_pt2_find(scope.graph, "inputs");
  pm_pt2_require_list(operands, pm_pt2_length(inputs));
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
  pm_pt2_require_list(operands, operands.count);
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

static void add_recorded_type(const lowering *l, json_object *tensor, pm_type_list *types) {
  json_object *meta =
      pm_pt2_member(pm_pt2_find(l->scope->graph, "tensor_values"), pm_pt2_string(tensor, "name"), json_type_object);
  if (pm_pt2_has_new_symbol(l->scope->program, meta)) {
    pm_raise(PM_ERROR_UNSUPPORTED, "the sizes of a custom op's results can't depend on its arguments' values");
  }
  pm_type type = {pm_pt2_dtype(pm_pt2_integer(meta, "dtype")), pm_pt2_shape(l->scope->program, meta)};
  if (type.shape.rank > PM_MAX_RANK) pm_raise(PM_ERROR_UNSUPPORTED, "a result has a rank over %d", PM_MAX_RANK);
  PM_PUSH(l->scope->values.arena, types, type);
}

/* The results of a custom op have the types that the archive records. */
static pm_type_list recorded_types(const lowering *l) {
  json_object *outputs = pm_pt2_find(l->node, "outputs");
  pm_type_list types = {0};
  for (int i = 0; i < pm_pt2_length(outputs); i++) {
    json_object *tensor = pm_pt2_find(pm_pt2_item(outputs, i), "as_tensor");
    json_object *list = pm_pt2_length(outputs) == 1 ? pm_pt2_find(pm_pt2_item(outputs, i), "as_tensors") : NULL;
    if (!tensor && !list)
      pm_raise(PM_ERROR_UNSUPPORTED, "a custom op must return tensors, and change none of its arguments");
    if (tensor) add_recorded_type(l, tensor, &types);
    for (int k = 0; k < pm_pt2_length(list); k++) add_recorded_type(l, pm_pt2_item(list, k), &types);
  }
  if (!types.count) pm_raise(PM_ERROR_UNSUPPORTED, "a custom op must return tensors, and change none of its arguments");
  return types;
}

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
  /* An export asserts the recorded type before each conversion. */
  if (l->scope->program->doubts_records && strcmp(op, ASSERT_METADATA) == 0) return (pm_aten_value){0};
  if (l->scope->program->autocasts) autocast_arguments(l, arguments, pm_pt2_length(inputs));
  pm_pt2_archive *archive = l->scope->program->archive;
  int custom = pm_graph_find_custom_op(archive->graph, op);
  if (custom < 0) return pm_aten_apply(archive->aten, op, arguments, pm_pt2_length(inputs));
  pm_aten_value results = pm_aten_custom(archive->aten, custom, arguments, pm_pt2_length(inputs), recorded_types(l));
  bool is_one_tensor = results.count == 1 && pm_pt2_find(pm_pt2_item(pm_pt2_find(l->node, "outputs"), 0), "as_tensor");
  return is_one_tensor ? results.items[0] : results;
}

/* PyTorch records unique's positions and counts in the dtype of its elements. Older releases, such as 2.11, also record
 * bincount's weighted sums as int64, and an LSTM's last states with one more axis. Eager PyTorch does none of that. */
static bool may_be_misrecorded(const char *op, int result) {
  if (strcmp(op, "aten.bincount.default") == 0) return true;
  return result > 0 && (strcmp(op, "aten.lstm.input") == 0 || strstr(op, "aten.unique") || strstr(op, "aten._unique"));
}

static void bind_result(const lowering *l, int number, pm_aten_value value) {
  /* The types of a norm's statistics depend on the device of the export, so later results are checked only if used. */
  pm_pt2_check check = number == 0 ? PM_PT2_NOW : PM_PT2_WHEN_USED;
  if (may_be_misrecorded(op_of(l->node), number)) check = PM_PT2_DOUBTED;
  pm_pt2_bind_checking(l->scope, pm_pt2_item(pm_pt2_find(l->node, "outputs"), number), value, check);
}

static void lower_node(void *user) {
  lowering *l = user;
  pm_aten_value result = lower_call(l);
  json_object *outputs = pm_pt2_find(l->node, "outputs");
  int count = pm_pt2_length(outputs);
  if (count == 0) return;
  if (count == 1 && (result.kind != PM_ATEN_LIST || pm_pt2_find(pm_pt2_item(outputs, 0), "as_tensors"))) {
    bind_result(l, 0, result);
    return;
  }
  pm_pt2_require_list(result, count);
  for (int i = 0; i < result.count; i++) bind_result(l, i, result.items[i]);
}

void pm_pt2_lower_nodes(pm_pt2_scope *scope) {
  pm_pt2_archive *archive = scope->program->archive;
  pm_region *region = archive->aten->region;
  const pm_origin *outer = region->origin;
  bool outer_doubts = scope->program->doubts_records;
  json_object *nodes = pm_pt2_find(scope->graph, "nodes");
  for (int i = 0; i < pm_pt2_length(nodes); i++) {
    pm_raise_if_cancelled(archive->cancel);
    json_object *node = pm_pt2_item(nodes, i);
    if (only_draws_numbers(archive, node)) continue;
    scope->program->doubts_records = false;
    pm_origin origin = {op_of(node), name_of(node), module_of(archive->scratch, node),
                        source_of(archive->scratch, node)};
    region->origin = pm_graph_add_origin(archive->graph, origin);
    pm_status status = pm_try(lower_node, &(lowering){scope, node});
    if (status != PM_OK) {
      pm_raise_within(status, "%s ('%s'%s%s)", origin.op, origin.name, *origin.source ? " at " : "", origin.source);
    }
  }
  region->origin = outer;
  scope->program->doubts_records = outer_doubts;
}
