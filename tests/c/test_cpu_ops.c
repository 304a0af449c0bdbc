/* Every scalar op in every dtype, and the accuracy of the vector functions against the C library. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/isa.h"
#include "cpu_support.h"

static const double FLOATS[] = {0,         -0.0,    1,     -1,    0.5,      -0.5,      1.5,  2.5,  -2.5,
                                3,         0.3,     -7.25, 88.5,  -88.5,    100,       -110, 1e-8, 1e-40,
                                8388607.5, 65520.0, 3e38,  -3e38, INFINITY, -INFINITY, NAN};
static const int64_t INTEGERS[] = {0,   1,     -1,        2,         -2,        3,         7,
                                   8,   31,    63,        64,        -100,      127,       -128,
                                   255, 32767, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, (1L << 53) + 1};
#define PAIRS ((int64_t)PM_COUNT_OF(FLOATS) * PM_COUNT_OF(FLOATS))

typedef struct op_case {
  pm_scalar_op op;
  pm_dtype dtype, cast_to;
} op_case;

static void build_op(pm_method *method, const void *user) {
  const op_case *c = user;
  pm_node *a = test_input(method, c->dtype, TEST_SHAPE(method, PAIRS)), *b = test_input(method, c->dtype, a->shape);
  if (c->op == PM_OP_CAST)
    test_output(method, pm_build_cast(a, c->cast_to));
  else if (c->op == PM_OP_SELECT)
    test_output(method, pm_build_select(test_input(method, PM_BOOL, a->shape), a, b));
  else
    test_output(method, pm_scalar_op_describe(c->op)->operand_count == 1 ? pm_build_unary(c->op, a)
                                                                         : pm_build_binary(c->op, a, b));
}

static test_model run_on_all_pairs(pm_device *device, const op_case *c) {
  test_model loaded = test_load(device, &(test_case){build_op, c});
  test_make_inputs(&loaded, NULL, 0, 0);
  for (int64_t i = 0; i < PAIRS; i++) {
    for (int input = 0; input < 2; input++) {
      int64_t which = input ? i / PM_COUNT_OF(FLOATS) : i % PM_COUNT_OF(FLOATS);
      pm_scalar value = {.i = INTEGERS[which % PM_COUNT_OF(INTEGERS)]};
      if (pm_dtype_is_float(c->dtype)) value.f = FLOATS[which];
      pm_scalar_store(c->dtype, pm_tensor_data(loaded.inputs[input]), i, value);
    }
  }
  assert_ok(test_run(&loaded));
  return loaded;
}

static bool is_close(double actual, double expected, double tolerance) {
  if (isnan(expected)) return isnan(actual);
  if (isinf(expected)) return actual == expected;
  return fabs(actual - expected) <= tolerance * fmax(fabs(expected), FLT_MIN);
}

/* Element by element, since one huge result would hide any error in the others. */
static void assert_op_matches(pm_device *device, pm_device *reference, const op_case *c) {
  static const double TOLERANCES[PM_DTYPE_COUNT] = {
      [PM_FLOAT16] = 0x1p-10, [PM_BFLOAT16] = 0x1p-7, [PM_FLOAT32] = 3e-7};
  test_model actual = run_on_all_pairs(device, c), expected = run_on_all_pairs(reference, c);
  pm_dtype dtype = pm_tensor_dtype(pm_context_output(expected.context, 0));
  double tolerance = pm_scalar_op_describe(c->op)->cost > 1 ? TOLERANCES[dtype] : 0;
  for (int64_t i = 0; i < PAIRS; i++) {
    pm_scalar got = pm_scalar_load(dtype, pm_tensor_data(pm_context_output(actual.context, 0)), i);
    pm_scalar wanted = pm_scalar_load(dtype, pm_tensor_data(pm_context_output(expected.context, 0)), i);
    if (pm_dtype_is_float(dtype) ? is_close(got.f, wanted.f, tolerance) : got.i == wanted.i) continue;
    fail_msg("%s from %s to %s differs at pair %d", pm_scalar_op_describe(c->op)->name, pm_dtype_name(c->dtype),
             pm_dtype_name(dtype), (int)i);
  }
  test_release(&actual);
  test_release(&expected);
}

static void each_op_in_each_dtype(void **state) {
  pm_device *reference = test_open_device("reference", NULL);
  for (int dtype = 0; dtype < PM_DTYPE_COUNT; dtype++) {
    for (int to = 0; to < PM_DTYPE_COUNT; to++) assert_op_matches(*state, reference, &(op_case){PM_OP_CAST, dtype, to});
    for (int op = PM_OP_CAST + 1; op < PM_SCALAR_OP_COUNT; op++)
      if (pm_scalar_op_takes(op, dtype)) assert_op_matches(*state, reference, &(op_case){op, dtype});
  }
  pm_device_release(reference);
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
