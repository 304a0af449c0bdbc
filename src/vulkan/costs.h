/* The planner's costs for a device: estimates for its family, or what was measured. */
#ifndef PM_VULKAN_COSTS_H
#define PM_VULKAN_COSTS_H

#include "plan/costs.h"
#include "vulkan/device.h"

typedef enum pm_vk_family {
  PM_VK_NVIDIA,
  PM_VK_AMD,
  PM_VK_INTEL,
  PM_VK_ADRENO,
  PM_VK_MALI,
  PM_VK_POWERVR,
  PM_VK_APPLE,
  PM_VK_SOFTWARE,
  PM_VK_OTHER,
  PM_VK_FAMILIES
} pm_vk_family;

pm_vk_family pm_vk_family_of(const VkPhysicalDeviceProperties *device);
const char *pm_vk_family_name(pm_vk_family family);

/* `measured` may be NULL. A kind of storage that is all zeros there was not measured. */
pm_costs pm_vk_costs_of(pm_arena *arena, pm_vk_family family, int compute_units, const pm_costs *measured);
const pm_costs *pm_vk_costs_for(pm_arena *arena, const pm_vk_device *device);

/* ---- Costs in files and reports ---- */

enum { PM_VK_COST_MEMBERS = 4 };
extern const char *const PM_VK_STORAGE_NAMES[PM_STORAGE_KINDS];
extern const char *const PM_VK_COST_NAMES[PM_VK_COST_MEMBERS];

double *pm_vk_cost_member(pm_storage_costs *costs, int member);
static inline bool pm_vk_was_measured(const pm_costs *measured, int kind) { return measured->of[kind].read_byte > 0; }

/* Files hold whole femtoseconds, and no device takes a second for anything that is counted here. */
#define PM_VK_LEAST_COST 1e-6
#define PM_VK_MOST_COST 1e9
static inline bool pm_vk_is_cost(double ns) { return ns >= PM_VK_LEAST_COST && ns <= PM_VK_MOST_COST; }

/* With six decimals, whatever the locale. */
void pm_vk_write_nanoseconds(pm_text *json, const char *key, double nanoseconds);
/* An object with "dispatch" and each kind of storage that was measured, or null for NULL. */
void pm_vk_write_measured_costs(pm_text *json, const char *key, const pm_costs *measured);

#endif
