/* The caller's allocator: steady calls leave it alone, all of its memory comes back, and any allocation may fail. */
#include "ledger.h"
#include "mock_gpu.h"
#include "support.h"

static pm_status open_counted(const char *name, ledger *book, pm_device **out_device) {
  pm_device_options options = {sizeof options, name, .allocator = ledger_allocator(book), .threads = 2};
  return pm_device_open(&options, out_device);
}

enum { WIDTH = 8, MOST_ROWS = 3000 };

/* A product with a dynamic number of rows, a row kernel, state, and a sine that tests keep off the GPU. */
static void build_layer(pm_method *method, const void *user) {
  (void)user;
  static const float zeros[WIDTH];
  pm_graph *graph = method->body->graph;
  pm_tuple shape = TEST_SHAPE(method, 1, WIDTH);
  PM_PUSH(graph->arena, &graph->states, ((pm_state){"sums", PM_FLOAT32, shape, zeros}));
  shape.at[0] = test_symbol(method, 1, MOST_ROWS, 3);
  pm_node *x = test_input(method, PM_FLOAT32, shape);
  x = pm_build_matmul(x, test_weights(method, PM_FLOAT32, TEST_SHAPE(method, WIDTH, WIDTH)));
  x = pm_build_binary(PM_OP_SUB, x, pm_build_broadcast(pm_build_reduce(PM_OP_MAX, x, 2), shape));
  test_origin(method, "aten.sin.default", "sin");
  x = pm_build_unary(PM_OP_SIN, x);
  test_origin(method, "aten.add.Tensor", "add");
  pm_node *sums = pm_build_binary(PM_OP_ADD, pm_build_state(method->body, 0), pm_build_reduce(PM_OP_ADD, x, 1));
  test_output(method, pm_build_binary(PM_OP_ADD, x, pm_build_broadcast(sums, shape)));
  test_result(method, sums, (pm_destination){PM_TO_STATE, 0, "sums"});
}

static const test_case LAYER = {build_layer, .options.cpu_ops = "aten.sin"};

/* How many allocations a call at this size makes. */
static long allocations_of_call(test_model *loaded, const ledger *book, int64_t rows) {
  test_make_inputs(loaded, &rows, 0, 0);
  long before = book->made;
  assert_ok(test_run(loaded));
  return book->made - before;
}

static void steady_calls_allocate_nothing(void **state) {
  ledger book = {0};
  pm_device *device;
  assert_ok(open_counted(*state, &book, &device));
  test_model loaded = test_load(device, &LAYER);
  static const int64_t sizes[] = {3, 70, 1, MOST_ROWS, 200};
  assert_true(allocations_of_call(&loaded, &book, sizes[0]) > 0);
  for (int i = 1; i < PM_COUNT_OF(sizes); i++) allocations_of_call(&loaded, &book, sizes[i]);
  for (int i = 0; i < PM_COUNT_OF(sizes); i++) assert_int_equal(allocations_of_call(&loaded, &book, sizes[i]), 0);
  for (int64_t rows = 2; rows < MOST_ROWS; rows *= 3) assert_int_equal(allocations_of_call(&loaded, &book, rows), 0);
  long before = book.made;
  assert_fails(pm_context_run(loaded.context, NULL, 0, NULL), PM_ERROR_INPUT, "expected 1 input");
  assert_int_equal(book.made, before);
  test_release(&loaded);
  pm_device_release(device);
  assert_int_equal(book.live, 0);
}

/* Each step may run out of memory once, and must then succeed. */
#define RETRY(call)                                               \
  do {                                                            \
    pm_status first_status = (call);                              \
    if (first_status == PM_OK) break;                             \
    assert_fails(first_status, PM_ERROR_MEMORY, "out of memory"); \
    assert_ok(call);                                              \
  } while (0)

/* A call that fails may leave the state partly written. */
static pm_status run_afresh(pm_context *context, pm_tensor *x) {
  pm_status status = pm_context_reset(context);
  return status == PM_OK ? pm_context_run(context, &x, 1, NULL) : status;
}

/* A model's whole life. It gives the first element of the last result. */
static float live_once(pm_device *device) {
  pm_model *model;
  pm_context *context;
  pm_report *report;
  RETRY(test_try_load(device, &LAYER, &model));
  RETRY(pm_context_create(model, &context));
  for (int64_t rows = 2; rows <= 40; rows *= 20) {
    pm_tensor *x;
    RETRY(pm_tensor_create(device, PM_ON_HOST, PM_FLOAT32, 2, (int64_t[]){rows, WIDTH}, &x));
    test_fill(pm_tensor_data(x), PM_FLOAT32, rows * WIDTH, 1, 0);
    RETRY(run_afresh(context, x));
    pm_tensor_release(x);
  }
  float first = *(const float *)pm_tensor_data(pm_context_output(context, 0));
  RETRY(pm_context_explain(context, NULL, &report));
  RETRY(pm_context_reset(context));
  pm_report_release(report);
  pm_context_release(context);
  pm_model_release(model);
  return first;
}

/* The device stays open, so the allocations are numbered from the start of each life. */
static void fail_each_allocation(pm_device *device, ledger *book) {
  float expected = live_once(device);
  long kept = book->live;
  for (book->failing = 1;; book->failing++) {
    book->made = 0;
    assert_true(live_once(device) == expected);
    assert_int_equal(book->live, kept);
    if (!ledger_has_refused(book)) break;
  }
  assert_true(book->failing > 20);
  pm_device_release(device);
  assert_int_equal(book->live, 0);
}

static void any_allocation_may_fail(void **state) {
  ledger book = {0};
  pm_device *device;
  assert_ok(open_counted(*state, &book, &device));
  fail_each_allocation(device, &book);
}

static void any_allocation_may_fail_across_segments(void **state) {
  (void)state;
  ledger book = {0};
  fail_each_allocation(mock_gpu_open(ledger_allocator(&book), 0), &book);
}

static void opening_a_device_may_fail(void **state) {
  pm_device *device = NULL;
  for (long failing = 1; !device; failing++) {
    ledger book = {.failing = failing};
    pm_status status = open_counted(*state, &book, &device);
    assert_int_equal(status, ledger_has_refused(&book) ? PM_ERROR_MEMORY : PM_OK);
    pm_device_release(device);
    assert_true(book.made > 0);
    assert_int_equal(book.live, 0);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_prestate(steady_calls_allocate_nothing, "cpu"),
      cmocka_unit_test_prestate(opening_a_device_may_fail, "cpu"),
      cmocka_unit_test_prestate(any_allocation_may_fail, "cpu"),
      cmocka_unit_test_prestate(any_allocation_may_fail, "reference"),
      cmocka_unit_test(any_allocation_may_fail_across_segments),
#ifdef PM_WITH_VULKAN
      cmocka_unit_test_prestate(steady_calls_allocate_nothing, "vulkan"),
#endif
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
