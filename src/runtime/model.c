#include "runtime/model.h"

#include <string.h>

#include "base/file.h"
#include "base/table.h"
#include "cpu/cpu.h"
#include "passes/passes.h"
#include "passes/specialise.h"
#include "plan/precision.h"
#include "plan/schedule.h"
#include "reference/reference.h"
#include "runtime/api.h"
#include "runtime/import.h"
#include "runtime/overflow.h"
#include "runtime/state.h"

#define ONE_ROW_SWITCH "one_row"

/* ---- Options ---- */

static void check_switches(pm_arena *arena, const pm_string_list *disabled) {
  if (disabled->count == 0) return;
  pm_string_list known = {0};
  for (int i = 0; pm_pass_name(i); i++) PM_PUSH(arena, &known, pm_pass_name(i));
  for (int i = 0; pm_schedule_switch_name(i); i++) PM_PUSH(arena, &known, pm_schedule_switch_name(i));
  PM_PUSH(arena, &known, PM_CPU_WINOGRAD_SWITCH);
  PM_PUSH(arena, &known, ONE_ROW_SWITCH);
  for (int i = 0; i < disabled->count; i++) {
    if (pm_string_list_has(&known, disabled->items[i])) continue;
    pm_text names = {.arena = arena};
    for (int k = 0; k < known.count; k++) pm_text_printf(&names, "%s%s", k ? ", " : "", known.items[k]);
    pm_raise(PM_ERROR_ARGUMENT, "can't disable '%s': the optimisations are %s", disabled->items[i],
             pm_text_string(&names));
  }
}

static pm_plan_options plan_options(pm_arena *arena, const pm_model_options *options) {
  if ((unsigned)options->precision > PM_PRECISION_FP16) {
    pm_raise(PM_ERROR_ARGUMENT, "%d is no pm_precision", (int)options->precision);
  }
  if ((unsigned)options->storage > PM_STORAGE_RANDOM) {
    pm_raise(PM_ERROR_ARGUMENT, "%d is no pm_storage", (int)options->storage);
  }
  pm_string_list disabled = pm_split_commas(arena, options->disable);
  check_switches(arena, &disabled);
  pm_table *packed_weights = PM_NEW(arena, pm_table);
  packed_weights->arena = arena;
  return (pm_plan_options){.half_precision = options->precision == PM_PRECISION_FP16,
                           .fp32_modules = pm_split_commas(arena, options->keep_fp32),
                           .repeatable = options->repeatable,
                           .storage = options->storage,
                           .storage_seed = options->storage_seed,
                           .disabled = disabled,
                           .evaluate = pm_reference_evaluate,
                           .packed_weights = packed_weights,
                           .cancel = &options->cancel};
}

static void exclude_ops(pm_model *model, const char *cpu_ops) {
  pm_string_list names = pm_split_commas(model->arena, cpu_ops);
  for (int n = 0; n < names.count; n++) {
    bool found = false;
    for (int i = 0; i < model->graph->origins.count; i++) {
      pm_origin *origin = model->graph->origins.items[i];
      if (!pm_names_op(names.items[n], origin->op)) continue;
      origin->excluded = model->device->chain.items[0]->gpu;
      found = true;
    }
    if (found) continue;
    const char *note = pm_format(model->arena, "cpu_ops: the model has no op named %s", names.items[n]);
    PM_PUSH(model->arena, &model->notes, note);
  }
}

static void check_fp32_module(const pm_graph *graph, const char *pattern) {
  const char *similar = "";
  for (int i = 0; i < graph->origins.count; i++) {
    const char *module = graph->origins.items[i]->module;
    if (pm_names_module(pattern, module)) return;
    if (!*similar || (strstr(module, pattern) && !strstr(similar, pattern))) similar = module;
  }
  pm_raise(PM_ERROR_ARGUMENT, "can't keep '%s' in fp32: the model has no such module%s%s", pattern,
           *similar ? ". A path starts at the root, as in " : "", similar);
}

static void register_custom_ops(pm_model *model, const pm_model_options *options) {
  model->custom_ops = pm_import_custom_ops(model->graph, options->custom_ops, options->custom_op_count);
  for (int i = 0; i < options->custom_op_count; i++) {
    if (!model->custom_ops[i].run) pm_raise(PM_ERROR_ARGUMENT, "custom op %d lacks its function", i);
  }
}

/* ---- Loading ---- */

static void check_rank(const pm_node *node, const char *role, const char *name) {
  if (node->shape.rank <= PM_MAX_RANK) return;
  pm_raise(PM_ERROR_UNSUPPORTED, "%s '%s' has rank %d, and the limit is %d", role, name, node->shape.rank, PM_MAX_RANK);
}

static void add_method(pm_model *model, const pm_method *source) {
  const pm_region *body = source->body;
  PM_ASSERT(source->input_names.count == body->parameters.count && source->destinations.count == body->results.count);
  pm_loaded_method method = {.source = source};
  for (int i = 0; i < body->parameters.count; i++) {
    check_rank(body->parameters.items[i], "input", source->input_names.items[i]);
  }
  for (int i = 0; i < body->results.count; i++) {
    method.writes_state |= source->destinations.items[i].kind == PM_TO_STATE;
    if (source->destinations.items[i].kind != PM_TO_OUTPUT) continue;
    PM_ASSERT(i == method.output_count);
    check_rank(body->results.items[i], "output", source->destinations.items[i].name);
    method.output_count++;
  }
  method.signature = pm_signature_create(model->arena, source);
  method.plan = pm_plan_create(model->arena, source, &model->device->chain, &model->options);
  PM_PUSH(model->arena, &model->methods, method);
}

static void refuse_fallbacks(const pm_model *model) {
  enum { MOST_LISTED = 8 };
  pm_text list = {.arena = model->arena};
  int count = 0;
  for (int m = 0; m < model->named_method_count; m++) {
    const pm_fallback_list *fallbacks = &model->methods.items[m].plan->fallbacks;
    for (const pm_fallback *item = fallbacks->items; item && item < fallbacks->items + fallbacks->count; item++) {
      if (!item->backend->gpu || ++count > MOST_LISTED) continue;
      const pm_origin *origin = item->origin;
      pm_text_printf(&list, "\n  %s ('%s'%s%s): %s", origin->op, origin->name, *origin->source ? " at " : "",
                     origin->source, item->reason);
    }
  }
  if (count > MOST_LISTED) pm_text_printf(&list, "\n  and %d more", count - MOST_LISTED);
  if (count == 0) return;
  pm_raise(PM_ERROR_UNSUPPORTED, "a GPU is required, and %d %s would run on the CPU:%s", count,
           count == 1 ? "node" : "nodes", pm_text_string(&list));
}

typedef struct model_request {
  const pm_device *device;
  pm_importer import; /* or NULL for the file */
  void *user;
  pm_import file;
  pm_model_options options;
} model_request;

static void make_graph(pm_model *model, model_request *request) {
  const pm_backend_chain *chain = &model->device->chain;
  pm_graph *graph = model->graph = pm_graph_create(model->arena);
  register_custom_ops(model, &request->options);
  if (request->import) {
    request->import(graph, request->user);
  } else {
    request->file.pool = model->device->pool;
    request->file.keep_pages = chain->items[0]->gpu;
    request->file.cancel = request->options.cancel;
    pm_import_file(graph, &request->file);
    model->reaches = request->file.reaches;
  }
  if (graph->methods.count == 0) pm_raise(PM_ERROR_FORMAT, "the model has no method");
  if (request->options.precision == PM_PRECISION_DEFAULT && chain->items[0]->gpu) {
    model->options.half_precision = graph->precision == PM_PRECISION_FP16;
  }
  exclude_ops(model, request->options.cpu_ops);
  for (int i = 0; i < model->options.fp32_modules.count; i++)
    check_fp32_module(graph, model->options.fp32_modules.items[i]);
  if (!request->file.is_pum) pm_check_unread_indices(graph);
  /* The reference device runs the graph as it was lowered, so that it is an oracle for the passes too. */
  if (chain->count > 1) pm_optimise(graph, &model->options.disabled, model->options.cancel);
  if (request->file.is_pum) pm_graph_check_static_reaches(graph);
}

/* A method's views need not hold for one row, where a guard or a check of its file refuses that call. */
static bool add_version_for_one_row(pm_graph *graph, int method, int symbol) {
  const pm_region *body = pm_specialise_method(graph, graph->methods.items[method], symbol)->body;
  for (int n = 0; n < body->nodes.count; n++) {
    if (pm_node_static_reaches_hold(body->nodes.items[n])) continue;
    graph->methods.count--;
    return false;
  }
  return true;
}

/* The CPU's kernels suit any number of rows as they are. */
static void plan_methods(pm_model *model) {
  pm_graph *graph = model->graph;
  const pm_backend_chain *chain = &model->device->chain;
  bool specialises = chain->items[0]->gpu && !pm_string_list_has(&model->options.disabled, ONE_ROW_SWITCH);
  int named = model->named_method_count = graph->methods.count;
  int *row_symbols = PM_NEW_ARRAY(model->arena, int, named);
  for (int i = 0; i < named; i++) {
    row_symbols[i] = specialises ? pm_find_row_symbol(graph->methods.items[i]) : -1;
    if (row_symbols[i] >= 0 && !add_version_for_one_row(graph, i, row_symbols[i])) row_symbols[i] = -1;
  }
  pm_plan_prepare_graph(graph, chain, &model->options);
#ifndef NDEBUG
  pm_graph_verify(graph, "preparing to plan");
#endif
  for (int i = 0; i < named; i++) add_method(model, graph->methods.items[i]);
  for (int i = 0, next = named; i < named; i++) {
    if (row_symbols[i] < 0) continue;
    add_method(model, graph->methods.items[next++]);
    int last = model->methods.count - 1;
    if (model->methods.items[last].plan->fallbacks.count > model->methods.items[i].plan->fallbacks.count) {
      model->methods.count--;
      continue;
    }
    model->methods.items[i].row_symbol = row_symbols[i];
    model->methods.items[i].for_one_row = last;
  }
}

static void *make_model(pm_arena *arena, void *user) {
  model_request *request = user;
  const pm_backend_chain *chain = &request->device->chain;
  pm_model *model = PM_NEW(arena, pm_model);
  model->arena = arena;
  model->device = request->device;
  model->options = plan_options(arena, &request->options);
  for (int i = 0; i < model->device->notes.count; i++) PM_PUSH(arena, &model->notes, model->device->notes.items[i]);
  model->require_gpu = request->options.require_gpu;
  if (model->require_gpu && !chain->items[0]->gpu) {
    pm_raise(PM_ERROR_DEVICE, "a GPU is required, and the device is '%s'", chain->items[0]->name);
  }
  pm_raise_if_cancelled(model->options.cancel);

  make_graph(model, request);
  const char *path = request->file.path ? pm_string_copy(arena, request->file.path) : NULL;
  model->source = (pm_model_source){request->import, request->user, request->file.bytes, path};
  plan_methods(model);
  if (model->require_gpu) refuse_fallbacks(model);
  pm_states_locate(model);
  for (int i = 0; i < model->methods.count; i++) pm_plan_compile(arena, model->methods.items[i].plan);
  if (chain->items[0]->await_opening) chain->items[0]->await_opening(chain->items[0]);
  model->options.cancel = NULL;
  model->stand_ins = pm_stand_ins_create(arena);
  return model;
}

static pm_status load(model_request request, const pm_model_options *options, pm_model **out_model) {
  *out_model = NULL;
  pm_status status = pm_struct_read(&request.options, sizeof request.options, options, "pm_model_options");
  if (status == PM_OK)
    *out_model = pm_handle_create(pm_device_allocator(request.device), make_model, &request, &status);
  return status;
}

pm_status pm_model_create(pm_device *device, pm_importer import, void *user, const pm_model_options *options,
                          pm_model **out_model) {
  return load((model_request){device, import, user}, options, out_model);
}

pm_status pm_model_reload(pm_device *device, const pm_model_source *source, const pm_model_options *options,
                          pm_model **out_model) {
  pm_import file = {source->path, source->file};
  return load((model_request){device, source->import, source->user, .file = file}, options, out_model);
}

pm_status pm_model_load(pm_device *device, const char *path, const pm_model_options *options, pm_model **out_model) {
  PM_REQUIRE(out_model);
  *out_model = NULL;
  PM_REQUIRE(device);
  PM_REQUIRE(path);
  return load((model_request){device, .file.path = path}, options, out_model);
}

pm_status pm_model_load_memory(pm_device *device, const void *data, size_t bytes, const pm_model_options *options,
                               pm_model **out_model) {
  PM_REQUIRE(out_model);
  *out_model = NULL;
  PM_REQUIRE(device);
  PM_REQUIRE(data);
  return load((model_request){device, .file.bytes = {data, bytes}}, options, out_model);
}

pm_status pm_model_load_descriptor(pm_device *device, int descriptor, uint64_t offset, uint64_t bytes,
                                   const pm_model_options *options, pm_model **out_model) {
  PM_REQUIRE(out_model);
  *out_model = NULL;
  PM_REQUIRE(device);
  pm_import file = {.descriptor = descriptor, .offset = offset, .size = bytes};
  return load((model_request){device, .file = file}, options, out_model);
}

void pm_model_release(pm_model *model) {
  if (model) pm_arena_destroy(model->arena);
}
