/* The files src/vulkan/kernels/NAME.glsl, which the build embeds. */
#ifndef PM_VULKAN_GLSL_SOURCES_H
#define PM_VULKAN_GLSL_SOURCES_H

typedef struct pm_vk_glsl_file {
  const char *name, *text;
} pm_vk_glsl_file;

/* Written by cmake/embed_text.cmake. A NULL name ends it. */
extern const pm_vk_glsl_file pm_vk_glsl_files[];

/* The text of NAME.glsl. An unknown name raises. */
const char *pm_vk_glsl(const char *name);

#endif
