/* The structure of plans: what shares a kernel, where fusion stops, and what the verifier refuses. */
#include <string.h>

#include "kernel_cases.h"
#include "passes/passes.h"
#include "plan/schedule.h"
#include "plan/stages.h"

static pm_segment *only_segment(const test_model *loaded) {
  const pm_step_list *segments = &loaded->model->methods.items[0].plan->segments;
  assert_int_equal(segments->count, 1);
  return segments->items[0]->segment;
}

/* Each kernel as kind, reductions, parts and stores, such as "row r2 p1 s1". */
static void assert_plan(pm_device *device, test_case test, const char *expected) {
  test_model loaded = test_load(device, &test);
  const pm_segment *segment = only_segment(&loaded);
  pm_text text = {.arena = loaded.model->arena};
  for (int k = 0; k < segment->kernels.count; k++) {
    const pm_kernel *kernel = segment->kernels.items[k];
    pm_text_printf(&text, "%s%s r%d p%d s%d", k ? ", " : "",
                   kernel->transition ? "transition" : pm_kernel_kind_name(kernel->kind), kernel->reductions.count,
                   kernel->parts.count, pm_kernel_stored_values(text.arena, kernel).count);
  }
  assert_string_equal(pm_text_string(&text), expected);
  test_release(&loaded);
}

static pm_node *dense(pm_method *method, pm_node *x, int64_t columns) {
  pm_node *weights = test_weights(method, PM_FLOAT32, TEST_SHAPE(method, x->shape.at[1]->constant, columns));
  return add_bias(method, pm_build_matmul(x, weights), 1);
}

/* ---- On every back end ---- */

static void bias_activation_and_residual_join_the_product(void **state) {
  assert_plan(*state, (test_case){build_linear, &(linear){16, 24, RESIDUAL, PM_FLOAT32}}, "matmul r0 p1 s1");
}

static void build_layer_norm(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, MIXED_SHAPE(method, 2, DYNAMIC(0), 24));
  test_output(method, layer_norm(method, pm_build_binary(PM_OP_ADD, x, test_input(method, PM_FLOAT32, x->shape))));
}

static void norms_and_softmax_are_one_row_kernel(void **state) {
  assert_plan(*state, (test_case){build_layer_norm}, "row r2 p1 s1");
  for (uint32_t axes = 1; axes < 3; axes++) assert_plan(*state, (test_case){build_softmax, &axes}, "row r2 p1 s2");
}

static void a_gpu_takes_one_row_that_may_be_huge_in_stages(void **state) {
  const pm_device *device = *state;
  const char *stages = "row r1 p1 s1, row r1 p1 s1, map r0 p1 s1, row r1 p1 s1, row r1 p1 s2, map r0 p1 s1";
  assert_plan(*state, (test_case){build_softmax, &(uint32_t){3}},
              device->chain.items[0]->gpu ? stages : "row r2 p1 s2");
}

static void a_kernel_stores_several_outputs(void **state) {
  assert_plan(*state, (test_case){build_linear, &(linear){16, 24, GENERAL, PM_FLOAT32}}, "matmul r0 p1 s2");
}

enum { HEADS = 2, DEPTH = 8, WIDTH = HEADS * DEPTH };

/* A transformer's attention block, for this many tokens. */
static void build_block(pm_method *method, const void *user) {
  int64_t tokens = *(const int64_t *)user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, tokens, WIDTH)), *normed = layer_norm(method, x),
          *qkv[3];
  for (int i = 0; i < 3; i++) {
    pm_node *heads = pm_build_reshape(dense(method, normed, WIDTH), TEST_SHAPE(method, tokens, HEADS, DEPTH));
    qkv[i] = pm_build_unary(PM_OP_TANH, pm_build_transpose(heads, 0, 1));
  }
  pm_node *y = pm_build_attention(qkv[0], qkv[1], qkv[2], NULL, &(pm_attention_attributes){0.5});
  y = dense(method, pm_build_reshape(pm_build_transpose(y, 0, 1), x->shape), WIDTH);
  test_output(method, pm_build_binary(PM_OP_ADD, x, y));
}

static const int64_t FEW_TOKENS = 2, MANY_TOKENS = 9;

static void queries_keys_and_values_are_one_product(void **state) {
  assert_plan(*state, (test_case){build_block, &MANY_TOKENS},
              "row r2 p1 s1, matmul r0 p3 s3, attention r0 p1 s1, matmul r0 p1 s1");
}

static int64_t dispatches(pm_device *device, const test_case *test) {
  test_model loaded = test_load(device, test);
  int64_t count = test_explain_integer(&loaded, "dispatches");
  test_release(&loaded);
  return count;
}

static void each_switch_changes_the_plan_and_not_the_results(void **state) {
  test_case test = {build_block, &FEW_TOKENS};
  int64_t fewest = dispatches(*state, &test);
  bool has_prologues = fewest == 3;
  for (int i = 0; (test.options.disable = pm_schedule_switch_name(i)); i++) {
    bool fuses = strcmp(test.options.disable, "layouts") != 0 && strcmp(test.options.disable, "fresh_rows") != 0;
    if (fuses && (has_prologues || strcmp(test.options.disable, "prologues") != 0))
      assert_true(dispatches(*state, &test) > fewest);
    assert_matches_reference(*state, &test);
  }
  /* The passes don't depend on the device, so the one that loads faster is enough. */
  if (has_prologues) return;
  for (int i = 0; (test.options.disable = pm_pass_name(i)); i++) assert_matches_reference(*state, &test);
}

static void verify(void *user) {
  const test_model *loaded = user;
  pm_segment_verify(loaded->model->arena, only_segment(loaded));
}

static void build_two_convolutions(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 1, 6, 5, 5));
  for (int i = 0; i < 2; i++) {
    pm_node *weights = test_weights(method, PM_FLOAT32, TEST_SHAPE(method, 6, 6, 2, 2));
    x = pm_build_conv(x, weights, &(pm_conv_attributes){1, {1, 1}, {1, 1}});
  }
  test_output(method, x);
}

/* Gives the tensor between the convolutions this order and packing. */
static pm_status verify_with(pm_device *device, pm_precision precision, const int order[4], int pack) {
  test_model loaded = test_load(device, &(test_case){build_two_convolutions, .options.precision = precision});
  const pm_segment *segment = only_segment(&loaded);
  pm_value *between = segment->kernels.items[segment->kernels.count - 1]->operands[0].expr->value;
  pm_representation representation = {between->representation.dtype, .pack = pack};
  memcpy(representation.order, order, 4 * sizeof *order);
  pm_value_represent(between, representation);
  pm_status status = pm_try(verify, &loaded);
  test_release(&loaded);
  return status;
}

static const int CHANNELS_FIRST[] = {0, 1, 2, 3}, CHANNELS_LAST[] = {0, 2, 3, 1};

static void the_verifier_refuses_an_operand_that_its_kernel_cannot_read(void **state) {
  const pm_device *device = *state;
  assert_ok(verify_with(*state, PM_PRECISION_FP32, CHANNELS_LAST, 1));
  /* A GPU's accessors read anything. */
  assert_fails(verify_with(*state, PM_PRECISION_FP32, CHANNELS_FIRST, 4),
               device->chain.items[0]->gpu ? PM_OK : PM_ERROR_INTERNAL,
               device->chain.items[0]->gpu ? "" : "operand_fits");
}

/* ---- On Vulkan, at its least limits ---- */

#ifdef PM_WITH_VULKAN

static void a_norm_is_the_prologue_of_few_rows(void **state) {
  assert_plan(*state, (test_case){build_block, &FEW_TOKENS}, "matmul r2 p3 s3, attention r0 p1 s1, matmul r0 p1 s1");
}

static void build_long_sum(pm_method *method, const void *user) {
  pm_node *sum = pm_build_reduce(PM_OP_ADD, test_input(method, PM_FLOAT32, TEST_SHAPE(method, 6, 3)), 2);
  for (int i = 0; i < *(const int *)user; i++) {
    pm_node *term = i % 2 ? test_input(method, PM_FLOAT32, sum->shape) : test_weights(method, PM_FLOAT32, sum->shape);
    sum = pm_build_binary(PM_OP_ADD, sum, term);
  }
  test_output(method, sum);
}

/* 128 bytes of push constants place 31 tensors in the four bindings. */
static void fusion_stops_at_the_binding_budget(void **state) {
  int terms = 29;
  test_case test = {build_long_sum, &terms};
  assert_plan(*state, test, "row r1 p1 s1");
  assert_matches_reference(*state, &test);
  terms++;
  assert_plan(*state, test, "row r1 p1 s1, map r0 p1 s1");
  assert_matches_reference(*state, &test);
}

static void the_verifier_refuses_stores_that_would_race(void **state) {
  assert_ok(verify_with(*state, PM_PRECISION_FP16, CHANNELS_LAST, 4));
  /* Without padding, two invocations would write halves of one vector. */
  assert_fails(verify_with(*state, PM_PRECISION_FP16, CHANNELS_LAST, 1), PM_ERROR_INTERNAL, "pm_store_is_legal");
}

static int open_vulkan(void **state) {
  *state = test_open_device("vulkan", "minimum");
  return 0;
}

#endif

int main(void) {
  const struct CMUnitTest everywhere[] = {
      cmocka_unit_test(bias_activation_and_residual_join_the_product),
      cmocka_unit_test(norms_and_softmax_are_one_row_kernel),
      cmocka_unit_test(a_gpu_takes_one_row_that_may_be_huge_in_stages),
      cmocka_unit_test(a_kernel_stores_several_outputs),
      cmocka_unit_test(queries_keys_and_values_are_one_product),
      cmocka_unit_test(each_switch_changes_the_plan_and_not_the_results),
      cmocka_unit_test(the_verifier_refuses_an_operand_that_its_kernel_cannot_read),
  };
  int failures = cmocka_run_group_tests(everywhere, test_open_cpu, test_close_device);
#ifdef PM_WITH_VULKAN
  const struct CMUnitTest on_vulkan[] = {
      cmocka_unit_test(a_norm_is_the_prologue_of_few_rows),
      cmocka_unit_test(fusion_stops_at_the_binding_budget),
      cmocka_unit_test(the_verifier_refuses_stores_that_would_race),
  };
  failures += cmocka_run_group_tests(everywhere, open_vulkan, test_close_device);
  failures += cmocka_run_group_tests(on_vulkan, open_vulkan, test_close_device);
#endif
  return failures;
}
