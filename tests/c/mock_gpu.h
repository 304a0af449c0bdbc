/* A device with a pretend GPU, for tests of the planner and the runtime. The GPU has memory of its own, refuses sines
 * and values past `max_value_bytes`, and computes with the reference. What it refuses goes to the reference. */
#ifndef PM_TESTS_MOCK_GPU_H
#define PM_TESTS_MOCK_GPU_H

#include "runtime/device.h"

typedef struct mock_gpu_traffic {
  int transfers;      /* calls of `write` and `read` */
  int host_arguments; /* inputs and outputs of segments that were not in the GPU's memory */
} mock_gpu_traffic;

/* Counts for all mock GPUs on this thread. */
extern _Thread_local mock_gpu_traffic mock_traffic;

/* Release it with pm_device_release. `allocator` may be NULL, and 0 bytes is no limit. */
pm_device *mock_gpu_open(const pm_allocator *allocator, int64_t max_value_bytes);

#endif
