/* The planner's costs for a device. */
#ifndef PM_VULKAN_COSTS_H
#define PM_VULKAN_COSTS_H

#include "plan/costs.h"
#include "vulkan/device.h"

const pm_costs *pm_vk_costs_for(pm_arena *arena, const pm_vk_device *device);

#endif
