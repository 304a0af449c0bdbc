#include "job.h"

#include <stdlib.h>

#include "inputs.h"
#include "process.h"
#include "report.h"

static void load(job *opened, const options *parsed) {
  pm_device_options device_options = {.size = sizeof device_options,
                                      .name = parsed->device,
                                      .limits = parsed->limits,
                                      .cache_dir = parsed->cache_dir,
                                      .threads = parsed->threads,
                                      .in_background = true};
  pm_model_options model_options = {.size = sizeof model_options,
                                    .precision = parsed->precision,
                                    .storage = parsed->storage,
                                    .storage_seed = parsed->storage_seed,
                                    .cpu_ops = parsed->cpu_ops,
                                    .disable = parsed->disable,
                                    .keep_fp32 = parsed->keep_fp32,
                                    .require_gpu = parsed->require_gpu,
                                    .repeatable = parsed->repeatable,
                                    .cancel = cancel_on_interrupt()};
  double start = now_ms();
  check(pm_device_open(&device_options, &opened->device));
  const char *path = parsed->operands[1];
  pm_status status = pm_model_load(opened->device, path, &model_options, &opened->model);
  /* The process must not exit while the driver still opens the device. */
  if (status != PM_OK) pm_device_release(opened->device);
  check_reading_model(status, path);
  check(pm_context_create(opened->model, &opened->context));
  opened->load_ms = now_ms() - start;
  fail_if_interrupted();
}

job job_open_model(const options *parsed) {
  job opened = {.method.size = sizeof opened.method};
  load(&opened, parsed);
  check(pm_model_method_info(opened.model, parsed->method, &opened.method));
  remark("loaded on %s (%s) in %.1f ms", pm_device_name(opened.device), pm_device_description(opened.device),
         opened.load_ms);

  opened.inputs = allocate((size_t)opened.method.input_count, sizeof(pm_tensor *));
  opened.input_infos = allocate((size_t)opened.method.input_count, sizeof(pm_tensor_info));
  for (int i = 0; i < opened.method.input_count; i++) {
    opened.input_infos[i].size = sizeof(pm_tensor_info);
    check(pm_model_input_info(opened.model, opened.method.name, i, &opened.input_infos[i]));
  }
  return opened;
}

job job_open(const options *parsed) {
  job opened = job_open_model(parsed);
  inputs_load(&opened, parsed->operands + 2, parsed->operand_count - 2);
  return opened;
}

void job_close(job *opened) {
  pm_context_release(opened->context);
  for (int i = 0; i < opened->method.input_count; i++) pm_tensor_release(opened->inputs[i]);
  free(opened->inputs);
  free(opened->input_infos);
  pm_model_release(opened->model);
  pm_device_release(opened->device);
}

double job_call(const job *opened, pm_tensor *const *inputs, pm_tensor *const *outputs) {
  pm_run_options run = {.size = sizeof run,
                        .method = opened->method.name,
                        .outputs = outputs,
                        .output_count = outputs ? opened->method.output_count : 0,
                        .cancel = cancel_on_interrupt()};
  double start = now_ms();
  check(pm_context_run(opened->context, inputs, opened->method.input_count, &run));
  double elapsed = now_ms() - start;
  fail_if_interrupted();
  return elapsed;
}

json_object *job_describe(const job *opened) {
  json_object *description = json_object_new_object();
  add_text(description, "device", pm_device_name(opened->device));
  add_text(description, "description", pm_device_description(opened->device));
  add_text(description, "method", opened->method.name);
  add_number(description, "load_ms", opened->load_ms);
  return description;
}
