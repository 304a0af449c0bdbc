/* Products and convolutions on quantized weights, at sizes around each strip, group and tile. */
#include <math.h>

#include "cpu/streaming.h"
#include "cpu_support.h"
#include "quantized_cases.h"

static void strips_of_every_height_and_width(void **state) {
  static const int64_t COLUMNS[] = {1, 4, 7, 8, 9, 16, 17, 31, 32, 33, 65, 257};
  for (int i = 0; i < PM_COUNT_OF(COLUMNS); i++) {
    for (int form = 0; form < 4; form++) {
      quantized_linear l = {form & 1 ? 4 : 8,      64, 32, COLUMNS[i], i % 2 ? PM_FLOAT16 : PM_FLOAT32, form & 2,
                            (i + form) % EPILOGUES};
      assert_cpu_computes(*state, &(test_case){build_quantized_linear, &l, .call_count = 8,
                                               .calls = {{1}, {2}, {0}, {3}, {4}, {6}, {11}, {19 + i}}});
    }
  }
}

static void groups_of_any_size(void **state) {
  static const int64_t SIZES[][2] = {{8, 1}, {24, 3}, {24, 8}, {40, 20}, {120, 40}, {256, 128}, {408, 408}, {792, 33}};
  for (int i = 0; i < PM_COUNT_OF(SIZES); i++) {
    for (int form = 0; form < 4; form++) {
      quantized_linear l = {form & 1 ? 4 : 8, SIZES[i][0], SIZES[i][1], 37, i % 2 ? PM_FLOAT32 : PM_FLOAT16,
                            form & 2,         RESIDUAL};
      assert_cpu_computes(*state, &(test_case){build_quantized_linear, &l, .call_count = 3, .calls = {{1}, {7}, {20}}});
    }
  }
  quantized_linear odd = {8, 13, 13, 70, PM_FLOAT32, true, GENERAL};
  assert_cpu_computes(*state, &(test_case){build_quantized_linear, &odd, .call_count = 2, .calls = {{2}, {257}}});
}

static void one_row_takes_several_strips_at_once(void **state) {
  static const int64_t COLUMNS[] = {31, 32, 63, 64, 65, 127, 128, 129, 200, 1013, 4099};
  static const int64_t SIZES[][2] = {{64, 32}, {24, 3}, {136, 136}};
  for (int i = 0; i < PM_COUNT_OF(COLUMNS); i++) {
    for (int form = 0; form < 2; form++) {
      const int64_t *size = SIZES[(i + form) % PM_COUNT_OF(SIZES)];
      quantized_linear l = {form ? 4 : 8, size[0],      size[1], COLUMNS[i], i % 2 ? PM_FLOAT16 : PM_FLOAT32,
                            true,         i % EPILOGUES};
      assert_cpu_computes(*state, &(test_case){build_quantized_linear, &l, .call_count = 3, .calls = {{1}, {1}, {1}}});
    }
  }
}

static void each_way_of_streaming_gives_the_same_bits(void **state) {
  enum { COLUMNS = 1013 };
  for (int form = 0; form < 4; form++) {
    quantized_linear l = {form & 1 ? 4 : 8, 128, 32, COLUMNS, PM_FLOAT16, form & 2, GENERAL};
    test_model loaded = test_load(*state, &(test_case){build_quantized_linear, &l});
    test_make_inputs(&loaded, (int64_t[]){1}, 0, 0);
    float results[PM_CPU_STREAMING_WAYS][COLUMNS];
    for (int way = 0; way < PM_CPU_STREAMING_WAYS; way++) {
      assert_ok(test_run(&loaded));
      assert_ok(pm_tensor_read(pm_context_output(loaded.context, 0), results[way], sizeof results[way]));
      assert_memory_equal(results[way], results[0], sizeof results[0]);
    }
    test_release(&loaded);
  }
}

/* Makes a period of calls, and counts those that took the way `fastest`. One of its first calls is interrupted. */
static int fast_calls(pm_cpu_streaming_trial *trial, pm_cpu_streaming fastest) {
  int count = 0;
  for (int call = 0; call < PM_CPU_STREAMING_PERIOD; call++) {
    pm_cpu_streaming way = pm_cpu_streaming_now(trial);
    bool fast = way.several_streams == fastest.several_streams && way.fetch_ahead == fastest.fetch_ahead;
    count += fast;
    trial->nanoseconds = !fast ? 100 : count == 2 ? 9000 : 90;
    pm_cpu_streaming_end_call(trial);
    trial->nanoseconds = 1;
    trial->had_more_rows = true; /* as for a prompt */
    pm_cpu_streaming_end_call(trial);
  }
  return count;
}

static void the_fastest_way_of_streaming_is_kept_until_it_changes(void **state) {
  (void)state;
  pm_cpu_streaming_trial trial = {0};
  pm_cpu_streaming first = pm_cpu_streaming_now(&trial), unfetched = {0};
  int all_but_the_trial = PM_CPU_STREAMING_PERIOD - (PM_CPU_STREAMING_WAYS - 1) * PM_CPU_STREAMING_ROUNDS;
  assert_int_equal(fast_calls(&trial, unfetched), all_but_the_trial);
  assert_int_equal(fast_calls(&trial, first), all_but_the_trial);
}

static void integer_sums_do_not_overflow(void **state) {
  static const quantized_linear CASES[] = {{4, 256, 256, 3, PM_FLOAT32, true, NONE, true},
                                           {4, 70000, 70000, 2, PM_FLOAT32, true, NONE, true},
                                           {8, 70000, 70000, 2, PM_FLOAT32, true, NONE, true}};
  assert_cpu_computes(*state, &(test_case){build_quantized_linear, &CASES[0]});
  /* The fp32 sum of 2,188 equal runs rounds one way. */
  for (int i = 1; i < PM_COUNT_OF(CASES); i++)
    assert_cpu_computes(
        *state, &(test_case){build_quantized_linear, &CASES[i], .tolerance = 1e-4, .call_count = 1, .calls = {{1}}});
}

static void build_rows_with_nan(pm_method *method, const void *user) {
  const quantized_linear *l = user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 20, l->depth));
  x = pm_build_select(with_number(PM_OP_LT, x, -0.98), pm_build_fill_like(x, NAN), x);
  x = pm_build_select(with_number(PM_OP_LT, x, -0.96), pm_build_fill_like(x, INFINITY), x);
  test_output(method, quantized_product(x, quantized_weights(method, l, l->columns), true));
}

static void rows_that_are_not_finite_give_nan(void **state) {
  assert_cpu_computes(*state, &(test_case){build_rows_with_nan, &(quantized_linear){4, 24, 8, 5, PM_FLOAT16}});
}

static void products_share_inputs_and_weights(void **state) {
  for (int int8_rows = 0; int8_rows < 2; int8_rows++) {
    quantized_linear l = {4, 64, 16, .scales = PM_FLOAT16, .int8_rows = int8_rows};
    assert_cpu_computes(*state, &(test_case){build_quantized_siblings, &l, .call_count = 2, .calls = {{1}, {25}}});
  }
}

static void build_tied_embedding(pm_method *method, const void *user) {
  const quantized_linear *l = user;
  pm_node *table = quantized_weights(method, l, l->columns);
  pm_tuple shape = TEST_SHAPE(method, 50, l->depth);
  pm_node *ids = pm_build_broadcast(test_input(method, PM_INT64, TEST_SHAPE(method, 50, 1)), shape);
  ids = pm_build_bound(ids, table->shape.at[0], false);
  pm_node *rows = pm_build_gather(table, (pm_tuple){2, {NULL, pm_index_coord(1, shape.at[1])}}, &ids, 1);
  test_output(method, rows);
  test_output(method, quantized_product(rows, table, false));
}

static void tied_embeddings_are_gathered_from_strips(void **state) {
  static const quantized_linear CASES[] = {
      {4, 96, 32, 70, PM_FLOAT16}, {8, 48, 8, 70, PM_FLOAT32}, {4, 24, 12, 70, PM_FLOAT16}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++)
    assert_cpu_computes(*state, &(test_case){build_tied_embedding, &CASES[i], .integer_limit = 70});
}

/* Two methods multiply by the same weights: with `bits`, quantized ones. */
static void build_two_methods(pm_method *method, const void *user) {
  const quantized_linear *l = user;
  pm_node *weights = l->bits ? quantized_weights(method, l, l->columns)
                             : test_weights(method, PM_FLOAT32, TEST_SHAPE(method, l->columns, l->depth));
  test_output(method,
              quantized_product(test_input(method, PM_FLOAT32, TEST_SHAPE(method, 1, l->depth)), weights, false));
  pm_method *other = pm_graph_add_method(method->body->graph, "other");
  pm_node *parts[2] = {0};
  for (int i = 0; i < weights->input_count; i++) parts[i] = pm_build_copy(other->body, weights->inputs[i], NULL);
  weights = pm_build_copy(other->body, weights, parts);
  test_output(other, quantized_product(test_input(other, PM_FLOAT32, TEST_SHAPE(other, 9, l->depth)), weights, false));
}

/* The graph has one copy and the back end another. The rest of a load takes far less than a third. */
static void weights_are_packed_once_and_never_widened(void **state) {
  (void)state;
  size_t bytes = 2 << 20;
  quantized_linear quantized = {4, 2048, 2048, 2048, PM_FLOAT16}, floats = {0, 1024, .columns = 512};
  assert_in_range(bytes_allocated_by_loading(&(test_case){build_two_methods, &quantized}), 2 * bytes, 3 * bytes);
  assert_in_range(bytes_allocated_by_loading(&(test_case){build_two_methods, &floats}), 2 * bytes, 3 * bytes);
}

static void smaller_calls_allocate_nothing(void **state) {
  (void)state;
  for (int int8_rows = 0; int8_rows < 2; int8_rows++) {
    quantized_linear l = {4, 4096, 32, 8, PM_FLOAT16, int8_rows};
    assert_smaller_calls_allocate_nothing(&(test_case){build_quantized_linear, &l}, 1);
  }
}

static void convolutions_keep_their_integers(void **state) {
  static const quantized_convolution CASES[] = {{3, 17, 1, 3, 8, 1},  {50, 70, 1, 3, 8, 1}, {83, 83, 83, 3, 8, 1},
                                                {12, 18, 3, 2, 8, 1}, {64, 33, 1, 1, 4, 2}, {8, 9, 1, 3, 4, 1}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    test_case test = {build_quantized_convolution, &CASES[i]};
    assert_cpu_computes(*state, &test);
    test_model loaded = test_load(*state, &test);
    assert_int_equal(test_explain_count(&loaded, "kept as floats"), 0);
    test_release(&loaded);
  }
  test_case torn = {build_quantized_convolution, &(quantized_convolution){8, 5, 1, 3, 8, 3}};
  assert_cpu_computes(*state, &torn);
  test_model loaded = test_load(*state, &torn);
  assert_int_equal(test_explain_count(&loaded, "kept as floats"), 1);
  test_release(&loaded);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(strips_of_every_height_and_width),
      cmocka_unit_test(groups_of_any_size),
      cmocka_unit_test(one_row_takes_several_strips_at_once),
      cmocka_unit_test(each_way_of_streaming_gives_the_same_bits),
      cmocka_unit_test(the_fastest_way_of_streaming_is_kept_until_it_changes),
      cmocka_unit_test(integer_sums_do_not_overflow),
      cmocka_unit_test(rows_that_are_not_finite_give_nan),
      cmocka_unit_test(products_share_inputs_and_weights),
      cmocka_unit_test(convolutions_keep_their_integers),
      cmocka_unit_test(tied_embeddings_are_gathered_from_strips),
      cmocka_unit_test(weights_are_packed_once_and_never_widened),
      cmocka_unit_test(smaller_calls_allocate_nothing),
  };
  return RUN_ON_EACH_ISA(tests);
}
