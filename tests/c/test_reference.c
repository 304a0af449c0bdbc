/* The reference evaluator, against values worked out by hand or by PyTorch. */
#include <math.h>
#include <string.h>

#include "reference/reference.h"
#include "sketch.h"

static void assert_gives(sketch *s, pm_node *node, const double *expected, int count) {
  s->region->results.count = 0;
  test_output(s->method, node);
  sketch_values values = sketch_run(s);
  assert_int_equal(values.count, count);
  sketch_assert_close(values.items, expected, count, 1e-6);
}
#define ASSERT_GIVES(s, node, ...) assert_gives(s, node, VALUES(__VA_ARGS__), PM_COUNT_OF(VALUES(__VA_ARGS__)))

/* 0, 1, 2, ... in row-major order, stored. */
static pm_node *counting(sketch *s, pm_dtype dtype, pm_tuple shape) {
  int64_t count = pm_shape_count(&shape, NULL);
  double *values = PM_NEW_ARRAY(s->arena, double, count);
  for (int64_t i = 0; i < count; i++) values[i] = (double)i;
  return sketch_constant(s, dtype, shape, values);
}

static void maps_round_and_wrap_to_their_dtype(void **state) {
  sketch *s = *state;
  pm_node *bytes = sketch_constant(s, PM_INT8, SHAPE(s, 3), VALUES(100, -100, 7));
  ASSERT_GIVES(s, pm_build_binary(PM_OP_ADD, bytes, bytes), -56, 56, 14);
  pm_node *halves = sketch_constant(s, PM_FLOAT16, SHAPE(s, 2), VALUES(2048, 1));
  ASSERT_GIVES(s, pm_build_binary(PM_OP_ADD, halves, pm_build_fill_like(halves, 1)), 2048, 2);
  pm_node *x = sketch_constant(s, PM_FLOAT32, SHAPE(s, 3), VALUES(-2.5, 0, 6));
  pm_node *negative = pm_build_binary(PM_OP_LT, x, pm_build_fill_like(x, 0));
  ASSERT_GIVES(s, pm_build_select(negative, x, pm_build_binary(PM_OP_DIV, x, x)), -2.5, NAN, 1);
  ASSERT_GIVES(s, pm_build_cast(x, PM_INT16), -2, 0, 6);
}

/* A PAD reads element by element, so it checks the tiled copies of a VIEW with the same index map. */
static void assert_copies_as_a_pad_does(sketch *s, pm_node *view) {
  assert_int_equal(view->primitive, PM_VIEW);
  pm_node pad = *view;
  pad.primitive = PM_PAD;
  pad.as.pad.coords = view->as.view.coords;
  size_t bytes = (size_t)pm_shape_count(&view->shape, NULL) * pm_dtype_size(view->dtype);
  assert_memory_equal(pm_reference_evaluate(s->arena, view), pm_reference_evaluate(s->arena, &pad), bytes);
}

static void views_of_every_kind_and_element_size(void **state) {
  sketch *s = *state;
  pm_node *small = counting(s, PM_INT32, SHAPE(s, 2, 3));
  ASSERT_GIVES(s, pm_build_transpose(small, 0, 1), 0, 3, 1, 4, 2, 5);
  ASSERT_GIVES(s, pm_build_slice(small, 1, sketch_size(s, 2), sketch_size(s, 2), -2), 2, 0, 5, 3);

  const pm_dtype dtypes[] = {PM_UINT8, PM_BFLOAT16, PM_FLOAT32, PM_INT64};
  const int orders[][3] = {{0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
  for (int d = 0; d < PM_COUNT_OF(dtypes); d++) {
    pm_node *x = counting(s, dtypes[d], SHAPE(s, 3, 35, 66));
    assert_copies_as_a_pad_does(s, pm_build_broadcast(x, SHAPE(s, 2, 3, 35, 66)));
    for (int i = 0; i < PM_COUNT_OF(orders); i++) {
      pm_node *permuted = pm_build_permute(x, orders[i]);
      pm_node *column = pm_build_slice(permuted, 2, sketch_size(s, 1), sketch_size(s, 1), 1);
      pm_tuple stretched = permuted->shape;
      assert_copies_as_a_pad_does(s, permuted);
      assert_copies_as_a_pad_does(s, pm_build_broadcast(column, stretched));
      assert_copies_as_a_pad_does(s, pm_build_slice(permuted, 1, sketch_size(s, 2), sketch_size(s, 3), -1));
      assert_copies_as_a_pad_does(s, pm_build_reshape(permuted, SHAPE(s, 6930)));
      assert_copies_as_a_pad_does(s, pm_build_reshape(permuted, SHAPE(s, 14, 495)));
    }
  }
}

static void a_view_in_the_stored_order_is_not_copied(void **state) {
  sketch *s = *state;
  pm_node *x = counting(s, PM_FLOAT32, SHAPE(s, 4, 6));
  const float *stored = x->as.data;
  assert_ptr_equal(pm_reference_evaluate(s->arena, x), stored);
  assert_ptr_equal(pm_reference_evaluate(s->arena, pm_build_reshape(x, SHAPE(s, 24))), stored);
  assert_ptr_equal(pm_reference_evaluate(s->arena, pm_build_reshape(x, SHAPE(s, 3, 8))), stored);
  pm_node *rows = pm_build_slice(x, 0, sketch_size(s, 1), sketch_size(s, 2), 1);
  assert_ptr_equal(pm_reference_evaluate(s->arena, rows), stored + 6);
}

static void evaluating_visits_only_ancestors_however_deep(void **state) {
  sketch *s = *state;
  test_input(s->method, PM_FLOAT32, SHAPE(s, 1));
  pm_build_bound(sketch_constant(s, PM_INT64, SHAPE(s, 1), VALUES(9)), sketch_size(s, 2), false);
  pm_node *one = sketch_constant(s, PM_INT64, SHAPE(s, 1), VALUES(1)), *sum = one;
  for (int i = 1; i < 100000; i++) sum = pm_build_binary(PM_OP_ADD, sum, one);
  int nodes = s->region->nodes.count;
  assert_int_equal(*(const int64_t *)pm_reference_evaluate(s->arena, sum), 100000);
  assert_int_equal(s->region->nodes.count, nodes);
}

static void ranges_pads_and_concatenations(void **state) {
  sketch *s = *state;
  const pm_index *n = test_symbol(s->method, 1, 9, 3);
  ASSERT_GIVES(s, pm_build_index(s->region, (pm_tuple){1, {n}}, pm_index_add(pm_index_coord(0, n), n)), 3, 4, 5);
  pm_node *x = counting(s, PM_INT16, SHAPE(s, 2, 2));
  pm_tuple shape = SHAPE(s, 2, 4), coords = pm_shape_coords(&shape);
  coords.at[1] = pm_index_offset(coords.at[1], -1);
  ASSERT_GIVES(s, pm_build_pad(x, shape, coords, (pm_scalar){.i = -7}), -7, 0, 1, -7, -7, 2, 3, -7);
  pm_node *parts[] = {x, counting(s, PM_INT16, SHAPE(s, 2, 0)), counting(s, PM_INT16, SHAPE(s, 2, 1))};
  ASSERT_GIVES(s, pm_build_concat(parts, 3, 1), 0, 1, 0, 2, 3, 1);
}

static void run_sketch(void *user) { sketch_run(user); }

static void gathers_wrap_and_check_their_indices(void **state) {
  sketch *s = *state;
  pm_node *indices = sketch_constant(s, PM_INT32, SHAPE(s, 2), VALUES(-1, 1));
  pm_node *columns = pm_build_bound(indices, sketch_size(s, 3), true);
  pm_tuple coords = {2, {pm_index_coord(0, sketch_size(s, 2)), NULL}};
  ASSERT_GIVES(s, pm_build_gather(counting(s, PM_FLOAT64, SHAPE(s, 2, 3)), coords, &columns, 1), 2, 4);
  test_output(s->method, pm_build_bound(indices, sketch_size(s, 3), false));
  assert_int_equal(pm_try(run_sketch, s), PM_ERROR_INPUT);
  assert_non_null(strstr(pm_error_message(), "-1"));
}

static void reductions_sum_in_double(void **state) {
  sketch *s = *state;
  pm_node *x = counting(s, PM_INT32, SHAPE(s, 2, 3, 2));
  ASSERT_GIVES(s, pm_build_reduce(PM_OP_ADD, x, 0x5), 14, 22, 30);
  ASSERT_GIVES(s, pm_build_reduce(PM_OP_MUL, x, 0x2), 0, 15, 480, 693);
  ASSERT_GIVES(s, pm_build_reduce(PM_OP_AND, pm_build_cast(x, PM_BOOL), 0x6), 0, 1);
  pm_node *y = sketch_constant(s, PM_FLOAT32, SHAPE(s, 2, 3), VALUES(1e8, 1, -1e8, 1, NAN, 2));
  ASSERT_GIVES(s, pm_build_reduce(PM_OP_ADD, y, 0x2), 1, NAN);
  ASSERT_GIVES(s, pm_build_reduce(PM_OP_MAX, y, 0x2), 1e8, NAN);
}

static void empty_tensors(void **state) {
  sketch *s = *state;
  pm_node *empty = counting(s, PM_FLOAT32, SHAPE(s, 2, 0)), *other = counting(s, PM_FLOAT32, SHAPE(s, 0, 1));
  assert_gives(s, pm_build_unary(PM_OP_EXP, pm_build_transpose(empty, 0, 1)), NULL, 0);
  ASSERT_GIVES(s, pm_build_reduce(PM_OP_MUL, empty, 0x2), 1, 1);
  ASSERT_GIVES(s, pm_build_matmul(empty, other), 0, 0);
  pm_attention_attributes plain = {.scale = 1, .hidden_rows_nan = true};
  ASSERT_GIVES(s, pm_build_attention(counting(s, PM_FLOAT32, SHAPE(s, 2, 1)), other, other, NULL, &plain), 0, 0);
}

static void matrix_products(void **state) {
  sketch *s = *state;
  for (pm_dtype dtype = PM_UINT8; dtype < PM_DTYPE_COUNT; dtype++) {
    pm_node *product = pm_build_matmul(counting(s, dtype, SHAPE(s, 2, 1, 2)), counting(s, dtype, SHAPE(s, 2, 2, 2)));
    ASSERT_GIVES(s, product, 2, 3, 26, 31);
  }
  /* Columns on both sides of a panel's edge: element j is 1 * (j + 19) + 2 * (j + 38). */
  pm_node *wide = pm_build_matmul(counting(s, PM_FLOAT32, SHAPE(s, 1, 3)), counting(s, PM_FLOAT32, SHAPE(s, 3, 19)));
  ASSERT_GIVES(s, pm_build_slice(wide, 1, sketch_size(s, 14), sketch_size(s, 5), 1), 137, 140, 143, 146, 149);
}

static void convolutions(void **state) {
  sketch *s = *state;
  pm_conv_attributes conv = {.groups = 2, .stride = {2, 1}, .dilation = {1, 2}, .pad_before = {1}, .pad_after = {0, 1}};
  pm_node *x = counting(s, PM_FLOAT32, SHAPE(s, 2, 2, 3, 3)), *weights = counting(s, PM_FLOAT32, SHAPE(s, 2, 1, 2, 2));
  ASSERT_GIVES(s, pm_build_conv(x, weights, &conv), 6, 2, 41, 14, 131, 60, 327, 148, 96, 38, 149, 50, 365, 168, 723,
               328);
}

static void attention_with_each_kind_of_mask(void **state) {
  sketch *s = *state;
  pm_node *q = counting(s, PM_FLOAT32, SHAPE(s, 2, 2)), *k = counting(s, PM_FLOAT32, SHAPE(s, 3, 2));
  pm_node *v = counting(s, PM_FLOAT32, SHAPE(s, 3, 1));
  pm_node *keep = sketch_constant(s, PM_BOOL, SHAPE(s, 2, 3), VALUES(1, 0, 1, 0, 0, 0));
  pm_node *bias = sketch_constant(s, PM_FLOAT32, SHAPE(s, 2, 3), VALUES(1, -INFINITY, 0, -1e9, -1e9, -1e9));
  pm_attention_attributes plain = {.scale = 0.1}, causal = {0.1, .causal = true}, nan = {0.1, .hidden_rows_nan = true};
  ASSERT_GIVES(s, pm_build_attention(q, k, v, NULL, &plain), 1.132452, 1.5752103);
  ASSERT_GIVES(s, pm_build_attention(q, k, v, NULL, &causal), 0, 0.7310586);
  ASSERT_GIVES(s, pm_build_attention(q, k, v, bias, &plain), 0.70868737, 1);
  ASSERT_GIVES(s, pm_build_attention(q, k, v, keep, &plain), 1.1973753, 0);
  ASSERT_GIVES(s, pm_build_attention(q, k, v, keep, &nan), 1.1973753, NAN);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      SKETCH_TEST(maps_round_and_wrap_to_their_dtype),
      SKETCH_TEST(views_of_every_kind_and_element_size),
      SKETCH_TEST(a_view_in_the_stored_order_is_not_copied),
      SKETCH_TEST(evaluating_visits_only_ancestors_however_deep),
      SKETCH_TEST(ranges_pads_and_concatenations),
      SKETCH_TEST(gathers_wrap_and_check_their_indices),
      SKETCH_TEST(reductions_sum_in_double),
      SKETCH_TEST(empty_tensors),
      SKETCH_TEST(matrix_products),
      SKETCH_TEST(convolutions),
      SKETCH_TEST(attention_with_each_kind_of_mask),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
