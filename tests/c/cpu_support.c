#include "cpu_support.h"

#include <stdlib.h>

#include "cpu/isa.h"
#include "ledger.h"

int run_on_each_isa(const struct CMUnitTest *tests, size_t count) {
  if (getenv("PUMICE_CPU_ISA"))
    return _cmocka_run_group_tests("chosen", tests, count, test_open_cpu, test_close_device);
  int failures = 0;
  for (int i = 0; pm_cpu_isa_at(i); i++) {
    const char *name = pm_cpu_isa_at(i)->name;
    setenv("PUMICE_CPU_ISA", name, 1);
    print_message("Instruction set: %s\n", name);
    failures += _cmocka_run_group_tests(name, tests, count, test_open_cpu, test_close_device);
  }
  return failures;
}

void assert_cpu_computes(pm_device *device, const test_case *test) {
  test_case checked = *test;
  checked.never_explains = "\"reference\"";
  assert_matches_reference(device, &checked);
}

static pm_device *open_counting(ledger *book) {
  pm_device *device;
  assert_ok(pm_device_open(
      &(pm_device_options){sizeof(pm_device_options), "cpu", .allocator = ledger_allocator(book), .threads = 3},
      &device));
  return device;
}

void assert_smaller_calls_allocate_nothing(const test_case *test, int64_t smallest) {
  ledger book = {0};
  pm_device *device = open_counting(&book);
  test_model loaded = test_load(device, test);
  for (int64_t size = 9; size >= smallest; size--) {
    test_make_inputs(&loaded, (int64_t[]){size, 4 * size, size}, 0, 0);
    book.made = 0;
    assert_ok(test_run(&loaded));
    assert_int_equal(book.made > 0, size == 9);
  }
  test_release(&loaded);
  pm_device_release(device);
}

size_t bytes_allocated_by_loading(const test_case *test) {
  ledger book = {0};
  pm_device *device = open_counting(&book);
  test_model loaded = test_load(device, test);
  test_release(&loaded);
  pm_device_release(device);
  return book.bytes;
}
