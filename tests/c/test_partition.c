/* Plans for a mock GPU that refuses sines and large values. Every plan is also run, and compared with the reference. */
#include "mock_gpu.h"
#include "support.h"

enum { BINDING_BYTES = 4096 };

/* `segments` has a letter for each: 'm' for the mock and 'r' for the reference. NULL is anything. */
static test_model check_plan(pm_device *device, const test_case *test, const char *segments) {
  assert_matches_reference(device, test);
  test_model loaded = test_load(device, test);
  const pm_plan *plan = loaded.model->methods.items[0].plan;
  char letters[256] = "";
  for (int i = 0; i < plan->segments.count; i++) letters[i] = plan->segments.items[i]->segment->backend->name[0];
  if (segments) assert_string_equal(letters, segments);
  return loaded;
}

static void check_segments(pm_device *device, const test_case *test, const char *segments) {
  test_model loaded = check_plan(device, test, segments);
  test_release(&loaded);
}

static const pm_step *segment_step(const test_model *loaded, int number) {
  return loaded->model->methods.items[0].plan->segments.items[number];
}

static pm_node *unary(pm_method *method, pm_scalar_op op, pm_node *x) {
  pm_arena *arena = method->body->graph->arena;
  const char *name = pm_scalar_op_describe(op)->name;
  test_origin(method, pm_format(arena, "aten.%s.default", name),
              pm_format(arena, "%s_%d", name, x->region->nodes.count));
  pm_node *y = pm_build_unary(op, x);
  test_origin(method, "aten.other.default", "other");
  return y;
}

/* A chain of ops, with a letter for each: 's' is a sine, and anything else a tanh. */
static void build_chain(pm_method *method, const void *user) {
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 3, 5));
  for (const char *op = user; *op; op++) x = unary(method, *op == 's' ? PM_OP_SIN : PM_OP_TANH, x);
  test_output(method, x);
}

static void a_node_goes_to_the_first_back_end_that_takes_it(void **state) {
  check_segments(*state, &(test_case){build_chain, "ttt"}, "m");
  check_segments(*state, &(test_case){build_chain, "ss"}, "r");
  check_segments(*state, &(test_case){build_chain, "sst"}, "rm");
  test_model loaded = check_plan(*state, &(test_case){build_chain, "tsstst"}, "mrmrm");
  assert_int_equal(test_explain_count(&loaded, "\"op\":\"aten.sin.default\""), 3);
  assert_int_equal(test_explain_count(&loaded, "\"reason\":\"the mock has no sine\""), 3);
  assert_int_equal(test_explain_count(&loaded, TEST_NODE_WITH_REASON), 3);
  test_release(&loaded);
}

static void cpu_ops_match_with_or_without_the_overload(void **state) {
  static const char *const names[] = {"aten.tanh", "aten.tanh.default", "torch.ops.aten.tanh", "aten.cos, aten.tanh"};
  for (int i = 0; i < PM_COUNT_OF(names); i++) {
    test_model loaded = check_plan(*state, &(test_case){build_chain, "tt", {.cpu_ops = names[i]}}, "r");
    assert_int_equal(test_explain_count(&loaded, "\"reason\":\"cpu_ops names it\""), 2);
    test_release(&loaded);
  }
  static const char *const others[] = {"aten.tan", "aten", "aten.tanh.out", "tanh"};
  for (int i = 0; i < PM_COUNT_OF(others); i++) {
    test_model loaded = check_plan(*state, &(test_case){build_chain, "tt", {.cpu_ops = others[i]}}, "m");
    assert_int_equal(test_explain_count(&loaded, "cpu_ops: the model has no op named"), 1);
    test_release(&loaded);
  }
}

/* Joining the tanh and the sums would make a segment that the sines both follow and precede. */
static void build_diamonds(pm_method *method, const void *user) {
  (void)user;
  pm_node *top = unary(method, PM_OP_TANH, test_input(method, PM_FLOAT32, TEST_SHAPE(method, 7))), *sum = top;
  for (int i = 0; i < 4; i++) {
    pm_node *side = pm_build_binary(PM_OP_MUL, top, test_weights(method, PM_FLOAT32, top->shape));
    sum = pm_build_binary(PM_OP_ADD, sum, unary(method, PM_OP_SIN, side));
  }
  test_output(method, sum);
}

/* The first node suits the GPU, but starting there costs a third segment. */
static void build_late_start(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 7)), *early = unary(method, PM_OP_TANH, x);
  test_output(method, pm_build_binary(PM_OP_ADD, early, unary(method, PM_OP_SIN, x)));
}

static void segments_are_convex_and_few(void **state) {
  check_segments(*state, &(test_case){build_diamonds}, "mrm");
  check_segments(*state, &(test_case){build_late_start}, "rm");
}

static void build_shared_constant(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 3, 5));
  pm_node *bias = pm_build_broadcast(test_weights(method, PM_FLOAT32, TEST_SHAPE(method, 5)), x->shape);
  pm_node *half = pm_build_fill_like(x, 0.5);
  for (int i = 0; i < 2; i++) {
    x = unary(method, PM_OP_SIN, pm_build_binary(PM_OP_MAX, pm_build_binary(PM_OP_ADD, x, bias), half));
  }
  test_output(method, pm_build_transpose(x, 0, 1));
}

static void free_nodes_are_copied_and_add_no_segment(void **state) {
  test_model loaded = check_plan(*state, &(test_case){build_shared_constant}, "mrmr");
  for (int i = 0; i < 4; i++) {
    assert_int_equal(segment_step(&loaded, i)->inputs.count, 1);
    assert_int_equal(segment_step(&loaded, i)->outputs.count, 1);
  }
  test_release(&loaded);
}

static void build_odd_results(pm_method *method, const void *user) {
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 3, 5));
  pm_node *y = user ? unary(method, PM_OP_SIN, x) : x;
  pm_node *results[] = {
      y, x, y, test_weights(method, PM_INT64, x->shape), pm_build_fill_like(x, 2), pm_build_transpose(x, 0, 1)};
  for (int i = 0; i < PM_COUNT_OF(results); i++) test_output(method, results[i]);
}

static void results_may_be_inputs_constants_and_repeats(void **state) {
  check_segments(*state, &(test_case){build_odd_results}, "m");
  check_segments(*state, &(test_case){build_odd_results, "with a sine"}, "r");
}

/* ---- COND ---- */

static pm_node *is_positive(pm_node *x) {
  pm_node *sum = pm_build_reduce(PM_OP_ADD, x, (1U << x->shape.rank) - 1);
  return pm_build_reshape(pm_build_binary(PM_OP_LT, pm_build_fill_like(sum, 0), sum), (pm_tuple){0});
}

/* Gives (x * w, x) if x sums to more than 0. Otherwise it gives sin(x), through `depth` more CONDs, and w. */
static pm_node *build_choice(pm_node *x, pm_node *w, int depth) {
  pm_region *branches[2];
  for (int i = 0; i < 2; i++) {
    pm_region *branch = branches[i] = pm_region_create(x->region->graph);
    pm_node *own_x = pm_build_parameter(branch, x->dtype, x->shape);
    pm_node *own_w = pm_build_parameter(branch, w->dtype, w->shape);
    pm_node *first = i == 0 ? pm_build_binary(PM_OP_MUL, own_x, own_w) : pm_build_unary(PM_OP_SIN, own_x);
    if (i == 1 && depth > 0)
      first = pm_build_result(build_choice(pm_build_binary(PM_OP_SUB, own_w, first), own_w, depth - 1), 0);
    PM_PUSH(branch->graph->arena, &branch->results, first);
    PM_PUSH(branch->graph->arena, &branch->results, i == 0 ? own_x : own_w);
  }
  return pm_build_cond(is_positive(x), branches[0], branches[1], (pm_node *[]){x, w}, 2);
}

static void build_cond(pm_method *method, const void *user) {
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 5));
  pm_node *cond = build_choice(x, test_weights(method, PM_FLOAT32, x->shape), *(const int *)user);
  test_output(method, pm_build_result(cond, 0));
  test_output(method, pm_build_unary(PM_OP_TANH, pm_build_result(cond, 1)));
  test_output(method, pm_build_result(cond, 0));
}

static void branches_have_plans_and_weights_of_their_own(void **state) {
  test_model loaded = check_plan(*state, &(test_case){build_cond, &(int){0}, .call_count = TEST_MAX_CALLS}, "mmrm");
  assert_int_equal(segment_step(&loaded, 0)->outputs.count, 1);
  assert_int_equal(segment_step(&loaded, 1)->inputs.count, 1);
  test_release(&loaded);
  check_segments(*state, &(test_case){build_cond, &(int){2}, .call_count = TEST_MAX_CALLS}, NULL);
}

/* Neither branch reads its operand, so the segment that computes it has no output. */
static void build_idle_operand(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 5)), *operand = pm_build_unary(PM_OP_TANH, x);
  pm_region *branches[2];
  for (int i = 0; i < 2; i++) {
    branches[i] = pm_region_create(method->body->graph);
    pm_node *result = pm_build_fill_like(pm_build_parameter(branches[i], x->dtype, x->shape), i);
    PM_PUSH(method->body->graph->arena, &branches[i]->results, result);
  }
  pm_node *predicate = test_input(method, PM_BOOL, (pm_tuple){0});
  test_output(method, pm_build_result(pm_build_cond(predicate, branches[0], branches[1], &operand, 1), 0));
}

static void an_operand_may_go_unused(void **state) {
  check_segments(*state, &(test_case){build_idle_operand, .call_count = TEST_MAX_CALLS}, NULL);
}

/* ---- Random graphs ---- */

static pm_node *random_node(pm_method *method, const pm_node_list *nodes, uint64_t *seed) {
  pm_node *a = nodes->items[test_random(seed) % (uint64_t)nodes->count];
  pm_node *b = nodes->items[nodes->count - 1 - (int)(test_random(seed) % 2)];
  switch (test_random(seed) % 10) {
    case 0:
    case 1: return unary(method, PM_OP_SIN, b);
    case 2: return unary(method, PM_OP_COS, a);
    case 3: return pm_build_transpose(a, 0, 1);
    case 4: return test_weights(method, PM_FLOAT32, a->shape);
    case 5: return unary(method, PM_OP_TANH, pm_build_matmul(a, b));
    case 6: return pm_build_result(build_choice(b, a, 0), (int)(test_random(seed) % 2));
    default: return pm_build_binary(PM_OP_ADD, a, b);
  }
}

static void build_random(pm_method *method, const void *user) {
  uint64_t seed = *(const uint64_t *)user;
  pm_arena *arena = method->body->graph->arena;
  pm_node_list nodes = {0};
  for (int i = 0; i < 24; i++) {
    pm_node *node =
        i < 2 ? test_input(method, PM_FLOAT32, TEST_SHAPE(method, 4, 4)) : random_node(method, &nodes, &seed);
    PM_PUSH(arena, &nodes, node);
  }
  test_output(method, nodes.items[nodes.count - 1]);
  for (int i = 0; i < 3; i++) test_output(method, nodes.items[test_random(&seed) % (uint64_t)nodes.count]);
}

static void random_graphs_match_the_reference(void **state) {
  pm_device *cpu = test_open_device("cpu", NULL);
  for (uint64_t seed = 0; seed < 200; seed++) {
    test_case test = {build_random, &seed, {.cpu_ops = seed % 2 ? "aten.cos" : NULL}, .call_count = 2};
    assert_matches_reference(*state, &test);
    assert_matches_reference(cpu, &test);
  }
  pm_device_release(cpu);
}

#ifdef PM_WITH_VULKAN
static void vulkan_runs_such_plans_too(void **state) {
  (void)state;
  pm_device *device = test_open_device("vulkan", "minimum");
  assert_matches_reference(device, &(test_case){build_odd_results});
  assert_matches_reference(device, &(test_case){build_idle_operand, .call_count = 4});
  for (uint64_t seed = 0; seed < 8; seed++) {
    assert_matches_reference(device, &(test_case){build_random, &seed, {.cpu_ops = "aten.cos"}, 1e-4, .call_count = 2});
  }
  pm_device_release(device);
}
#endif

/* ---- Splitting ---- */

enum { TABLE_ROWS = 500 };

/* As an embedding is lowered. `user` points to the table's width. */
static void build_lookup(pm_method *method, const void *user) {
  int64_t width = *(const int64_t *)user, rows = width > 8 ? 2 : TABLE_ROWS, count = width > 8 ? 1 : 100;
  pm_node *table = test_weights(method, PM_FLOAT32, TEST_SHAPE(method, rows, width));
  pm_node *ids = pm_build_bound(test_input(method, PM_INT64, TEST_SHAPE(method, count, 1)), table->shape.at[0], false);
  ids = pm_build_broadcast(ids, TEST_SHAPE(method, count, width));
  test_output(method, pm_build_gather(table, (pm_tuple){2, {NULL, pm_index_coord(1, table->shape.at[1])}}, &ids, 1));
}

static void build_product(pm_method *method, const void *transposed) {
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 2, 9));
  pm_node *w = transposed ? pm_build_transpose(test_weights(method, PM_FLOAT32, TEST_SHAPE(method, 301, 9)), 0, 1)
                          : test_weights(method, PM_FLOAT32, TEST_SHAPE(method, 9, 301));
  test_output(method, pm_build_matmul(x, w));
}

static void build_conv(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 1, 6, 4, 4));
  pm_node *w = test_weights(method, PM_FLOAT32, TEST_SHAPE(method, 50, 6, 3, 3));
  test_output(method, pm_build_conv(x, w, &(pm_conv_attributes){.groups = 1, .stride = {1, 1}, .dilation = {1, 1}}));
}

static int count_constants(const test_model *loaded) {
  const pm_region *body = loaded->model->methods.items[0].source->body;
  int count = 0;
  for (int id = 0; id < body->nodes.count; id++) count += body->nodes.items[id]->primitive == PM_CONSTANT;
  return count;
}

static void check_split(const test_case *test, const char *segments, int pieces) {
  pm_device *device = mock_gpu_open(NULL, BINDING_BYTES);
  test_model loaded = check_plan(device, test, segments);
  assert_int_equal(count_constants(&loaded), pieces);
  test_release(&loaded);
  pm_device_release(device);
}

static void large_constants_are_split_to_stay_on_the_gpu(void **state) {
  (void)state;
  test_case lookup = {build_lookup, &(int64_t){1}, .integer_limit = TABLE_ROWS, .call_count = TEST_MAX_CALLS};
  check_split(&lookup, "m", 1);
  lookup.user = &(int64_t){6};
  check_split(&lookup, "m", 4);
  check_split(&(test_case){build_product}, "m", 5);
  check_split(&(test_case){build_product, "transposed"}, "m", 5);
  check_split(&(test_case){build_product, "transposed", {.precision = PM_PRECISION_FP16}}, NULL, 5);
  check_split(&(test_case){build_conv}, "m", 4);
}

static void a_row_that_outgrows_a_binding_falls_back(void **state) {
  (void)state;
  check_split(&(test_case){build_lookup, &(int64_t){1100}, .integer_limit = 2}, "mr", 1);
}

/* Sums a row that is repeated until it outgrows a binding. */
static void build_broadcast_sum(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 40));
  test_origin(method, "aten.expand.default", "expand");
  pm_node *repeated = pm_build_broadcast(x, TEST_SHAPE(method, 40, 40));
  test_origin(method, "aten.sum.default", "sum");
  test_output(method, pm_build_reduce(PM_OP_ADD, repeated, 2));
}

static void a_view_counts_as_large_only_when_it_is_stored(void **state) {
  (void)state;
  check_split(&(test_case){build_broadcast_sum}, "m", 0);
  check_split(&(test_case){build_broadcast_sum, .options.cpu_ops = "aten.expand"}, "r", 0);
}

static int open_device(void **state) {
  *state = mock_gpu_open(NULL, 0);
  return 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_node_goes_to_the_first_back_end_that_takes_it),
      cmocka_unit_test(cpu_ops_match_with_or_without_the_overload),
      cmocka_unit_test(segments_are_convex_and_few),
      cmocka_unit_test(free_nodes_are_copied_and_add_no_segment),
      cmocka_unit_test(results_may_be_inputs_constants_and_repeats),
      cmocka_unit_test(branches_have_plans_and_weights_of_their_own),
      cmocka_unit_test(an_operand_may_go_unused),
      cmocka_unit_test(random_graphs_match_the_reference),
#ifdef PM_WITH_VULKAN
      cmocka_unit_test(vulkan_runs_such_plans_too),
#endif
      cmocka_unit_test(large_constants_are_split_to_stay_on_the_gpu),
      cmocka_unit_test(a_row_that_outgrows_a_binding_falls_back),
      cmocka_unit_test(a_view_counts_as_large_only_when_it_is_stored),
  };
  return cmocka_run_group_tests(tests, open_device, test_close_device);
}
