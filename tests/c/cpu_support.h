/* What the tests of the CPU back end share. */
#ifndef PM_TESTS_CPU_SUPPORT_H
#define PM_TESTS_CPU_SUPPORT_H

#include "kernel_cases.h"

/* Runs the tests once for each instruction set that this machine has. Their state is a cpu device that uses it. */
#define RUN_ON_EACH_ISA(tests) run_on_each_isa(tests, sizeof(tests) / sizeof((tests)[0]))
int run_on_each_isa(const struct CMUnitTest *tests, size_t count);

/* Compares with the reference, and checks that no node was left to the reference. */
void assert_cpu_computes(pm_device *device, const test_case *test);

#endif
