/* How a kernel reaches its tensors, and which sizes that allows. */
#ifndef PM_VULKAN_REACH_H
#define PM_VULKAN_REACH_H

#include "plan/kernel.h"
#include "vulkan/device.h"

typedef enum pm_vk_reach {
  /* Each tensor lies within a binding, and offsets are 32-bit. */
  PM_VK_BY_BINDING,
  /* The same, but a tensor that outgrows a binding is bound one window at a time, and the kernel runs once for each.
   * Outside the window, loads give zero bits and stores do nothing. So it suits only scatters, and kernels that move
   * elements, whose passes join their bits with "or". */
  PM_VK_BY_WINDOW,
  /* Buffers are reached by their device addresses, and offsets are 64-bit. */
  PM_VK_BY_ADDRESS,
} pm_vk_reach;

/* Byte offsets then fit a signed 32-bit integer. */
#define PM_VK_MOST_BYTES ((int64_t)1 << 31)
/* The most that a kernel counts to in 32 bits. The rest of the range is for spare invocations. */
#define PM_VK_MOST_COUNT (((int64_t)1 << 31) - ((int64_t)1 << 24))

/* Where bindings are scarce, the buffers of one of these kinds share a binding. A window always has its own. */
enum { PM_VK_SHARED_READS, PM_VK_SHARED_WRITES, PM_VK_SHARED_CONSTANTS, PM_VK_SHARED_BINDINGS };

static inline int pm_vk_shared_binding(const pm_value *value, bool written) {
  if (value->role == PM_VALUE_CONSTANT) return PM_VK_SHARED_CONSTANTS;
  return written ? PM_VK_SHARED_WRITES : PM_VK_SHARED_READS;
}

/* Chooses for the example's sizes. Returns NULL, or why the device can't run the kernel in any way. */
const char *pm_vk_choose_reach(pm_arena *arena, const pm_vk_limits *limits, const pm_kernel *kernel,
                               pm_vk_reach *out_reach);

/* At the example's sizes, and in the worst layout. */
bool pm_vk_outgrows_binding(const pm_vk_limits *limits, const pm_value *value);

/* The sizes that the kernel's coordinates count up to. */
typedef PM_LIST(const pm_index *) pm_vk_size_list;
pm_vk_size_list pm_vk_kernel_counts(pm_arena *arena, const pm_kernel *kernel);
/* Those that an anchor's template counts in 32 bits, however it reaches memory. */
pm_vk_size_list pm_vk_anchor_counts(pm_arena *arena, const pm_kernel *kernel);

#endif
