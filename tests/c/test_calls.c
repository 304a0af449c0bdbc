/* State, mutated inputs, device tensors, aliasing, cancelling and threads, on every kind of device. The values are
 * small whole numbers, so the expected results are exact. */
#include <pthread.h>

#include "mock_gpu.h"
#include "support.h"

enum { LENGTH = 5 };

/* Each test runs with the products on the GPU, and with them kept off it. */
static const char *const CPU_OPS[] = {NULL, "aten.mul"};

static pm_node *times(pm_method *method, pm_node *x, double factor) {
  test_origin(method, "aten.mul.Tensor", "mul");
  pm_node *product = with_number(PM_OP_MUL, x, factor);
  test_origin(method, "aten.add.Tensor", "add");
  return product;
}

static pm_node *plus(pm_node *x, double term) { return with_number(PM_OP_ADD, x, term); }

/* Element i is value + i. */
static pm_tensor *make_ramp(pm_device *device, pm_location location, float value) {
  float elements[LENGTH];
  for (int i = 0; i < LENGTH; i++) elements[i] = value + (float)i;
  pm_tensor *tensor;
  assert_ok(pm_tensor_create(device, location, PM_FLOAT32, 1, (int64_t[]){LENGTH}, &tensor));
  assert_ok(pm_tensor_write(tensor, elements, sizeof elements));
  return tensor;
}

static bool is_ramp(const pm_tensor *tensor, float first, float step) {
  float elements[LENGTH];
  bool alike = pm_tensor_read(tensor, elements, sizeof elements) == PM_OK;
  for (int i = 0; alike && i < LENGTH; i++) alike = elements[i] == first + step * (float)i;
  return alike;
}

static pm_status run_into(pm_context *context, pm_tensor *input, pm_tensor *const *outputs, int output_count) {
  return pm_context_run(context, &input, 1, &(pm_run_options){sizeof(pm_run_options), NULL, outputs, output_count});
}

/* ---- State ---- */

/* forward(x, i) does total = 2 * total + x, and gives total[i]. peek() gives the total, which starts as ones. */
static void build_accumulator(pm_method *method, const void *user) {
  (void)user;
  static const float ones[LENGTH] = {1, 1, 1, 1, 1};
  pm_graph *graph = method->body->graph;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, LENGTH));
  pm_node *place = test_input(method, PM_INT64, TEST_SHAPE(method, 1));
  PM_PUSH(graph->arena, &graph->states, ((pm_state){"total", PM_FLOAT32, x->shape, ones}));
  pm_node *total = pm_build_binary(PM_OP_ADD, times(method, pm_build_state(method->body, 0), 2), x);
  place = pm_build_bound(place, x->shape.at[0], false);
  test_output(method, pm_build_gather(total, (pm_tuple){.rank = 1}, &place, 1));
  test_result(method, total, (pm_destination){PM_TO_STATE, 0, "total"});
  pm_method *peek = pm_graph_add_method(graph, "peek");
  test_output(peek, pm_build_state(peek->body, 0));
}

static bool total_is(pm_context *context, float first, float step) {
  pm_status status = pm_context_run(context, NULL, 0, &(pm_run_options){sizeof(pm_run_options), "peek"});
  return status == PM_OK && is_ramp(pm_context_output(context, 0), first, step);
}

static pm_status accumulate(pm_device *device, pm_context *context, int64_t place, pm_cancel cancel) {
  float x[LENGTH] = {0, 1, 2, 3, 4};
  pm_tensor *inputs[2] = {NULL, NULL};
  pm_tensor_wrap(device, PM_FLOAT32, 1, (int64_t[]){LENGTH}, x, &inputs[0]);
  pm_tensor_wrap(device, PM_INT64, 1, (int64_t[]){1}, &place, &inputs[1]);
  pm_status status = pm_context_run(context, inputs, 2, &(pm_run_options){sizeof(pm_run_options), .cancel = cancel});
  pm_tensor_release(inputs[0]);
  pm_tensor_release(inputs[1]);
  return status;
}

static void state_persists_is_shared_by_methods_and_resets(void **state) {
  for (int i = 0; i < PM_COUNT_OF(CPU_OPS); i++) {
    test_model loaded = test_load(*state, &(test_case){build_accumulator, .options.cpu_ops = CPU_OPS[i]});
    pm_context *other;
    assert_ok(pm_context_create(loaded.model, &other));
    assert_true(total_is(loaded.context, 1, 0));
    for (int call = 0; call < 3; call++) assert_ok(accumulate(*state, loaded.context, 2, (pm_cancel){0}));
    assert_true(*(const float *)pm_tensor_data(pm_context_output(loaded.context, 0)) == 8 + 7 * 2);
    assert_null(pm_context_output(loaded.context, 1));
    assert_true(total_is(loaded.context, 8, 7));
    assert_true(total_is(other, 1, 0));

    char saved[64];
    size_t bytes = pm_context_state_bytes(loaded.context);
    assert_fails(pm_context_save_state(loaded.context, saved, sizeof saved), PM_ERROR_ARGUMENT, "takes 36 bytes");
    assert_ok(pm_context_save_state(loaded.context, saved, bytes));
    assert_fails(accumulate(*state, loaded.context, LENGTH, (pm_cancel){0}), PM_ERROR_INPUT, "index 5 is out of range");
    assert_null(pm_context_output(loaded.context, 0));
    assert_fails(accumulate(*state, loaded.context, 0, (pm_cancel){0}), PM_ERROR_STATE, "reset or restore");
    assert_ok(pm_context_restore_state(loaded.context, saved, bytes));
    assert_true(total_is(loaded.context, 8, 7));

    assert_ok(pm_context_reset(loaded.context));
    assert_ok(accumulate(*state, loaded.context, 0, (pm_cancel){0}));
    assert_true(total_is(loaded.context, 2, 1));
    pm_context_release(other);
    test_release(&loaded);
  }
}

static bool cancel_at_zero(void *user) { return (*(int *)user)-- <= 0; }

static void loads_and_runs_can_be_cancelled_at_every_poll(void **state) {
  test_case test = {build_accumulator, .options.cpu_ops = "aten.mul"};
  pm_model *model = NULL;
  int polls = 0, left;
  for (test.options.cancel = (pm_cancel){cancel_at_zero, &left}; !model; polls++) {
    left = polls;
    pm_status status = test_try_load(*state, &test, &model);
    assert_int_equal(status, left < 0 ? PM_ERROR_CANCELLED : PM_OK);
  }
  assert_true(polls > 2);

  pm_context *context;
  assert_ok(pm_context_create(model, &context));
  for (polls = 0, left = -1; left < 0; polls++) {
    /* The first poll comes before anything runs. */
    assert_true(total_is(context, 1, 0) == (polls < 2));
    assert_ok(pm_context_reset(context));
    left = polls;
    pm_status status = accumulate(*state, context, 0, (pm_cancel){cancel_at_zero, &left});
    assert_int_equal(status, left < 0 ? PM_ERROR_CANCELLED : PM_OK);
  }
  assert_true(polls > 1);
  assert_true(total_is(context, 2, 1));
  pm_context_release(context);
  pm_model_release(model);
}

typedef struct worker {
  pm_device *device;
  const pm_model *shared;
  bool succeeded;
} worker;

static bool accumulates_rightly(pm_device *device, const pm_model *model) {
  pm_context *context;
  bool right = pm_context_create(model, &context) == PM_OK;
  for (int round = 0; right && round < 10; round++) {
    for (int call = 0; call < 4; call++) right &= accumulate(device, context, call, (pm_cancel){0}) == PM_OK;
    right &= total_is(context, 16, 15) && pm_context_reset(context) == PM_OK;
  }
  pm_context_release(context);
  return right;
}

static void *work(void *user) {
  worker *self = user;
  pm_model *own;
  self->succeeded = test_try_load(self->device, &(test_case){build_accumulator}, &own) == PM_OK &&
                    accumulates_rightly(self->device, self->shared) && accumulates_rightly(self->device, own);
  pm_model_release(own);
  return NULL;
}

static void threads_share_a_device_and_a_model(void **state) {
  test_model loaded = test_load(*state, &(test_case){build_accumulator, .options.cpu_ops = "aten.mul"});
  pthread_t threads[4];
  worker workers[PM_COUNT_OF(threads)];
  for (int i = 0; i < PM_COUNT_OF(threads); i++) {
    workers[i] = (worker){*state, loaded.model};
    assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
  }
  for (int i = 0; i < PM_COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
  for (int i = 0; i < PM_COUNT_OF(threads); i++) assert_true(workers[i].succeeded);
  test_release(&loaded);
}

/* ---- Tensors ---- */

/* Gives 3 * x reversed, and x + 1. A reversal in place would read what it has written. */
static void build_pair(pm_method *method, const void *mutates) {
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, LENGTH));
  pm_node *reversed = pm_build_slice(x, 0, pm_index_offset(x->shape.at[0], -1), x->shape.at[0], -1);
  test_output(method, times(method, reversed, 3));
  test_output(method, plus(x, 1));
  if (mutates) test_result(method, plus(x, 10), (pm_destination){PM_TO_INPUT, 0, "x0"});
}

static void tensors_work_on_the_host_and_on_the_device(void **state) {
  for (int variant = 0; variant < 8; variant++) {
    pm_location input_location = (pm_location)(variant & 1), output_location = (pm_location)(variant >> 1 & 1);
    test_model loaded = test_load(*state, &(test_case){build_pair, "mutates", {.cpu_ops = CPU_OPS[variant >> 2]}});
    pm_tensor_info info = {.size = sizeof info};
    assert_ok(pm_model_input_info(loaded.model, NULL, 0, &info));
    assert_true(info.mutated);
    pm_tensor *x = make_ramp(*state, input_location, 0), *y = make_ramp(*state, output_location, -1);
    for (int call = 0; call < 2; call++) assert_ok(run_into(loaded.context, x, (pm_tensor *[]){y, NULL}, 2));
    assert_true(is_ramp(x, 20, 1));
    assert_true(is_ramp(y, 3 * 14, -3));
    assert_ptr_equal(pm_context_output(loaded.context, 0), y);
    assert_true(is_ramp(pm_context_output(loaded.context, 1), 11, 1));
    assert_fails(run_into(loaded.context, x, (pm_tensor *[]){y, y}, 2), PM_ERROR_INPUT, "'y0' and 'y1' share memory");
    pm_tensor_release(x);
    pm_tensor_release(y);
    test_release(&loaded);
  }
}

static void an_output_may_be_an_input_of_the_same_call(void **state) {
  for (int variant = 0; variant < 4; variant++) {
    test_model loaded = test_load(*state, &(test_case){build_pair, .options.cpu_ops = CPU_OPS[variant >> 1]});
    pm_context *context = loaded.context;
    pm_tensor *x = make_ramp(*state, (pm_location)(variant & 1), 0);
    assert_ok(run_into(context, x, (pm_tensor *[]){x, NULL}, 2));
    assert_true(is_ramp(x, 12, -3) && is_ramp(pm_context_output(context, 1), 1, 1));

    /* Each call is fed a result that the context keeps. */
    assert_ok(run_into(context, (pm_tensor *)pm_context_output(context, 1), NULL, 0));
    assert_true(is_ramp(pm_context_output(context, 0), 15, -3) && is_ramp(pm_context_output(context, 1), 2, 1));
    for (int call = 0; call < 2; call++)
      assert_ok(run_into(context, (pm_tensor *)pm_context_output(context, 0), NULL, 0));
    assert_true(is_ramp(pm_context_output(context, 0), 135, -27) && is_ramp(pm_context_output(context, 1), 10, 9));
    pm_tensor_release(x);
    test_release(&loaded);
  }
}

/* Gives 2 * x if the second input is true, and else x + 1. */
static void build_cond(pm_method *method, const void *user) {
  (void)user;
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, LENGTH));
  pm_region *branches[2];
  for (int i = 0; i < 2; i++) {
    branches[i] = pm_region_create(method->body->graph);
    pm_node *own = pm_build_parameter(branches[i], x->dtype, x->shape);
    pm_node *result = i == 0 ? pm_build_binary(PM_OP_ADD, own, own) : plus(own, 1);
    PM_PUSH(method->body->graph->arena, &branches[i]->results, result);
  }
  pm_node *cond = pm_build_cond(test_input(method, PM_BOOL, (pm_tuple){0}), branches[0], branches[1], &x, 1);
  test_output(method, pm_build_result(cond, 0));
}

static void a_predicate_on_the_device_chooses_the_branch(void **state) {
  test_model loaded = test_load(*state, &(test_case){build_cond});
  pm_tensor *inputs[2] = {make_ramp(*state, PM_ON_DEVICE, 3)};
  assert_ok(pm_tensor_create(*state, PM_ON_DEVICE, PM_BOOL, 0, NULL, &inputs[1]));
  for (int call = 0; call < 3; call++) {
    bool truth = call == 1;
    if (call > 0) assert_ok(pm_tensor_write(inputs[1], &truth, 1));
    assert_ok(pm_context_run(loaded.context, inputs, 2, NULL));
    assert_true(is_ramp(pm_context_output(loaded.context, 0), truth ? 6 : 4, truth ? 2 : 1));
  }
  pm_tensor_release(inputs[0]);
  pm_tensor_release(inputs[1]);
  test_release(&loaded);
}

static const char *twice(void *user, const pm_custom_call *call) {
  const float *x = pm_tensor_data(call->inputs[0]);
  float *y = pm_tensor_data(call->outputs[0]);
  for (int64_t i = 0; i < pm_tensor_shape(call->inputs[0])[0]; i++) y[i] = 2 * x[i];
  return user;
}

static void build_custom(pm_method *method, const void *user) {
  (void)user;
  pm_arena *arena = method->body->graph->arena;
  pm_node *x = plus(test_input(method, PM_FLOAT32, TEST_SHAPE(method, LENGTH)), 1);
  pm_custom_signature *signature = PM_NEW(arena, pm_custom_signature);
  PM_PUSH(arena, &signature->input_names, "x");
  PM_PUSH(arena, &signature->results, ((pm_type){x->dtype, x->shape}));
  test_output(method, pm_build_result(pm_build_custom(method->body, signature, &x, 1), 0));
}

static void a_custom_op_gets_host_tensors_and_may_fail(void **state) {
  pm_custom_op ops[] = {{"twice", twice, NULL}, {"twice", twice, "no reason"}};
  pm_tensor *x = make_ramp(*state, PM_ON_DEVICE, 3), *y = make_ramp(*state, PM_ON_DEVICE, 0);
  test_model loaded =
      test_load(*state, &(test_case){build_custom, .options = {.custom_ops = ops, .custom_op_count = 1}});
  assert_ok(run_into(loaded.context, x, &y, 1));
  assert_true(is_ramp(y, 8, 2));
  test_release(&loaded);
  loaded = test_load(*state, &(test_case){build_custom, .options = {.custom_ops = ops + 1, .custom_op_count = 1}});
  assert_fails(run_into(loaded.context, x, &y, 1), PM_ERROR_CUSTOM_OP, "failed: no reason");
  test_release(&loaded);
  pm_tensor_release(x);
  pm_tensor_release(y);
}

static void a_call_on_device_tensors_moves_nothing_through_the_host(void **state) {
  test_model loaded = test_load(*state, &(test_case){build_accumulator});
  pm_tensor *inputs[2] = {make_ramp(*state, PM_ON_DEVICE, 3)}, *output;
  assert_ok(pm_tensor_create(*state, PM_ON_DEVICE, PM_INT64, 1, (int64_t[]){1}, &inputs[1]));
  assert_ok(pm_tensor_create(*state, PM_ON_DEVICE, PM_FLOAT32, 1, (int64_t[]){1}, &output));
  assert_null(pm_tensor_data(output));
  mock_traffic = (mock_gpu_traffic){0};
  assert_ok(pm_context_run(loaded.context, inputs, 2, &(pm_run_options){sizeof(pm_run_options), NULL, &output, 1}));
  assert_int_equal(mock_traffic.transfers + mock_traffic.host_arguments, 0);
  assert_true(total_is(loaded.context, 5, 1));
  pm_tensor_release(inputs[0]);
  pm_tensor_release(inputs[1]);
  pm_tensor_release(output);
  test_release(&loaded);
}

static const char *device_name;

static int open_device(void **state) {
  *state = device_name ? test_open_device(device_name, NULL) : mock_gpu_open(NULL, 0);
  return 0;
}

int main(void) {
  const struct CMUnitTest mock_tests[] = {cmocka_unit_test(a_call_on_device_tensors_moves_nothing_through_the_host)};
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(state_persists_is_shared_by_methods_and_resets),
      cmocka_unit_test(loads_and_runs_can_be_cancelled_at_every_poll),
      cmocka_unit_test(threads_share_a_device_and_a_model),
      cmocka_unit_test(tensors_work_on_the_host_and_on_the_device),
      cmocka_unit_test(an_output_may_be_an_input_of_the_same_call),
      cmocka_unit_test(a_predicate_on_the_device_chooses_the_branch),
      cmocka_unit_test(a_custom_op_gets_host_tensors_and_may_fail),
  };
  int failures = cmocka_run_group_tests_name("mock alone", mock_tests, open_device, test_close_device);
  static const char *const names[] = {
      NULL,
      "reference",
      "cpu",
#ifdef PM_WITH_VULKAN
      "vulkan",
#endif
  };
  for (int i = 0; i < PM_COUNT_OF(names); i++) {
    device_name = names[i];
    print_message("On %s:\n", device_name ? device_name : "the mock GPU");
    failures += cmocka_run_group_tests(tests, open_device, test_close_device);
  }
  return failures;
}
