#include "vulkan/glsl_sources.h"

#include <string.h>

#include "base/error.h"

const char *pm_vk_glsl(const char *name) {
  for (const pm_vk_glsl_file *file = pm_vk_glsl_files; file->name; file++) {
    if (strcmp(file->name, name) == 0) return file->text;
  }
  pm_raise(PM_ERROR_INTERNAL, "internal error: there is no kernel file %s.glsl", name);
}
