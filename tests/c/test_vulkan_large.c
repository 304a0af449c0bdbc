/* Tensors that outgrow a binding stay on the GPU: by address on the native device, and by windows and pieces with the
 * least limits. Bindings are made small, so that the tensors can be. `make test-large` has the real sizes. */
#include "vulkan_variants.h"

enum { BINDING_BYTES = 4096, ROWS = 29, COLUMNS = 43 };

/* In the reason for every node and every call that goes to the CPU for its size. */
static const char REFUSED[] = "the device allows";

static int shrink_all(void **state) {
  const vulkan_devices *devices = *state;
  assert_true(shrink_bindings(devices->native, BINDING_BYTES)->limits.addresses);
  shrink_bindings(devices->minimum, BINDING_BYTES);
  return 0;
}

static void assert_both_compute(void **state, test_case test) {
  const vulkan_devices *devices = *state;
  test.never_explains = REFUSED;
  assert_matches_reference(devices->native, &test);
  assert_matches_reference(devices->minimum, &test);
}

static pm_node *large_input(pm_method *method, pm_dtype dtype) {
  return test_input(method, dtype, TEST_SHAPE(method, ROWS, 4L * COLUMNS / (int64_t)pm_dtype_size(dtype)));
}

/* ---- Maps, views and reductions ---- */

static void build_moves(pm_method *method, const void *user) {
  pm_node *x = large_input(method, *(const pm_dtype *)user), *parts[] = {x, x};
  test_output(method, pm_build_transpose(x, 0, 1));
  test_output(method, pm_build_concat(parts, 2, 1));
  pm_node *last_rows =
      pm_build_slice(x, 0, pm_index_offset(x->shape.at[0], -1), pm_index_constant(x->shape.at[0]->pool, 2), -1);
  test_output(method, pm_build_unary(PM_OP_ABS, last_rows));
}

static void views_and_concatenations(void **state) {
  static const pm_dtype DTYPES[] = {PM_INT8, PM_FLOAT64};
  for (int i = 0; i < PM_COUNT_OF(DTYPES); i++) assert_both_compute(state, (test_case){build_moves, &DTYPES[i]});
}

static void build_map_and_pad(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = large_input(method, PM_FLOAT32);
  pm_tuple at = pm_shape_coords(&x->shape), shifted = {2, {pm_index_offset(at.at[0], 1), at.at[1]}};
  test_output(method, pm_build_binary(PM_OP_MUL, x, pm_build_pad(x, x->shape, shifted, (pm_scalar){.f = 3})));
}

static void maps_and_paddings(void **state) {
  assert_both_compute(state, (test_case){build_map_and_pad, .options.storage = PM_STORAGE_TEXTURE});
}

static void build_reductions(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = large_input(method, PM_FLOAT32);
  test_output(method, pm_build_reduce(PM_OP_ADD, x, 3));
  test_output(method, pm_build_binary(PM_OP_SUB, x, pm_build_broadcast(pm_build_reduce(PM_OP_MAX, x, 2), x->shape)));
}

static void reductions(void **state) { assert_both_compute(state, (test_case){build_reductions}); }

static void build_scan_and_sort(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_INT32, TEST_SHAPE(method, ROWS, 40));
  test_output(method, pm_build_scan(PM_OP_ADD, x, 1));
  test_output(method, pm_build_sort(x, 1, false));
}

static void scans_and_sorts(void **state) { assert_both_compute(state, (test_case){build_scan_and_sort}); }

/* ---- Indexing ---- */

/* Reads some rows, and adds as many to others. */
static void build_indexing(pm_method *method, const void *user) {
  pm_node *table = large_input(method, *(const pm_dtype *)user);
  pm_tuple shape = {2, {pm_index_constant(table->shape.at[0]->pool, 40), table->shape.at[1]}};
  pm_tuple coords = {2, {NULL, pm_index_coord(1, shape.at[1])}};
  test_origin(method, "aten.index_add.default", "add");
  pm_node *rows[2];
  for (int i = 0; i < 2; i++) {
    pm_node *given = test_input(method, PM_INT64, TEST_SHAPE(method, 40, 1));
    rows[i] = pm_build_broadcast(pm_build_bound(given, table->shape.at[0], false), shape);
  }
  pm_node *read = pm_build_gather(table, coords, &rows[0], 1);
  test_output(method, pm_build_scatter(PM_OP_ADD, table, coords, read, &rows[1], 1));
}

static void gathers_and_scatters(void **state) {
  static const pm_dtype DTYPES[] = {PM_UINT8, PM_FLOAT32, PM_INT64};
  for (int i = 0; i < PM_COUNT_OF(DTYPES); i++)
    assert_both_compute(state, (test_case){build_indexing, &DTYPES[i], .integer_limit = ROWS});
}

/* The low word of the index alone would be in range. */
static void an_index_out_of_range_fails(void **state) {
  const vulkan_devices *devices = *state;
  for (int turn = 0; turn < 2; turn++) {
    test_model loaded =
        test_load(turn ? devices->minimum : devices->native, &(test_case){build_indexing, &(pm_dtype){PM_UINT8}});
    for (int input = 1; input < 3; input++) {
      test_make_inputs(&loaded, NULL, 0, ROWS);
      ((int64_t *)pm_tensor_data(loaded.inputs[input]))[39] = ((int64_t)1 << 32) + 1;
      assert_fails(test_run(&loaded), PM_ERROR_INPUT, "4294967297");
    }
    test_release(&loaded);
  }
}

/* The tensors are small, but the size that they are checked against passes 32 bits at the second call. */
static void build_far_indices(pm_method *method, const void *user) {
  (void)user;
  pm_node *indices = test_input(method, PM_INT64, MIXED_SHAPE(method, DYNAMIC(0)));
  const pm_index *extent = pm_index_scale(indices->shape.at[0], 50000000);
  test_output(method, pm_build_bound(indices, extent, true));
  const pm_index *position = pm_index_mul(pm_index_coord(0, indices->shape.at[0]), extent);
  test_output(method, pm_build_index(method->body, indices->shape, position));
}

static void sizes_may_pass_32_bits(void **state) {
  assert_matches_reference(
      ((const vulkan_devices *)*state)->native,
      &(test_case){build_far_indices, .call_count = 2, .calls = {{20}, {301}}, .never_explains = REFUSED});
}

/* ---- Products ---- */

/* Takes m, k and n. */
static void build_product(pm_method *method, const void *user) {
  const int64_t *sizes = user;
  pm_node *a = test_input(method, PM_FLOAT32, TEST_SHAPE(method, sizes[0], sizes[1]));
  pm_node *b = test_input(method, PM_FLOAT32, TEST_SHAPE(method, sizes[1], sizes[2]));
  test_output(method, pm_build_matmul(a, b));
}

static void build_strided_convolution(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 1, 3, 39, 9));
  pm_conv_attributes attributes = {1, {2, 1}, {2, 1}, {2, 1}, {1, 1}};
  test_output(method, pm_build_conv(x, test_weights(method, PM_FLOAT32, TEST_SHAPE(method, 4, 3, 3, 3)), &attributes));
}

static void products_and_convolutions(void **state) {
  assert_both_compute(state, (test_case){build_product, (int64_t[]){ROWS, 3, COLUMNS}});
  assert_both_compute(state, (test_case){build_product, (int64_t[]){2, 520, 2}});
  assert_both_compute(state, (test_case){build_strided_convolution});
}

/* ---- Dynamic sizes ---- */

static void build_dynamic_rows(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, MIXED_SHAPE(method, DYNAMIC(0), 60));
  test_output(method, pm_build_reduce(PM_OP_MAX, x, 1));
  test_output(method, pm_build_unary(PM_OP_NEG, x));
}

static void pieces_follow_the_sizes(void **state) {
  assert_both_compute(state, (test_case){build_dynamic_rows, .call_count = 4, .calls = {{20}, {1}, {57}, {7}}});
}

static void calls_that_outgrow_a_binding_get_wide_kernels(void **state) {
  pm_device *device = ((const vulkan_devices *)*state)->native;
  const test_case tests[] = {{build_softmax, &(uint32_t){2}},
                             {build_gathers, .integer_limit = 20},
                             {build_linear, &(linear){16, 33, GENERAL, PM_FLOAT16}, .tolerance = 3e-3},
                             {build_attention, &(attention){4, 4, KEPT_PAIRS, {1}}}};
  for (int i = 0; i < PM_COUNT_OF(tests); i++) {
    test_case test = tests[i];
    test.never_explains = REFUSED;
    test.call_count = 3;
    for (int call = 0; call < 3; call++) test.calls[call][0] = test.calls[call][1] = call == 1 ? 20 : 103 + call;
    assert_matches_reference(device, &test);
  }
}

/* ---- Allocations ---- */

/* Tensors from the host then go up in pieces too. */
static void activations_may_take_several_allocations(void **state) {
  const vulkan_devices *devices = *state;
  shrink_bindings(devices->native, BINDING_BYTES)->limits.allocation_bytes = 3 * (int64_t)BINDING_BYTES;
  shrink_bindings(devices->minimum, BINDING_BYTES)->limits.allocation_bytes = 3 * (int64_t)BINDING_BYTES;
  assert_both_compute(state, (test_case){build_moves, &(pm_dtype){PM_INT8}, .call_count = 2});
  test_model loaded = test_load(devices->native, &(test_case){build_dynamic_rows});
  test_make_inputs(&loaded, (int64_t[]){100}, 0, 0);
  assert_ok(test_run(&loaded));
  assert_int_equal(test_explain_count(&loaded, "24000 bytes in one allocation"), 1);
  test_release(&loaded);
}

#define LARGE_TEST(name) cmocka_unit_test_setup(name, shrink_all)

int main(int argc, char **argv) {
  (void)argc;
  const struct CMUnitTest tests[] = {
      LARGE_TEST(views_and_concatenations),
      LARGE_TEST(maps_and_paddings),
      LARGE_TEST(reductions),
      LARGE_TEST(scans_and_sorts),
      LARGE_TEST(gathers_and_scatters),
      LARGE_TEST(an_index_out_of_range_fails),
      LARGE_TEST(sizes_may_pass_32_bits),
      LARGE_TEST(products_and_convolutions),
      LARGE_TEST(pieces_follow_the_sizes),
      LARGE_TEST(calls_that_outgrow_a_binding_get_wide_kernels),
      LARGE_TEST(activations_may_take_several_allocations),
  };
  return RUN_ON_VULKAN(tests, argv);
}
