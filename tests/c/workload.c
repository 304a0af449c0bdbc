#include "workload.h"

#include "base/checked.h"
#include "base/table.h"

static void build_workload(pm_method *method, const void *user) {
  (void)user;
  pm_graph *graph = method->body->graph;
  pm_tuple shape = TEST_SHAPE(method, 1, 1);
  PM_PUSH(graph->arena, &graph->states, ((pm_state){"peak", PM_FLOAT32, shape}));
  for (int axis = 0; axis < 2; axis++) shape.at[axis] = test_symbol(method, 1, WORKLOAD_MOST, 3);
  pm_node *x = test_input(method, PM_FLOAT32, shape);
  pm_node *scores = pm_build_matmul(x, pm_build_transpose(x, 0, 1));
  test_origin(method, "aten.sin.default", "sin");
  scores = pm_build_unary(PM_OP_SIN, scores);
  test_origin(method, "aten.add.Tensor", "add");
  pm_node *peak = pm_build_binary(PM_OP_MAX, pm_build_state(method->body, 0), pm_build_reduce(PM_OP_MAX, x, 3));
  test_output(method, pm_build_binary(PM_OP_ADD, pm_build_matmul(scores, x), pm_build_broadcast(peak, shape)));
  test_result(method, peak, (pm_destination){PM_TO_STATE, 0, "peak"});
}

const test_case WORKLOAD = {build_workload, .options.cpu_ops = "aten.sin"};

static pm_status make_input(const pm_model *model, int number, uint64_t seed, pm_tensor **out_tensor) {
  pm_tensor_info info = {sizeof info};
  pm_status status = pm_model_input_info(model, NULL, number, &info);
  int64_t shape[PM_MAX_RANK];
  uint64_t random = seed;
  for (int axis = 0; axis < info.rank; axis++) {
    int64_t least = info.min_shape[axis], most = pm_max(least, pm_min(info.max_shape[axis], WORKLOAD_MOST));
    shape[axis] = seed ? least + (int64_t)(test_random(&random) % (uint64_t)(most - least + 1)) : most;
  }
  pm_location location = seed % 3 == 1 ? PM_ON_DEVICE : PM_ON_HOST;
  if (status == PM_OK)
    status = pm_tensor_create(pm_model_device(model), location, info.dtype, info.rank, shape, out_tensor);
  return status == PM_OK ? test_fill_tensor(*out_tensor, seed) : status;
}

pm_status workload_call(pm_context *context, uint64_t seed, uint64_t *hash) {
  const pm_model *model = pm_context_model(context);
  pm_method_info method = {sizeof method};
  pm_tensor *inputs[TEST_MAX_TENSORS] = {0};
  pm_status status = pm_model_method_info(model, NULL, &method);
  for (int i = 0; i < method.input_count && status == PM_OK; i++) status = make_input(model, i, seed, &inputs[i]);
  if (status == PM_OK) status = pm_context_run(context, inputs, method.input_count, NULL);
  for (int i = 0; i < method.output_count && status == PM_OK; i++) {
    const pm_tensor *output = pm_context_output(context, i);
    *hash = pm_hash(pm_tensor_data(output), pm_tensor_bytes(output), *hash);
  }
  for (int i = 0; i < method.input_count; i++) pm_tensor_release(inputs[i]);
  return status;
}
