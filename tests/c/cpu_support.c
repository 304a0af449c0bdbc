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
  test_case checked = *test;
  checked.never_explains = "\"reference\"";
  assert_matches_reference(device, &checked);
}
