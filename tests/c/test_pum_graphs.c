/* Well-formed .pum files whose graphs no lowering would make. */
#include "formats/pum_reader.h"
#include "pum_support.h"

static pm_node *dynamic_input(pm_method *method) {
  return test_input(method, PM_FLOAT32, (pm_tuple){1, {test_symbol(method, 1, 100, 8)}});
}

static pm_node *first_of(pm_node *x, int64_t count) {
  pm_index_pool *pool = x->region->graph->pool;
  return pm_build_slice(x, 0, pm_index_constant(pool, 0), pm_index_constant(pool, count), 1);
}

static void build_long_slice(pm_method *method, const void *user) {
  (void)user;
  test_output(method, first_of(test_weights(method, PM_FLOAT32, TEST_SHAPE(method, 8)), 9));
}

static void build_false_extent(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 8));
  test_output(method, pm_build_view(x, TEST_SHAPE(method, 1000), pm_shape_coords(&x->shape)));
}

static void build_false_inverse(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 8));
  const pm_index *own = pm_shape_coords(&x->shape).at[0];
  pm_tuple reversed = {1, {pm_index_offset(pm_index_scale(own, -1), 7)}};
  test_output(method, pm_build_invertible_view(x, x->shape, reversed, (pm_tuple){1, {pm_index_scale(own, 2)}}));
}

static void build_early_use(pm_method *method, const void *user) {
  (void)user;
  pm_index_pool *pool = method->body->graph->pool;
  const pm_index *size = pm_index_new_symbol(pool, (pm_symbol){"u0", 0, 100, 1, true});
  test_output(method, pm_build_fill(method->body, PM_FLOAT32, (pm_tuple){1, {size}}, (pm_scalar){0}));
  pm_build_measure(test_input(method, PM_INT64, (pm_tuple){0}), pm_index_constant(pool, 0), size, false);
}

static pm_node *nest_conds(pm_node *truth, int depth) {
  if (depth == 0) return truth;
  pm_region *branches[2];
  for (int i = 0; i < 2; i++) {
    pm_region *branch = branches[i] = pm_region_create(truth->region->graph);
    pm_node *result = nest_conds(pm_build_parameter(branch, PM_BOOL, truth->shape), i ? 0 : depth - 1);
    PM_PUSH(branch->graph->arena, &branch->results, result);
  }
  return pm_build_result(pm_build_cond(truth, branches[0], branches[1], &truth, 1), 0);
}

static void build_deep_conds(pm_method *method, const void *user) {
  (void)user;
  test_output(method, nest_conds(test_input(method, PM_BOOL, (pm_tuple){0}), 100));
}

static void hostile_graphs_do_not_load(void **state) {
  (void)state;
  static const struct {
    test_case test;
    pm_status status;
    const char *words;
  } cases[] = {{{build_long_slice}, PM_ERROR_FORMAT, "reaches outside"},
               {{build_false_extent}, PM_ERROR_FORMAT, "reaches outside"},
               {{build_false_inverse}, PM_ERROR_FORMAT, "reaches outside"},
               {{build_early_use}, PM_ERROR_FORMAT, "u0 is used before it is known"},
               {{build_deep_conds}, PM_ERROR_UNSUPPORTED, "32 conds within each other"}};
  for (int i = 0; i < PM_COUNT_OF(cases); i++) {
    pm_model *model;
    pum_save_unchecked(&cases[i].test);
    assert_fails(pm_model_load(pum.cpu, pum.path, NULL, &model), cases[i].status, cases[i].words);
  }
}

static void build_unguarded_slice(pm_method *method, const void *user) {
  (void)user;
  test_output(method, first_of(dynamic_input(method), 8));
}

static void build_unchecked_gather(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = dynamic_input(method), *indices = test_input(method, PM_INT64, TEST_SHAPE(method, 50));
  test_output(method, pm_build_gather(x, (pm_tuple){1}, &indices, 1));
}

static void build_measured_slice(pm_method *method, const void *user) {
  (void)user;
  pm_index_pool *pool = method->body->graph->pool;
  pm_node *x = dynamic_input(method), *limits = test_input(method, PM_INT64, TEST_SHAPE(method, 50));
  const pm_index *zero = pm_index_constant(pool, 0),
                 *last = pm_index_new_symbol(pool, (pm_symbol){"u0", 0, 99, 1, true});
  pm_build_measure(pm_build_reduce(PM_OP_MAX, limits, 1), zero, last, false);
  test_output(method, pm_build_slice(x, 0, zero, pm_index_offset(last, 1), 1));
}

/* Each reads eight elements of its first input. */
static void hostile_graphs_fail_the_call_that_would_go_outside(void **state) {
  (void)state;
  static const test_case cases[] = {{build_unguarded_slice}, {build_measured_slice}, {build_unchecked_gather}};
  for (int i = 0; i < PM_COUNT_OF(cases); i++) {
    pum_save_unchecked(&cases[i]);
    test_model loaded = test_load_file(pum.cpu, pum.path);
    test_make_inputs(&loaded, (int64_t[]){8}, 0, 8);
    assert_ok(test_run(&loaded));
    test_make_inputs(&loaded, (int64_t[]){7}, 0, 8);
    bool gathers = cases[i].build == build_unchecked_gather;
    assert_fails(test_run(&loaded), gathers ? PM_ERROR_INPUT : PM_ERROR_FORMAT,
                 gathers ? "index 7" : "reaches outside");
    test_release(&loaded);
  }
}

static void build_bounds(pm_method *method, const void *user) {
  (void)user;
  const pm_index *size = dynamic_input(method)->shape.at[0], *rows = pm_index_constant(size->pool, 100);
  pm_node *indices = test_input(method, PM_INT64, TEST_SHAPE(method, 50));
  pm_node *sound = pm_build_bound(indices, size, false);
  pm_node *unsound = pm_build_bound(indices, pm_index_offset(size, -8), false);
  assert_ptr_equal(pm_pum_bound_indices(sound, rows), sound);
  assert_ptr_equal(pm_pum_bound_indices(unsound, rows)->as.bound.extent, rows);
  test_output(method, sound);
}

/* The builder has the assertions. */
static void a_bound_that_may_be_negative_is_not_trusted(void **state) {
  (void)state;
  pum_save_unchecked(&(test_case){build_bounds});
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(hostile_graphs_do_not_load),
      cmocka_unit_test(hostile_graphs_fail_the_call_that_would_go_outside),
      cmocka_unit_test(a_bound_that_may_be_negative_is_not_trusted),
  };
  return cmocka_run_group_tests(tests, pum_set_up, pum_tear_down);
}
