/* Every scalar op in every dtype, and the accuracy of the vector functions against the C library. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/isa.h"
#include "cpu_support.h"
#include "edge_values.h"

static double allowed_error(pm_scalar_op op, const pm_scalar *operands, double expected) {
  (void)operands;
  return pm_scalar_op_describe(op)->cost > 1 ? 3e-7 * fmax(fabs(expected), FLT_MIN) : 0;
}

static void each_op_in_each_dtype(void **state) { assert_ops_match_at_edges(*state, allowed_error); }

static bool is_close(double actual, double expected, double tolerance) {
  return is_within(actual, expected, tolerance * fmax(fabs(expected), FLT_MIN));
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

/* The arguments are spread evenly over all bit patterns. */
static void assert_accurate(pm_scalar_op op, double (*exact)(double), double tolerance) {
  enum { COUNT = 1 << 18 };
  static float arguments[COUNT], results[COUNT];
  for (uint32_t i = 0; i < COUNT; i++) {
    uint32_t bits = i * 16383U + i % 7;
    memcpy(&arguments[i], &bits, sizeof bits);
  }
  pm_cpu_isa_choose()->loops[op](
      &(pm_cpu_operation){.rows = 1, .columns = COUNT, .result = {results, 0, 1}, .args = {{arguments, 0, 1}}});
  for (int i = 0; i < COUNT; i++) {
    double wanted = exact(arguments[i]);
    if (!is_close(results[i], isinf((float)wanted) ? (float)wanted : wanted, tolerance))
      fail_msg("%s(%.9g) is %.9g, not %.9g", pm_scalar_op_describe(op)->name, arguments[i], results[i], wanted);
  }
}

static void vector_functions_are_accurate(void **state) {
  (void)state;
  assert_accurate(PM_OP_EXP, exp, 2e-7);
  assert_accurate(PM_OP_LOG, log, 2e-7);
  assert_accurate(PM_OP_SIGMOID, sigmoid, 2e-7);
  assert_accurate(PM_OP_TANH, tanh, 2e-7);
  assert_accurate(PM_OP_ERF, erf, 2e-7);
  assert_accurate(PM_OP_FLOOR, floor, 0);
  assert_accurate(PM_OP_CEIL, ceil, 0);
  assert_accurate(PM_OP_TRUNC, trunc, 0);
  assert_accurate(PM_OP_ROUND, nearbyint, 0);
}

static void every_half_widens_exactly(void **state) {
  (void)state;
  static uint16_t halves[1 << 16];
  static float floats[1 << 16];
  for (int i = 0; i < PM_COUNT_OF(halves); i++) halves[i] = (uint16_t)i;
  pm_cpu_isa_choose()->widen_halves(floats, halves, PM_COUNT_OF(halves));
  for (int i = 0; i < PM_COUNT_OF(halves); i++) assert_true(is_close(floats[i], pm_half_to_float(halves[i]), 0));
}

static void the_environment_chooses_the_instruction_set(void **state) {
  const char *name = pm_cpu_isa_choose()->name;
  assert_string_equal(name, getenv("PUMICE_CPU_ISA"));
  assert_non_null(strstr(pm_device_description(*state), name));
  setenv("PUMICE_CPU_ISA", "abacus", 1);
  pm_device *device;
  assert_fails(pm_device_open(&(pm_device_options){sizeof(pm_device_options), "cpu"}, &device), PM_ERROR_ARGUMENT,
               "abacus");
  setenv("PUMICE_CPU_ISA", name, 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_op_in_each_dtype),
      cmocka_unit_test(vector_functions_are_accurate),
      cmocka_unit_test(every_half_widens_exactly),
      cmocka_unit_test(the_environment_chooses_the_instruction_set),
  };
  return RUN_ON_EACH_ISA(tests);
}
