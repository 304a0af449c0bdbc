/* float64 on Vulkan: what works on its bits with any limits, and its arithmetic where the device has the type. */
#include <float.h>
#include <math.h>

#include "edge_values.h"
#include "vulkan_variants.h"

enum { SAMPLES = 1 << 14 };

static bool has_float64(pm_device *device) {
  test_model loaded = test_load(device, &(test_case){build_reduction, &(reduction){PM_OP_ADD, PM_FLOAT64, 4}});
  bool refused = test_explain_count(&loaded, "no float64 arithmetic");
  test_release(&loaded);
  return !refused;
}

static pm_device *device_with_float64(void **state) {
  pm_device *device = ((const vulkan_devices *)*state)->native;
  if (!has_float64(device)) skip();
  return device;
}

/* A quarter of the samples are any bits at all. The others are near 1, moderate, and as large as exp can take. */
static void spread_over_magnitudes(test_model *loaded) {
  uint64_t seed = 1;
  for (int input = 0; input < loaded->input_count; input++) {
    double *values = pm_tensor_data(loaded->inputs[input]);
    for (int i = 0; i < SAMPLES; i++) {
      int kind = input ? i / 4 % 4 : i % 4;
      if (kind == 0) values[i] = (pm_scalar){.i = (int64_t)test_random(&seed)}.f;
      if (kind == 1) values[i] = 1 + values[i] / 3;
      if (kind > 1) values[i] *= kind == 2 ? 7 : 750;
    }
  }
}

/* Element by element. `tolerance` is relative. Unless it is 0, subnormal numbers may be flushed, as Vulkan allows. */
static void assert_each_is_close(pm_device *device, test_case test, double tolerance) {
  pm_device *reference = test_open_device("reference", NULL);
  test_model sides[] = {test_load(device, &test), test_load(reference, &test)};
  assert_int_equal(test_explain_count(&sides[0], TEST_NODE_WITH_REASON), 0);
  for (int side = 0; side < 2; side++) {
    test_make_inputs(&sides[side], NULL, 0, 0);
    spread_over_magnitudes(&sides[side]);
    assert_ok(test_run(&sides[side]));
  }
  const double *a = pm_tensor_data(sides[1].inputs[0]), *b = pm_tensor_data(sides[1].inputs[1]);
  for (int output = 0; pm_context_output(sides[1].context, output); output++) {
    const double *actual = pm_tensor_data(pm_context_output(sides[0].context, output));
    const double *expected = pm_tensor_data(pm_context_output(sides[1].context, output));
    for (int i = 0; i < SAMPLES; i++) {
      if (tolerance > 0 && (fpclassify(a[i]) == FP_SUBNORMAL || fpclassify(b[i]) == FP_SUBNORMAL)) continue;
      if (is_within(actual[i], expected[i], tolerance > 0 ? fmax(tolerance * fabs(expected[i]), DBL_MIN) : 0)) continue;
      fail_msg("output %d is %.17g and not %.17g, for %.17g and %.17g", output, actual[i], expected[i], a[i], b[i]);
    }
  }
  for (int side = 0; side < 2; side++) test_release(&sides[side]);
  pm_device_release(reference);
}

static void build_functions(pm_method *method, const void *user) {
  (void)user;
  pm_node *a = test_input(method, PM_FLOAT64, TEST_SHAPE(method, SAMPLES)),
          *b = test_input(method, PM_FLOAT64, a->shape);
  for (int op = 0; op < PM_SCALAR_OP_COUNT; op++) {
    const pm_scalar_op_info *info = pm_scalar_op_describe(op);
    if (info->cost > 1)
      test_output(method, info->operand_count == 1 ? pm_build_unary(op, a) : pm_build_binary(op, a, b));
  }
}

static void functions_are_accurate_at_every_magnitude(void **state) {
  assert_each_is_close(device_with_float64(state), (test_case){build_functions}, 1e-14);
}

static void build_round_trips(pm_method *method, const void *user) {
  (void)user;
  pm_node *a = test_input(method, PM_FLOAT64, TEST_SHAPE(method, SAMPLES)),
          *b = test_input(method, PM_FLOAT64, a->shape);
  for (int to = 0; to < PM_FLOAT64; to++) test_output(method, pm_build_cast(pm_build_cast(a, to), PM_FLOAT64));
  pm_node *wide =
      pm_build_binary(PM_OP_SHL, pm_build_cast(b, PM_INT64), pm_build_fill_like(pm_build_cast(b, PM_INT64), 52));
  test_output(method, pm_build_cast(pm_build_binary(PM_OP_ADD, wide, pm_build_cast(a, PM_INT64)), PM_FLOAT64));
  test_output(method, pm_build_select(pm_build_binary(PM_OP_LE, a, b), pm_build_unary(PM_OP_NEG, a), b));
  test_output(method, pm_build_scan(PM_OP_MAX, pm_build_binary(PM_OP_MIN, a, b), 0));
  pm_node *order = pm_build_sort(a, 0, true);
  test_output(method, pm_build_gather(b, (pm_tuple){1, {NULL}}, &order, 1));
}

static void casts_comparisons_and_moves_need_no_feature(void **state) {
  pm_device *minimum = ((const vulkan_devices *)*state)->minimum;
  assert_false(has_float64(minimum));
  assert_each_is_close(minimum, (test_case){build_round_trips}, 0);
  assert_vulkan_computes(minimum, &(test_case){build_guards, &(pm_dtype){PM_FLOAT64}, .tolerance = 1e-300});
}

/* A convolution, attention with both kinds of mask, a scan, and a scatter with duplicates. */
static void build_anchors(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT64, MIXED_SHAPE(method, 2, 3, DYNAMIC(0)));
  pm_conv_attributes conv = {1, {1}, {1}, {1}, {1}};
  x = pm_build_transpose(pm_build_conv(x, test_weights(method, PM_FLOAT64, TEST_SHAPE(method, 5, 3, 3)), &conv), 1, 2);
  pm_tuple scores = MIXED_SHAPE(method, 2, DYNAMIC(0), DYNAMIC(0));
  pm_node *y =
      pm_build_attention(x, x, x, test_input(method, PM_BOOL, scores), &(pm_attention_attributes){0.3, .causal = true});
  y = pm_build_attention(y, x, y, test_input(method, PM_FLOAT64, scores), &(pm_attention_attributes){0.7});
  y = pm_build_scan(PM_OP_ADD, y, 1);
  pm_tuple coords = pm_shape_coords(&y->shape);
  coords.at[2] = pm_index_div_by(coords.at[2], 2);
  test_output(method, pm_build_scatter(PM_OP_ADD, with_number(PM_OP_MUL, y, 0.1), coords, x, NULL, 0));
}

static void every_anchor_takes_float64(void **state) {
  test_case test = {build_anchors, .tolerance = 1e-14, .call_count = 3, .calls = {{0}, {1}, {19}}};
  assert_vulkan_computes(device_with_float64(state), &test);
  /* Without the type, the CPU's own kernels do the arithmetic. */
  test.never_explains = "\"reference\"";
  assert_matches_reference(((const vulkan_devices *)*state)->minimum, &test);
}

int main(int argc, char **argv) {
  (void)argc;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(functions_are_accurate_at_every_magnitude),
      cmocka_unit_test(casts_comparisons_and_moves_need_no_feature),
      cmocka_unit_test(every_anchor_takes_float64),
  };
  return RUN_ON_VULKAN(tests, argv);
}
