/* Scans, sorts, and the nodes that take several kernels, on the CPU and on Vulkan, with no node passed on. */
#include <math.h>

#include "kernel_cases.h"

typedef struct devices {
  pm_device *cpu, *gpus[2];
} devices;

/* The GPUs take turns, since lavapipe compiles each kernel slowly. */
static void assert_computes(void **state, int turn, test_case test) {
  const devices *all = *state;
  test.never_explains = TEST_NODE_WITH_REASON;
  assert_matches_reference(all->cpu, &test);
  if (all->gpus[0]) assert_matches_reference(all->gpus[turn % 2], &test);
}

/* An extent of 0 in `extents` is the symbol. */
typedef struct rows {
  pm_dtype dtype;
  pm_scalar_op op;
  int axis;
  int64_t extents[3];
  int64_t example, max;
} rows;

static pm_node *input_of(pm_method *method, const rows *r) {
  pm_tuple shape = test_shape(method, 3, r->extents);
  for (int axis = 0; axis < 3; axis++) {
    if (!r->extents[axis]) shape.at[axis] = test_symbol(method, 0, r->max, r->example);
  }
  return test_input(method, r->dtype, shape);
}

/* ---- Scans and reductions ---- */

static void build_scan(pm_method *method, const void *user) {
  const rows *r = user;
  pm_node *x = input_of(method, r);
  /* Even factors would soon leave only zeros. */
  if (r->op == PM_OP_MUL && !pm_dtype_is_float(r->dtype)) x = with_number(PM_OP_OR, x, 1);
  pm_node *y = pm_build_scan(r->op, x, r->axis);
  test_output(method, y);
  if (!pm_dtype_is_float(r->dtype)) test_output(method, pm_build_binary(PM_OP_EQ, y, x));
}

static void scans_take_any_op_dtype_and_axis(void **state) {
  static const rows CASES[] = {
      {PM_FLOAT32, PM_OP_ADD, 2, {3, 5, 0}, 70, 5000}, {PM_INT64, PM_OP_MUL, 2, {1, 2, 0}, 9, 5000},
      {PM_INT8, PM_OP_ADD, 1, {2, 0, 7}, 300, 5000},   {PM_FLOAT16, PM_OP_MAX, 0, {0, 1, 130}, 4, 5000},
      {PM_BOOL, PM_OP_AND, 2, {0, 3, 6}, 50, 5000},    {PM_INT16, PM_OP_OR, 1, {0, 1, 3}, 50, 5000}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    assert_computes(state, i, (test_case){build_scan, &CASES[i], .call_count = 4, .calls = {{1}, {0}, {67}, {2051}}});
  }
}

static void long_scans_carry_between_their_pieces(void **state) {
  static const rows CASES[] = {{PM_FLOAT32, PM_OP_ADD, 2, {1, 1, 0}, 5, PM_UNBOUNDED},
                               {PM_INT64, PM_OP_MUL, 2, {2, 1, 0}, 70000, 400000},
                               {PM_INT32, PM_OP_ADD, 0, {0, 1, 2}, 70000, 400000}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    assert_computes(state, i,
                    (test_case){build_scan, &CASES[i], .call_count = 4, .calls = {{0}, {3}, {2048}, {300001}}});
  }
  assert_computes(state, 1, (test_case){build_scan, &(rows){PM_INT64, PM_OP_ADD, 1, {1, 66560, 1}}});
}

/* Here `axis` is a mask. The second reduction needs the first. */
static void build_reductions(pm_method *method, const void *user) {
  const rows *r = user;
  pm_node *x = input_of(method, r), *least = pm_build_reduce(PM_OP_MIN, x, (uint32_t)r->axis);
  pm_node *y = pm_build_binary(PM_OP_SUB, x, pm_build_broadcast(least, x->shape));
  test_output(method, y);
  test_output(method, pm_build_reduce(r->op, y, (uint32_t)r->axis));
}

static void long_reductions_are_shared_out(void **state) {
  static const rows CASES[] = {{PM_FLOAT32, PM_OP_ADD, 4, {1, 1, 0}, 5, PM_UNBOUNDED},
                               {PM_INT64, PM_OP_ADD, 7, {0, 1, 3}, 70000, 400000},
                               {PM_FLOAT32, PM_OP_ADD, 2, {1, 0, 2}, 70000, 400000},
                               {PM_INT8, PM_OP_ADD, 5, {2, 2, 0}, 70000, 400000}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    assert_computes(state, i, (test_case){build_reductions, &CASES[i], .call_count = 3, .calls = {{0}, {3}, {300001}}});
  }
}

static void build_search_for_extremes(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 40000));
  test_output(method, pm_build_binary(PM_OP_EQ, x, pm_build_broadcast(pm_build_reduce(PM_OP_MAX, x, 1), x->shape)));
  test_output(method, pm_build_binary(PM_OP_EQ, x, pm_build_scan(PM_OP_MIN, x, 0)));
}

static void extremes_are_not_rounded_between_stages(void **state) {
  assert_computes(state, 0, (test_case){build_search_for_extremes, .options.precision = PM_PRECISION_FP16});
}

/* Many rows are not cut, and a short example gives each a single invocation. */
static void a_row_may_outgrow_what_a_driver_can_loop_over(void **state) {
  const devices *all = *state;
  test_case test = {build_scan, &(rows){PM_INT32, PM_OP_ADD, 2, {5, 1, 0}, 2, 400000}, .call_count = 2,
                    .calls = {{270000}, {9}}};
  if (!all->gpus[0]) skip();
  assert_matches_reference(all->gpus[0], &test);
}

/* ---- Sorts ---- */

/* PM_OP_MAX puts the largest first. */
static void build_sort(pm_method *method, const void *user) {
  const rows *r = user;
  test_output(method, pm_build_sort(input_of(method, r), r->axis, r->op == PM_OP_MAX));
}

static void add_special_keys(test_model *loaded) {
  static const double FLOATS[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 0.5};
  static const int64_t INTEGERS[] = {INT64_MAX, INT64_MIN, INT32_MAX, INT32_MIN, UINT32_MAX, 1L << 32, -1};
  pm_tensor *x = loaded->inputs[0];
  pm_dtype dtype = pm_tensor_dtype(x);
  for (int64_t i = 0; i < (int64_t)(pm_tensor_bytes(x) / pm_dtype_size(dtype)); i += 3) {
    pm_scalar special = {.i = INTEGERS[i % PM_COUNT_OF(INTEGERS)]};
    if (pm_dtype_is_float(dtype)) special.f = FLOATS[i % PM_COUNT_OF(FLOATS)];
    pm_scalar_store(dtype, pm_tensor_data(x), i, special);
  }
}

static void sorts_are_stable_at_any_length(void **state) {
  static const rows CASES[] = {{PM_FLOAT32, PM_OP_MAX, 2, {1, 2, 0}, 20, PM_UNBOUNDED},
                               {PM_INT64, PM_OP_MIN, 1, {1, 0, 3}, 20, 9000},
                               {PM_BFLOAT16, PM_OP_MIN, 2, {0, 1, 7}, 20, 9000},
                               {PM_BOOL, PM_OP_MAX, 0, {0, 2, 1}, 20, 9000},
                               {PM_INT32, PM_OP_MAX, 0, {5, 1, 0}, 20, 9000}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    assert_computes(state, i,
                    (test_case){build_sort, &CASES[i], .adjust_inputs = add_special_keys, .call_count = 6,
                                .calls = {{0}, {1}, {37}, {600}, {1025}, {8500}}});
  }
}

static void build_first_places(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_INT16, MIXED_SHAPE(method, 3, DYNAMIC(0)));
  pm_node *order = pm_build_sort(x, 1, true);
  pm_tuple range = TEST_SHAPE(method, 2, 19);
  test_output(method, pm_build_slice(order, 1, range.at[0], range.at[1], 1));
}

static void a_sort_may_be_read_at_its_first_places_only(void **state) {
  assert_computes(state, 0, (test_case){build_first_places, .call_count = 4, .calls = {{21}, {133}, {600}, {9000}}});
}

/* ---- Scatters ---- */

/* Into five rows, with an index for each row of the updates or, if `axis` is 1, for each element. */
static void build_scatters(pm_method *method, const void *user) {
  const rows *r = user;
  pm_node *updates = input_of(method, r);
  pm_node *target = test_input(method, r->dtype, TEST_SHAPE(method, r->extents[0], 5, r->extents[2]));
  target = with_number(PM_OP_ADD, target, 1);
  if (r->op == PM_OP_MUL) updates = with_number(PM_OP_OR, updates, 1);
  if (r->dtype == PM_INT64) updates = with_number(PM_OP_MUL, updates, 0x1p40 + 1);
  pm_tuple shapes[] = {{2, {updates->shape.at[1], pm_index_constant(method->body->graph->pool, 1)}}, updates->shape};
  pm_tuple coords = pm_shape_coords(&updates->shape);
  coords.at[1] = NULL;
  pm_node *indices = pm_build_bound(test_input(method, PM_INT64, shapes[r->axis]), target->shape.at[1], false);
  indices = pm_build_broadcast(indices, updates->shape);
  test_output(method, pm_build_scatter(r->op, target, coords, updates, &indices, 1));
}

static void int64_scatters_combine_every_duplicate(void **state) {
  static const rows CASES[] = {{PM_INT64, PM_OP_MUL, 0, {2, 0, 3}, 9, 2000},
                               {PM_INT64, PM_OP_MAX, 1, {1, 0, 2}, 9, 2000}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    assert_computes(
        state, i + 1,
        (test_case){build_scatters, &CASES[i], .integer_limit = 5, .call_count = 4, .calls = {{0}, {1}, {7}, {2000}}});
  }
}

/* The sums are past what fp16 can hold. */
static void build_large_sums(pm_method *method, const void *user) {
  (void)user;
  pm_node *updates = pm_build_cast(test_input(method, PM_INT32, TEST_SHAPE(method, 900)), PM_FLOAT32);
  pm_node *target = pm_build_fill(method->body, PM_FLOAT32, TEST_SHAPE(method, 2), (pm_scalar){.f = 1e5});
  pm_node *indices = pm_build_cast(test_input(method, PM_BOOL, updates->shape), PM_INT64);
  test_output(method, pm_build_scatter(PM_OP_ADD, target, (pm_tuple){1, {NULL}}, updates, &indices, 1));
}

static void repeatable_sums_stay_in_fp32(void **state) {
  assert_computes(state, 0,
                  (test_case){build_large_sums, .options = {.precision = PM_PRECISION_FP16, .repeatable = true},
                              .integer_limit = 1000});
}

/* ---- Products and concatenations ---- */

/* Its terms would fill 320 MB, which no binding of the minimum limits holds. */
static void build_integer_matmul(pm_method *method, const void *user) {
  (void)user;
  pm_node *a = test_input(method, PM_INT64, MIXED_SHAPE(method, 2, DYNAMIC(0), 2000));
  pm_node *b = pm_build_broadcast(test_weights(method, PM_INT64, TEST_SHAPE(method, 2000, 1000)),
                                  TEST_SHAPE(method, 2, 2000, 1000));
  test_output(method, pm_build_matmul(with_number(PM_OP_MUL, a, 0x1p50 + 1), b));
}

static void build_plain_conv(pm_method *method, const void *user) {
  pm_dtype dtype = *(const pm_dtype *)user;
  pm_node *x = test_input(method, dtype, MIXED_SHAPE(method, DYNAMIC(0), 4, 9, 6));
  pm_conv_attributes conv = {2, .stride = {2, 1}, .dilation = {1, 2}, .pad_before = {1, 0}, .pad_after = {2, 3}};
  test_output(method, pm_build_conv(x, test_weights(method, dtype, TEST_SHAPE(method, 6, 2, 3, 2)), &conv));
}

static void build_long_dot_product(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 2, 100001));
  test_output(method, pm_build_matmul(x, pm_build_transpose(x, 0, 1)));
}

static void products_take_integers_and_long_sums(void **state) {
  assert_computes(state, 1, (test_case){build_integer_matmul, .call_count = 2, .calls = {{0}, {1}}});
  assert_computes(state, 0, (test_case){build_plain_conv, &(pm_dtype){PM_INT16}, .call_count = 2, .calls = {{0}, {3}}});
  assert_computes(state, 0, (test_case){build_long_dot_product});
}

static void build_many_parts(pm_method *method, const void *user) {
  (void)user;
  pm_node *parts[70];
  for (int i = 0; i < PM_COUNT_OF(parts); i++) parts[i] = test_weights(method, PM_FLOAT32, TEST_SHAPE(method, 2, 4));
  parts[5] = parts[69] = test_input(method, PM_FLOAT32, MIXED_SHAPE(method, DYNAMIC(0), 4));
  test_output(method, pm_build_concat(parts, PM_COUNT_OF(parts), 0));
}

static void a_concatenation_has_more_parts_than_a_kernel_can_bind(void **state) {
  assert_computes(state, 1, (test_case){build_many_parts, .call_count = 2, .calls = {{0}, {3}}});
}

static int open_devices(void **state) {
  static devices all;
  all.cpu = test_open_device("cpu", NULL);
#ifdef PM_WITH_VULKAN
  all.gpus[0] = test_open_device("vulkan", NULL);
  all.gpus[1] = test_open_device("vulkan", "minimum");
#endif
  *state = &all;
  return 0;
}

static int close_devices(void **state) {
  const devices *all = *state;
  pm_device_release(all->cpu);
  for (int i = 0; i < 2; i++) pm_device_release(all->gpus[i]);
  return 0;
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(scans_take_any_op_dtype_and_axis),
      cmocka_unit_test(long_scans_carry_between_their_pieces),
      cmocka_unit_test(long_reductions_are_shared_out),
      cmocka_unit_test(extremes_are_not_rounded_between_stages),
      cmocka_unit_test(a_row_may_outgrow_what_a_driver_can_loop_over),
      cmocka_unit_test(sorts_are_stable_at_any_length),
      cmocka_unit_test(a_sort_may_be_read_at_its_first_places_only),
      cmocka_unit_test(int64_scatters_combine_every_duplicate),
      cmocka_unit_test(repeatable_sums_stay_in_fp32),
      cmocka_unit_test(products_take_integers_and_long_sums),
      cmocka_unit_test(a_concatenation_has_more_parts_than_a_kernel_can_bind),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, open_devices, close_devices);
}
