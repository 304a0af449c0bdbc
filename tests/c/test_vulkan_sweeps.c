/* Map and row kernels on Vulkan: scalar ops, each kind of access, and each way of reducing. */
#include <float.h>
#include <math.h>

#include "edge_values.h"
#include "vulkan_variants.h"

#define MATRIX_SIZES .call_count = 8, .calls = {{1, 1}, {3, 15}, {129, 16}, {0, 5}, {5, 0}, {40, 65}, {2, 4}, {3, 1027}}

/* Vulkan lets a device flush subnormal numbers, and bounds a division only for divisors up to 2^126. */
static double allowed_error(pm_scalar_op op, const pm_scalar *operands, double expected) {
  for (int i = 0; op != PM_OP_SELECT && i < pm_scalar_op_describe(op)->operand_count; i++) {
    if (fpclassify((float)operands[i].f) == FP_SUBNORMAL) return NAN;
  }
  double x = fabs(operands[0].f), magnitude = fabs(expected);
  if ((op == PM_OP_SIN || op == PM_OP_COS) && isfinite(x)) return x < 1e5 ? 3e-7 : 2;
  if (pm_scalar_op_describe(op)->cost == 1 || op == PM_OP_REM)
    return magnitude > 0 && magnitude < FLT_MIN ? FLT_MIN : 0;
  /* An exponential's error grows with its argument. */
  bool exponential = op == PM_OP_EXP || op == PM_OP_EXPM1 || op == PM_OP_SIGMOID || op == PM_OP_POW;
  double steps = 4 + (exponential && magnitude > 0 ? 2 * fabs(log(magnitude)) : 0);
  return isfinite(expected) ? fmax(steps * FLT_EPSILON * magnitude, FLT_MIN) : 0;
}

static void each_op_in_each_dtype(void **state) {
  assert_ops_match_at_edges(((const vulkan_devices *)*state)->native, allowed_error);
}

static void each_kind_of_access(void **state) {
  static const pm_dtype DTYPES[] = {PM_FLOAT32, PM_INT8, PM_FLOAT16, PM_INT64};
  for (int i = 0; i < PM_COUNT_OF(DTYPES); i++) {
    assert_computes_in_fp32(*state, i, (test_case){build_views, &DTYPES[i], MATRIX_SIZES});
    assert_computes_in_fp32(*state, i + 1, (test_case){build_guards, &DTYPES[i], MATRIX_SIZES});
  }
}

typedef struct block {
  int rank;
  uint32_t axes;
  int64_t extents[PM_MAX_RANK];
} block;

/* A row kernel with a stored temporary and narrow outputs, then a map that reads the temporary in reverse order. */
static void build_block(pm_method *method, const void *user) {
  const block *b = user;
  pm_node *x = test_input(method, PM_FLOAT32, mixed_shape(method, b->rank, b->extents));
  pm_node *peak = b->axes ? pm_build_reduce(PM_OP_MAX, x, b->axes) : with_number(PM_OP_MAX, x, 0);
  pm_node *y = pm_build_binary(PM_OP_SUB, x, pm_build_broadcast(peak, x->shape));
  int reversed[PM_MAX_RANK];
  for (int axis = 0; axis < b->rank; axis++) reversed[axis] = b->rank - 1 - axis;
  test_output(method, pm_build_permute(y, reversed));
  test_output(method, with_number(PM_OP_LT, y, 0));
  test_output(method, pm_build_cast(peak, PM_BFLOAT16));
}

static void odd_unit_and_empty_extents(void **state) {
  static const block CASES[] = {{0},
                                {1, 1, {1}},
                                {1, 1, {2051}},
                                {2, 1, {5, 1}},
                                {2, 1, {1, 5}},
                                {3, 4, {3, 0, 2}},
                                {3, 2, {3, 0, 2}},
                                {4, 0xc, {2, 8, 3, 4}},
                                {8, 0x92, {2, 3, 1, 2, 5, 1, 3, 7}},
                                {8, 0x21, {2, DYNAMIC(0), 2, 1, 3, DYNAMIC(1), 2, 1}}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    assert_computes_in_fp32(*state, i,
                            (test_case){build_block, &CASES[i], .call_count = 3, .calls = {{3, 5}, {0, 1}, {9, 4}}});
  }
}

static void gathers_name_a_bad_index(void **state) {
  const vulkan_devices *devices = *state;
  test_case test = {build_gathers, .call_count = 3, .calls = {{100, 1}, {100, 17}, {101, 300}}};
  assert_vulkan_computes(devices->native, &test);
  assert_vulkan_computes(devices->minimum, &test);
  test_model loaded = test_load(devices->minimum, &test);
  static const struct {
    int64_t index;
    const char *words;
  } BAD[] = {{100, "index 100 "}, {-101, "index -101 "}, {(1L << 32) + 5, "index 4294967301 "}};
  for (int i = 0; i < PM_COUNT_OF(BAD); i++) {
    test_make_inputs(&loaded, (int64_t[]){100, 17}, 0, 0);
    assert_ok(test_run(&loaded));
    ((int64_t *)pm_tensor_data(loaded.inputs[2]))[7 * 17 - 1 - i] = BAD[i].index;
    assert_fails(test_run(&loaded), PM_ERROR_INPUT, BAD[i].words);
  }
  test_make_inputs(&loaded, (int64_t[]){0, 5}, 0, 0);
  assert_fails(test_run(&loaded), PM_ERROR_INPUT, "aten.index.Tensor");
  test_release(&loaded);
}

static void reductions_along_any_axes(void **state) {
  static const reduction CASES[] = {{PM_OP_ADD, PM_FLOAT32, 1}, {PM_OP_ADD, PM_FLOAT32, 7},  {PM_OP_MAX, PM_FLOAT32, 2},
                                    {PM_OP_MIN, PM_FLOAT16, 4}, {PM_OP_MUL, PM_FLOAT32, 2},  {PM_OP_ADD, PM_INT64, 6},
                                    {PM_OP_MUL, PM_INT64, 3},   {PM_OP_MIN, PM_INT64, 5},    {PM_OP_MAX, PM_INT8, 4},
                                    {PM_OP_ADD, PM_UINT8, 1},   {PM_OP_MAX, PM_BFLOAT16, 3}, {PM_OP_ADD, PM_INT16, 5},
                                    {PM_OP_AND, PM_BOOL, 2},    {PM_OP_OR, PM_BOOL, 6}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++)
    assert_computes_in_fp32(*state, i, (test_case){build_reduction, &CASES[i], MATRIX_SIZES});
}

static void chained_reductions_with_stores_of_both_shapes(void **state) {
  for (uint32_t axes = 1; axes < 4; axes++) {
    assert_computes_in_fp32(*state, (int)axes, (test_case){build_softmax, &axes, MATRIX_SIZES});
    assert_computes_in_fp16(*state, (int)axes, (test_case){build_softmax, &axes, MATRIX_SIZES});
  }
}

static void rows_that_are_windows_and_reshaped_views(void **state) {
  for (int i = 0; i < 2; i++) {
    bool flag = i;
    assert_computes_in_fp32(*state, i,
                            (test_case){build_pooling, &flag, .call_count = 3, .calls = {{1, 1}, {6, 7}, {30, 33}}});
    assert_computes_in_fp32(
        *state, i + 1,
        (test_case){build_group_scaling, &(grouping){60, 3, flag}, .call_count = 2, .calls = {{1}, {301}}});
  }
}

int main(int argc, char **argv) {
  (void)argc;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_op_in_each_dtype),
      cmocka_unit_test(each_kind_of_access),
      cmocka_unit_test(odd_unit_and_empty_extents),
      cmocka_unit_test(gathers_name_a_bad_index),
      cmocka_unit_test(reductions_along_any_axes),
      cmocka_unit_test(chained_reductions_with_stores_of_both_shapes),
      cmocka_unit_test(rows_that_are_windows_and_reshaped_views),
  };
  return RUN_ON_VULKAN(tests, argv);
}
