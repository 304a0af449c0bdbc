/* The members of pm_vk_limits by name, for the code that lists, reads and compares them. */
#ifndef PM_VULKAN_LIMIT_TABLE_H
#define PM_VULKAN_LIMIT_TABLE_H

#include "vulkan/device.h"

/* What Vulkan 1.1 guarantees. */
extern const pm_vk_limits PM_VK_MINIMUM_LIMITS;

/* A limit of which more is better. Each list ends with a NULL name. */
typedef struct pm_vk_capacity {
  const char *name;
  size_t offset, size; /* of an int or an int64_t */
  int64_t most;        /* that a device could have */
} pm_vk_capacity;

/* A feature that is nothing but a bool. */
typedef struct pm_vk_flag {
  const char *name;
  size_t offset;
} pm_vk_flag;

extern const pm_vk_capacity PM_VK_CAPACITIES[];
extern const pm_vk_flag PM_VK_FLAGS[];

int64_t pm_vk_capacity_get(const pm_vk_limits *limits, const pm_vk_capacity *capacity);
void pm_vk_capacity_set(pm_vk_limits *limits, const pm_vk_capacity *capacity, int64_t value);
static inline bool *pm_vk_flag_in(pm_vk_limits *limits, const pm_vk_flag *flag) {
  return (bool *)((char *)limits + flag->offset);
}

#endif
