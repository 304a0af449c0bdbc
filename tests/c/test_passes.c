/* What each pass does to a graph's structure. `optimise` also checks that the results stay as they were. */
#include <math.h>
#include <string.h>

#include "passes/passes.h"
#include "sketch.h"

static void optimise_unchecked(sketch *s, const char *disabled) {
  pm_string_list names = pm_split_commas(s->arena, disabled);
  pm_optimise(s->graph, &names, NULL);
}

static void optimise(sketch *s, const char *disabled) {
  sketch_values before = sketch_run(s);
  optimise_unchecked(s, disabled);
  sketch_values after = sketch_run(s);
  assert_int_equal(after.count, before.count);
  sketch_assert_close(after.items, before.items, before.count, 1e-5);
}

static int count(const sketch *s, pm_primitive primitive) {
  int found = 0;
  for (int i = 0; i < s->region->nodes.count; i++) found += s->region->nodes.items[i]->primitive == primitive;
  return found;
}

static pm_node *output(const sketch *s, int number) { return s->region->results.items[number]; }

static pm_node *with_broadcast(pm_scalar_op op, pm_node *x, pm_node *other) {
  return pm_build_binary(op, x, pm_build_broadcast(other, x->shape));
}

static pm_node *arange(sketch *s, const pm_index *length) {
  return pm_build_index(s->region, (pm_tuple){1, {length}}, pm_index_coord(0, length));
}

static pm_node *look_up(pm_node *table, pm_node *indices) {
  pm_node *bounded = pm_build_bound(indices, table->shape.at[0], true);
  return pm_build_gather(table, (pm_tuple){1, {NULL}}, &bounded, 1);
}

/* Nodes that are built next belong to an op that the user does, or does not, keep off the GPU. */
static void exclude(sketch *s, bool excluded) {
  s->region->origin = pm_graph_add_origin(s->graph, (pm_origin){"aten.op", "op", "", "", excluded});
}

/* ---- Dead code and common subexpressions ---- */

static void equal_nodes_merge_unless_one_is_excluded(void **state) {
  sketch *s = *state;
  pm_node *x = test_input(s->method, PM_FLOAT32, SHAPE(s, 4)),
          *weights = test_weights(s->method, PM_FLOAT32, SHAPE(s, 4));
  pm_node *tied = pm_build_constant(s->region, PM_FLOAT32, weights->shape, weights->as.data);
  pm_build_unary(PM_OP_SIN, x);
  test_output(s->method, pm_build_binary(PM_OP_MUL, x, weights));
  test_output(s->method, pm_build_binary(PM_OP_MUL, x, tied));
  test_output(s->method, pm_build_binary(PM_OP_ADD, x, tied));
  exclude(s, true);
  test_output(s->method, pm_build_binary(PM_OP_MUL, x, weights));
  optimise(s, "common_subexpressions");
  assert_int_equal(count(s, PM_MAP), 4);
  optimise(s, NULL);
  assert_int_equal(count(s, PM_MAP), 3);
  assert_int_equal(count(s, PM_CONSTANT), 1);
  assert_ptr_equal(output(s, 0), output(s, 1));
  assert_true(output(s, 3)->origin->excluded);
}

static void passes_enter_the_branches_of_a_cond(void **state) {
  sketch *s = *state;
  pm_region *branches[2];
  for (int i = 0; i < 2; i++) {
    branches[i] = pm_region_create(s->graph);
    pm_node *result = with_number(PM_OP_MUL, pm_build_parameter(branches[i], PM_FLOAT32, SHAPE(s, 2)), 1);
    PM_PUSH(s->arena, &branches[i]->results, result);
  }
  pm_node *x = test_input(s->method, PM_FLOAT32, SHAPE(s, 2)), *predicate = test_input(s->method, PM_BOOL, SHAPE(s, 1));
  test_output(s->method, pm_build_result(pm_build_cond(predicate, branches[0], branches[1], &x, 1), 0));
  optimise_unchecked(s, NULL);
  for (int i = 0; i < 2; i++) assert_int_equal(branches[i]->nodes.count, 1);
}

/* ---- Simplification ---- */

static void identities_go_only_where_they_are_exact(void **state) {
  sketch *s = *state;
  const struct {
    pm_scalar_op op;
    pm_dtype dtype;
    double number;
    pm_primitive becomes;
  } cases[] = {
      {PM_OP_MUL, PM_FLOAT32, 1, PM_PARAMETER},
      {PM_OP_MUL, PM_FLOAT32, 0, PM_MAP},
      {PM_OP_MUL, PM_INT32, 0, PM_FILL},
      {PM_OP_ADD, PM_FLOAT32, 0.0, PM_MAP},
      {PM_OP_ADD, PM_FLOAT32, -0.0, PM_PARAMETER},
      {PM_OP_SUB, PM_FLOAT32, 0.0, PM_PARAMETER},
      {PM_OP_SUB, PM_FLOAT32, -0.0, PM_MAP},
      {PM_OP_ADD, PM_INT64, 0, PM_PARAMETER},
      {PM_OP_MAX, PM_FLOAT16, -INFINITY, PM_PARAMETER},
      {PM_OP_MIN, PM_FLOAT16, -INFINITY, PM_MAP},
      {PM_OP_AND, PM_BOOL, 1, PM_PARAMETER},
      {PM_OP_AND, PM_INT8, 1, PM_MAP},
      {PM_OP_AND, PM_BOOL, 0, PM_FILL},
      {PM_OP_OR, PM_BOOL, 1, PM_FILL},
      {PM_OP_OR, PM_INT8, 1, PM_MAP},
      {PM_OP_EQ, PM_BOOL, 1, PM_PARAMETER},
      {PM_OP_EQ, PM_BOOL, 0, PM_MAP},
  };
  for (int i = 0; i < PM_COUNT_OF(cases); i++) {
    test_output(s->method,
                with_number(cases[i].op, test_input(s->method, cases[i].dtype, SHAPE(s, 9)), cases[i].number));
  }
  optimise(s, "simplify");
  assert_int_equal(count(s, PM_MAP), PM_COUNT_OF(cases));
  optimise(s, NULL);
  for (int i = 0; i < PM_COUNT_OF(cases); i++) assert_int_equal(output(s, i)->primitive, cases[i].becomes);
}

static void ranges_decide_comparisons(void **state) {
  sketch *s = *state;
  pm_node *x = test_input(s->method, PM_FLOAT32, (pm_tuple){1, {test_symbol(s->method, 1, 64, 5)}});
  pm_node *odd = with_number(PM_OP_ADD, with_number(PM_OP_MUL, arange(s, x->shape.at[0]), 2), 1);
  pm_node *positive = pm_build_binary(PM_OP_LT, pm_build_fill_like(odd, 0), odd);
  test_output(s->method, pm_build_select(positive, x, pm_build_unary(PM_OP_EXP, x)));
  test_output(s->method, odd);
  test_output(s->method, with_number(PM_OP_EQ, odd, 1000));
  test_output(s->method, with_number(PM_OP_LT, odd, 4));
  test_output(s->method, with_number(PM_OP_MUL, odd, 0x1p62));
  test_output(s->method, with_number(PM_OP_DIV, with_number(PM_OP_SUB, odd, 4), 2));
  optimise(s, NULL);
  const pm_primitive expected[] = {PM_PARAMETER, PM_INDEX, PM_FILL, PM_MAP, PM_MAP, PM_MAP};
  for (int i = 0; i < PM_COUNT_OF(expected); i++) assert_int_equal(output(s, i)->primitive, expected[i]);
}

static void a_look_up_of_known_positions_is_a_view(void **state) {
  sketch *s = *state;
  const pm_index *length = test_symbol(s->method, 1, 4, 3);
  pm_node *table = test_input(s->method, PM_FLOAT32, SHAPE(s, 8));
  pm_node *stored = sketch_constant(s, PM_INT64, SHAPE(s, 4), VALUES(1, 3, 5, 7));
  test_output(s->method, look_up(table, pm_build_slice(stored, 0, sketch_size(s, 0), length, 1)));
  test_output(s->method, look_up(table, with_number(PM_OP_SUB, arange(s, length), 4)));
  test_output(s->method, look_up(table, with_number(PM_OP_ADD, arange(s, length), 5)));
  test_output(s->method, look_up(table, sketch_constant(s, PM_INT64, SHAPE(s, 2, 2), VALUES(0, 1, 2, 4))));
  optimise(s, "ranges");
  assert_int_equal(output(s, 0)->primitive, PM_GATHER);
  optimise(s, NULL);
  const pm_primitive expected[] = {PM_VIEW, PM_VIEW, PM_GATHER, PM_GATHER};
  for (int i = 0; i < PM_COUNT_OF(expected); i++) assert_int_equal(output(s, i)->primitive, expected[i]);
  /* The third would fail at length 4. */
  assert_int_equal(count(s, PM_BOUND), 1);
}

static void maps_move_before_broadcasts(void **state) {
  sketch *s = *state;
  pm_node *rows = pm_build_broadcast(test_input(s->method, PM_FLOAT32, SHAPE(s, 3, 1)), SHAPE(s, 5, 3, 4));
  pm_node *sum = with_broadcast(PM_OP_ADD, rows, test_input(s->method, PM_FLOAT32, SHAPE(s, 4)));
  test_output(s->method, pm_build_unary(PM_OP_EXP, sum));
  optimise(s, NULL);
  pm_tuple narrow = SHAPE(s, 1, 3, 4);
  assert_int_equal(output(s, 0)->primitive, PM_VIEW);
  assert_true(pm_tuple_equal(&output(s, 0)->inputs[0]->shape, &narrow));
}

/* ---- Constant folding ---- */

static void only_the_frontier_is_stored(void **state) {
  sketch *s = *state;
  pm_node *x = test_input(s->method, PM_FLOAT32, SHAPE(s, 100, 100));
  pm_node *inner = pm_build_unary(PM_OP_EXP, test_weights(s->method, PM_FLOAT32, x->shape));
  exclude(s, false);
  pm_node *outer = pm_build_unary(PM_OP_SQRT, inner);
  test_output(s->method, pm_build_binary(PM_OP_ADD, x, pm_build_transpose(outer, 0, 1)));
  optimise(s, "constant_folding");
  assert_int_equal(count(s, PM_MAP), 3);
  optimise(s, NULL);
  assert_int_equal(count(s, PM_MAP), 1);
  assert_int_equal(count(s, PM_CONSTANT), 1);
  assert_ptr_equal(pm_node_viewed(output(s, 0)->inputs[1])->origin, outer->origin);
}

static void folding_never_grows_the_model(void **state) {
  sketch *s = *state;
  pm_tuple square = SHAPE(s, 100, 100);
  pm_node *row = test_weights(s->method, PM_FLOAT32, SHAPE(s, 100)),
          *matrix = test_weights(s->method, PM_FLOAT16, square);
  pm_node *rows = pm_build_broadcast(row, square);
  test_output(s->method, pm_build_binary(PM_OP_MUL, rows, pm_build_transpose(rows, 0, 1)));
  test_output(s->method, pm_build_cast(arange(s, sketch_size(s, 10000)), PM_FLOAT32));
  test_output(s->method, pm_build_cast(matrix, PM_FLOAT32));
  test_output(s->method, pm_build_transpose(matrix, 0, 1));
  test_output(s->method,
              pm_build_cast(pm_build_slice(row, 0, test_symbol(s->method, 1, 9, 2), sketch_size(s, 3), 1), PM_FLOAT16));
  optimise(s, NULL);
  for (int i = 0; i < s->region->results.count; i++) assert_int_not_equal(output(s, i)->primitive, PM_CONSTANT);
  assert_int_equal(count(s, PM_CONSTANT), 2);
  assert_ptr_equal(output(s, 3)->inputs[0]->as.data, matrix->as.data);
}

static void a_bad_constant_index_is_left_for_the_call(void **state) {
  sketch *s = *state;
  pm_node *indices = sketch_constant(s, PM_INT64, SHAPE(s, 3), VALUES(0, 9, 1));
  test_output(s->method, look_up(test_weights(s->method, PM_FLOAT32, SHAPE(s, 4)), indices));
  optimise_unchecked(s, NULL);
  assert_int_equal(count(s, PM_BOUND), 1);
}

/* ---- Batch-norm folding ---- */

static pm_node *normalise(sketch *s, pm_node *x, pm_tuple channels) {
  x = with_broadcast(PM_OP_MUL, x, pm_build_unary(PM_OP_EXP, test_weights(s->method, PM_FLOAT32, channels)));
  return with_broadcast(PM_OP_ADD, x, test_weights(s->method, PM_FLOAT32, channels));
}

static pm_node *convolve(sketch *s) {
  pm_tuple shape = SHAPE(s, 1, 4, 6, 6);
  shape.at[0] = test_symbol(s->method, 1, 8, 2);
  pm_conv_attributes conv = {2, .stride = {1, 1}, .dilation = {1, 1}, .pad_before = {1, 1}, .pad_after = {1, 1}};
  pm_node *x = test_input(s->method, PM_FLOAT32, shape);
  x = pm_build_conv(x, test_weights(s->method, PM_FLOAT32, SHAPE(s, 6, 2, 3, 3)), &conv);
  return with_broadcast(PM_OP_ADD, x, test_weights(s->method, PM_FLOAT32, SHAPE(s, 6, 1, 1)));
}

static void batch_norm_folds_into_a_convolution(void **state) {
  sketch *s = *state;
  test_output(s->method, normalise(s, convolve(s), SHAPE(s, 6, 1, 1)));
  optimise(s, "batch_norm_folding");
  assert_int_equal(count(s, PM_MAP), 3);
  optimise(s, NULL);
  assert_int_equal(count(s, PM_MAP), 1);
  assert_int_equal(count(s, PM_CONSTANT), 2);
}

static void batch_norm_folds_into_a_product_through_views(void **state) {
  sketch *s = *state;
  pm_tuple rows = {3, {test_symbol(s->method, 1, 8, 2), sketch_size(s, 5), sketch_size(s, 3)}}, columns = rows;
  columns.at[1] = sketch_size(s, 3);
  columns.at[2] = sketch_size(s, 4);
  pm_node *weights = pm_build_transpose(test_weights(s->method, PM_FLOAT32, SHAPE(s, 4, 3)), 0, 1);
  pm_node *product = pm_build_matmul(test_input(s->method, PM_FLOAT32, rows), pm_build_broadcast(weights, columns));
  pm_node *centred = with_broadcast(PM_OP_SUB, product, test_weights(s->method, PM_FLOAT32, SHAPE(s, 4)));
  test_output(s->method, normalise(s, pm_build_transpose(centred, 1, 2), SHAPE(s, 4, 1)));
  optimise(s, NULL);
  assert_int_equal(count(s, PM_MAP), 1);
}

static void batch_norm_stays_where_folding_would_be_wrong(void **state) {
  sketch *s = *state;
  test_output(s->method, normalise(s, convolve(s), SHAPE(s, 6, 1)));
  pm_node *shared = convolve(s);
  test_output(s->method, shared);
  test_output(s->method, normalise(s, shared, SHAPE(s, 6, 1, 1)));
  pm_node *plain = convolve(s);
  exclude(s, true);
  test_output(s->method, normalise(s, plain, SHAPE(s, 6, 1, 1)));
  optimise(s, NULL);
  assert_int_equal(count(s, PM_MAP), 9);
}

/* ---- Attention ---- */

typedef struct attention_form {
  enum { NO_MASK, ADDED_CHOICE, ADDED_BIAS, FILLED, FILLED_AND_BIAS, CAUSAL, ALL_KEPT } mask;
  bool decomposed;
  enum { SOUND, SCORES_USED, WEIGHTS_USED, SOFTMAX_EXCLUDED, WRONG_AXIS, WEIGHTS_TRANSPOSED } flaw;
} attention_form;

static pm_node *softmax(pm_node *x, int axis) {
  pm_node *e = pm_build_unary(PM_OP_EXP, with_broadcast(PM_OP_SUB, x, pm_build_reduce(PM_OP_MAX, x, 1U << axis)));
  return with_broadcast(PM_OP_DIV, e, pm_build_reduce(PM_OP_ADD, e, 1U << axis));
}

static pm_node *guard(pm_node *weights, pm_node *scores) {
  pm_node *seen = pm_build_unary(PM_OP_NOT, with_number(PM_OP_EQ, scores, -INFINITY));
  pm_node *hidden = pm_build_unary(PM_OP_NOT, pm_build_reduce(PM_OP_OR, seen, 0x8));
  return pm_build_select(pm_build_broadcast(hidden, scores->shape), pm_build_fill_like(weights, 0), weights);
}

/* A product of [b, h, m, k] and [b, h, k, n], if `flat` by way of [b * h, ...]. */
static pm_node *multiply(pm_node *a, pm_node *b, bool flat) {
  if (!flat) return pm_build_matmul(a, b);
  const pm_index *batch = pm_index_mul(a->shape.at[0], a->shape.at[1]);
  pm_tuple shape = a->shape;
  shape.at[3] = b->shape.at[3];
  a = pm_build_reshape(a, (pm_tuple){3, {batch, a->shape.at[2], a->shape.at[3]}});
  b = pm_build_reshape(b, (pm_tuple){3, {batch, b->shape.at[2], b->shape.at[3]}});
  return pm_build_reshape(pm_build_matmul(a, b), shape);
}

static pm_node *apply_mask(sketch *s, pm_node *scores, const attention_form *form) {
  pm_tuple matrix = {2, {scores->shape.at[2], scores->shape.at[3]}};
  /* The first query sees no key. */
  pm_node *key = pm_build_broadcast(arange(s, matrix.at[1]), matrix);
  pm_node *keep = pm_build_binary(PM_OP_LT, key, pm_build_transpose(key, 0, 1));
  if (form->mask == ALL_KEPT) keep = pm_build_binary(PM_OP_LE, pm_build_fill_like(key, 0), key);
  if (form->mask == CAUSAL) keep = pm_build_unary(PM_OP_NOT, pm_build_transpose(keep, 0, 1));
  pm_node *bias = test_input(s->method, PM_FLOAT32, matrix);
  if (form->mask == ADDED_CHOICE || form->mask >= CAUSAL) {
    bias = pm_build_select(keep, pm_build_fill_like(bias, 0), pm_build_fill_like(bias, -INFINITY));
  }
  if (form->mask != NO_MASK && form->mask != FILLED) scores = with_broadcast(PM_OP_ADD, scores, bias);
  if (form->mask != FILLED && form->mask != FILLED_AND_BIAS) return scores;
  pm_node *hide = pm_build_broadcast(pm_build_unary(PM_OP_NOT, keep), scores->shape);
  return with_number(PM_OP_DIV, pm_build_select(hide, pm_build_fill_like(scores, -INFINITY), scores), 2);
}

static void build_attention(sketch *s, const attention_form *form) {
  sketch_restart(s);
  pm_tuple shape = {
      4, {test_symbol(s->method, 1, 8, 2), test_symbol(s->method, 1, 64, 5), sketch_size(s, 3), sketch_size(s, 4)}};
  pm_node *heads[3];
  for (int i = 0; i < 3; i++) heads[i] = pm_build_transpose(test_input(s->method, PM_FLOAT32, shape), 1, 2);
  pm_node *q = with_number(PM_OP_MUL, heads[0], 0.5);
  pm_node *k = with_number(PM_OP_MUL, pm_build_transpose(heads[1], 2, 3), 0.25);
  pm_node *scores = apply_mask(s, with_number(PM_OP_MUL, multiply(q, k, form->decomposed), 3), form);
  exclude(s, form->flaw == SOFTMAX_EXCLUDED);
  pm_node *weights = softmax(scores, form->flaw == WRONG_AXIS ? 2 : 3);
  exclude(s, false);
  if (form->decomposed) weights = guard(weights, scores);
  if (form->flaw == WEIGHTS_TRANSPOSED) weights = pm_build_transpose(weights, 2, 3);
  test_output(s->method, multiply(weights, heads[2], form->decomposed));
  if (form->flaw == SCORES_USED) test_output(s->method, scores);
  if (form->flaw == WEIGHTS_USED) test_output(s->method, weights);
}

static void attention_is_recognised_in_each_form(void **state) {
  sketch *s = *state;
  for (int i = 0; i < 2 * (ALL_KEPT + 1); i++) {
    attention_form form = {.mask = i / 2, .decomposed = i % 2};
    build_attention(s, &form);
    optimise(s, "attention");
    assert_int_equal(count(s, PM_MATMUL), 2);
    optimise(s, NULL);
    const pm_node *attention = output(s, 0);
    assert_int_equal(attention->primitive, PM_ATTENTION);
    assert_int_equal(attention->as.attention.hidden_rows_nan, !form.decomposed);
    for (int k = 0; k < 3; k++) {
      assert_true(attention->inputs[k]->as.view.invertible);
      assert_int_equal(attention->inputs[k]->inputs[0]->primitive, PM_PARAMETER);
    }
    assert_int_equal(attention->as.attention.causal, form.mask == CAUSAL);
    assert_int_equal(attention->input_count, form.mask == NO_MASK || form.mask >= CAUSAL ? 3 : 4);
    /* These hide the keys from the query's own on, which needs no mask. */
    bool has_last_keys = form.mask == ADDED_CHOICE || form.mask == FILLED;
    assert_int_equal(attention->as.attention.limited, has_last_keys);
    if (!has_last_keys) continue;
    build_attention(s, &form);
    optimise(s, "last_keys");
    assert_int_equal(output(s, 0)->inputs[3]->dtype, PM_BOOL);
  }
}

static void attention_between_casts_takes_their_dtype(void **state) {
  sketch *s = *state;
  pm_node *wide[3];
  for (int i = 0; i < 3; i++)
    wide[i] = pm_build_cast(test_input(s->method, PM_FLOAT16, SHAPE(s, 2, 3, 4, 4)), PM_FLOAT32);
  pm_node *scores = multiply(wide[0], wide[1], true);
  test_output(s->method, pm_build_cast(multiply(guard(softmax(scores, 3), scores), wide[2], true), PM_FLOAT16));
  optimise(s, NULL);
  assert_int_equal(output(s, 0)->primitive, PM_ATTENTION);
  assert_int_equal(count(s, PM_MAP), 0);
}

static void what_only_resembles_attention_stays(void **state) {
  sketch *s = *state;
  for (int i = 2 * SCORES_USED; i < 2 * (WEIGHTS_TRANSPOSED + 1); i++) {
    build_attention(s, &(attention_form){.mask = ADDED_BIAS, .decomposed = i % 2, .flaw = i / 2});
    optimise(s, NULL);
    assert_int_equal(count(s, PM_ATTENTION), 0);
  }
}

static void any_one_pass_can_be_left_out(void **state) {
  sketch *s = *state;
  int passes = 0;
  for (; pm_pass_name(passes); passes++) {
    build_attention(s, &(attention_form){.mask = ADDED_CHOICE, .decomposed = true});
    test_output(s->method, normalise(s, convolve(s), SHAPE(s, 6, 1, 1)));
    optimise(s, pm_pass_name(passes));
    assert_int_equal(count(s, PM_ATTENTION), strcmp(pm_pass_name(passes), "attention") != 0);
  }
  assert_true(passes > 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      SKETCH_TEST(equal_nodes_merge_unless_one_is_excluded),
      SKETCH_TEST(passes_enter_the_branches_of_a_cond),
      SKETCH_TEST(identities_go_only_where_they_are_exact),
      SKETCH_TEST(ranges_decide_comparisons),
      SKETCH_TEST(a_look_up_of_known_positions_is_a_view),
      SKETCH_TEST(maps_move_before_broadcasts),
      SKETCH_TEST(only_the_frontier_is_stored),
      SKETCH_TEST(folding_never_grows_the_model),
      SKETCH_TEST(a_bad_constant_index_is_left_for_the_call),
      SKETCH_TEST(batch_norm_folds_into_a_convolution),
      SKETCH_TEST(batch_norm_folds_into_a_product_through_views),
      SKETCH_TEST(batch_norm_stays_where_folding_would_be_wrong),
      SKETCH_TEST(attention_is_recognised_in_each_form),
      SKETCH_TEST(attention_between_casts_takes_their_dtype),
      SKETCH_TEST(what_only_resembles_attention_stays),
      SKETCH_TEST(any_one_pass_can_be_left_out),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
