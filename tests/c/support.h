/* What the C tests share: building small graphs, running them on any device, and comparing with the reference.
 * Whatever goes wrong fails the cmocka test, with the library's message.
 *
 *     static void build_product(pm_method *method, const void *user) {
 *       pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 5, 64));
 *       test_output(method, pm_build_matmul(x, test_weights(method, PM_FLOAT32, TEST_SHAPE(method, 64, 7))));
 *     }
 *
 *     pm_device *device = test_open_device("cpu", NULL);
 *     assert_matches_reference(device, &(test_case){.build = build_product});
 *     pm_device_release(device);
 */
#ifndef PM_TESTS_SUPPORT_H
#define PM_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
/* cmocka.h needs the four above. */
#include <cmocka.h>

#include "graph/build.h"
#include "runtime/model.h"

#define assert_ok(status) test_check_status(status, PM_OK, "", __FILE__, __LINE__)
/* The call fails with this status, and a message that holds `words`. */
#define assert_fails(status, expected, words) test_check_status(status, expected, words, __FILE__, __LINE__)
void test_check_status(pm_status status, pm_status expected, const char *words, const char *file, int line);

/* ---- Building ---- */

/* A static shape. For rank 0, use (pm_tuple){0}; for a dynamic extent, set its `at` to a test_symbol. */
#define TEST_SHAPE(method, ...) \
  test_shape(method, (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]){__VA_ARGS__})
pm_tuple test_shape(const pm_method *method, int rank, const int64_t *extents);
/* Adds a symbol, named "s0", "s1" and so on. */
const pm_index *test_symbol(pm_method *method, int64_t min, int64_t max, int64_t example);

/* Inputs are named "x0", "x1" and so on, and outputs "y0", "y1" and so on. */
pm_node *test_input(pm_method *method, pm_dtype dtype, pm_tuple shape);
void test_output(pm_method *method, pm_node *node);
/* Any other result. Add these after the outputs. */
void test_result(pm_method *method, pm_node *node, pm_destination destination);
/* A constant of random values, the same each time that the graph is built. */
pm_node *test_weights(pm_method *method, pm_dtype dtype, pm_tuple shape);
/* An op on x and a number. */
pm_node *with_number(pm_scalar_op op, pm_node *x, double number);
/* The nodes built next come from this ATen op. */
void test_origin(pm_method *method, const char *op, const char *name);

/* ---- Random values ---- */

uint64_t test_random(uint64_t *seed);
/* Floats are in [-1, 1), and integers in [0, integer_limit), or in [-100, 100) if that is 0. */
void test_fill(void *data, pm_dtype dtype, int64_t count, uint64_t seed, int64_t integer_limit);
/* Fills a tensor on the host or the device as test_fill does, with a limit of 1 so that any index is in range. It
 * asserts nothing, so any thread may call it. */
pm_status test_fill_tensor(pm_tensor *tensor, uint64_t seed);

/* ---- Running ---- */

enum { TEST_MAX_TENSORS = 32, TEST_MAX_CALLS = 8, TEST_MAX_SYMBOLS = 4 };

typedef struct test_model test_model;

typedef struct test_case {
  /* Fills in "forward". It may add further methods and state to method->body->graph. */
  void (*build)(pm_method *method, const void *user);
  const void *user;
  pm_model_options options; /* `size` is set for you */
  double tolerance;         /* for floats; 0 is 1e-5. Integers must be equal */
  int64_t integer_limit;    /* for the inputs, as in test_fill */
  /* The symbols of each call, made in order on one context. With no calls there is one, at the symbols' examples. */
  int call_count;
  int64_t calls[TEST_MAX_CALLS][TEST_MAX_SYMBOLS];
  void (*adjust_inputs)(test_model *loaded); /* may change the random inputs of each call */
  const char *never_explains;                /* words that must not be in the explanation on the device */
} test_case;

struct test_model {
  pm_device *device;
  pm_model *model;
  pm_context *context;
  pm_tensor *inputs[TEST_MAX_TENSORS];
  int input_count;
};

/* With two threads. `limits` may be NULL. */
pm_device *test_open_device(const char *name, const char *limits);
/* A cmocka setup and teardown, for a state that is a device. */
int test_open_cpu(void **state);
int test_close_device(void **state);

/* The bare load, for tests of failures. */
pm_status test_try_load(pm_device *device, const test_case *test, pm_model **out_model);
/* A model with a context, and no inputs yet. */
test_model test_load(pm_device *device, const test_case *test);
test_model test_load_file(pm_device *device, const char *path);
/* Replaces the inputs with random ones, on the host. NULL symbols are the examples. */
void test_make_inputs(test_model *loaded, const int64_t *symbols, uint64_t seed, int64_t integer_limit);
pm_status test_run(test_model *loaded);
/* Releases all but the device. */
void test_release(test_model *loaded);

/* The largest difference, over the largest finite expected magnitude. It is infinite if the types differ, if integers
 * do, or if a NaN or an infinity has no match. */
double test_relative_error(const pm_tensor *actual, const pm_tensor *expected);
/* Runs the case on `device` and on the reference, and compares the outputs and the inputs after each call. */
void assert_matches_reference(pm_device *device, const test_case *test);

/* An explanation has this once for each node that a back end refused, and for each write that copies. */
#define TEST_NODE_WITH_REASON "\"op\":"
/* How often `words` occurs in the explanation of "forward", and the integer after the first member named `key`. */
int test_explain_count(const test_model *loaded, const char *words);
int64_t test_explain_integer(const test_model *loaded, const char *key);

#endif
