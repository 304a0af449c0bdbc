#include "vulkan/costs.h"

static const pm_costs DESKTOP = {
    "estimates for desktop GPUs",
    2500,
    {{0.0004, 0.0004, 0.0012, 0.003}, {0.0005, 0.0006, 0.0012, 0.005}, {0.0006, 0.0007, 0.0012, 0.006}}};

const pm_costs *pm_vk_costs_for(pm_arena *arena, const pm_vk_device *device) {
  (void)device;
  return pm_arena_copy(arena, &DESKTOP, sizeof DESKTOP);
}
