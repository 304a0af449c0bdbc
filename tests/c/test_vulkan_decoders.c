/* What a language model needs of Vulkan: quantized weights, attention on a cache, and a plan for one token. */
#include <string.h>

#include "quantized_cases.h"
#include "vulkan/program.h"
#include "vulkan_variants.h"

static void quantized_tiles(void **state) {
  static const quantized_linear CASES[] = {{4, 64, 32, 33, PM_FLOAT16, .kind = GENERAL},
                                           {8, 72, 72, 65, PM_FLOAT32, .kind = RESIDUAL},
                                           {4, 120, 40, 7, PM_FLOAT32, .kind = CLAMPED},
                                           {8, 13, 13, 32, PM_FLOAT16, .kind = TRANSPOSED},
                                           {8, 520, 8, 31, PM_FLOAT16},
                                           {4, 24, 3, 5, PM_FLOAT16}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    assert_computes_in_both(
        *state, i, (test_case){build_quantized_linear, &CASES[i], .call_count = 4, .calls = {{1}, {0}, {17}, {65}}});
  }
}

static void assert_takes_template(pm_device *device, const test_case *test, const char *name) {
  test_model loaded = test_load(device, test);
  const pm_vk_program *program = test_program(&loaded);
  bool found = false;
  for (int k = 0; k < program->step_count; k++) found |= strcmp(program->steps[k].dispatch.shader.name, name) == 0;
  assert_true(found);
  test_release(&loaded);
}

/* Whole 128ths from -127 to 128, and in each chunk zero and one size. Rounding by row or by chunk changes none. */
static void make_rows_exact_in_int8(test_model *loaded) {
  float *values = pm_tensor_data(loaded->inputs[0]);
  int64_t depth = pm_tensor_shape(loaded->inputs[0])[1];
  for (int64_t i = 0; i < (int64_t)(pm_tensor_bytes(loaded->inputs[0]) / sizeof *values); i++) {
    int64_t k = i % depth, chunk = k / 32, size = chunk == 0 ? 128 : chunk == 1 ? 127 : 1 + (i - k % 32) * 7 % 126;
    int sign = k == 0 ? 1 : k == 32 ? -1 : values[i] > 0.3F ? 1 : values[i] < -0.3F && chunk > 0 ? -1 : 0;
    values[i] = (float)(sign * size) / 128;
  }
}

/* Fewer compute units take larger tiles. */
static void int8_rows_without_matrices_take_integer_tiles(void **state) {
  static const quantized_linear CASES[] = {{4, 64, 32, 130, PM_FLOAT16, true, GENERAL},
                                           {8, 75, 75, 65, PM_FLOAT32, true, RESIDUAL},
                                           {4, 416, 32, 7, PM_FLOAT32, true, TRANSPOSED},
                                           {8, 192, 64, 64, PM_FLOAT16, true, CLAMPED},
                                           {4, 200, 200, 131, PM_FLOAT16, true}};
  static const int UNITS[] = {1, 4, 100};
  pm_device *device = ((const vulkan_devices *)*state)->without_matrices;
  pm_vk_limits *limits = &vulkan_device_of(device)->limits, original = *limits;
  if (!limits->integer_dots) skip();
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    limits->compute_units = UNITS[i % PM_COUNT_OF(UNITS)];
    test_case test = {build_quantized_linear,
                      &CASES[i],
                      .options.precision = PM_PRECISION_FP16,
                      .tolerance = 3e-3,
                      .call_count = 4,
                      .calls = {{1}, {0}, {17}, {65}},
                      .adjust_inputs = make_rows_exact_in_int8};
    assert_vulkan_computes(device, &test);
    assert_takes_template(device, &test, "product_integers");
  }
  *limits = original;
}

typedef struct few_rows {
  int64_t rows;
  quantized_linear weights;
} few_rows;

/* A norm whose factor can wait until after the product. */
static pm_node *divided_by_length(pm_node *x) {
  pm_node *squares = pm_build_reduce(PM_OP_ADD, pm_build_binary(PM_OP_MUL, x, x), 2);
  return pm_build_binary(PM_OP_MUL, x, pm_build_broadcast(pm_build_unary(PM_OP_RSQRT, squares), x->shape));
}

static void build_normed_siblings(pm_method *method, const void *user) {
  const few_rows *f = user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, f->rows, f->weights.depth));
  x = f->weights.columns % 2 ? divided_by_length(x) : layer_norm(method, x);
  for (int64_t columns = f->weights.columns; columns > 0; columns /= 7) {
    test_output(method,
                add_bias(method, quantized_product(x, quantized_weights(method, &f->weights, columns), false), 1));
  }
}

/* Depths below, at and above a chunk and a block, and enough columns for a team to take several. */
static void quantized_vectors(void **state) {
  static const few_rows CASES[] = {{1, {4, 8, 8, 3, PM_FLOAT16}},       {1, {4, 768, 32, 17, PM_FLOAT16}},
                                   {3, {4, 800, 16, 50, PM_FLOAT32}},   {1, {8, 131, 131, 16, PM_FLOAT32}},
                                   {4, {8, 3200, 128, 5, PM_FLOAT16}},  {1, {8, 40, 8, 9, PM_FLOAT16}},
                                   {1, {4, 64, 64, 20001, PM_FLOAT16}}, {2, {4, 4160, 32, 131, PM_FLOAT16}}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    assert_computes_in_both(*state, i, (test_case){build_normed_siblings, &CASES[i]});
  }
}

/* sigmoid(x a) * (x b), with floats for weights if `bits` is 0. With an odd count of columns, the gate is an output
 * too. */
static void build_gated(pm_method *method, const void *user) {
  const few_rows *f = user;
  const quantized_linear *l = &f->weights;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, f->rows, l->depth)), *products[2];
  for (int i = 0; i < 2; i++) {
    pm_node *weights = l->bits ? quantized_weights(method, l, l->columns)
                               : test_weights(method, PM_FLOAT32, TEST_SHAPE(method, l->columns, l->depth));
    products[i] = quantized_product(x, weights, l->int8_rows);
    if (i == 0) products[i] = pm_build_unary(PM_OP_SIGMOID, with_number(PM_OP_MUL, products[i], 0.1));
  }
  test_output(method, pm_build_binary(PM_OP_MUL, products[0], products[1]));
  if (l->columns % 2) test_output(method, products[0]);
}

static void gated_products_are_one_kernel(void **state) {
  static const few_rows CASES[] = {{1, {0, 40, 0, 37}},
                                   {1, {4, 1024, 32, 12, PM_FLOAT16}},
                                   {70, {0, 33, 0, 66}},
                                   {17, {4, 64, 32, 35, PM_FLOAT16}},
                                   {2, {8, 24, 24, 5, PM_FLOAT32}}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    test_case test = {build_gated, &CASES[i]};
    assert_computes_in_both(*state, i, test);
    test_model loaded = test_load(((const vulkan_devices *)*state)->native, &test);
    assert_int_equal(test_explain_integer(&loaded, "dispatches"), 1);
    test_release(&loaded);
  }
}

static void gated_products_take_every_integer_tile(void **state) {
  static const few_rows CASES[] = {{70, {4, 96, 32, 70, PM_FLOAT16, true}}, {40, {8, 64, 64, 33, PM_FLOAT32, true}}};
  static const int UNITS[] = {1, 5, 9, 100};
  pm_device *device = ((const vulkan_devices *)*state)->without_matrices;
  pm_vk_limits *limits = &vulkan_device_of(device)->limits, original = *limits;
  if (!limits->integer_dots) skip();
  for (int i = 0; i < PM_COUNT_OF(UNITS); i++) {
    limits->compute_units = UNITS[i];
    test_case test = {build_gated, &CASES[i == 3], .options.precision = PM_PRECISION_FP16, .tolerance = 3e-3,
                      .adjust_inputs = make_rows_exact_in_int8};
    assert_vulkan_computes(device, &test);
    assert_takes_template(device, &test, "product_integers");
  }
  *limits = original;
}

static void quantized_convolutions(void **state) {
  static const quantized_convolution CASES[] = {
      {3, 17, 1, 3, 8, 1}, {16, 24, 2, 3, 8, 1}, {9, 9, 9, 3, 8, 1}, {64, 33, 1, 1, 4, 2}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++)
    assert_computes_in_both(*state, i, (test_case){build_quantized_convolution, &CASES[i]});
}

typedef struct few_queries {
  int64_t queries, keys, depth, width;
  bool limited, masked;
  pm_attention_attributes attributes;
} few_queries;

/* The last keys are from -100 to 99, so some queries see none. */
static void build_few_queries(pm_method *method, const void *user) {
  const few_queries *f = user;
  pm_node *operands[] = {test_input(method, PM_FLOAT32, TEST_SHAPE(method, 6, f->queries, f->depth)),
                         test_input(method, PM_FLOAT32, TEST_SHAPE(method, 6, f->keys, f->depth)),
                         test_input(method, PM_FLOAT32, TEST_SHAPE(method, 6, f->keys, f->width))};
  pm_node *mask = f->masked ? test_input(method, PM_BOOL, TEST_SHAPE(method, 6, f->queries, f->keys)) : NULL;
  pm_node *last_keys = f->limited ? test_input(method, PM_INT64, TEST_SHAPE(method, 6, f->queries, 1)) : NULL;
  output_after_epilogue(method, pm_build_limited_attention(operands, mask, last_keys, &f->attributes), 2, RESIDUAL);
}

static void attention_on_a_cache(void **state) {
  static const few_queries CASES[] = {{1, 300, 128, 128, true, false, {0.1}},
                                      {1, 1, 3, 5, false, true, {0.9, .hidden_rows_nan = true}},
                                      {4, 65, 33, 256, true, true, {0.3}},
                                      {3, 64, 64, 7, false, false, {0.3, .causal = true}},
                                      {2, 530, 16, 16, false, true, {0.5}},
                                      {5, 70, 16, 16, true, true, {0.5, .hidden_rows_nan = true}},
                                      {37, 200, 32, 32, true, false, {0.3, .causal = true}}};
  for (int i = 0; i < PM_COUNT_OF(CASES); i++)
    assert_computes_in_both(*state, i, (test_case){build_few_queries, &CASES[i]});
}

static void many_queries_take_tall_tiles(void **state) {
  static const few_queries CASES[] = {{65, 129, 64, 64, false, false, {0.125}},
                                      {64, 100, 128, 128, true, false, {0.1}},
                                      {70, 65, 5, 77, false, true, {0.9, .causal = true}},
                                      {33, 128, 40, 16, true, true, {0.3, .hidden_rows_nan = true}},
                                      {90, 70, 32, 32, true, false, {0.2, .causal = true}}};
  (void)state;
  pm_device *device = test_open_device("vulkan", NULL);
  pm_vk_limits *limits = &vulkan_device_of(device)->limits;
  limits->compute_units = 2;
  for (int i = 0; limits->matrix.m && i < PM_COUNT_OF(CASES); i++) {
    test_case test = {build_few_queries, &CASES[i], .options.precision = PM_PRECISION_FP16};
    assert_computes_in_fp16(&(vulkan_devices){device}, 3 * i, test);
    assert_takes_template(device, &test, "attention_tall");
  }
  bool has_matrices = limits->matrix.m;
  pm_device_release(device);
  if (!has_matrices) skip();
}

static void workgroups_share_a_long_cache(void **state) {
  static const few_queries CASES[] = {{1, 300, 128, 128, true, false, {0.1}},
                                      {2, 2100, 8, 20, false, true, {0.5}},
                                      {1, 200, 16, 16, true, true, {0.5, .hidden_rows_nan = true}}};
  (void)state;
  pm_device *device = test_open_device("vulkan", NULL);
  vulkan_device_of(device)->limits.compute_units = 60;
  vulkan_device_of(device)->limits.workgroup_invocations = 128;
  for (int i = 0; i < PM_COUNT_OF(CASES); i++) {
    test_case test = {build_few_queries, &CASES[i], .call_count = 2};
    assert_vulkan_computes(device, &test);
    test_model loaded = test_load(device, &test);
    assert_true(test_program(&loaded)->steps[0].dispatch.scratch_bytes > 0);
    test_release(&loaded);
  }
  pm_device_release(device);
}

/* An embedding, attention on a cache that takes the new rows, and a head that is tied to the embedding. */
static void build_decoder(pm_method *method, const void *user) {
  enum { VOCABULARY = 100, WIDTH = 64, CAPACITY = 100 };
  pm_graph *graph = method->body->graph;
  pm_tuple rows = {2, {test_symbol(method, 1, 40, 8), pm_index_constant(graph->pool, 1)}}, shape = rows;
  shape.at[1] = pm_index_constant(graph->pool, WIDTH);
  pm_node *tokens =
      pm_build_bound(test_input(method, PM_INT64, rows), pm_index_constant(graph->pool, VOCABULARY), false);
  pm_node *table = quantized_weights(method, user, VOCABULARY), *indices = pm_build_broadcast(tokens, shape);
  pm_tuple by_row = {2, {NULL, pm_shape_coords(&shape).at[1]}};
  pm_node *x = pm_build_gather(table, by_row, &indices, 1);

  PM_PUSH(graph->arena, &graph->states, ((pm_state){"cache", PM_FLOAT32, TEST_SHAPE(method, CAPACITY, WIDTH)}));
  pm_node *cache = pm_build_scatter(PM_OP_REPLACE, pm_build_state(method->body, 0), by_row, x, &indices, 1);
  shape.at[1] = cache->shape.at[0];
  pm_node *keys = pm_build_index(method->body, shape, pm_shape_coords(&shape).at[1]);
  pm_node *mask = pm_build_binary(PM_OP_LE, keys, pm_build_broadcast(tokens, shape));
  x = pm_build_attention(x, cache, cache, mask, &(pm_attention_attributes){0.2});
  test_output(method, quantized_product(x, table, false));
  test_result(method, cache, (pm_destination){PM_TO_STATE, 0, "cache"});
}

static const quantized_linear TABLES[] = {{4, 64, 32, .scales = PM_FLOAT16}, {8, 64, 64, .scales = PM_FLOAT32}};

static test_case decoder_case(int table) {
  return (test_case){build_decoder, &TABLES[table], .integer_limit = 100, .call_count = 5,
                     .calls = {{5}, {1}, {1}, {40}, {1}}};
}

static void one_token_and_many_share_their_state(void **state) {
  for (int i = 0; i < PM_COUNT_OF(TABLES); i++) assert_computes_in_both(*state, i, decoder_case(i));
}

enum { CACHE_ROWS = 100, CACHE_WIDTH = 40 };

/* Writes a normed row to a cache of two heads, and gives that cache as four heads see it. */
static pm_node *write_cache(pm_method *method, pm_node *place, bool normed) {
  pm_graph *graph = method->body->graph;
  int number = graph->states.count;
  const char *name = number ? "values" : "keys";
  PM_PUSH(graph->arena, &graph->states, ((pm_state){name, PM_FLOAT32, TEST_SHAPE(method, 2, CACHE_ROWS, CACHE_WIDTH)}));
  pm_node *row = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 2, 1, CACHE_WIDTH));
  pm_node *index =
      pm_build_broadcast(pm_build_bound(place, pm_index_constant(graph->pool, CACHE_ROWS), false), row->shape);
  pm_tuple coords = pm_shape_coords(&row->shape), shared = TEST_SHAPE(method, 4, CACHE_ROWS, CACHE_WIDTH);
  coords.at[1] = NULL;
  pm_node *cache = pm_build_scatter(PM_OP_REPLACE, pm_build_state(method->body, number), coords,
                                    normed ? layer_norm(method, row) : row, &index, 1);
  coords = pm_shape_coords(&shared);
  coords.at[0] = pm_index_div_by(coords.at[0], 2);
  return pm_build_view(cache, shared, coords);
}

/* The keys and the values go to places of their own, which the query may not see. */
static void build_cached_attention(pm_method *method, const void *user) {
  (void)user;
  pm_node *operands[] = {layer_norm(method, test_input(method, PM_FLOAT32, TEST_SHAPE(method, 4, 1, CACHE_WIDTH))),
                         NULL, NULL};
  for (int i = 1; i < 3; i++)
    operands[i] = write_cache(method, test_input(method, PM_INT64, TEST_SHAPE(method, 1, 1, 1)), i == 1);
  pm_node *last_keys = test_input(method, PM_INT64, TEST_SHAPE(method, 4, 1, 1));
  test_output(method, pm_build_limited_attention(operands, NULL, last_keys, &(pm_attention_attributes){0.3}));
  for (int i = 1; i < 3; i++)
    test_result(method, operands[i]->inputs[0], (pm_destination){PM_TO_STATE, i - 1, "cache"});
}

static void attention_does_not_wait_for_its_cache_writes(void **state) {
  test_case test = {build_cached_attention, .integer_limit = CACHE_ROWS, .call_count = 8};
  for (int turn = 0; turn < 2; turn++) assert_computes_in_both(*state, 5 * turn, test);
  test_model loaded = test_load(((const vulkan_devices *)*state)->native, &test);
  const pm_segment *segment = test_program(&loaded)->segment;
  assert_int_equal(segment->kernels.count, 3);
  assert_int_equal(segment->kernels.items[0]->kind, PM_KERNEL_ATTENTION);
  test_release(&loaded);
}

static void a_table_that_outgrows_a_binding_is_split(void **state) {
  (void)state;
  pm_device *device = test_open_device("vulkan", "minimum");
  shrink_bindings(device, 1 << 16);
  few_rows large = {1, {8, 64, 32, 3000, PM_FLOAT16}};
  assert_vulkan_computes(device, &(test_case){build_normed_siblings, &large});
  pm_device_release(device);
}

static const pm_vk_range *find_codes(const pm_loaded_method *method, pm_kernel_kind reader) {
  const pm_segment *segment = method->plan->segments.items[0]->segment;
  const pm_vk_program *program = segment->program;
  for (int k = 0; k < program->step_count; k++) {
    const pm_vk_step *step = &program->steps[k];
    for (int i = 0; segment->kernels.items[k]->kind == reader && i < step->dispatch.operands.count; i++) {
      if (step->dispatch.operands.items[i].value->dtype == PM_UINT8) return &step->constants[i];
    }
  }
  fail();
  return NULL;
}

static void weights_are_uploaded_once_and_no_mask_is_made(void **state) {
  test_case test = decoder_case(0);
  test_model loaded = test_load(((const vulkan_devices *)*state)->native, &test);
  const pm_loaded_method *many = loaded.model->methods.items, *one = many + many->for_one_row;
  assert_int_equal(pm_model_method_count(loaded.model), 1);
  assert_ptr_not_equal(one, many);
  const pm_vk_range *head = find_codes(many, PM_KERNEL_MATMUL);
  assert_memory_equal(head, find_codes(one, PM_KERNEL_MATMUL), sizeof *head);
  assert_memory_equal(head, find_codes(many, PM_KERNEL_MAP), sizeof *head);
  assert_int_equal(test_explain_count(&loaded, "\"bool\""), 0);
  test_release(&loaded);
}

int main(int argc, char **argv) {
  (void)argc;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(quantized_tiles),
      cmocka_unit_test(int8_rows_without_matrices_take_integer_tiles),
      cmocka_unit_test(quantized_vectors),
      cmocka_unit_test(gated_products_are_one_kernel),
      cmocka_unit_test(gated_products_take_every_integer_tile),
      cmocka_unit_test(quantized_convolutions),
      cmocka_unit_test(attention_on_a_cache),
      cmocka_unit_test(many_queries_take_tall_tiles),
      cmocka_unit_test(workgroups_share_a_long_cache),
      cmocka_unit_test(one_token_and_many_share_their_state),
      cmocka_unit_test(attention_does_not_wait_for_its_cache_writes),
      cmocka_unit_test(a_table_that_outgrows_a_binding_is_split),
      cmocka_unit_test(weights_are_uploaded_once_and_no_mask_is_made),
  };
  return RUN_ON_VULKAN(tests, argv);
}
