#include "vulkan/costs.h"

#include <inttypes.h>
#include <math.h>

#include "base/json_writer.h"
#include "vulkan/limits_file.h"
#include "vulkan/profile.h"

/* None of these was measured. They follow from the memory bandwidth of a typical device with this many compute units,
 * and from which storage other runtimes prefer on it: textures on Adreno and PowerVR, and buffers elsewhere. */
static const struct {
  const char *name, *devices;
  uint32_t vendor;
  int compute_units;
  double dispatch;
  pm_storage_costs of[PM_STORAGE_KINDS];
} FAMILIES[PM_VK_FAMILIES] = {
    /* clang-format off */
    [PM_VK_NVIDIA] = {"nvidia", "NVIDIA GPUs", 0x10de, 132, 2500,
        {{0.0004, 0.0004, 0.0012, 0.003}, {0.0005, 0.0006, 0.0012, 0.005}, {0.0006, 0.0007, 0.0012, 0.006}}},
    [PM_VK_AMD] = {"amd", "AMD GPUs", 0x1002, 60, 3000,
        {{0.0016, 0.0016, 0.005, 0.006}, {0.002, 0.0024, 0.005, 0.01}, {0.0024, 0.0028, 0.005, 0.012}}},
    [PM_VK_INTEL] = {"intel", "Intel GPUs", 0x8086, 8, 8000,
        {{0.016, 0.016, 0.048, 0.04}, {0.018, 0.024, 0.048, 0.05}, {0.021, 0.028, 0.048, 0.06}}},
    [PM_VK_ADRENO] = {"adreno", "Adreno GPUs", 0x5143, 8, 10000,
        {{0.03, 0.025, 0.1, 0.16}, {0.02, 0.025, 0.06, 0.06}, {0.022, 0.027, 0.06, 0.07}}},
    [PM_VK_MALI] = {"mali", "Mali GPUs", 0x13b5, 8, 20000,
        {{0.03, 0.03, 0.1, 0.12}, {0.034, 0.042, 0.1, 0.14}, {0.038, 0.046, 0.1, 0.18}}},
    [PM_VK_POWERVR] = {"powervr", "PowerVR GPUs", 0x1010, 8, 25000,
        {{0.05, 0.045, 0.17, 0.28}, {0.04, 0.045, 0.12, 0.18}, {0.045, 0.05, 0.12, 0.22}}},
    [PM_VK_APPLE] = {"apple", "Apple GPUs", 0x106b, 8, 6000,
        {{0.012, 0.012, 0.036, 0.04}, {0.013, 0.016, 0.036, 0.05}, {0.015, 0.018, 0.036, 0.06}}},
    [PM_VK_SOFTWARE] = {"software", "software drivers", 0, 8, 30000,
        {{0.2, 0.2, 0.4, 2}, {0.4, 0.4, 0.8, 5}, {0.45, 0.45, 0.9, 6}}},
    [PM_VK_OTHER] = {"other", "unknown GPUs", 0, 8, 15000,
        {{0.03, 0.03, 0.09, 0.12}, {0.036, 0.045, 0.09, 0.16}, {0.042, 0.05, 0.09, 0.2}}},
    /* clang-format on */
};

const char *const PM_VK_STORAGE_NAMES[PM_STORAGE_KINDS] = {"buffer", "texture_2d", "texture_3d"};
const char *const PM_VK_COST_NAMES[PM_VK_COST_MEMBERS] = {"read_byte", "write_byte", "strided_read_byte", "access"};

pm_vk_family pm_vk_family_of(const VkPhysicalDeviceProperties *device) {
  if (device->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU) return PM_VK_SOFTWARE;
  for (int family = 0; family < PM_VK_SOFTWARE; family++) {
    if (FAMILIES[family].vendor == device->vendorID) return (pm_vk_family)family;
  }
  return PM_VK_OTHER;
}

const char *pm_vk_family_name(pm_vk_family family) { return FAMILIES[family].name; }

double *pm_vk_cost_member(pm_storage_costs *costs, int member) {
  double *members[] = {&costs->read_byte, &costs->write_byte, &costs->strided_read_byte, &costs->access};
  return members[member];
}

static pm_costs estimate(pm_arena *arena, pm_vk_family family, int compute_units) {
  pm_costs costs = {pm_format(arena, "estimates for %s", FAMILIES[family].devices), FAMILIES[family].dispatch};
  double scale = (double)FAMILIES[family].compute_units / compute_units;
  for (int kind = 0; kind < PM_STORAGE_KINDS; kind++) {
    costs.of[kind] = FAMILIES[family].of[kind];
    for (int i = 0; i < PM_VK_COST_MEMBERS; i++) *pm_vk_cost_member(&costs.of[kind], i) *= scale;
  }
  return costs;
}

/* A texture's cost as a multiple of a buffer's. A difference that may be noise keeps the family's preference. */
static double trusted_ratio(double measured, double estimated) {
  const double noise = 1.15;
  if (measured == 0) return estimated;
  bool is_clear = measured > noise || measured < 1 / noise;
  return is_clear ? measured : fmin(fmax(estimated, 1 / noise), noise);
}

pm_costs pm_vk_costs_of(pm_arena *arena, pm_vk_family family, int compute_units, const pm_costs *measured) {
  pm_costs estimated = estimate(arena, family, compute_units);
  if (!measured) return estimated;
  pm_costs costs = *measured;
  costs.source = "measured by pumice tune";
  for (int kind = PM_IN_TEXTURE_2D; kind < PM_STORAGE_KINDS; kind++) {
    if (!pm_vk_was_measured(measured, kind))
      costs.source = pm_format(arena, "%s; %s estimated", costs.source, PM_VK_STORAGE_NAMES[kind]);
    for (int i = 0; i < PM_VK_COST_MEMBERS; i++) {
      double buffer = *pm_vk_cost_member(&costs.of[PM_IN_BUFFER], i), *texture = pm_vk_cost_member(&costs.of[kind], i);
      double usual = *pm_vk_cost_member(&estimated.of[kind], i) / *pm_vk_cost_member(&estimated.of[PM_IN_BUFFER], i);
      *texture = buffer * trusted_ratio(*texture / buffer, usual);
    }
  }
  return costs;
}

const pm_costs *pm_vk_costs_for(pm_arena *arena, const pm_vk_device *device) {
  const pm_vk_saved_device *imitated = device->imitated;
  pm_vk_family family = imitated ? imitated->family : pm_vk_family_of(&device->properties);
  const pm_costs *measured = device->limits.profile ? &device->limits.profile->costs : NULL;
  pm_costs costs =
      pm_vk_costs_of(arena, family, device->limits.compute_units, imitated ? imitated->measured_costs : measured);
  return pm_arena_copy(arena, &costs, sizeof costs);
}

void pm_vk_write_nanoseconds(pm_text *json, const char *key, double nanoseconds) {
  const int64_t per_nanosecond = 1000000, femtoseconds = llround(nanoseconds / PM_VK_LEAST_COST);
  pm_json_integer(json, key, femtoseconds / per_nanosecond);
  pm_text_printf(json, ".%06" PRId64, femtoseconds % per_nanosecond);
}

void pm_vk_write_measured_costs(pm_text *json, const char *key, const pm_costs *measured) {
  if (!measured) {
    pm_json_string(json, key, NULL);
    return;
  }
  pm_json_open(json, key, '{');
  pm_vk_write_nanoseconds(json, "dispatch", measured->dispatch);
  for (int kind = 0; kind < PM_STORAGE_KINDS; kind++) {
    if (!pm_vk_was_measured(measured, kind)) continue;
    pm_storage_costs costs = measured->of[kind];
    pm_json_open(json, PM_VK_STORAGE_NAMES[kind], '{');
    for (int i = 0; i < PM_VK_COST_MEMBERS; i++)
      pm_vk_write_nanoseconds(json, PM_VK_COST_NAMES[i], *pm_vk_cost_member(&costs, i));
    pm_json_close(json, '}');
  }
  pm_json_close(json, '}');
}
