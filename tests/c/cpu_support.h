/* What the tests of the CPU back end share. */
#ifndef PM_TESTS_CPU_SUPPORT_H
#define PM_TESTS_CPU_SUPPORT_H

#include "support.h"

/* Runs the tests once for each instruction set that this machine has. Their state is a cpu device that uses it. */
#define RUN_ON_EACH_ISA(tests) run_on_each_isa(tests, sizeof(tests) / sizeof((tests)[0]))
int run_on_each_isa(const struct CMUnitTest *tests, size_t count);

/* Compares with the reference, and checks that no node was left to the reference. */
void assert_cpu_computes(pm_device *device, const test_case *test);

/* In a shape, the extent that is the method's symbol `number`, which may be 0 to 100000. Use them in order. */
#define DYNAMIC(number) (-1 - (number))
#define MIXED_SHAPE(method, ...) \
  mixed_shape(method, (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]){__VA_ARGS__})
pm_tuple mixed_shape(pm_method *method, int rank, const int64_t *extents);

/* x + a constant that varies along one axis. */
pm_node *add_bias(pm_method *method, pm_node *x, int axis);
/* An op on x and a number. */
pm_node *with_number(pm_scalar_op op, pm_node *x, double number);

#endif
