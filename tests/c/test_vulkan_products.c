/* Products, convolutions and attention on Vulkan, at sizes around each tile and block. */
#include "vulkan/profile.h"
#include "vulkan_variants.h"

static void matrix_vector_with_a_prologue(void **state) {
  static const normed_products CASES[] = {{1, 3, 1}, {1, 64, 3}, {3, 131, 2}, {4, 2050, 1}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++)
    assert_computes_in_both(*state, i, (test_case){build_normed_products, &CASES[i]});
}

static void products_that_share_an_input(void **state) {
  test_case test = {build_siblings, .call_count = 2, .calls = {{1}, {50}}};
  assert_computes_in_both(*state, 1, test);
  test =
      (test_case){build_normed_products, &(normed_products){DYNAMIC(0), 30, 3}, .call_count = 2, .calls = {{1}, {50}}};
  assert_computes_in_both(*state, 2, test);
}

static void tiles_below_at_and_above_their_size(void **state) {
  static const linear CASES[] = {{1, 1, NONE},      {63, 31, CLAMPED},  {64, 32, RESIDUAL},
                                 {65, 33, GENERAL}, {0, 7, TRANSPOSED}, {520, 130, TRANSPOSED}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    linear l = CASES[i];
    l.dtype = PM_FLOAT32;
    assert_computes_in_both(
        *state, i,
        (test_case){build_linear, &l, .call_count = 8, .calls = {{1}, {15}, {16}, {17}, {0}, {63}, {64}, {65}}});
  }
}

static void build_static_product(pm_method *method, const void *user) {
  const int64_t *sizes = user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, sizes[0], sizes[1]));
  pm_node *weights = test_weights(method, PM_FLOAT32, TEST_SHAPE(method, sizes[1], sizes[2]));
  output_after_epilogue(method, pm_build_matmul(x, weights), 1, CLAMPED);
}

/* These get the larger tiles, and lose the guards that their sizes prove. */
static void static_products(void **state) {
  static const int64_t SIZES[][3] = {{512, 32, 512}, {1100, 19, 30}, {30, 40, 1100}};
  for (int i = 0; i < PM_COUNT_OF(SIZES); i++)
    assert_computes_in_both(*state, 3 * i, (test_case){build_static_product, SIZES[i]});
}

static void results_that_outgrow_shared_memory_go_in_passes(void **state) {
  (void)state;
  pm_device *device = test_open_device("vulkan", NULL);
  pm_vk_limits *limits = &vulkan_device_of(device)->limits;
  if (limits->matrix.m < 16) limits->shared_bytes = 16384;
  pm_vk_tile_set legal = pm_vk_legal_tiles(limits, true);
  int tried = 0;
  for (const pm_vk_tile *tile = legal.items; tile < legal.items + legal.count; tile++) {
    if (pm_vk_result_passes(limits, tile) == 1) continue;
    limits->profile = &(pm_vk_profile){.trial = tile};
    test_case test = {build_static_product, (int64_t[]){150, 70, 140}};
    assert_computes_in_fp16(&(vulkan_devices){device}, 0, test);
    tried++;
  }
  assert_true(tried > 0 || !limits->matrix.m);
  pm_device_release(device);
}

static void many_more_rows_than_the_example_get_another_tile(void **state) {
  (void)state;
  pm_device *device = test_open_device("vulkan", NULL);
  vulkan_device_of(device)->limits.emulated = false;
  vulkan_device_of(device)->limits.compute_units = 2;
  test_case test = {build_linear, &(linear){24, 70, RESIDUAL, PM_FLOAT32}, .call_count = 3, .calls = {{3}, {150}, {9}}};
  assert_vulkan_computes(device, &test);
  test_model loaded = test_load(device, &test);
  const pm_vk_step *step = test_program(&loaded)->steps;
  assert_ptr_equal(pm_vk_step_for(step, (int64_t[]){9}), step);
  assert_ptr_not_equal(pm_vk_step_for(step, (int64_t[]){150}), step);
  test_release(&loaded);
  pm_device_release(device);
}

static void narrow_dtypes(void **state) {
  test_case test = {build_linear, &(linear){40, 7, NONE, PM_FLOAT16}, .tolerance = 0x1p-10};
  assert_computes_in_fp32(*state, 0, test);
  test = (test_case){build_linear, &(linear){40, 7, NONE, PM_BFLOAT16}, .tolerance = 0x1p-7};
  assert_computes_in_fp32(*state, 1, test);
}

static void weights_too_large_for_half_are_an_error(void **state) {
  pm_model *model;
  test_case test = {build_large_weights, .options.precision = PM_PRECISION_FP16};
  assert_fails(test_try_load(((const vulkan_devices *)*state)->native, &test, &model), PM_ERROR_UNSUPPORTED,
               "too large for fp16");
}

static void batched_products_of_inputs(void **state) {
  assert_computes_in_both(
      *state, 1,
      (test_case){build_batched, .call_count = 7,
                  .calls = {{5, 3, 2}, {1, 1, 1}, {13, 65, 67}, {3, 0, 4}, {0, 3, 4}, {3, 4, 0}, {2, 390, 9}}});
}

static void convolutions(void **state) {
  /* rank, channels, outputs, groups, window, stride, dilation, pad */
  static const convolution CASES[] = {
      {2, 3, 17, 1, 7, 2, 1, 3},       {2, 16, 40, 1, 3, 1, 2, 1}, {2, 20, 65, 1, 1, 2, 1, 0},
      {2, 15, 24, 3, 3, 2, 1, 1},      {2, 6, 9, 3, 2, 1, 1, 1},   {2, 4, 8, 4, 3, 1, 1, 1},
      {2, 16, 16, 16, 3, 2, 1, 1},     {2, 7, 7, 7, 5, 1, 2, 4},   {1, 5, 7, 1, 4, 3, 1, 2},
      {3, 2, 4, 1, 3, 2, 1, 1},        {3, 6, 6, 6, 2, 1, 2, 1},   {2, 6, 10, 2, 2, 1, 1, 1, true},
      {2, 10, 8, 2, 3, 1, 1, 1, true},
  };
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    convolution c = CASES[i];
    c.kind = i % EPILOGUES;
    assert_computes_in_both(*state, i,
                            (test_case){build_convolution, &c, .call_count = 3, .calls = {{1, 7}, {0, 8}, {2, 19}}});
  }
}

/* With one or two keys, the random masks hide whole rows. */
static void attention_with_each_mask(void **state) {
  static const attention CASES[] = {{64, 64, NO_MASK, {0.125}},
                                    {5, 13, KEPT_KEYS, {0.9}},
                                    {11, 7, KEPT_PAIRS, {0.9, .causal = true}},
                                    {17, 1, BIAS, {0.9, .hidden_rows_nan = true}},
                                    {32, 24, KEPT_PAIRS, {0.3, .causal = true}},
                                    {3, 133, BIAS, {0.9}},
                                    {8, 260, NO_MASK, {0.5, .causal = true}}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    assert_computes_in_both(
        *state, i,
        (test_case){build_attention, &CASES[i], .call_count = 8,
                    .calls = {{1, 150}, {17, 1}, {9, 2}, {0, 3}, {3, 0}, {16, 32}, {15, 128}, {70, 65}}});
  }
}

static void a_call_with_many_queries_gets_taller_tiles(void **state) {
  (void)state;
  pm_device *device = test_open_device("vulkan", NULL);
  pm_vk_limits *limits = &vulkan_device_of(device)->limits;
  limits->emulated = false;
  limits->compute_units = 4;
  test_case test = {build_attention, &(attention){16, 16, BIAS, {0.3}}, .options.precision = PM_PRECISION_FP16,
                    .call_count = 4, .calls = {{9, 70}, {130, 70}, {130, 0}, {130, 1}}};
  assert_computes_in_fp16(&(vulkan_devices){device}, 0, test);
  test_model loaded = test_load(device, &test);
  const pm_vk_step *step = &test_program(&loaded)->steps[test_program(&loaded)->step_count - 1];
  assert_ptr_equal(pm_vk_step_for(step, (int64_t[]){9, 70}), step);
  assert_int_equal(pm_vk_step_for(step, (int64_t[]){130, 70}) != step, limits->matrix.m > 0);
  test_release(&loaded);
  pm_device_release(device);
}

int main(int argc, char **argv) {
  (void)argc;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(matrix_vector_with_a_prologue),
      cmocka_unit_test(products_that_share_an_input),
      cmocka_unit_test(tiles_below_at_and_above_their_size),
      cmocka_unit_test(static_products),
      cmocka_unit_test(results_that_outgrow_shared_memory_go_in_passes),
      cmocka_unit_test(many_more_rows_than_the_example_get_another_tile),
      cmocka_unit_test(narrow_dtypes),
      cmocka_unit_test(weights_too_large_for_half_are_an_error),
      cmocka_unit_test(batched_products_of_inputs),
      cmocka_unit_test(convolutions),
      cmocka_unit_test(attention_with_each_mask),
      cmocka_unit_test(a_call_with_many_queries_gets_taller_tiles),
  };
  return RUN_ON_VULKAN(tests, argv);
}
