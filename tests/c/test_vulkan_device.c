/* The layer over the Vulkan driver, with no model: buffers, textures, limits, and choosing and describing a device. */
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/file.h"
#include "vulkan/glsl_sources.h"
#include "vulkan_support.h"

static void buffers_keep_more_than_one_staging_piece(pm_arena *arena) {
  enum { OFFSET = 7, BYTES = 2 * PM_VK_STAGING_BYTES + 1001 };
  pm_vk_device *device = (pm_vk_device *)open_best_device(arena, NULL);
  device->limits.shares_host_memory = false;
  const pm_vk_buffer *buffer = pm_vk_buffer_create(arena, device, OFFSET + BYTES + 1, PM_VK_ON_DEVICE);
  uint8_t *sent = pm_arena_data(arena, BYTES), *received = pm_arena_data(arena, BYTES + 2);
  for (int i = 0; i < BYTES; i++) sent[i] = (uint8_t)(1 + i % 251);
  pm_vk_buffer_clear(device, buffer);
  pm_vk_buffer_write(arena, device, buffer, OFFSET, sent, BYTES);
  pm_vk_buffer_read(arena, device, buffer, OFFSET - 1, received, BYTES + 2);
  assert_true(memcmp(received + 1, sent, BYTES) == 0);
  assert_int_equal(received[0], 0);
  assert_int_equal(received[BYTES + 1], 0);

  pm_vk_buffer_clear(device, buffer);
  pm_vk_buffer_read(arena, device, buffer, OFFSET + BYTES - 4, received, 4);
  assert_memory_equal(received, "\0\0\0\0", 4);
}

static void buffers_made_together_share_allocations_and_no_bytes(pm_arena *arena) {
  enum { COUNT = 4, MOST = 3000 };
  static const size_t bytes[COUNT] = {1, 1001, MOST, 17};
  static uint8_t sent[MOST], received[MOST];
  pm_vk_device *device = (pm_vk_device *)open_best_device(arena, NULL);
  device->limits.allocation_bytes = 4000;
  for (int round = 0; round < 2; round++, device->limits.shares_host_memory = false) {
    pm_vk_buffer **buffers = pm_vk_buffers_create(arena, device, bytes, COUNT);
    assert_true(buffers[0]->memory->handle == buffers[1]->memory->handle);
    assert_true(buffers[1]->memory->handle != buffers[2]->memory->handle);
    for (int i = 0; i < COUNT; i++)
      pm_vk_buffer_write(arena, device, buffers[i], 0, memset(sent, 1 + i, MOST), (int64_t)bytes[i]);
    pm_vk_buffer_clear(device, buffers[0]);
    for (int i = 0; i < COUNT; i++) {
      pm_vk_buffer_read(arena, device, buffers[i], 0, received, (int64_t)bytes[i]);
      assert_memory_equal(received, memset(sent, i ? 1 + i : 0, MOST), bytes[i]);
    }
  }
}

static void host_buffers_are_mapped_and_padded(pm_arena *arena) {
  const pm_vk_device *device = open_best_device(arena, NULL);
  const pm_vk_buffer *up = pm_vk_buffer_create(arena, device, 17, PM_VK_FOR_UPLOAD);
  const pm_vk_buffer *down = pm_vk_buffer_create(arena, device, 0, PM_VK_FOR_DOWNLOAD);
  assert_int_equal(up->bytes, 32);
  assert_int_equal(down->bytes, 16);
  assert_int_not_equal(up->serial, down->serial);
  char text[7];
  memcpy(up->mapped, "pumice", sizeof text);
  pm_vk_buffer_read(arena, device, up, 0, text, sizeof text);
  pm_vk_buffer_write(arena, device, down, 0, text, sizeof text);
  assert_string_equal(down->mapped, "pumice");
}

static void create_oversized_buffer(void *arena) {
  const pm_vk_device *device = open_best_device(arena, NULL);
  pm_vk_buffer_create(arena, device, device->limits.allocation_bytes + 1, PM_VK_ON_DEVICE);
}

static void an_oversized_buffer_is_refused(pm_arena *arena) {
  assert_int_equal(pm_try(create_oversized_buffer, arena), PM_ERROR_MEMORY);
  assert_text_has(pm_error_message(), "bytes are needed in one piece");
}

static void check_scaling_shader(pm_arena *arena, const pm_vk_device *device) {
  uint32_t words[128], factor = 3;
  for (uint32_t i = 0; i < 128; i++) words[i] = 1000 + i;
  pm_vk_shader shader = shader_over_words(arena, 128, "layout(push_constant) uniform Constants { uint factor; };",
                                          "words[i] = words[i] * factor + i;");
  shader.push_constant_bytes = sizeof factor;
  dispatch work = {&shader, create_pipelines(arena, device, &shader, 1), .constants = &factor};
  run_over_words(arena, device, work, words, sizeof words);
  for (uint32_t i = 0; i < 128; i++) assert_int_equal(words[i], 3000 + 4 * i);
}

static void a_shader_runs(pm_arena *arena) { check_scaling_shader(arena, open_best_device(arena, NULL)); }

static void minimum_limits_are_those_of_vulkan_1_1(pm_arena *arena) {
  const pm_vk_device *device =
      pm_vk_device_open(arena, &(pm_vulkan_options){.number = PM_VULKAN_BEST, .minimum_limits = true});
  const pm_vk_limits *limits = &device->limits;
  assert_int_equal(limits->storage_buffers, 4);
  assert_int_equal(limits->buffer_range, 134217728);
  assert_int_equal(limits->buffer_alignment, 256);
  assert_int_equal(limits->workgroup_invocations, 128);
  assert_int_equal(limits->shared_bytes, 16384);
  assert_int_equal(limits->texture_extent, 4096);
  assert_int_equal(limits->subgroup_size, 0);
  assert_int_equal(limits->matrix.m, 0);
  check_scaling_shader(arena, device);
}

static void subgroups_are_full_and_of_the_promised_size(pm_arena *arena) {
  const pm_vk_device *device = open_best_device(arena, NULL);
  uint32_t words[128] = {0}, size = (uint32_t)device->limits.subgroup_size;
  assert_true(size >= 4);
  pm_vk_shader shader = shader_over_words(arena, 128,
                                          "#extension GL_KHR_shader_subgroup_arithmetic : require\n"
                                          "#extension GL_KHR_shader_subgroup_shuffle : require",
                                          "words[i] = 1000u * subgroupAdd(1u) +"
                                          "    subgroupShuffle(gl_SubgroupInvocationID, gl_SubgroupSize - 1u);");
  shader.uses_subgroups = true;
  run_over_words(arena, device, (dispatch){&shader, create_pipelines(arena, device, &shader, 1)}, words, sizeof words);
  for (int i = 0; i < 128; i++) assert_int_equal(words[i], 1000 * size + size - 1);
}

/* The buffer holds A and B in halves, and then C in floats. */
static pm_vk_shader matrix_shader(pm_arena *arena, const pm_vk_limits *limits) {
  const char *declarations = pm_format(arena,
                                       "#extension GL_KHR_cooperative_matrix : require\n"
                                       "#extension GL_KHR_memory_scope_semantics : require\n"
                                       "#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require\n"
                                       "const uint M = %d, N = %d, K = %d;\n"
                                       "layout(binding = 0) buffer Matrices {\n"
                                       "  float16_t a[M * K], b[K * N];\n"
                                       "  float c[M * N];\n"
                                       "};",
                                       limits->matrix.m, limits->matrix.n, limits->matrix.k);
  pm_vk_shader shader = shader_over_words(arena, limits->subgroup_size, declarations,
                                          "coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA> left;\n"
                                          "coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB> right;\n"
                                          "coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator> sum;\n"
                                          "const int ROWS = gl_CooperativeMatrixLayoutRowMajor;\n"
                                          "coopMatLoad(left, a, 0, K, ROWS);\n"
                                          "coopMatLoad(right, b, 0, N, ROWS);\n"
                                          "coopMatLoad(sum, c, 0, N, ROWS);\n"
                                          "coopMatStore(coopMatMulAdd(left, right, sum), c, 0, N, ROWS);");
  shader.uses_subgroups = true;
  return shader;
}

static void matrices_multiply_where_the_limits_offer_them(pm_arena *arena) {
  const pm_vk_device *device = open_best_device(arena, NULL);
  int m = device->limits.matrix.m, n = device->limits.matrix.n, k = device->limits.matrix.k;
  if (!m) {
    pm_text json = {.arena = arena};
    pm_vulkan_describe(&json, NULL);
    assert_text_has(pm_text_string(&json), "{\"feature\":\"matrices\",\"reason\":\"");
    return;
  }
  /* No half holds the sums, so they must have been kept in fp32. */
  const float start = 100000.5F;
  int halves = m * k + k * n, bytes = 2 * halves + 4 * m * n;
  uint16_t *operands = pm_arena_data(arena, (size_t)bytes);
  float *sums = (float *)(operands + halves);
  for (int i = 0; i < halves; i++) operands[i] = pm_float_to_half((float)(i % 11 - 5));
  for (int i = 0; i < m * n; i++) sums[i] = start;
  pm_vk_shader shader = matrix_shader(arena, &device->limits);
  run_over_words(arena, device, (dispatch){&shader, create_pipelines(arena, device, &shader, 1)}, operands, bytes);
  for (int i = 0; i < m * n; i++) {
    int product = 0;
    for (int j = 0; j < k; j++) product += ((i / n * k + j) % 11 - 5) * ((m * k + j * n + i % n) % 11 - 5);
    assert_true(sums[i] == start + (float)product);
  }
}

enum { WIDTH = 5, HEIGHT = 3, CHANNELS = 4 * WIDTH * HEIGHT };

static void store_texture(pm_arena *arena, const pm_vk_device *device, const pm_vk_texture *texture, const char *format,
                          int first) {
  pm_vk_shader shader = shader_over_words(
      arena, WIDTH * HEIGHT, pm_format(arena, "layout(binding = 1, %s) writeonly uniform image2D texels;", format),
      pm_format(arena, "imageStore(texels, ivec2(i %% %d, i / %d), vec4(0, 1, 2, 3) + 4 * i + %d);", WIDTH, WIDTH,
                first));
  shader.binding_count = 2;
  shader.bindings = (VkDescriptorType[]){VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, VK_DESCRIPTOR_TYPE_STORAGE_IMAGE};
  const pm_vk_buffer *unused = pm_vk_buffer_create(arena, device, 0, PM_VK_ON_DEVICE);
  run_dispatch(arena, device, (dispatch){&shader, create_pipelines(arena, device, &shader, 1), unused, texture});
}

static void check_texture(pm_arena *arena, const pm_vk_device *device, const pm_vk_texture *texture, int first) {
  pm_vk_shader shader = shader_over_words(
      arena, CHANNELS, "layout(binding = 1) uniform sampler2D texels;",
      pm_format(arena, "words[i] = uint(texelFetch(texels, ivec2(i / 4 %% %d, i / 4 / %d), 0)[i %% 4]);", WIDTH,
                WIDTH));
  shader.binding_count = 2;
  shader.bindings = (VkDescriptorType[]){VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER};
  uint32_t words[CHANNELS] = {0};
  dispatch work = {&shader, create_pipelines(arena, device, &shader, 1), .texture = texture};
  run_over_words(arena, device, work, words, sizeof words);
  for (int i = 0; i < CHANNELS; i++) assert_int_equal(words[i], first + i);
}

static pm_vk_texture *create_texture(pm_arena *arena, const pm_vk_device *device, pm_dtype dtype) {
  pm_representation plain = {.dtype = dtype, .texture = true, .width = WIDTH, .height = HEIGHT};
  return pm_vk_texture_create(arena, device, &plain, false);
}

static void textures_take_turns_in_one_memory(pm_arena *arena) {
  const pm_vk_device *device = open_best_device(arena, NULL);
  pm_vk_texture *wide = create_texture(arena, device, PM_FLOAT32), *narrow = create_texture(arena, device, PM_FLOAT16);
  pm_vk_texture *apart = create_texture(arena, device, PM_FLOAT32);
  int64_t far = (int64_t)((wide->needs.size / apart->needs.alignment + 1) * apart->needs.alignment);
  const pm_vk_memory *memory = pm_vk_texture_memory_create(arena, device, far + apart->bytes,
                                                           wide->needs.memoryTypeBits & narrow->needs.memoryTypeBits);
  pm_vk_texture_bind(arena, device, wide, memory, 0);
  pm_vk_texture_bind(arena, device, narrow, memory, 0);
  pm_vk_texture_bind(arena, device, apart, memory, far);
  store_texture(arena, device, apart, "rgba32f", 70001);
  store_texture(arena, device, wide, "rgba32f", 50001);
  check_texture(arena, device, wide, 50001);
  store_texture(arena, device, narrow, "rgba16f", 100);
  check_texture(arena, device, narrow, 100);
  check_texture(arena, device, apart, 70001);
}

/* The staging holds less than a layer, and then more than two. */
static void a_layered_texture_is_filled_in_pieces(pm_arena *arena) {
  enum { DEPTH = 5, TEXELS = WIDTH * HEIGHT * DEPTH, ROW_BYTES = 16 * WIDTH };
  const pm_vk_device *device = open_best_device(arena, NULL);
  pm_vk_shader shader = shader_over_words(
      arena, TEXELS, "layout(binding = 1) uniform sampler3D texels;",
      pm_format(arena, "words[i] = uint(texelFetch(texels, ivec3(i %% %d, i / %d %% %d, i / %d), 0).w);", WIDTH, WIDTH,
                HEIGHT, WIDTH * HEIGHT));
  shader.binding_count = 2;
  shader.bindings = (VkDescriptorType[]){VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER};
  const pm_vk_pipeline *pipeline = create_pipelines(arena, device, &shader, 1);
  pm_representation layered = {
      .dtype = PM_FLOAT32, .texture = true, .layer_axes = 1, .width = WIDTH, .height = HEIGHT, .depth = DEPTH};
  for (int rows = 2; rows <= 7; rows += 5) {
    pm_vk_texture *texture = pm_vk_texture_create(arena, device, &layered, true);
    pm_vk_texture_bind(arena, device, texture,
                       pm_vk_texture_memory_create(arena, device, texture->bytes, texture->needs.memoryTypeBits), 0);
    float channels[4 * TEXELS];
    for (int i = 0; i < 4 * TEXELS; i++) channels[i] = (float)(rows + i);
    pm_vk_staging staging = pm_vk_staging_create(arena, device, (int64_t)rows * ROW_BYTES, PM_VK_FOR_UPLOAD);
    pm_vk_texture_write(&staging, texture, channels);
    uint32_t words[TEXELS] = {0};
    run_over_words(arena, device, (dispatch){&shader, pipeline, .texture = texture}, words, sizeof words);
    for (int i = 0; i < TEXELS; i++) assert_int_equal(words[i], rows + 4 * i + 3);
  }
}

static void open_device_99(void *arena) { pm_vk_device_open(arena, &(pm_vulkan_options){.number = 99}); }

static void a_number_out_of_range_is_an_error(pm_arena *arena) {
  assert_int_equal(pm_try(open_device_99, arena), PM_ERROR_DEVICE);
  assert_text_has(pm_error_message(), "there is no device vulkan:99");
}

static void software_is_not_hardware(pm_arena *arena) {
  const pm_vk_device *hardware = pm_vk_device_open(arena, &(pm_vulkan_options){.number = PM_VULKAN_BEST_HARDWARE});
  bool best_is_software = open_best_device(arena, NULL)->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  assert_int_equal(hardware == NULL, best_is_software);
}

static void restore_variable(void *resource) {
  const char **saved = resource;
  if (saved[1]) {
    setenv(saved[0], saved[1], 1);
  } else {
    unsetenv(saved[0]);
  }
}

static void set_variable_for(pm_arena *arena, const char *name, const char *value) {
  const char *old = getenv(name);
  const char *saved[] = {name, old ? pm_string_copy(arena, old) : NULL};
  pm_arena_defer(arena, restore_variable, pm_arena_copy(arena, (const void *)saved, sizeof saved));
  setenv(name, value, 1);
}

static void a_missing_driver_is_explained(pm_arena *arena) {
  set_variable_for(arena, "VK_DRIVER_FILES", "no-such-driver.json");
  set_variable_for(arena, "VK_ICD_FILENAMES", "no-such-driver.json");
  assert_null(pm_vk_device_open(arena, &(pm_vulkan_options){.number = PM_VULKAN_BEST_HARDWARE}));
  assert_int_equal(pm_try(open_device_99, arena), PM_ERROR_DEVICE);
  assert_text_has(pm_error_message(), "no Vulkan driver");
  pm_text json = {.arena = arena};
  assert_text_has(pm_vulkan_describe(&json, NULL), "no Vulkan driver");
  assert_int_equal(json.length, 0);
}

static void the_description_says_what_is_off(pm_arena *arena) {
  set_variable_for(arena, "PUMICE_VULKAN_DISABLE", "matrices");
  pm_text json = {.arena = arena};
  assert_null(pm_vulkan_describe(&json, NULL));
  assert_text_has(json.data, "{\"name\":\"vulkan:0\",\"description\":\"");
  assert_text_has(json.data, "\"features\":[\"subgroups\"");
  assert_text_has(json.data, "{\"feature\":\"matrices\",\"reason\":\"disabled by PUMICE_VULKAN_DISABLE\"}");
}

static void find_unknown_kernel(void *user) { pm_vk_glsl(user); }

static void embedded_kernels_equal_their_files(pm_arena *arena) {
  for (const pm_vk_glsl_file *file = pm_vk_glsl_files; file->name; file++) {
    pm_bytes text = pm_file_read(arena, pm_format(arena, "src/vulkan/kernels/%s.glsl", file->name));
    assert_int_equal(strlen(pm_vk_glsl(file->name)), text.size);
    assert_memory_equal(pm_vk_glsl(file->name), text.data, text.size);
  }
  assert_int_equal(pm_try(find_unknown_kernel, "unheard_of"), PM_ERROR_INTERNAL);
  assert_text_has(pm_error_message(), "unheard_of.glsl");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      VULKAN_TEST(buffers_keep_more_than_one_staging_piece),
      VULKAN_TEST(buffers_made_together_share_allocations_and_no_bytes),
      VULKAN_TEST(host_buffers_are_mapped_and_padded),
      VULKAN_TEST(an_oversized_buffer_is_refused),
      VULKAN_TEST(a_shader_runs),
      VULKAN_TEST(minimum_limits_are_those_of_vulkan_1_1),
      VULKAN_TEST(subgroups_are_full_and_of_the_promised_size),
      VULKAN_TEST(matrices_multiply_where_the_limits_offer_them),
      VULKAN_TEST(textures_take_turns_in_one_memory),
      VULKAN_TEST(a_layered_texture_is_filled_in_pieces),
      VULKAN_TEST(a_number_out_of_range_is_an_error),
      VULKAN_TEST(software_is_not_hardware),
      VULKAN_TEST(a_missing_driver_is_explained),
      VULKAN_TEST(the_description_says_what_is_off),
      VULKAN_TEST(embedded_kernels_equal_their_files),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
