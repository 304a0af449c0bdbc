/* A graph that a test builds, rewrites and evaluates by itself, with no model or device around it. */
#ifndef PM_TESTS_SKETCH_H
#define PM_TESTS_SKETCH_H

#include "support.h"

typedef struct sketch {
  pm_arena *arena;
  pm_graph *graph;
  pm_method *method;
  pm_region *region;
} sketch;

/* cmocka's fixture: the test's state is a sketch. */
int sketch_set_up(void **state);
int sketch_tear_down(void **state);
#define SKETCH_TEST(name) cmocka_unit_test_setup_teardown(name, sketch_set_up, sketch_tear_down)

/* Starts an empty graph. */
void sketch_restart(sketch *s);

#define SHAPE(s, ...) TEST_SHAPE((s)->method, __VA_ARGS__)
#define VALUES(...) ((const double[]){__VA_ARGS__})

const pm_index *sketch_size(const sketch *s, int64_t value);
pm_node *sketch_constant(sketch *s, pm_dtype dtype, pm_tuple shape, const double *values);

typedef PM_LIST(double) sketch_values;
/* The elements of all outputs, one after another, for random inputs at the symbols' examples. */
sketch_values sketch_run(sketch *s);
/* NaN equals NaN here, and an infinity itself. */
void sketch_assert_close(const double *actual, const double *expected, int count, double tolerance);

#endif
