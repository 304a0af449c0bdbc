/* What the tests of the Vulkan device layer share. */
#ifndef PM_TESTS_VULKAN_SUPPORT_H
#define PM_TESTS_VULKAN_SUPPORT_H

/* clang-format off */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
/* clang-format on */

#include "base/text.h"
#include "vulkan/pipeline.h"
#include "vulkan/texture.h"

typedef struct vulkan_test {
  void (*body)(pm_arena *arena);
  pm_arena *arena;
} vulkan_test;

/* A cmocka test whose body gets an arena, and fails if it raises. */
#define VULKAN_TEST(body)                                                  \
  {                                                                        \
#body, vulkan_test_run, NULL, vulkan_test_end, &(vulkan_test) { body } \
  }
void vulkan_test_run(void **state);
int vulkan_test_end(void **state);

const pm_vk_device *open_best_device(pm_arena *arena, const char *cache_dir);
void assert_text_has(const char *text, const char *part);

/* `statements` see one storage buffer, `uint words[]`, and their invocation's number, `i`. */
pm_vk_shader shader_over_words(pm_arena *arena, int workgroup_size, const char *declarations, const char *statements);
const pm_vk_pipeline *create_pipelines(pm_arena *arena, const pm_vk_device *device, const pm_vk_shader *shaders,
                                       int count);

typedef struct dispatch {
  const pm_vk_shader *shader;
  const pm_vk_pipeline *pipeline;
  const pm_vk_buffer *buffer;   /* for the binding that is a storage buffer */
  const pm_vk_texture *texture; /* for any other; as a storage image, its old contents are dropped */
  const void *constants;
} dispatch;

/* Runs one workgroup, and waits. */
void run_dispatch(pm_arena *arena, const pm_vk_device *device, dispatch work);
/* Runs one workgroup of a shader_over_words, in place. */
void run_over_words(pm_arena *arena, const pm_vk_device *device, dispatch work, void *words, int64_t bytes);

#endif
