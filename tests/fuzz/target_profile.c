/* Reads a saved device or a tuning's profile. A GPU that exists only on paper then plans a model with it, and generates
 * each kernel. */

#include "harness.h"
#include "plan/precision.h"
#include "runtime/device.h"
#include "runtime/model.h"
#include "runtime/reference_backend.h"
#include "vulkan/generate.h"
#include "vulkan/limit_table.h"
#include "vulkan/limits_file.h"
#include "vulkan/profile.h"
#include "vulkan/quantized.h"

typedef struct paper_gpu {
  pm_backend base;
  pm_vk_limits limits;
} paper_gpu;

typedef struct trial {
  pm_arena *arena;
  pm_bytes file;
  pm_device device;
} trial;

static const pm_vk_limits *limits_of(const pm_backend *backend) { return &((const paper_gpu *)backend)->limits; }

static const char *refusal(const pm_backend *backend, pm_arena *arena, const pm_kernel *kernel) {
  return pm_vk_refusal(arena, limits_of(backend), kernel);
}

static pm_dtype stored_dtype(const pm_backend *backend, pm_dtype dtype, bool half_precision) {
  (void)backend;
  return pm_vk_stored_dtype(dtype, half_precision);
}

static bool weights_fit_texture(const pm_backend *backend, const pm_kernel *kernel) {
  return pm_vk_weights_fit_texture(limits_of(backend), kernel);
}

static const void *compile(const pm_backend *backend, pm_arena *arena, pm_segment *segment) {
  for (int k = 0; k < segment->kernels.count; k++) {
    const pm_kernel *kernel = segment->kernels.items[k];
    (void)pm_vk_generate(arena, limits_of(backend), kernel, pm_kernel_is_half(segment->options, kernel), PM_VK_USUAL,
                         &(pm_table){.arena = arena});
  }
  return NULL;
}

static void open_paper_gpu(trial *self, pm_vk_limits limits, pm_vk_family family, const pm_costs *measured) {
  paper_gpu *gpu = PM_NEW(self->arena, paper_gpu);
  pm_costs costs = pm_vk_costs_of(self->arena, family, limits.compute_units, measured);
  gpu->limits = limits;
  gpu->base = (pm_backend){.name = "paper",
                           .gpu = true,
                           .writes_outputs_last = true,
                           .pack = PM_VK_LANES,
                           .textures = {.extent[PM_IN_TEXTURE_2D] = limits.texture_extent,
                                        .extent[PM_IN_TEXTURE_3D] = limits.texture_extent_3d,
                                        .loaded = limits.sampled_images,
                                        .stored = limits.storage_images,
                                        .constants = true},
                           .costs = pm_arena_copy(self->arena, &costs, sizeof costs),
                           .max_value_bytes = limits.buffer_range,
                           .row_piece = PM_VK_ROW_PIECE,
                           .refusal = refusal,
                           .stored_dtype = stored_dtype,
                           .weights_fit_texture = weights_fit_texture,
                           .keeps_quantized = pm_vk_keeps_quantized,
                           .compile = compile};
  self->device = (pm_device){self->arena, {{&gpu->base, &pm_reference_backend}, 2}};
}

static pm_vk_limits capable_limits(void) {
  pm_vk_limits limits = PM_VK_MINIMUM_LIMITS;
  limits.shared_bytes = 48 << 10;
  limits.workgroup_invocations = 1024;
  limits.compute_units = 16;
  limits.subgroup_size = 32;
  limits.matrix = (pm_vk_matrix_shape){16, 16, 16};
  return limits;
}

static void read_saved_device(void *user) {
  trial *self = user;
  const char *path = pm_format(self->arena, "%s/devices.json", fuzz_folder());
  fuzz_write_file(path, self->file);
  const pm_vk_saved_device *saved = pm_vk_read_limits_file(self->arena, path);
  pm_vk_limits own = capable_limits();
  pm_vk_imitate(self->arena, saved, &own, &(pm_string_list){0});
  open_paper_gpu(self, saved->limits, saved->family, saved->measured_costs);
}

static void read_tuning(void *user) {
  static const VkPhysicalDeviceProperties device = {
      .driverVersion = 3, .vendorID = 1, .deviceID = 2, .deviceName = "paper"};
  trial *self = user;
  /* Only the writer knows the file's name. */
  fuzz_write_file(pm_vk_profile_write(self->arena, fuzz_folder(), &device, &(pm_vk_profile){0}), self->file);
  pm_vk_limits limits = capable_limits();
  pm_string_list notes = {0};
  limits.profile = pm_vk_profile_read(self->arena, fuzz_folder(), &device, &notes);
  fuzz_require(limits.profile || notes.count == 1, "a note on a profile that is ignored");
  if (!limits.profile) pm_raise(PM_ERROR_FORMAT, "the profile is ignored");
  open_paper_gpu(self, limits, PM_VK_OTHER, &limits.profile->costs);
}

pm_status fuzz_profile(pm_bytes file) {
  trial self = {pm_arena_create(&FUZZ_ALLOCATOR), file};
  bool is_tuning = file.size && file.data[0] == 'p';
  pm_status status = fuzz_checked(pm_try(is_tuning ? read_tuning : read_saved_device, &self));
  if (status == PM_OK) {
    pm_model *model;
    pm_model_options options = {sizeof options, file.size % 2 ? PM_PRECISION_FP16 : PM_PRECISION_FP32};
    const char *path = file.size % 8 < 2 ? "tests/data/version1_decoder.pum" : "examples/demo/digits.pt2";
    fuzz_require(pm_model_load(&self.device, path, &options, &model) == PM_OK, "any device to plan a model");
    pm_model_release(model);
  }
  pm_arena_destroy(self.arena);
  fuzz_require_all_released();
  return status;
}
