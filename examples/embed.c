/* Embeds Pumice in a C program: runs a classifier on one input, and prints its answer. */
#include <pumice.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void require(bool condition, const char *problem) {
  if (condition) return;
  fprintf(stderr, "%s\n", problem ? problem : pm_error_message());
  exit(1);
}

int main(int argc, char **argv) {
  require(argc == 3, "usage: embed_example MODEL INPUT.npy");
  pm_device *device;
  pm_model *model;
  pm_context *context;
  pm_tensor *input;
  require(pm_device_open(NULL, &device) == PM_OK, NULL); /* the best GPU, or else the CPU */
  require(pm_model_load(device, argv[1], NULL, &model) == PM_OK, NULL);
  require(pm_context_create(model, &context) == PM_OK, NULL);
  require(pm_tensor_load_npy(device, argv[2], &input) == PM_OK, NULL);

  struct timespec start, end;
  for (int call = 0; call < 2; call++) { /* the first call also sets things up, so the second is timed */
    timespec_get(&start, TIME_UTC);
    require(pm_context_run(context, &input, 1, NULL) == PM_OK, NULL);
    timespec_get(&end, TIME_UTC);
  }

  const pm_tensor *output = pm_context_output(context, 0);
  require(output && pm_tensor_dtype(output) == PM_FLOAT32 && pm_tensor_bytes(output) > 0, "expected float32 scores");
  const float *scores = pm_tensor_data(output);
  size_t top = 0;
  for (size_t i = 1; i < pm_tensor_bytes(output) / sizeof *scores; i++) top = scores[i] > scores[top] ? i : top;
  printf("device:  %s (%s)\nclass:   %zu\n", pm_device_name(device), pm_device_description(device), top);
  printf("latency: %.3f ms\n", difftime(end.tv_sec, start.tv_sec) * 1e3 + (double)(end.tv_nsec - start.tv_nsec) / 1e6);

  pm_tensor_release(input);
  pm_context_release(context);
  pm_model_release(model);
  pm_device_release(device);
  return 0;
}
