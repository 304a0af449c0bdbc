/* A whole model against PyTorch's outputs. tests/data/make_hybrid.py made the files. */
#include "cpu_support.h"

static void assert_output(const test_model *loaded, int number, const char *path, double tolerance) {
  pm_tensor *expected;
  assert_ok(pm_tensor_load_npy(loaded->device, path, &expected));
  double error = test_relative_error(pm_context_output(loaded->context, number), expected);
  pm_tensor_release(expected);
  if (error >= tolerance) fail_msg("the error from %s is %g", path, error);
}

static void a_model_matches_pytorch(void **state) {
  test_model loaded = test_load_file(*state, "tests/data/hybrid.pum");
  loaded.input_count = 1;
  assert_ok(pm_tensor_load_npy(loaded.device, "tests/data/hybrid_input.npy", loaded.inputs));
  assert_ok(test_run(&loaded));
  assert_output(&loaded, 0, "tests/data/hybrid_features.npy", 1e-5);
  /* PyTorch's head does not round its rows to int8. */
  assert_output(&loaded, 1, "tests/data/hybrid_scores.npy", 1e-2);
  test_release(&loaded);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_model_matches_pytorch)};
  return RUN_ON_EACH_ISA(tests);
}
