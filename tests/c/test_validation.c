/* The loader goes on without a layer that fails to load, so this checks that the other C tests are really validated. */
#include <dlfcn.h>
#include <stdlib.h>

#include "support.h"

static void test_the_layer_loads_in_a_test_program(void **state) {
  (void)state;
  if (!getenv("PUMICE_VALIDATION_LOG")) skip();
  pm_device_options options = {.size = sizeof options, .name = "vulkan"};
  pm_device *device = NULL;
  assert_int_equal(pm_device_open(&options, &device), PM_OK);
  assert_non_null(dlopen("libVkLayer_khronos_validation.so", RTLD_LAZY | RTLD_NOLOAD));
  pm_device_release(device);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(test_the_layer_loads_in_a_test_program)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
