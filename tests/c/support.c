#include "support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/table.h"

void test_check_status(pm_status status, pm_status expected, const char *words, const char *file, int line) {
  if (status == expected && (status == PM_OK || strstr(pm_error_message(), words))) return;
  fail_msg("%s:%d: expected status %d \"%s\", got %d \"%s\"", file, line, expected, words, status,
           status == PM_OK ? "" : pm_error_message());
}

/* ---- Building ---- */

const pm_index *test_symbol(pm_method *method, int64_t min, int64_t max, int64_t example) {
  pm_graph *graph = method->body->graph;
  const char *name = pm_format(graph->arena, "s%d", pm_symbol_count(graph->pool));
  return pm_index_new_symbol(graph->pool, (pm_symbol){name, min, max, example});
}

pm_tuple test_shape(const pm_method *method, int rank, const int64_t *extents) {
  return pm_shape_of(method->body->graph->pool, rank, extents);
}

pm_node *test_input(pm_method *method, pm_dtype dtype, pm_tuple shape) {
  pm_arena *arena = method->body->graph->arena;
  const char *name = pm_format(arena, "x%d", method->input_names.count);
  PM_PUSH(arena, &method->input_names, name);
  return pm_build_parameter(method->body, dtype, shape);
}

void test_result(pm_method *method, pm_node *node, pm_destination destination) {
  pm_arena *arena = method->body->graph->arena;
  PM_PUSH(arena, &method->body->results, node);
  PM_PUSH(arena, &method->destinations, destination);
}

void test_output(pm_method *method, pm_node *node) {
  int number = method->destinations.count;
  const char *name = pm_format(method->body->graph->arena, "y%d", number);
  test_result(method, node, (pm_destination){PM_TO_OUTPUT, number, name});
}

pm_node *test_weights(pm_method *method, pm_dtype dtype, pm_tuple shape) {
  int64_t count = pm_shape_count(&shape, NULL);
  void *data = pm_arena_data(method->body->graph->arena, (size_t)count * pm_dtype_size(dtype));
  test_fill(data, dtype, count, 1000 + (uint64_t)method->body->nodes.count, 0);
  return pm_build_constant(method->body, dtype, shape, data);
}

pm_node *with_number(pm_scalar_op op, pm_node *x, double number) {
  return pm_build_binary(op, x, pm_build_fill_like(x, number));
}

void test_origin(pm_method *method, const char *op, const char *name) {
  method->body->origin = pm_graph_add_origin(method->body->graph, (pm_origin){op, name, "", ""});
}

/* ---- Random values ---- */

uint64_t test_random(uint64_t *seed) {
  *seed = *seed * 6364136223846793005U + 1442695040888963407U;
  return pm_hash(seed, sizeof *seed, 0);
}

void test_fill(void *data, pm_dtype dtype, int64_t count, uint64_t seed, int64_t integer_limit) {
  for (int64_t i = 0; i < count; i++) {
    int64_t bits = (int64_t)(test_random(&seed) >> 11);
    pm_scalar value = {.i = integer_limit ? bits % integer_limit : bits % 200 - 100};
    if (dtype == PM_BOOL) value.i = bits & 1;
    if (pm_dtype_is_float(dtype)) value.f = (double)bits * 0x1p-52 - 1;
    pm_scalar_store(dtype, data, i, value);
  }
}

pm_status test_fill_tensor(pm_tensor *tensor, uint64_t seed) {
  size_t bytes = pm_tensor_bytes(tensor);
  void *elements = malloc(bytes + 1);
  test_fill(elements, tensor->dtype, (int64_t)(bytes / pm_dtype_size(tensor->dtype)), seed, 1);
  pm_status status = pm_tensor_write(tensor, elements, bytes);
  free(elements);
  return status;
}

/* ---- Running ---- */

pm_device *test_open_device(const char *name, const char *limits) {
  pm_device_options options = {.size = sizeof options, .name = name, .limits = limits, .threads = 2};
  pm_device *device;
  assert_ok(pm_device_open(&options, &device));
  return device;
}

int test_open_cpu(void **state) {
  *state = test_open_device("cpu", NULL);
  return 0;
}

int test_close_device(void **state) {
  pm_device_release(*state);
  return 0;
}

static void import_case(pm_graph *graph, void *user) {
  const test_case *test = user;
  test->build(pm_graph_add_method(graph, "forward"), test->user);
}

pm_status test_try_load(pm_device *device, const test_case *test, pm_model **out_model) {
  pm_model_options options = test->options;
  options.size = sizeof options;
  return pm_model_create(device, import_case, (void *)test, &options, out_model);
}

test_model test_load(pm_device *device, const test_case *test) {
  test_model loaded = {.device = device};
  assert_ok(test_try_load(device, test, &loaded.model));
  assert_ok(pm_context_create(loaded.model, &loaded.context));
  return loaded;
}

test_model test_load_file(pm_device *device, const char *path) {
  test_model loaded = {.device = device};
  assert_ok(pm_model_load(device, path, NULL, &loaded.model));
  assert_ok(pm_context_create(loaded.model, &loaded.context));
  return loaded;
}

static void release_inputs(test_model *loaded) {
  while (loaded->input_count) pm_tensor_release(loaded->inputs[--loaded->input_count]);
}

void test_make_inputs(test_model *loaded, const int64_t *symbols, uint64_t seed, int64_t integer_limit) {
  release_inputs(loaded);
  const pm_node_list *parameters = &loaded->model->methods.items[0].source->body->parameters;
  assert_true(parameters->count <= TEST_MAX_TENSORS);
  for (int i = 0; i < parameters->count; i++) {
    const pm_node *node = parameters->items[i];
    int64_t shape[PM_MAX_AXES], count = 1;
    for (int axis = 0; axis < node->shape.rank; axis++) {
      const pm_index *extent = node->shape.at[axis];
      shape[axis] = symbols ? pm_index_evaluate(extent, symbols, NULL) : pm_index_example(extent);
      count *= shape[axis];
    }
    pm_tensor **input = &loaded->inputs[loaded->input_count++];
    assert_ok(pm_tensor_create(loaded->device, PM_ON_HOST, node->dtype, node->shape.rank, shape, input));
    test_fill(pm_tensor_data(*input), node->dtype, count, seed * TEST_MAX_TENSORS + (uint64_t)i, integer_limit);
  }
}

pm_status test_run(test_model *loaded) {
  return pm_context_run(loaded->context, loaded->inputs, loaded->input_count, NULL);
}

void test_release(test_model *loaded) {
  release_inputs(loaded);
  pm_context_release(loaded->context);
  pm_model_release(loaded->model);
  *loaded = (test_model){0};
}

/* ---- Comparing ---- */

static void *read_elements(const pm_tensor *tensor) {
  void *elements = malloc(pm_tensor_bytes(tensor) + 1);
  assert_ok(pm_tensor_read(tensor, elements, pm_tensor_bytes(tensor)));
  return elements;
}

static double difference(pm_dtype dtype, pm_scalar actual, pm_scalar expected) {
  if (!pm_dtype_is_float(dtype)) return actual.i == expected.i ? 0 : INFINITY;
  if (actual.f == expected.f || (isnan(actual.f) && isnan(expected.f))) return 0;
  return isfinite(actual.f) && isfinite(expected.f) ? fabs(actual.f - expected.f) : INFINITY;
}

double test_relative_error(const pm_tensor *actual, const pm_tensor *expected) {
  if (strcmp(pm_tensor_type_text(actual).text, pm_tensor_type_text(expected).text) != 0) return INFINITY;
  pm_dtype dtype = expected->dtype;
  void *actual_elements = read_elements(actual), *expected_elements = read_elements(expected);
  double largest_difference = 0, largest = 0;
  for (int64_t i = 0; i < (int64_t)(pm_tensor_bytes(expected) / pm_dtype_size(dtype)); i++) {
    pm_scalar wanted = pm_scalar_load(dtype, expected_elements, i);
    largest_difference = fmax(largest_difference, difference(dtype, pm_scalar_load(dtype, actual_elements, i), wanted));
    if (pm_dtype_is_float(dtype) && isfinite(wanted.f)) largest = fmax(largest, fabs(wanted.f));
  }
  free(actual_elements);
  free(expected_elements);
  return largest > 0 ? largest_difference / largest : largest_difference;
}

static void compare(const test_case *test, const char *role, int number, int call, const pm_tensor *actual,
                    const pm_tensor *expected) {
  double error = test_relative_error(actual, expected), tolerance = test->tolerance > 0 ? test->tolerance : 1e-5;
  if (error <= tolerance) return;
  fail_msg("call %d on %s: %s %d, %s, has a relative error of %g, above %g", call, pm_device_name(actual->device), role,
           number, pm_tensor_type_text(actual).text, error, tolerance);
}

void assert_matches_reference(pm_device *device, const test_case *test) {
  pm_device *reference = test_open_device("reference", NULL);
  test_model actual = test_load(device, test), expected = test_load(reference, test);
  for (int call = 0; call < test->call_count || call == 0; call++) {
    const int64_t *symbols = test->call_count ? test->calls[call] : NULL;
    test_make_inputs(&actual, symbols, (uint64_t)call, test->integer_limit);
    test_make_inputs(&expected, symbols, (uint64_t)call, test->integer_limit);
    if (test->adjust_inputs) {
      test->adjust_inputs(&actual);
      test->adjust_inputs(&expected);
    }
    assert_ok(test_run(&expected));
    assert_ok(test_run(&actual));
    assert_non_null(pm_context_output(expected.context, 0));
    for (int i = 0; pm_context_output(expected.context, i); i++) {
      compare(test, "output", i, call, pm_context_output(actual.context, i), pm_context_output(expected.context, i));
    }
    for (int i = 0; i < actual.input_count; i++) compare(test, "input", i, call, actual.inputs[i], expected.inputs[i]);
    if (test->never_explains) assert_int_equal(test_explain_count(&actual, test->never_explains), 0);
  }
  test_release(&actual);
  test_release(&expected);
  pm_device_release(reference);
}

int test_explain_count(const test_model *loaded, const char *words) {
  pm_report *report;
  assert_ok(pm_context_explain(loaded->context, NULL, &report));
  int count = 0;
  for (const char *at = strstr(pm_report_json(report), words); at; at = strstr(at + 1, words)) count++;
  pm_report_release(report);
  return count;
}

int64_t test_explain_integer(const test_model *loaded, const char *key) {
  char member[64];
  (void)snprintf(member, sizeof member, "\"%s\":", key);
  pm_report *report;
  assert_ok(pm_context_explain(loaded->context, NULL, &report));
  const char *at = strstr(pm_report_json(report), member);
  assert_non_null(at);
  int64_t integer = at ? strtoll(at + strlen(member), NULL, 10) : 0;
  pm_report_release(report);
  return integer;
}
