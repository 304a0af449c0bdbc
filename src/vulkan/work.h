/* Rough and pessimistic estimates of how long kernels take, which keep each submission clear of the watchdog that
 * resets a GPU after two seconds. Work is counted in floating-point operations, and a byte that is moved counts as
 * several. */
#ifndef PM_VULKAN_WORK_H
#define PM_VULKAN_WORK_H

#include "plan/kernel.h"
#include "vulkan/device.h"

/* What a slow device of this kind and size does in half a second. */
double pm_vk_submission_work(const pm_vk_device *device);

/* What the kernel's expressions cost for one element. */
double pm_vk_element_work(pm_arena *scratch, const pm_kernel *kernel);
/* With NULL symbols, it is the work at the largest sizes. */
double pm_vk_kernel_work(const pm_kernel *kernel, double element_work, const int64_t *symbols);

#endif
