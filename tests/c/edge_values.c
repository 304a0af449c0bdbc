#include "edge_values.h"

#include <float.h>
#include <math.h>

static const double FLOATS[] = {0,         -0.0,    1,     -1,   0.5,   -0.5,     1.5,       2.5,  -2.5,
                                3,         0.3,     -7.25, 88.5, -88.5, 100,      -110,      1e-8, 1e-40,
                                8388607.5, 65520.0, -5e9,  3e38, -3e38, INFINITY, -INFINITY, NAN};
static const int64_t INTEGERS[] = {0,
                                   1,
                                   -1,
                                   2,
                                   -2,
                                   3,
                                   7,
                                   8,
                                   31,
                                   32,
                                   63,
                                   64,
                                   -100,
                                   127,
                                   -128,
                                   255,
                                   32767,
                                   INT32_MAX,
                                   INT32_MIN,
                                   UINT32_MAX,
                                   1L << 32,
                                   -(5L << 32) - 3,
                                   INT64_MAX,
                                   INT64_MIN,
                                   (1L << 53) + 1};
enum { VALUES = PM_COUNT_OF(FLOATS), PAIRS = VALUES * VALUES };

/* Inputs are the two operands and a condition. There is an output for each op that takes the dtype, and each cast. */
static void build_ops(pm_method *method, const void *user) {
  pm_dtype dtype = *(const pm_dtype *)user;
  pm_node *a = test_input(method, dtype, TEST_SHAPE(method, PAIRS)), *b = test_input(method, dtype, a->shape);
  test_output(method, pm_build_select(test_input(method, PM_BOOL, a->shape), a, b));
  for (int op = PM_OP_CAST + 1; op < PM_OP_SELECT; op++) {
    if (!pm_scalar_op_takes(op, dtype)) continue;
    test_output(method,
                pm_scalar_op_describe(op)->operand_count == 1 ? pm_build_unary(op, a) : pm_build_binary(op, a, b));
  }
  for (int to = 0; to < PM_DTYPE_COUNT; to++) test_output(method, pm_build_cast(a, to));
}

/* The op of the output after this op's. */
static pm_scalar_op next_op(pm_scalar_op op, pm_dtype dtype) {
  if (op == PM_OP_CAST) return op;
  op = op == PM_OP_SELECT ? PM_OP_CAST + 1 : op + 1;
  while (op < PM_OP_SELECT && !pm_scalar_op_takes(op, dtype)) op++;
  return op == PM_OP_SELECT ? PM_OP_CAST : op;
}

static test_model run_on_all_pairs(pm_device *device, pm_dtype dtype) {
  test_model loaded = test_load(device, &(test_case){build_ops, &dtype});
  test_make_inputs(&loaded, NULL, 0, 0);
  for (int i = 0; i < PAIRS; i++) {
    for (int input = 0; input < 2; input++) {
      int which = input ? i / VALUES : i % VALUES;
      pm_scalar value = {.i = INTEGERS[which % PM_COUNT_OF(INTEGERS)]};
      if (pm_dtype_is_float(dtype)) value.f = FLOATS[which];
      pm_scalar_store(dtype, pm_tensor_data(loaded.inputs[input]), i, value);
    }
  }
  assert_ok(test_run(&loaded));
  return loaded;
}

bool is_within(double actual, double expected, double distance) {
  if (isnan(expected)) return isnan(actual);
  return isinf(expected) ? actual == expected : fabs(actual - expected) <= distance;
}

static pm_scalar element(const pm_tensor *tensor, int index) {
  return pm_scalar_load(pm_tensor_dtype(tensor), pm_tensor_data(tensor), index);
}

static double as_double(const pm_tensor *tensor, int index) {
  return pm_scalar_cast(element(tensor, index), pm_tensor_dtype(tensor), PM_FLOAT64).f;
}

/* Element by element, since one huge result would hide any error in the others. Prints the first that is wrong. */
static bool output_matches(pm_scalar_op op, pm_tensor *const *inputs, const pm_tensor *actual,
                           const pm_tensor *expected, error_allowance allowance) {
  static const double STEPS[PM_DTYPE_COUNT] = {[PM_FLOAT16] = 0x1p-10, [PM_BFLOAT16] = 0x1p-7};
  pm_dtype from = pm_tensor_dtype(inputs[0]), to = pm_tensor_dtype(expected);
  /* The CPU takes float64 to the C library, as the reference does. */
  bool has_own_functions = actual->device->chain.items[0]->gpu;
  for (int i = 0; i < PAIRS; i++) {
    pm_scalar operands[] = {element(inputs[0], i), element(inputs[1], i)};
    pm_scalar got = element(actual, i), wanted = element(expected, i);
    double distance = pm_dtype_is_float(from) ? allowance(op, operands, as_double(expected, i)) : 0;
    if (from == PM_FLOAT64)
      distance = has_own_functions && pm_scalar_op_describe(op)->cost > 1 ? 1e-14 * fabs(wanted.f) : 0;
    if (distance > 0) distance = fmax(distance, STEPS[to] * fmax(fabs(wanted.f), FLT_MIN));
    if (isnan(distance) || (pm_dtype_is_float(to) ? is_within(got.f, wanted.f, distance) : got.i == wanted.i)) continue;
    print_error("%s from %s to %s gives %.17g and not %.17g, for %.17g and %.17g\n", pm_scalar_op_describe(op)->name,
                pm_dtype_name(from), pm_dtype_name(to), as_double(actual, i), as_double(expected, i),
                as_double(inputs[0], i), as_double(inputs[1], i));
    return false;
  }
  return true;
}

void assert_ops_match_at_edges(pm_device *device, error_allowance allowance) {
  pm_device *reference = test_open_device("reference", NULL);
  int wrong = 0;
  for (int dtype = 0; dtype < PM_DTYPE_COUNT; dtype++) {
    test_model actual = run_on_all_pairs(device, dtype), expected = run_on_all_pairs(reference, dtype);
    pm_scalar_op op = PM_OP_SELECT;
    for (int i = 0; pm_context_output(expected.context, i); i++, op = next_op(op, dtype)) {
      wrong += !output_matches(op, expected.inputs, pm_context_output(actual.context, i),
                               pm_context_output(expected.context, i), allowance);
    }
    test_release(&actual);
    test_release(&expected);
  }
  pm_device_release(reference);
  assert_int_equal(wrong, 0);
}
