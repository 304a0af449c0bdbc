/* The public API's arguments and options, and the ways to load a file. tests/c/test_calls.c runs models. */
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "passes/passes.h"
#include "plan/schedule.h"
#include "support.h"

static const char MODEL_PATH[] = "examples/demo/digits.pt2";

/* x0 is [s0, 3] for s0 in 2 to 64, and x1 is [s0, 2 * s1 + 1] with no bound. s0 must not be 13. */
static void build_dynamic(pm_method *method, const void *user) {
  (void)user;
  const pm_index *rows = test_symbol(method, 2, 64, 4), *half = test_symbol(method, 0, PM_UNBOUNDED, 2);
  pm_node *x = test_input(method, PM_FLOAT32, (pm_tuple){2, {rows, pm_index_constant(rows->pool, 3)}});
  pm_node *y = test_input(method, PM_FLOAT32, (pm_tuple){2, {rows, pm_index_offset(pm_index_scale(half, 2), 1)}});
  test_output(method, pm_build_concat((pm_node *[]){x, y}, 2, 1));
  pm_guard guard = {PM_GUARD_NOT_ZERO, pm_index_offset(rows, -13), "s0 != 13"};
  PM_PUSH(method->body->graph->arena, &method->guards, guard);
}

static pm_status try_open(pm_device_options options) {
  pm_device *device;
  options.size = sizeof options;
  pm_status status = pm_device_open(&options, &device);
  assert_true((status == PM_OK) == (device != NULL));
  pm_device_release(device);
  return status;
}

static void device_options_are_checked(void **state) {
  (void)state;
  static const char *const unknown[] = {"gpu", "", "CPU", "vulkan:", "vulkan:-1", "vulkan:1x", "vulkan:99999999999"};
  for (int i = 0; i < PM_COUNT_OF(unknown); i++) {
    assert_fails(try_open((pm_device_options){.name = unknown[i]}), PM_ERROR_ARGUMENT, "auto, cpu, vulkan, vulkan:N");
  }
  assert_fails(try_open((pm_device_options){.name = "vulkan:99"}), PM_ERROR_DEVICE, "");
  assert_fails(try_open((pm_device_options){.limits = "low"}), PM_ERROR_ARGUMENT, "unknown limits 'low'");
  assert_fails(try_open((pm_device_options){.threads = -1}), PM_ERROR_ARGUMENT, "threads is -1");
  assert_fails(try_open((pm_device_options){.allocator = &(pm_allocator){0}}), PM_ERROR_ARGUMENT, "allocator");
  assert_fails(pm_device_open(NULL, NULL), PM_ERROR_ARGUMENT, "pm_device_open: out_device is NULL");
}

static void the_list_names_the_device_that_auto_opens(void **state) {
  (void)state;
  pm_device *device;
  pm_report *report;
  assert_ok(pm_device_open(NULL, &device));
  assert_ok(pm_list_devices(NULL, &report));
  char member[64];
  (void)snprintf(member, sizeof member, "\"default\":\"%s\"", pm_device_name(device));
  assert_non_null(strstr(pm_report_json(report), member));
  assert_non_null(strstr(pm_report_json(report), "\"name\":\"cpu\""));
  assert_non_null(strstr(pm_report_json(report), "\"name\":\"reference\""));
  pm_report_release(report);
  pm_device_release(device);
}

static void structs_of_older_and_newer_headers_work(void **state) {
  pm_device *device;
  pm_device_options older = {.size = offsetof(pm_device_options, limits), .name = "cpu", .limits = "never read"};
  assert_ok(pm_device_open(&older, &device));
  assert_string_equal(pm_device_name(device), "cpu");
  pm_device_release(device);

  struct {
    pm_device_options known;
    int64_t added;
  } newer;
  memset(&newer, 0, sizeof newer);
  newer.known.size = sizeof newer;
  assert_ok(pm_device_open(&newer.known, &device));
  pm_device_release(device);
  newer.added = 1;
  assert_fails(pm_device_open(&newer.known, &device), PM_ERROR_ARGUMENT, "sets an option that Pumice");
  assert_fails(pm_device_open(&(pm_device_options){0}, &device), PM_ERROR_ARGUMENT, "sizeof(pm_device_options)");

  pm_model *model;
  assert_ok(test_try_load(*state, &(test_case){build_dynamic}, &model));
  pm_method_info info = {.size = offsetof(pm_method_info, output_count), .output_count = -7};
  assert_ok(pm_model_method_info(model, NULL, &info));
  assert_int_equal(info.input_count, 2);
  assert_int_equal(info.output_count, -7);
  assert_fails(pm_model_method_info(model, NULL, &(pm_method_info){0}), PM_ERROR_ARGUMENT, "pm_method_info.size is 0");
  pm_model_release(model);
}

static void null_handles_are_refused_or_ignored(void **state) {
  /* A call that fails must clear these. */
  pm_model *model = *state;
  pm_context *context = *state;
  pm_tensor *tensor = *state;
  pm_report *report = *state;
  assert_fails(pm_model_load(NULL, MODEL_PATH, NULL, &model), PM_ERROR_ARGUMENT, "device is NULL");
  assert_fails(pm_model_load(*state, NULL, NULL, &model), PM_ERROR_ARGUMENT, "path is NULL");
  assert_fails(pm_model_load_memory(*state, NULL, 1, NULL, &model), PM_ERROR_ARGUMENT, "data is NULL");
  assert_fails(pm_context_create(NULL, &context), PM_ERROR_ARGUMENT, "model is NULL");
  assert_fails(pm_context_run(NULL, NULL, 0, NULL), PM_ERROR_ARGUMENT, "context is NULL");
  assert_fails(pm_context_reset(NULL), PM_ERROR_ARGUMENT, "context is NULL");
  assert_fails(pm_context_explain(NULL, NULL, &report), PM_ERROR_ARGUMENT, "context is NULL");
  assert_fails(pm_tensor_load_npy(*state, NULL, &tensor), PM_ERROR_ARGUMENT, "path is NULL");
  assert_fails(pm_tensor_read(NULL, &tensor, 1), PM_ERROR_ARGUMENT, "tensor is NULL");
  assert_true(!model && !context && !tensor && !report);
  assert_null(pm_context_output(NULL, 0));
  assert_null(pm_model_method_name(NULL, 0));
  pm_report_release(NULL);
  pm_tensor_release(NULL);
  pm_context_release(NULL);
  pm_model_release(NULL);
  pm_device_release(NULL);
}

static void tensor_arguments_are_checked(void **state) {
  pm_tensor *tensor;
  int64_t shape[PM_MAX_RANK + 1] = {2, 3}, data[4] = {0};
  assert_fails(pm_tensor_create(*state, PM_ON_HOST, (pm_dtype)10, 2, shape, &tensor), PM_ERROR_ARGUMENT, "no pm_dtype");
  assert_fails(pm_tensor_create(*state, (pm_location)2, PM_BOOL, 2, shape, &tensor), PM_ERROR_ARGUMENT, "pm_location");
  assert_fails(pm_tensor_create(*state, PM_ON_HOST, PM_BOOL, 9, shape, &tensor), PM_ERROR_ARGUMENT, "0 to 8, not 9");
  assert_fails(pm_tensor_create(*state, PM_ON_HOST, PM_BOOL, 1, NULL, &tensor), PM_ERROR_ARGUMENT, "shape is NULL");
  assert_fails(pm_tensor_create(*state, PM_ON_HOST, PM_BOOL, 2, (int64_t[]){2, -1}, &tensor), PM_ERROR_ARGUMENT,
               "bool [2, -1] has a negative extent");
  assert_fails(pm_tensor_create(*state, PM_ON_HOST, PM_INT32, 2, (int64_t[]){INT64_MAX / 4, 2}, &tensor),
               PM_ERROR_ARGUMENT, "larger than any memory");
  assert_fails(pm_tensor_wrap(*state, PM_INT32, 2, shape, NULL, &tensor), PM_ERROR_ARGUMENT, "data is NULL");
  assert_fails(pm_tensor_wrap(*state, PM_INT32, 2, shape, (char *)data + 2, &tensor), PM_ERROR_ARGUMENT, "not aligned");

  assert_ok(pm_tensor_wrap(*state, PM_INT32, 3, shape, NULL, &tensor));
  assert_int_equal(pm_tensor_bytes(tensor), 0);
  pm_tensor_release(tensor);
  assert_ok(pm_tensor_wrap(*state, PM_INT32, 2, shape, data, &tensor));
  assert_ptr_equal(pm_tensor_data(tensor), data);
  assert_fails(pm_tensor_write(tensor, shape, 8), PM_ERROR_ARGUMENT, "int32 [2, 3] has 24 bytes, not 8");
  pm_tensor_release(tensor);
}

static void model_options_are_checked(void **state) {
  pm_model *model;
  test_case test = {build_dynamic, .options.disable = "nonsense"};
  assert_fails(test_try_load(*state, &test, &model), PM_ERROR_ARGUMENT, "can't disable 'nonsense'");
  assert_non_null(strstr(pm_error_message(), pm_pass_name(0)));
  assert_non_null(strstr(pm_error_message(), pm_schedule_switch_name(0)));
  test.options = (pm_model_options){.precision = (pm_precision)3};
  assert_fails(test_try_load(*state, &test, &model), PM_ERROR_ARGUMENT, "3 is no pm_precision");
  test.options = (pm_model_options){.storage = (pm_storage)-1};
  assert_fails(test_try_load(*state, &test, &model), PM_ERROR_ARGUMENT, "-1 is no pm_storage");
  assert_matches_reference(*state, &(test_case){build_dynamic, .options.disable = pm_pass_name(0)});
}

static void a_model_describes_its_tensors(void **state) {
  test_model loaded = test_load(*state, &(test_case){build_dynamic});
  pm_tensor_info info = {.size = sizeof info};
  assert_ok(pm_model_input_info(loaded.model, "forward", 1, &info));
  assert_string_equal(info.name, "x1");
  assert_true(info.dtype == PM_FLOAT32 && info.rank == 2 && !info.mutated);
  assert_memory_equal(info.min_shape, ((int64_t[]){2, 1}), 2 * sizeof(int64_t));
  assert_memory_equal(info.max_shape, ((int64_t[]){64, INT64_MAX}), 2 * sizeof(int64_t));
  assert_ok(pm_model_output_info(loaded.model, NULL, 0, &info));
  assert_memory_equal(info.example_shape, ((int64_t[]){4, 8}), 2 * sizeof(int64_t));
  assert_fails(pm_model_output_info(loaded.model, NULL, 1, &info), PM_ERROR_ARGUMENT, "has no output 1");
  assert_fails(pm_model_input_info(loaded.model, "step", 0, &info), PM_ERROR_ARGUMENT, "'step': it has forward");
  test_release(&loaded);
}

/* Runs with float32 matrices of these extents. */
static pm_status run_sized(test_model *loaded, const int64_t extents[4]) {
  pm_tensor *inputs[2];
  assert_ok(pm_tensor_create(loaded->device, PM_ON_HOST, PM_FLOAT32, 2, extents, &inputs[0]));
  assert_ok(pm_tensor_create(loaded->device, PM_ON_HOST, PM_FLOAT32, 2, extents + 2, &inputs[1]));
  pm_status status = pm_context_run(loaded->context, inputs, 2, NULL);
  pm_tensor_release(inputs[0]);
  pm_tensor_release(inputs[1]);
  return status;
}

static void wrong_sizes_name_the_input_and_both_types(void **state) {
  test_model loaded = test_load(*state, &(test_case){build_dynamic});
  assert_ok(run_sized(&loaded, (int64_t[]){64, 3, 64, 1}));
  assert_fails(run_sized(&loaded, (int64_t[]){5, 4, 5, 1}), PM_ERROR_INPUT,
               "input 'x0': expected float32 [s0 (2 to 64), 3], got float32 [5, 4]");
  assert_fails(run_sized(&loaded, (int64_t[]){65, 3, 65, 1}), PM_ERROR_INPUT, "(2 to 64), 3], got float32 [65, 3]");
  assert_fails(run_sized(&loaded, (int64_t[]){1, 3, 1, 1}), PM_ERROR_INPUT, "(2 to 64), 3], got float32 [1, 3]");
  assert_fails(run_sized(&loaded, (int64_t[]){5, 3, 5, 4}), PM_ERROR_INPUT,
               "2*s1 + 1 (1 or more)], got float32 [5, 4]");
  assert_fails(run_sized(&loaded, (int64_t[]){5, 3, 6, 3}), PM_ERROR_INPUT, "[6, 3], with s0 = 5 (from 'x0')");
  assert_fails(run_sized(&loaded, (int64_t[]){13, 3, 13, 3}), PM_ERROR_INPUT, "s0 != 13, with s0 = 13");
  /* A refused call leaves the last one's results and sizes. */
  assert_memory_equal(pm_tensor_shape(pm_context_output(loaded.context, 0)), ((int64_t[]){64, 4}), 2 * sizeof(int64_t));
  assert_int_equal(test_explain_count(&loaded, "\"shape\":[64,4]"), 1);
  assert_int_equal(test_explain_count(&loaded, "\"name\":\"x1\""), 1);
  test_release(&loaded);
}

static void wrong_tensors_are_refused(void **state) {
  test_model loaded = test_load(*state, &(test_case){build_dynamic});
  test_make_inputs(&loaded, NULL, 0, 0);
  pm_context *context = loaded.context;
  assert_fails(pm_context_run(context, loaded.inputs, 1, NULL), PM_ERROR_INPUT, "2 inputs ('x0', 'x1'), got 1");
  assert_fails(pm_context_run(context, NULL, 2, NULL), PM_ERROR_ARGUMENT, "input 'x0' is NULL");

  pm_device *other = test_open_device("cpu", NULL);
  pm_tensor *doubles, *flat, *foreign;
  assert_ok(pm_tensor_create(*state, PM_ON_HOST, PM_FLOAT64, 2, (int64_t[]){4, 3}, &doubles));
  assert_ok(pm_tensor_create(*state, PM_ON_HOST, PM_FLOAT32, 1, (int64_t[]){4}, &flat));
  assert_ok(pm_tensor_create(other, PM_ON_HOST, PM_FLOAT32, 2, (int64_t[]){4, 3}, &foreign));
  pm_tensor *const wrong[] = {doubles, flat, foreign};
  static const char *const words[] = {"got float64 [4, 3]", "got float32 [4]", "belongs to another pm_device"};
  for (int i = 0; i < PM_COUNT_OF(wrong); i++) {
    assert_fails(pm_context_run(context, (pm_tensor *[]){wrong[i], loaded.inputs[1]}, 2, NULL), PM_ERROR_INPUT,
                 words[i]);
    pm_run_options options = {.size = sizeof options, .outputs = &wrong[i], .output_count = 1};
    assert_fails(pm_context_run(context, loaded.inputs, 2, &options), PM_ERROR_INPUT, words[i]);
    assert_non_null(strstr(pm_error_message(), "output 'y0'"));
    options.output_count = 0;
    assert_fails(pm_context_run(context, loaded.inputs, 2, &options), PM_ERROR_INPUT, "expected 1 output, got 0");
    pm_tensor_release(wrong[i]);
  }
  pm_device_release(other);
  test_release(&loaded);
}

/* An empty input can have any other extent, and the result has the square of it. */
static void build_square(pm_method *method, const void *user) {
  (void)user;
  const pm_index *size = test_symbol(method, 0, PM_UNBOUNDED, 2);
  pm_tuple empty = {2, {size, pm_index_constant(size->pool, 0)}};
  test_input(method, PM_FLOAT32, empty);
  test_input(method, PM_FLOAT32, empty);
  test_output(method, pm_build_fill(method->body, PM_INT8, (pm_tuple){1, {pm_index_mul(size, size)}}, (pm_scalar){1}));
}

static void sizes_that_overflow_are_refused(void **state) {
  test_model loaded = test_load(*state, &(test_case){build_square});
  assert_ok(run_sized(&loaded, (int64_t[]){3, 0, 3, 0}));
  assert_int_equal(pm_tensor_bytes(pm_context_output(loaded.context, 0)), 9);
  int64_t wraps_to_zero = (int64_t)1 << 32;
  assert_fails(run_sized(&loaded, (int64_t[]){wraps_to_zero, 0, wraps_to_zero, 0}), PM_ERROR_INPUT,
               "outgrow any memory");
  test_release(&loaded);
}

#ifdef PM_WITH_IMPORTERS
static const char INPUT_PATH[] = "examples/demo/digit.npy";

/* Runs the demo model, releases it, and gives a copy of its result. */
static pm_tensor *run_and_release(pm_device *device, pm_model *model) {
  pm_context *context;
  pm_tensor *input, *output;
  pm_tensor_info info = {.size = sizeof info};
  assert_ok(pm_model_output_info(model, NULL, 0, &info));
  assert_ok(pm_tensor_create(device, PM_ON_HOST, info.dtype, info.rank, info.example_shape, &output));
  assert_ok(pm_tensor_load_npy(device, INPUT_PATH, &input));
  assert_ok(pm_context_create(model, &context));
  assert_ok(pm_context_run(context, &input, 1, &(pm_run_options){sizeof(pm_run_options), NULL, &output, 1}));
  pm_tensor_release(input);
  pm_context_release(context);
  pm_model_release(model);
  return output;
}

static void assert_same_result(pm_device *device, pm_model *model, const pm_tensor *expected) {
  pm_tensor *actual = run_and_release(device, model);
  assert_true(test_relative_error(actual, expected) < 1e-6);
  pm_tensor_release(actual);
}

static void a_model_loads_from_memory_and_from_a_descriptor(void **state) {
  pm_model *model;
  assert_ok(pm_model_load(*state, MODEL_PATH, NULL, &model));
  pm_tensor *expected = run_and_release(*state, model);
  pm_arena *arena = pm_arena_create(NULL);
  pm_bytes archive = pm_file_read(arena, MODEL_PATH);

  /* An odd offset leaves every weight unaligned. */
  static const size_t offsets[] = {0, 4096 + 1};
  for (int i = 0; i < PM_COUNT_OF(offsets); i++) {
    size_t offset = offsets[i], total = offset + archive.size + 100;
    uint8_t *packed = pm_arena_array(arena, total, 1);
    memcpy(packed + offset, archive.data, archive.size);
    assert_ok(pm_model_load_memory(*state, packed + offset, archive.size, NULL, &model));
    assert_same_result(*state, model, expected);

    FILE *file = tmpfile();
    assert_non_null(file);
    assert_true(fwrite(packed, 1, total, file) == total && fflush(file) == 0);
    assert_fails(pm_model_load_descriptor(*state, fileno(file), offset, total + 1, NULL, &model), PM_ERROR_FILE, "");
    assert_ok(pm_model_load_descriptor(*state, fileno(file), offset, archive.size, NULL, &model));
    assert_int_equal(fclose(file), 0);
    assert_same_result(*state, model, expected);
  }
  assert_fails(pm_model_load_memory(*state, archive.data, archive.size / 2, NULL, &model), PM_ERROR_FORMAT, "");
  assert_fails(pm_model_load_descriptor(*state, -1, 0, 1, NULL, &model), PM_ERROR_FILE, "");
  assert_fails(pm_model_load(*state, "no/such.pt2", NULL, &model), PM_ERROR_FILE, "no/such.pt2");
  assert_fails(pm_model_load(*state, INPUT_PATH, NULL, &model), PM_ERROR_FORMAT, INPUT_PATH);
  pm_arena_destroy(arena);
  pm_tensor_release(expected);
}
#else
static void loading_says_that_the_reader_is_left_out(void **state) {
  pm_model *model;
  assert_fails(pm_model_load(*state, MODEL_PATH, NULL, &model), PM_ERROR_UNSUPPORTED, "PUMICE_IMPORTERS=OFF");
}
#endif

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(device_options_are_checked),
      cmocka_unit_test(the_list_names_the_device_that_auto_opens),
      cmocka_unit_test(structs_of_older_and_newer_headers_work),
      cmocka_unit_test(null_handles_are_refused_or_ignored),
      cmocka_unit_test(tensor_arguments_are_checked),
      cmocka_unit_test(model_options_are_checked),
      cmocka_unit_test(a_model_describes_its_tensors),
      cmocka_unit_test(wrong_sizes_name_the_input_and_both_types),
      cmocka_unit_test(wrong_tensors_are_refused),
      cmocka_unit_test(sizes_that_overflow_are_refused),
#ifdef PM_WITH_IMPORTERS
      cmocka_unit_test(a_model_loads_from_memory_and_from_a_descriptor),
#else
      cmocka_unit_test(loading_says_that_the_reader_is_left_out),
#endif
  };
  return cmocka_run_group_tests(tests, test_open_cpu, test_close_device);
}
