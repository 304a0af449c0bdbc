/* The Vulkan back end. */
#ifndef PM_VULKAN_VULKAN_BACKEND_H
#define PM_VULKAN_VULKAN_BACKEND_H

#include "base/thread_pool.h"
#include "plan/backend.h"

enum {
  PM_VULKAN_BEST_HARDWARE = -1, /* gives NULL, and no error, if there is no hardware GPU */
  PM_VULKAN_BEST = -2,          /* a software driver will do */
};

typedef struct pm_vulkan_options {
  int number; /* a device's place in the list, or one of the two above */
  bool minimum_limits;
  bool in_background;      /* the driver opens the device on another thread */
  const char *cache_dir;   /* may be NULL */
  uint64_t cache_bytes;    /* 0 is the default */
  pm_thread_pool *pool;    /* compiles kernels */
  const char *limits_file; /* saved by `pumice devices --json`, or NULL */
  pm_string_list *notes;   /* gains what explain should say of the device, in the back end's arena; may be NULL */
} pm_vulkan_options;

/* The back end lives in `arena`. */
const pm_backend *pm_vulkan_open(pm_arena *arena, const pm_vulkan_options *options);

/* Adds an object for each device to an open JSON array, with "name", "description", "kind", "driver", "features",
 * "limits" and "off" (a list of {"feature", "reason"}). Returns NULL, or the reason why there is no device.
 * `cache_dir` may be NULL. */
const char *pm_vulkan_describe(pm_text *json, const char *cache_dir);

#endif
