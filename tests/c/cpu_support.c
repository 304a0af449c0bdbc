#include "cpu_support.h"

#include <stdlib.h>

#include "cpu/isa.h"

static int open_cpu(void **state) {
  *state = test_open_device("cpu", NULL);
  return 0;
}

int run_on_each_isa(const struct CMUnitTest *tests, size_t count) {
  int failures = 0;
  for (int i = 0; pm_cpu_isa_at(i); i++) {
    const char *name = pm_cpu_isa_at(i)->name;
    setenv("PUMICE_CPU_ISA", name, 1);
    print_message("Instruction set: %s\n", name);
    failures += _cmocka_run_group_tests(name, tests, count, open_cpu, test_close_device);
  }
  return failures;
}

void assert_cpu_computes(pm_device *device, const test_case *test) {
  test_model loaded = test_load(device, test);
  assert_int_equal(test_explain_count(&loaded, "\"reference\""), 0);
  test_release(&loaded);
  assert_matches_reference(device, test);
}

pm_tuple mixed_shape(pm_method *method, int rank, const int64_t *extents) {
  static const pm_index *symbols[TEST_MAX_SYMBOLS];
  pm_index_pool *pool = method->body->graph->pool;
  pm_tuple shape = {0};
  for (int axis = 0; axis < rank; axis++) {
    int64_t number = -1 - extents[axis];
    if (number == pm_symbol_count(pool)) symbols[number] = test_symbol(method, 0, 100000, 20);
    pm_tuple_push(&shape, number < 0 ? pm_index_constant(pool, extents[axis]) : symbols[number]);
  }
  return shape;
}

pm_node *add_bias(pm_method *method, pm_node *x, int axis) {
  pm_node *bias = test_weights(method, x->dtype, (pm_tuple){1, {x->shape.at[axis]}});
  pm_tuple coords = {1, {pm_index_coord(axis, x->shape.at[axis])}};
  return pm_build_binary(PM_OP_ADD, x, pm_build_view(bias, x->shape, coords));
}

pm_node *with_number(pm_scalar_op op, pm_node *x, double number) {
  return pm_build_binary(op, x, pm_build_fill_like(x, number));
}
