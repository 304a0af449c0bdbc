/* Verifications and profiles. Faults are planted by wrapping a back end's functions, so the library needs no switch.
 * PUMICE_TEST_GRAPHS=COUNT tries that many random graphs on each device. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "random_graph.h"
#include "scratch_folder.h"
#ifdef PM_WITH_VULKAN
#include "vulkan/timer.h"
#include "vulkan_variants.h"
#endif

static pm_backend real;
static const char *folder; /* for saved kernels */

static pm_backend *backend_of(pm_device *device) {
  real = *device->chain.items[0];
  return (pm_backend *)device->chain.items[0];
}

static bool has(const pm_report *report, const char *words) { return strstr(pm_report_json(report), words); }

static void assert_has(const pm_report *report, const char *words) {
  if (!has(report, words)) fail_msg("no %s in %.900s", words, pm_report_json(report));
}

static pm_report *verify_loaded(test_model *loaded, const char *save_dir) {
  pm_report *report;
  pm_verify_options options = {sizeof options, .save_dir = save_dir};
  assert_ok(pm_context_start_verification(loaded->context, &options));
  assert_ok(test_run(loaded));
  assert_ok(pm_context_finish_verification(loaded->context, &report));
  return report;
}

static pm_report *verify_case(pm_device *device, const test_case *test, const char *save_dir) {
  test_model loaded = test_load(device, test);
  test_make_inputs(&loaded, test->call_count ? test->calls[0] : NULL, 0, test->integer_limit);
  if (test->adjust_inputs) test->adjust_inputs(&loaded);
  pm_report *report = verify_loaded(&loaded, save_dir);
  test_release(&loaded);
  return report;
}

/* It removes the folder. */
static pm_report *verify_saved(pm_device *device) {
  pm_arena *arena = pm_arena_create(NULL);
  test_model loaded = test_load_file(device, pm_format(arena, "%s/kernel.pum", folder));
  pm_method_info method = {sizeof method};
  assert_ok(pm_model_method_info(loaded.model, NULL, &method));
  for (; loaded.input_count < method.input_count; loaded.input_count++) {
    const char *path = pm_format(arena, "%s/input_%02d.npy", folder, loaded.input_count);
    assert_ok(pm_tensor_load_npy(device, path, &loaded.inputs[loaded.input_count]));
  }
  remove_folder(folder);
  pm_arena_destroy(arena);
  pm_report *report = verify_loaded(&loaded, NULL);
  test_release(&loaded);
  return report;
}

/* ---- A planted fault ---- */

enum { LAYERS = 5, FAULTY_LAYER = 3, WIDTH = 24 };

static void build_layers(pm_method *method, const void *user) {
  (void)user;
  pm_tuple shape = TEST_SHAPE(method, 1, WIDTH);
  shape.at[0] = test_symbol(method, 1, 64, 9);
  pm_node *x = test_input(method, PM_FLOAT32, shape);
  for (int layer = 0; layer < LAYERS; layer++) {
    pm_graph *graph = method->body->graph;
    pm_origin origin = {"aten.linear.default", pm_format(graph->arena, "linear_%d", layer),
                        pm_format(graph->arena, "layers.%d", layer), pm_format(graph->arena, "net.py:%d", 10 + layer)};
    method->body->origin = pm_graph_add_origin(graph, origin);
    x = pm_build_matmul(x, test_weights(method, PM_FLOAT32, TEST_SHAPE(method, WIDTH, WIDTH)));
    x = pm_build_unary(layer == FAULTY_LAYER ? PM_OP_ERF : PM_OP_TANH, x);
  }
  test_output(method, x);
}

/* The back end gets tanh in the place of erf, which is close. */
static const void *miscompile(const pm_backend *backend, pm_arena *arena, pm_segment *segment) {
  for (int k = 0; k < segment->kernels.count; k++) {
    pm_expr_list exprs = pm_kernel_exprs(arena, segment->kernels.items[k]);
    for (int i = 0; i < exprs.count; i++) {
      if (exprs.items[i]->kind == PM_EXPR_OP && exprs.items[i]->op == PM_OP_ERF)
        ((pm_expr *)exprs.items[i])->op = PM_OP_TANH;
    }
  }
  return real.compile(backend, arena, segment);
}

static void check_planted_fault(const char *name, pm_storage storage) {
  pm_device *device = test_open_device(name, NULL);
  test_case test = {build_layers, .options = {.precision = PM_PRECISION_FP32, .storage = storage}, .call_count = 1,
                    .calls = {{7}}};
  pm_report *report = verify_case(device, &test, folder);
  assert_has(report, "\"ok\":true");
  assert_has(report, "\"kernels_checked\":5,");
  assert_has(report, "\"saved\":[]");
  pm_report_release(report);

  backend_of(device)->compile = miscompile;
  report = verify_case(device, &test, folder);
  assert_has(report, "\"ok\":false");
  assert_has(report, "\"fault\":{\"problem\":\"mismatch\",\"call\":0,\"method\":\"forward\",\"kernel\":3,");
  assert_has(report,
             "[\"linear_3\"],\"ops\":[\"aten.linear.default\"],\"module\":\"layers.3\",\"source\":\"net.py:13\"");
  pm_report_release(report);

  report = verify_saved(device);
  assert_has(report, "\"fault\":{\"problem\":\"mismatch\",\"call\":0,\"method\":\"forward\",\"kernel\":0,");
  assert_has(report, "\"sizes\":\"7x24 @ 24x24\",\"nodes\":[\"linear_3\"]");
  pm_report_release(report);
  pm_device_release(device);
}

static void a_planted_fault_is_named_and_saved_on_cpu(void **state) {
  (void)state;
  check_planted_fault("cpu", PM_STORAGE_AUTO);
}

/* ---- Random graphs ---- */

static int peeks_until_spoiled;

static const void *spoil_one_value(void *executor, pm_arena *scratch, const pm_value *value) {
  const void *stored = real.peek(executor, scratch, value);
  if (peeks_until_spoiled-- != 0) return stored;
  size_t bytes = (size_t)pm_min(value->bytes->max, 1 << 24);
  return memset(pm_arena_data(scratch, bytes), 0x47, bytes);
}

static test_case random_case(random_graph *graph, uint64_t seed) {
  graph->seed = seed;
  test_case test = random_graph_case(graph);
  test.options.precision = seed % 3 ? PM_PRECISION_FP32 : PM_PRECISION_FP16;
  test.options.storage = (pm_storage)(seed % (PM_STORAGE_RANDOM + 1));
  test.options.storage_seed = seed;
  test.options.disable = seed % 5 ? NULL : "fusion";
  graph->inexact = test.options.precision == PM_PRECISION_FP32;
  return test;
}

static uint64_t seed_count(uint64_t usual) {
  const char *asked = getenv("PUMICE_TEST_GRAPHS");
  return asked ? strtoull(asked, NULL, 10) : usual;
}

static void check_no_false_alarms(pm_device *device, uint64_t first, uint64_t usual_count) {
  static random_graph graph;
  for (uint64_t seed = first; seed < first + seed_count(usual_count); seed++) {
    test_case test = random_case(&graph, seed);
    pm_report *report = verify_case(device, &test, NULL);
    if (!has(report, "\"fault\":null") || !has(report, "\"notes\":[]") || has(report, "\"too_far\":true"))
      fail_msg("seed %d: %.900s", (int)seed, pm_report_json(report));
    pm_report_release(report);
  }
  pm_device_release(device);
}

static void right_kernels_pass_on_cpu(void **state) {
  (void)state;
  check_no_false_alarms(test_open_device("cpu", NULL), 0, 150);
}

static void any_kernel_can_be_saved(void **state) {
  (void)state;
  static random_graph graph;
  pm_device *device = test_open_device("cpu", NULL);
  backend_of(device)->peek = spoil_one_value;
  uint64_t saved = 0, count = seed_count(100);
  for (uint64_t seed = 0; seed < count; seed++) {
    test_case test = random_case(&graph, seed);
    peeks_until_spoiled = (int)(seed % 3);
    pm_report *report = verify_case(device, &test, folder);
    bool is_saved = has(report, "kernel.pum");
    if (!is_saved && !has(report, "\"fault\":null")) fail_msg("seed %d: %.900s", (int)seed, pm_report_json(report));
    pm_report_release(report);
    if (!is_saved) continue;
    saved++;
    peeks_until_spoiled = -1;
    report = verify_saved(device);
    assert_has(report, "\"fault\":null");
    pm_report_release(report);
  }
  assert_true(saved > count / 4);
  pm_device_release(device);
}

static void a_context_has_one_watch_at_a_time(void **state) {
  (void)state;
  pm_device *device = test_open_device("cpu", NULL);
  test_model loaded = test_load(device, &(test_case){build_layers});
  pm_report *report;
  assert_fails(pm_context_finish_profile(loaded.context, &report), PM_ERROR_ARGUMENT, "started no profile");
  pm_verify_options negative = {sizeof negative, -1};
  assert_fails(pm_context_start_verification(loaded.context, &negative), PM_ERROR_ARGUMENT, "tolerance is -1");
  assert_ok(pm_context_start_profile(loaded.context, NULL));
  assert_fails(pm_context_start_verification(loaded.context, NULL), PM_ERROR_ARGUMENT, "finish the context's profile");
  assert_fails(pm_context_finish_verification(loaded.context, &report), PM_ERROR_ARGUMENT, "started no verification");
  assert_ok(pm_context_finish_profile(loaded.context, &report));
  assert_has(report, "\"calls\":0,\"call_ms\":null");
  pm_report_release(report);
  assert_ok(pm_context_start_verification(loaded.context, NULL));
  test_release(&loaded);
  pm_device_release(device);
}

#ifdef PM_WITH_VULKAN
static void a_planted_fault_is_named_and_saved_on_vulkan(void **state) {
  (void)state;
  check_planted_fault("vulkan", PM_STORAGE_TEXTURE);
}

static void right_kernels_pass_on_vulkan(void **state) {
  (void)state;
  check_no_false_alarms(test_open_device("vulkan", NULL), 0, 8);
  pm_device *small = test_open_device("vulkan", "minimum");
  shrink_bindings(small, 2048)->submission_work = 1e4;
  check_no_false_alarms(small, 1000, 3);
}

static void check_profile(test_model *loaded, const char *clock) {
  pm_report *report;
  assert_ok(pm_context_start_profile(loaded->context, NULL));
  for (int call = 0; call < 2; call++) assert_ok(test_run(loaded));
  assert_ok(pm_context_finish_profile(loaded->context, &report));
  assert_has(report, clock);
  assert_has(report, "\"total\":{\"count\":5,");
  assert_false(has(report, "\"ms\":0,"));
  pm_report_release(report);
}

static void a_profile_survives_cut_kernels_and_a_useless_clock(void **state) {
  (void)state;
  pm_device *device = test_open_device("vulkan", NULL);
  pm_vk_device *vulkan = shrink_bindings(device, 1 << 27);
  vulkan->submission_work = 1e4;
  for (int stopped = 0; stopped < 2; stopped++) {
    if (stopped) vulkan->properties.limits.timestampPeriod = 0;
    test_model loaded = test_load(device, &(test_case){build_layers});
    test_make_inputs(&loaded, (int64_t[]){64}, 0, 0);
    float plain[64 * WIDTH];
    assert_ok(test_run(&loaded));
    assert_ok(pm_tensor_read(pm_context_output(loaded.context, 0), plain, sizeof plain));
    check_profile(&loaded, stopped ? "\"clock\":\"host\"" : "\"clock\":\"gpu\"");
    assert_memory_equal(pm_tensor_data(pm_context_output(loaded.context, 0)), plain, sizeof plain);
    test_release(&loaded);
  }
  pm_device_release(device);
}

static void timestamps_count_only_their_valid_bits(void **state) {
  (void)state;
  assert_int_equal(pm_vk_ticks_between(0xabcdef0ffffffff0, 0x1234500000000005, 36), 21);
  assert_int_equal(pm_vk_ticks_between(UINT64_MAX, 6, 64), 7);
  assert_true(pm_vk_counter_is_usable(36, 1));
  assert_false(pm_vk_counter_is_usable(24, 52));
  assert_false(pm_vk_counter_is_usable(0, 1));
}
#endif

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_planted_fault_is_named_and_saved_on_cpu),
      cmocka_unit_test(right_kernels_pass_on_cpu),
      cmocka_unit_test(any_kernel_can_be_saved),
      cmocka_unit_test(a_context_has_one_watch_at_a_time),
#ifdef PM_WITH_VULKAN
      cmocka_unit_test(a_planted_fault_is_named_and_saved_on_vulkan),
      cmocka_unit_test(right_kernels_pass_on_vulkan),
      cmocka_unit_test(a_profile_survives_cut_kernels_and_a_useless_clock),
      cmocka_unit_test(timestamps_count_only_their_valid_bits),
#endif
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  pm_arena *arena = pm_arena_create(NULL);
  folder = temporary_folder(arena);
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  pm_arena_destroy(arena);
  return failures;
}
