/* The Vulkan executor at the device's limits, and in steady state. Limits are lowered so that small tensors meet them.
 */
#include "vulkan_variants.h"

enum { BINDING_BYTES = 1 << 16 };

/* A device with the least limits, which the test may lower further. */
typedef struct opened {
  pm_device *device;
  pm_vk_device *vulkan;
} opened;

static int open_device(void **state) {
  static opened self;
  self.device = test_open_device("vulkan", "minimum");
  self.vulkan = shrink_bindings(self.device, BINDING_BYTES);
  *state = &self;
  return 0;
}

static int close_device(void **state) {
  pm_device_release(((const opened *)*state)->device);
  return 0;
}

/* ---- Limits ---- */

/* An embedding with a tied output layer. The table takes five bindings. */
static void build_tied_table(pm_method *method, const void *user) {
  (void)user;
  pm_node *table = test_weights(method, PM_FLOAT32, TEST_SHAPE(method, 2000, 30));
  pm_tuple shape = TEST_SHAPE(method, 3, 30);
  pm_node *rows = pm_build_bound(test_input(method, PM_INT64, TEST_SHAPE(method, 3, 1)), table->shape.at[0], false);
  rows = pm_build_broadcast(rows, shape);
  pm_node *x = pm_build_gather(table, (pm_tuple){2, {NULL, pm_index_coord(1, shape.at[1])}}, &rows, 1);
  test_output(method, add_bias(method, pm_build_matmul(x, pm_build_transpose(table, 0, 1)), 1));
}

static void a_table_and_weights_larger_than_a_binding(void **state) {
  const opened *self = *state;
  test_case test = {build_tied_table, .integer_limit = 2000, .call_count = 8};
  assert_vulkan_computes(self->device, &test);
  test.options.precision = PM_PRECISION_FP16;
  test.tolerance = 3e-3;
  assert_vulkan_computes(self->device, &test);
  test = (test_case){build_convolution, &(convolution){2, 30, 70, 1, 3, 1, 1, 0, .kind = CLAMPED}, .call_count = 1,
                     .calls = {{1, 7}}};
  assert_vulkan_computes(self->device, &test);
}

static void build_sum_of_six(pm_method *method, const void *user) {
  pm_tuple shape = MIXED_SHAPE(method, *(const int64_t *)user, 8);
  pm_node *sum = test_input(method, PM_FLOAT32, shape);
  for (int i = 1; i < 6; i++) sum = pm_build_binary(PM_OP_ADD, sum, test_input(method, PM_FLOAT32, shape));
  test_output(method, sum);
}

/* There are more tensors than bindings, and no two fit in one. */
static void tensors_too_large_to_share_a_binding(void **state) {
  assert_vulkan_computes(((const opened *)*state)->device, &(test_case){build_sum_of_six, &(int64_t){1500}});
}

/* Each kernel reads and writes both large and small tensors, and other kernels' large ones lie in between. */
static void build_small_among_large(pm_method *method, const void *user) {
  (void)user;
  for (int i = 0; i < 3; i++) {
    pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 100, 120));
    for (int small = 0; small < 5; small++) {
      pm_node *row = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 120));
      x = pm_build_binary(PM_OP_ADD, x, pm_build_broadcast(row, x->shape));
    }
    pm_node *peak = pm_build_reduce(PM_OP_MAX, x, 2);
    test_output(method, peak);
    test_output(method, pm_build_binary(PM_OP_SUB, x, pm_build_broadcast(peak, x->shape)));
  }
}

static void tensors_that_share_a_binding_may_lie_far_apart(void **state) {
  assert_vulkan_computes(((const opened *)*state)->device, &(test_case){build_small_among_large, .call_count = 2});
}

static void sizes_past_a_binding_run_on_the_cpu(void **state) {
  assert_matches_reference(((const opened *)*state)->device,
                           &(test_case){build_softmax, &(uint32_t){2}, .call_count = 5,
                                        .calls = {{100, 128}, {129, 128}, {129, 128}, {128, 128}, {300, 128}}});
  test_model loaded = test_load(((const opened *)*state)->device, &(test_case){build_softmax, &(uint32_t){2}});
  static const int64_t ROWS[] = {100, 129, 128};
  for (int i = 0; i < PM_COUNT_OF(ROWS); i++) {
    test_make_inputs(&loaded, (int64_t[]){ROWS[i], 128}, 0, 0);
    assert_ok(test_run(&loaded));
    assert_int_equal(test_explain_count(&loaded, "last ran on the CPU: at these sizes"), ROWS[i] > 128);
  }
  test_release(&loaded);
}

static void grids_fold_past_the_most_workgroups(void **state) {
  const opened *self = *state;
  self->vulkan->limits.workgroups[0] = 3;
  const test_case tests[] = {{build_softmax, &(uint32_t){2}},
                             {build_linear, &(linear){9, 33, TRANSPOSED, PM_FLOAT32}},
                             {build_normed_products, &(normed_products){1, 200, 3}},
                             {build_attention, &(attention){4, 4, NO_MASK, {1}}}};
  for (int i = 0; i < PM_COUNT_OF(tests); i++) {
    test_case test = tests[i];
    test.call_count = 1;
    test.calls[0][0] = test.calls[0][1] = 103;
    assert_vulkan_computes(self->device, &test);
  }
}

/* ---- Steady state ---- */

static pm_vk_functions real;
static int allocations, recordings;

static VKAPI_ATTR VkResult VKAPI_CALL count_allocation(VkDevice device, const VkMemoryAllocateInfo *info,
                                                       const VkAllocationCallbacks *callbacks, VkDeviceMemory *memory) {
  allocations++;
  return real.AllocateMemory(device, info, callbacks, memory);
}

static VKAPI_ATTR VkResult VKAPI_CALL count_set(VkDevice device, const VkDescriptorSetAllocateInfo *info,
                                                VkDescriptorSet *sets) {
  allocations++;
  return real.AllocateDescriptorSets(device, info, sets);
}

static VKAPI_ATTR VkResult VKAPI_CALL count_recording(VkCommandBuffer buffer, const VkCommandBufferBeginInfo *info) {
  recordings++;
  return real.BeginCommandBuffer(buffer, info);
}

static void run_counted(test_model *loaded, int64_t rows, const pm_run_options *options) {
  if (rows) test_make_inputs(loaded, &rows, 0, 0);
  allocations = recordings = 0;
  assert_ok(pm_context_run(loaded->context, loaded->inputs, loaded->input_count, options));
}

static void start_counting(pm_vk_device *device) {
  real = device->vk;
  device->vk.AllocateMemory = count_allocation;
  device->vk.AllocateDescriptorSets = count_set;
  device->vk.BeginCommandBuffer = count_recording;
  allocations = recordings = 0;
}

/* test_allocation.c shows the same for the library's own memory. */
static void steady_calls_allocate_and_record_nothing(void **state) {
  const opened *self = *state;
  start_counting(self->vulkan);
  test_model loaded =
      test_load(self->device, &(test_case){build_normed_products, &(normed_products){DYNAMIC(0), 8, 1}});
  run_counted(&loaded, 50, NULL);
  assert_true(allocations > 0 && recordings > 0);
  run_counted(&loaded, 50, NULL);
  assert_int_equal(allocations + recordings, 0);
  /* Smaller sizes change only the copies in and out. */
  run_counted(&loaded, 7, NULL);
  assert_true(allocations == 0 && recordings <= 2);

  pm_tensor *output;
  assert_ok(pm_tensor_create(self->device, PM_ON_DEVICE, PM_FLOAT32, 2, (int64_t[]){7, 37}, &output));
  pm_tensor_release(loaded.inputs[0]);
  assert_ok(pm_tensor_create(self->device, PM_ON_DEVICE, PM_FLOAT32, 2, (int64_t[]){7, 8}, &loaded.inputs[0]));
  pm_run_options on_device = {sizeof on_device, .outputs = &output, .output_count = 1};
  for (int call = 0; call < 2; call++) run_counted(&loaded, 0, &on_device);
  assert_int_equal(allocations + recordings, 0);
  pm_tensor_release(output);
  test_release(&loaded);
}

static void long_and_short_calls_keep_their_commands(void **state) {
  (void)state;
  pm_device *device = test_open_device("vulkan", NULL);
  pm_vk_device *vulkan = vulkan_device_of(device);
  vulkan->limits.emulated = false;
  vulkan->limits.compute_units = 2;
  test_case test = {build_linear, &(linear){24, 70, RESIDUAL, PM_FLOAT32}, .call_count = 5,
                    .calls = {{150}, {3}, {140}, {9}, {150}}};
  assert_vulkan_computes(device, &test);
  start_counting(vulkan);
  test_model loaded = test_load(device, &test);
  assert_non_null(test_program(&loaded)->steps->tall);
  for (int call = 0; call < test.call_count; call++) {
    run_counted(&loaded, test.calls[call][0], NULL);
    if (call > 0) assert_int_equal(allocations, 0);
    if (call > 1) assert_true(recordings <= 2); /* the copies in and out */
  }
  test_release(&loaded);
  pm_device_release(device);
}

static void small_transfers_allocate_nothing(void **state) {
  const opened *self = *state;
  float sent[] = {1, 2, 3}, received[3];
  pm_tensor *tensor;
  assert_ok(pm_tensor_create(self->device, PM_ON_DEVICE, PM_FLOAT32, 1, (int64_t[]){3}, &tensor));
  start_counting(self->vulkan);
  assert_ok(pm_tensor_write(tensor, sent, sizeof sent));
  assert_ok(pm_tensor_read(tensor, received, sizeof received));
  assert_memory_equal(received, sent, sizeof sent);
  assert_true(allocations == 0 && recordings == 2);
  pm_tensor_release(tensor);
}

/* ---- Uploading ---- */

/* The gather takes the table as it is, and the product takes it packed. */
static void build_large_table(pm_method *method, const void *user) {
  (void)user;
  pm_node *table = test_weights(method, PM_FLOAT32, TEST_SHAPE(method, PM_VK_STAGING_BYTES / 1024 + 3, 256));
  pm_tuple shape = TEST_SHAPE(method, 1, 256);
  pm_node *row = pm_build_bound(test_input(method, PM_INT64, TEST_SHAPE(method, 1, 1)), table->shape.at[0], false);
  row = pm_build_broadcast(row, shape);
  pm_node *x = pm_build_gather(table, (pm_tuple){2, {NULL, pm_index_coord(1, shape.at[1])}}, &row, 1);
  test_output(method, add_bias(method, pm_build_matmul(x, pm_build_transpose(table, 0, 1)), 1));
}

static void choose_last_row(test_model *loaded) {
  *(int64_t *)pm_tensor_data(loaded->inputs[0]) = PM_VK_STAGING_BYTES / 1024 + 2;
}

static void weights_may_outgrow_the_staging_buffer(void **state) {
  (void)state;
  pm_device *device = test_open_device("vulkan", "minimum");
  assert_vulkan_computes(device, &(test_case){build_large_table, .adjust_inputs = choose_last_row});
  pm_device_release(device);
}

#define DEVICE_TEST(name) cmocka_unit_test_setup_teardown(name, open_device, close_device)

int main(void) {
  const struct CMUnitTest tests[] = {
      DEVICE_TEST(a_table_and_weights_larger_than_a_binding),
      DEVICE_TEST(tensors_too_large_to_share_a_binding),
      DEVICE_TEST(tensors_that_share_a_binding_may_lie_far_apart),
      DEVICE_TEST(sizes_past_a_binding_run_on_the_cpu),
      DEVICE_TEST(grids_fold_past_the_most_workgroups),
      DEVICE_TEST(steady_calls_allocate_and_record_nothing),
      cmocka_unit_test(long_and_short_calls_keep_their_commands),
      DEVICE_TEST(small_transfers_allocate_nothing),
      cmocka_unit_test(weights_may_outgrow_the_staging_buffer),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
