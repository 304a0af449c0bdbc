#include "vulkan/owned.h"

#define DEFINE(type, destroy)                                                                 \
  typedef struct owned_##type {                                                               \
    const pm_vk_device *device;                                                               \
    Vk##type handle;                                                                          \
  } owned_##type;                                                                             \
                                                                                              \
  static void release_##type(void *resource) {                                                \
    const owned_##type *owned = resource;                                                     \
    if (owned->handle) owned->device->vk.destroy(owned->device->handle, owned->handle, NULL); \
  }                                                                                           \
                                                                                              \
  Vk##type *pm_vk_owned_##type(pm_arena *arena, const pm_vk_device *device) {                 \
    owned_##type *owned = PM_NEW(arena, owned_##type);                                        \
    owned->device = device;                                                                   \
    pm_arena_defer(arena, release_##type, owned);                                             \
    return &owned->handle;                                                                    \
  }

PM_VK_OWNED_TYPES(DEFINE)
