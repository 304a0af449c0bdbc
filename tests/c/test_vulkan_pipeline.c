/* From GLSL to pipelines: errors, cancelling, what is cached on disk, and running out of memory. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "scratch_folder.h"
#include "vulkan_support.h"

enum { SHADERS = 6, DISTINCT = 4 };

/* Shader n adds 1 + n % DISTINCT. */
static const pm_vk_shader *adding_shaders(pm_arena *arena) {
  pm_vk_shader *shaders = PM_NEW_ARRAY(arena, pm_vk_shader, SHADERS);
  for (int n = 0; n < SHADERS; n++) {
    shaders[n] = shader_over_words(arena, 1, "", pm_format(arena, "words[i] += %du;", 1 + n % DISTINCT));
  }
  return shaders;
}

static const pm_vk_pipeline *load_and_check(pm_arena *arena, const pm_vk_device *device) {
  const pm_vk_shader *shaders = adding_shaders(arena);
  const pm_vk_pipeline *pipelines = create_pipelines(arena, device, shaders, SHADERS);
  for (int n = 0; n < SHADERS; n++) {
    uint32_t word = 10;
    run_over_words(arena, device, (dispatch){&shaders[n], &pipelines[n]}, &word, sizeof word);
    assert_int_equal(word, 11 + n % DISTINCT);
  }
  return pipelines;
}

static void equal_sources_share_a_pipeline(pm_arena *arena) {
  const pm_vk_pipeline *pipelines = load_and_check(arena, open_best_device(arena, NULL));
  assert_true(pipelines[0].handle == pipelines[DISTINCT].handle);
  assert_true(pipelines[0].handle != pipelines[1].handle);
}

static void compile_a_faulty_shader(void *arena) {
  pm_vk_shader shaders[] = {shader_over_words(arena, 1, "", "words[i] = 1u;"),
                            shader_over_words(arena, 1, "#define ONE 1u\n\n", "words[i] = ONE + undeclared;")};
  shaders[1].name = "faulty";
  create_pipelines(arena, open_best_device(arena, NULL), shaders, 2);
}

static void a_compile_error_names_the_kernel_and_quotes_the_line(pm_arena *arena) {
  assert_int_equal(pm_try(compile_a_faulty_shader, arena), PM_ERROR_INTERNAL);
  assert_text_has(pm_error_message(), "kernel faulty: glslang failed at line 9:\nwords[i] = ONE + undeclared;\n");
  assert_text_has(pm_error_message(), "'undeclared' : undeclared identifier");
}

static bool cancel_at_third_poll(void *polls) { return ++*(int *)polls >= 3; }

static void compile_and_cancel(void *arena) {
  int polls = 0;
  pm_vk_pipelines_create(arena, open_best_device(arena, NULL), pm_thread_pool_create(arena, 1), adding_shaders(arena),
                         SHADERS, &(pm_cancel){cancel_at_third_poll, &polls});
}

static void compiling_can_be_cancelled_midway(pm_arena *arena) {
  assert_int_equal(pm_try(compile_and_cancel, arena), PM_ERROR_CANCELLED);
}

/* ---- The cache folder ---- */

/* Changes when a file is written, since each write makes a new file and renames it. */
static const char *fingerprint(pm_arena *arena, const char *folder) {
  pm_text text = {.arena = arena};
  pm_string_list paths = list_files(arena, folder, "*");
  for (int i = 0; i < paths.count; i++) {
    struct stat status;
    assert_int_equal(stat(paths.items[i], &status), 0);
    pm_text_printf(&text, "%s %llu\n", paths.items[i], (unsigned long long)status.st_ino);
  }
  return pm_text_string(&text);
}

static void write_file(pm_arena *arena, const char *path, pm_bytes bytes) { pm_file_replace(arena, path, &bytes, 1); }

static pm_bytes with_last_bit_flipped(pm_arena *arena, pm_bytes bytes) {
  uint8_t *copy = pm_arena_copy(arena, bytes.data, bytes.size);
  copy[bytes.size - 1] ^= 1;
  return (pm_bytes){copy, bytes.size};
}

static void a_warm_load_compiles_nothing(pm_arena *arena) {
  const char *folder = temporary_folder(arena);
  load_and_check(arena, open_best_device(arena, folder));
  assert_int_equal(list_files(arena, folder, "*.spirv").count, DISTINCT);
  const char *cold = fingerprint(arena, folder);
  load_and_check(arena, open_best_device(arena, folder));
  assert_string_equal(fingerprint(arena, folder), cold);
}

static void damaged_spirv_is_compiled_again(pm_arena *arena) {
  const char *folder = temporary_folder(arena);
  const pm_vk_device *device = open_best_device(arena, folder);
  load_and_check(arena, device);
  pm_string_list paths = list_files(arena, folder, "*.spirv");
  assert_int_equal(paths.count, DISTINCT);
  pm_bytes sound[DISTINCT];
  for (int i = 0; i < DISTINCT; i++) sound[i] = pm_file_read(arena, paths.items[i]);

  write_file(arena, paths.items[0], with_last_bit_flipped(arena, sound[0]));
  write_file(arena, paths.items[1], (pm_bytes){sound[1].data, sound[1].size / 2});
  write_file(arena, paths.items[2], (pm_bytes){sound[2].data, 0});
  write_file(arena, paths.items[3], sound[0]);
  load_and_check(arena, device);
  for (int i = 0; i < DISTINCT; i++) {
    pm_bytes mended = pm_file_read(arena, paths.items[i]);
    assert_int_equal(mended.size, sound[i].size);
    assert_memory_equal(mended.data, sound[i].data, mended.size);
  }
}

static void an_unwritable_cache_costs_only_time(pm_arena *arena) {
  /* Permissions don't stop root, but a file in the folder's place does. */
  const char *file = temporary_folder(arena);
  write_file(arena, file, (pm_bytes){(const uint8_t *)"x", 1});
  load_and_check(arena, open_best_device(arena, pm_format(arena, "%s/cache", file)));
}

/* ---- The driver's cache. lavapipe's is always empty, so these stand in for a driver's that holds something. ---- */

static struct {
  PFN_vkCreatePipelineCache create;
  struct {
    VkPipelineCacheHeaderVersionOne header;
    char code[64];
  } data;
  size_t bytes_received;
} driver;

static VkResult create_cache(VkDevice device, const VkPipelineCacheCreateInfo *info,
                             const VkAllocationCallbacks *allocator, VkPipelineCache *out_cache) {
  driver.bytes_received = info->initialDataSize;
  if (info->initialDataSize) assert_memory_equal(info->pInitialData, &driver.data, sizeof driver.data);
  return driver.create(device, &(VkPipelineCacheCreateInfo){info->sType}, allocator, out_cache);
}

static VkResult get_cache_data(VkDevice device, VkPipelineCache cache, size_t *out_size, void *out_data) {
  (void)device, (void)cache;
  *out_size = sizeof driver.data;
  if (out_data) memcpy(out_data, &driver.data, sizeof driver.data);
  return VK_SUCCESS;
}

static pm_vk_device *open_caching_device(pm_arena *arena, const char *folder) {
  pm_vk_device *device = pm_arena_copy(arena, open_best_device(arena, folder), sizeof *device);
  driver.create = device->vk.CreatePipelineCache;
  driver.data.header =
      (VkPipelineCacheHeaderVersionOne){sizeof driver.data.header, VK_PIPELINE_CACHE_HEADER_VERSION_ONE,
                                        device->properties.vendorID, device->properties.deviceID};
  memcpy(driver.data.header.pipelineCacheUUID, device->properties.pipelineCacheUUID, VK_UUID_SIZE);
  device->vk.CreatePipelineCache = create_cache;
  device->vk.GetPipelineCacheData = get_cache_data;
  return device;
}

static bool load_finds_driver_data(pm_arena *arena, const pm_vk_device *device) {
  create_pipelines(arena, device, adding_shaders(arena), SHADERS);
  return driver.bytes_received > 0;
}

static void driver_data_is_saved_once_and_only_sound_data_comes_back(pm_arena *arena) {
  const char *folder = temporary_folder(arena);
  pm_vk_device *device = open_caching_device(arena, folder);
  assert_false(load_finds_driver_data(arena, device));
  const char *cold = fingerprint(arena, folder);
  assert_true(load_finds_driver_data(arena, device));
  assert_string_equal(fingerprint(arena, folder), cold);

  pm_string_list saved = list_files(arena, folder, "*.pipelines");
  PM_ASSERT(saved.count == 1);
  const char *path = saved.items[0];
  write_file(arena, path, with_last_bit_flipped(arena, pm_file_read(arena, path)));
  assert_false(load_finds_driver_data(arena, device));
  assert_true(load_finds_driver_data(arena, device));

  device->properties.driverVersion++;
  assert_false(load_finds_driver_data(arena, device));
  assert_true(load_finds_driver_data(arena, device));
  assert_int_equal(list_files(arena, folder, "*.pipelines").count, 1);
}

static void driver_data_with_a_foreign_header_is_refused(pm_arena *arena) {
  const pm_vk_device *device = open_caching_device(arena, temporary_folder(arena));
  driver.data.header.deviceID++;
  assert_false(load_finds_driver_data(arena, device));
  assert_false(load_finds_driver_data(arena, device));
}

/* ---- Running out of memory ---- */

typedef struct failing_load {
  atomic_int allocations_left;
  const pm_vk_device *device;
  pm_thread_pool *pool;
  const pm_vk_shader *shaders;
  pm_arena *arena;
} failing_load;

static void *allocate_until_none_left(void *user, size_t bytes) {
  return atomic_fetch_sub(&((failing_load *)user)->allocations_left, 1) > 0 ? malloc(bytes) : NULL;
}

static void release(void *user, void *memory) {
  (void)user;
  free(memory);
}

static void load_with_little_memory(void *user) {
  failing_load *load = user;
  load->arena = pm_arena_create(&(pm_allocator){allocate_until_none_left, release, load});
  pm_vk_pipelines_create(load->arena, load->device, load->pool, load->shaders, 2, NULL);
  const pm_vk_buffer *buffer = pm_vk_buffer_create(load->arena, load->device, 4, PM_VK_ON_DEVICE);
  pm_vk_buffer_write(load->arena, load->device, buffer, 0, "abc", 4);
}

/* The sanitizer and the validation layer report whatever a failure leaves behind. */
static void any_allocation_can_fail(pm_arena *arena) {
  failing_load load = {0, open_best_device(arena, temporary_folder(arena)), pm_thread_pool_create(arena, 2),
                       adding_shaders(arena)};
  pm_status status = PM_ERROR_MEMORY;
  for (int allowed = 0; status == PM_ERROR_MEMORY; allowed++) {
    load.allocations_left = allowed;
    load.arena = NULL;
    status = pm_try(load_with_little_memory, &load);
    pm_arena_destroy(load.arena);
  }
  assert_int_equal(status, PM_OK);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      VULKAN_TEST(equal_sources_share_a_pipeline),
      VULKAN_TEST(a_compile_error_names_the_kernel_and_quotes_the_line),
      VULKAN_TEST(compiling_can_be_cancelled_midway),
      VULKAN_TEST(a_warm_load_compiles_nothing),
      VULKAN_TEST(damaged_spirv_is_compiled_again),
      VULKAN_TEST(an_unwritable_cache_costs_only_time),
      VULKAN_TEST(driver_data_is_saved_once_and_only_sound_data_comes_back),
      VULKAN_TEST(driver_data_with_a_foreign_header_is_refused),
      VULKAN_TEST(any_allocation_can_fail),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
