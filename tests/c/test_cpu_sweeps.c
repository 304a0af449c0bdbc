/* Map and row kernels: each kind of access, and each way of reducing, at sizes around a vector and a tile. */
#include <math.h>

#include "cpu_support.h"

#define MATRIX_SIZES \
  .call_count = 8, .calls = {{1, 1}, {3, 15}, {129, 16}, {40, 65}, {2, 2048}, {3, 2049}, {0, 5}, {5, 0}}

static void each_kind_of_access(void **state) {
  static const pm_dtype DTYPES[] = {PM_FLOAT32, PM_FLOAT16, PM_INT16, PM_FLOAT64};
  for (int i = 0; i < PM_COUNT_OF(DTYPES); i++) {
    assert_cpu_computes(*state, &(test_case){build_views, &DTYPES[i], MATRIX_SIZES});
    assert_cpu_computes(*state, &(test_case){build_guards, &DTYPES[i], MATRIX_SIZES});
  }
}

/* The gates that have loops of their own, on a whole matrix, on a row, and on a column, which those don't take. */
static void build_gates(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, MIXED_SHAPE(method, DYNAMIC(0), DYNAMIC(1)));
  pm_node *half = with_number(PM_OP_MUL, x, 0.5);
  for (int axis = -1; axis < 2; axis++) {
    pm_tuple shape = x->shape;
    if (axis >= 0) shape.at[axis] = TEST_SHAPE(method, 1).at[0];
    pm_node *y = with_number(PM_OP_MUL, pm_build_broadcast(test_input(method, PM_FLOAT32, shape), x->shape), 7);
    pm_node *curves[] = {pm_build_unary(PM_OP_ERF, with_number(PM_OP_MUL, y, M_SQRT1_2)), pm_build_unary(PM_OP_ERF, y),
                         pm_build_unary(PM_OP_TANH, y)};
    test_output(method, pm_build_binary(PM_OP_MUL, pm_build_unary(PM_OP_SIGMOID, y), x));
    pm_node *clamped = with_number(PM_OP_MIN, with_number(PM_OP_MAX, with_number(PM_OP_ADD, y, 3), 0), 6);
    test_output(method, pm_build_binary(PM_OP_MUL, x, with_number(PM_OP_MUL, clamped, 1.0 / 6)));
    for (int i = 0; i < PM_COUNT_OF(curves); i++)
      test_output(method, pm_build_binary(PM_OP_MUL, half, with_number(PM_OP_ADD, curves[i], 1)));
  }
}

static void gates_around_each_batch(void **state) {
  assert_cpu_computes(*state,
                      &(test_case){build_gates, .call_count = 8,
                                   .calls = {{9, 1}, {3, 15}, {4, 16}, {5, 17}, {1, 31}, {6, 32}, {7, 64}, {40, 65}}});
}

static void gathers_check_their_indices(void **state) {
  test_case test = {build_gathers, .call_count = 3, .calls = {{100, 1}, {100, 17}, {101, 2049}}};
  assert_cpu_computes(*state, &test);
  test_model loaded = test_load(*state, &test);
  for (int64_t rows = 0; rows < 2; rows++) {
    test_make_inputs(&loaded, (int64_t[]){rows, 3000}, 0, 0);
    assert_fails(test_run(&loaded), PM_ERROR_INPUT, "aten.index.Tensor");
  }
  test_make_inputs(&loaded, (int64_t[]){100, 3000}, 0, 0);
  assert_ok(test_run(&loaded));
  test_release(&loaded);
}

static void reductions_along_any_axes(void **state) {
  static const reduction CASES[] = {{PM_OP_ADD, PM_FLOAT32}, {PM_OP_MAX, PM_FLOAT32}, {PM_OP_MIN, PM_FLOAT16},
                                    {PM_OP_MUL, PM_FLOAT64}, {PM_OP_ADD, PM_INT64},   {PM_OP_MAX, PM_INT8},
                                    {PM_OP_AND, PM_BOOL},    {PM_OP_OR, PM_BOOL}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    reduction r = CASES[i];
    for (r.axes = 1; r.axes < 8; r.axes++) assert_cpu_computes(*state, &(test_case){build_reduction, &r, MATRIX_SIZES});
  }
}

static void chained_reductions_with_stores_of_both_shapes(void **state) {
  for (uint32_t axes = 1; axes < 4; axes++)
    assert_cpu_computes(*state, &(test_case){build_softmax, &axes, MATRIX_SIZES});
}

static void pooling_in_both_layouts(void **state) {
  for (int i = 0; i < 2; i++) {
    bool channels_last = i;
    assert_cpu_computes(
        *state, &(test_case){build_pooling, &channels_last, .call_count = 3, .calls = {{1, 1}, {6, 7}, {30, 33}}});
  }
}

static void rows_that_are_reshaped_views(void **state) {
  static const grouping CASES[] = {{70, 1}, {60, 3}, {12, 4}, {70, 1, true}, {60, 3, true}, {12, 4, true}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++)
    assert_cpu_computes(*state, &(test_case){build_group_scaling, &CASES[i], .call_count = CASES[i].dynamic ? 3 : 0,
                                             .calls = {{1}, {29}, {301}}});
}

static void nan_wins_reductions(void **state) {
  for (uint32_t axes = 1; axes < 8; axes *= 2) {
    test_model loaded = test_load(*state, &(test_case){build_reduction, &(reduction){PM_OP_MAX, PM_FLOAT32, axes}});
    for (int position = 0; position < 37 * 3 * 37; position += 101) {
      test_make_inputs(&loaded, (int64_t[]){37, 37}, 0, 0);
      ((float *)pm_tensor_data(loaded.inputs[0]))[position] = NAN;
      assert_ok(test_run(&loaded));
      const pm_tensor *maxima = pm_context_output(loaded.context, 0);
      int nans = 0;
      for (size_t i = 0; i < pm_tensor_bytes(maxima) / sizeof(float); i++)
        nans += isnan(((const float *)pm_tensor_data(maxima))[i]) != 0;
      assert_int_equal(nans, 1);
    }
    test_release(&loaded);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_kind_of_access),       cmocka_unit_test(gathers_check_their_indices),
      cmocka_unit_test(reductions_along_any_axes), cmocka_unit_test(chained_reductions_with_stores_of_both_shapes),
      cmocka_unit_test(pooling_in_both_layouts),   cmocka_unit_test(rows_that_are_reshaped_views),
      cmocka_unit_test(nan_wins_reductions),       cmocka_unit_test(gates_around_each_batch),
  };
  return RUN_ON_EACH_ISA(tests);
}
