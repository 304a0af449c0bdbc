/* Compute pipelines from GLSL, with the SPIR-V and the driver's work cached on disk. */
#ifndef PM_VULKAN_PIPELINE_H
#define PM_VULKAN_PIPELINE_H

#include "vulkan/device.h"

typedef struct pm_vk_shader {
  const char *name;   /* for messages */
  const char *source; /* for Vulkan 1.1 and SPIR-V 1.3; equal sources have equal fields below */
  int binding_count;
  const VkDescriptorType *bindings; /* set 0, numbered from 0 */
  int push_constant_bytes;
  int workgroup_size;  /* along x; the other axes are 1 */
  bool uses_subgroups; /* or cooperative matrices */
} pm_vk_shader;

typedef struct pm_vk_pipeline {
  VkPipeline handle;
  VkPipelineLayout layout;
  VkDescriptorSetLayout set_layout;
} pm_vk_pipeline;

/* One pipeline for each shader, lasting as long as `arena`. Equal sources are compiled once, and different ones in
 * parallel. A cache that is damaged or can't be written costs only time. `cancel` may be NULL. */
const pm_vk_pipeline *pm_vk_pipelines_create(pm_arena *arena, const pm_vk_device *device, pm_thread_pool *pool,
                                             const pm_vk_shader *shaders, int count, const pm_cancel *cancel);

#endif
