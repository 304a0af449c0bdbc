/* Map and row kernels: each kind of access, and each way of reducing, at sizes around a vector and a tile. */
#include <math.h>

#include "cpu_support.h"

#define MATRIX_SIZES \
  .call_count = 8, .calls = {{1, 1}, {3, 15}, {129, 16}, {40, 65}, {2, 2048}, {3, 2049}, {0, 5}, {5, 0}}

static pm_node *matrix(pm_method *method, pm_dtype dtype) {
  return test_input(method, dtype, MIXED_SHAPE(method, DYNAMIC(0), DYNAMIC(1)));
}

static void build_views(pm_method *method, const void *user) {
  pm_dtype dtype = *(const pm_dtype *)user;
  pm_node *x = matrix(method, dtype);
  pm_node *row = test_input(method, dtype, MIXED_SHAPE(method, DYNAMIC(1)));
  pm_node *column = test_input(method, dtype, MIXED_SHAPE(method, DYNAMIC(0), 1));
  pm_node *outer = pm_build_binary(PM_OP_MAX, pm_build_broadcast(row, x->shape), pm_build_broadcast(column, x->shape));
  test_output(method, pm_build_binary(PM_OP_MUL, x, outer));
  test_output(method, pm_build_broadcast(column, x->shape));
  pm_node *transposed = pm_build_transpose(x, 0, 1);
  test_output(method, transposed);
  test_output(method, pm_build_binary(PM_OP_LT, pm_build_reshape(transposed, x->shape), x));
  test_output(method, pm_build_slice(x, 1, pm_index_offset(x->shape.at[1], -1), x->shape.at[1], -1));
  pm_tuple doubled = {2, {pm_index_scale(x->shape.at[0], 2), pm_index_scale(x->shape.at[1], 3)}};
  pm_tuple at = pm_shape_coords(&doubled);
  test_output(method,
              pm_build_view(x, doubled, (pm_tuple){2, {pm_index_div_by(at.at[0], 2), pm_index_div_by(at.at[1], 3)}}));
}

static void build_guards(pm_method *method, const void *user) {
  pm_node *x = matrix(method, *(const pm_dtype *)user), *parts[] = {x, pm_build_unary(PM_OP_ABS, x), x};
  test_output(method, pm_build_concat(parts, 3, 0));
  test_output(method, pm_build_concat(parts, 3, 1));
  pm_tuple shape = {2, {pm_index_offset(x->shape.at[0], 3), pm_index_offset(x->shape.at[1], 5)}};
  pm_tuple at = pm_shape_coords(&shape);
  const pm_index *row = pm_index_offset(at.at[0], -1);
  const pm_index *columns[] = {pm_index_offset(at.at[1], -2), pm_index_sub(pm_index_scale(at.at[1], 3), at.at[0]),
                               pm_index_div_by(pm_index_sub(at.at[0], at.at[1]), 2)};
  for (int i = 0; i < PM_COUNT_OF(columns); i++)
    test_output(method, pm_build_pad(x, shape, (pm_tuple){2, {row, columns[i]}}, (pm_scalar){0}));
  test_output(method,
              pm_build_index(method->body, shape, pm_index_max(columns[2], pm_index_mod(columns[1], shape.at[0]))));
}

static void each_kind_of_access(void **state) {
  static const pm_dtype DTYPES[] = {PM_FLOAT32, PM_FLOAT16, PM_INT16, PM_FLOAT64};
  for (int i = 0; i < PM_COUNT_OF(DTYPES); i++) {
    assert_cpu_computes(*state, &(test_case){build_views, &DTYPES[i], MATRIX_SIZES});
    assert_cpu_computes(*state, &(test_case){build_guards, &DTYPES[i], MATRIX_SIZES});
  }
}

static void build_gathers(pm_method *method, const void *user) {
  (void)user;
  pm_node *table = matrix(method, PM_FLOAT32);
  pm_tuple shape = MIXED_SHAPE(method, 7, DYNAMIC(1));
  test_origin(method, "aten.index.Tensor", "lookup");
  pm_node *rows = pm_build_broadcast(test_input(method, PM_INT32, TEST_SHAPE(method, 7, 1)), shape);
  pm_node *indices[] = {rows, test_input(method, PM_INT64, shape)};
  for (int i = 0; i < 2; i++) {
    pm_node *bound = pm_build_bound(indices[i], table->shape.at[0], true);
    test_output(method, pm_build_gather(table, (pm_tuple){2, {NULL, pm_index_coord(1, shape.at[1])}}, &bound, 1));
  }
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

typedef struct reduction {
  pm_scalar_op op;
  pm_dtype dtype;
  uint32_t axes;
} reduction;

static void build_reduction(pm_method *method, const void *user) {
  const reduction *r = user;
  pm_node *x = test_input(method, r->dtype, MIXED_SHAPE(method, DYNAMIC(0), 3, DYNAMIC(1)));
  test_output(method, pm_build_reduce(r->op, x, r->axes));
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

static void build_softmax(pm_method *method, const void *user) {
  uint32_t axes = *(const uint32_t *)user;
  pm_node *x = matrix(method, PM_FLOAT32), *maximum = pm_build_reduce(PM_OP_MAX, x, axes);
  pm_node *weights = pm_build_unary(PM_OP_EXP, pm_build_binary(PM_OP_SUB, x, pm_build_broadcast(maximum, x->shape)));
  pm_node *sum = pm_build_reduce(PM_OP_ADD, weights, axes);
  test_output(method, pm_build_binary(PM_OP_DIV, weights, pm_build_broadcast(sum, x->shape)));
  test_output(method, pm_build_unary(PM_OP_LOG, sum));
}

static void chained_reductions_with_stores_of_both_shapes(void **state) {
  for (uint32_t axes = 1; axes < 4; axes++)
    assert_cpu_computes(*state, &(test_case){build_softmax, &axes, MATRIX_SIZES});
}

static void build_pooling(pm_method *method, const void *user) {
  pm_node *x = test_input(method, PM_FLOAT32, MIXED_SHAPE(method, DYNAMIC(0), DYNAMIC(1), 19));
  if (*(const bool *)user) x = pm_build_permute(x, (int[]){2, 0, 1});
  pm_tuple shape = x->shape, coords = {0};
  for (int axis = 0; axis < 2; axis++) {
    shape.at[axis + 1] = pm_index_ceil_div_by(shape.at[axis + 1], 2);
    pm_tuple_push(&shape, pm_index_constant(shape.at[0]->pool, 3));
  }
  pm_tuple at = pm_shape_coords(&shape);
  pm_tuple_push(&coords, at.at[0]);
  for (int axis = 1; axis < 3; axis++)
    pm_tuple_push(&coords, pm_index_add(pm_index_scale(at.at[axis], 2), pm_index_offset(at.at[axis + 2], -1)));
  test_output(method, pm_build_reduce(PM_OP_MAX, pm_build_pad(x, shape, coords, (pm_scalar){.f = -INFINITY}), 3 << 3));
}

static void pooling_in_both_layouts(void **state) {
  for (int i = 0; i < 2; i++) {
    bool channels_last = i;
    assert_cpu_computes(
        *state, &(test_case){build_pooling, &channels_last, .call_count = 3, .calls = {{1, 1}, {6, 7}, {30, 33}}});
  }
}

typedef struct grouping {
  int64_t channels, groups;
  bool dynamic;
} grouping;

/* The input is channels-last, so each group's row is a reshape of a transpose. */
static void build_group_scaling(pm_method *method, const void *user) {
  const grouping *g = user;
  pm_tuple shape = TEST_SHAPE(method, 2, 150, g->channels), grouped = TEST_SHAPE(method, 2, g->groups, 1);
  if (g->dynamic) shape.at[1] = test_symbol(method, 1, 9999, 150);
  grouped.at[2] = pm_index_scale(shape.at[1], g->channels / g->groups);
  pm_node *x = pm_build_reshape(pm_build_transpose(test_input(method, PM_FLOAT32, shape), 1, 2), grouped);
  pm_node *sum = pm_build_reduce(PM_OP_ADD, pm_build_unary(PM_OP_ABS, x), 1 << 2);
  pm_node *scaled = pm_build_binary(PM_OP_DIV, x, pm_build_broadcast(sum, grouped));
  test_output(method, scaled);
  test_output(method, pm_build_reduce(PM_OP_MAX, scaled, 1 << 2));
  test_output(method, pm_build_reduce(PM_OP_OR, with_number(PM_OP_LT, x, -0.9997), 1 << 2));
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
      cmocka_unit_test(nan_wins_reductions),
  };
  return RUN_ON_EACH_ISA(tests);
}
