#include "base/json_writer.h"
#include "vulkan/capabilities.h"
#include "vulkan/costs.h"
#include "vulkan/limit_table.h"
#include "vulkan/profile.h"
#include "vulkan/vulkan_backend.h"

static void write_triple(pm_text *json, const char *key, const int64_t values[3]) {
  pm_json_open(json, key, '[');
  for (int i = 0; i < 3; i++) pm_json_integer(json, NULL, values[i]);
  pm_json_close(json, ']');
}

static void write_limits(pm_text *json, const pm_vk_limits *limits) {
  pm_json_open(json, "limits", '{');
  for (const pm_vk_capacity *capacity = PM_VK_CAPACITIES; capacity->name; capacity++)
    pm_json_integer(json, capacity->name, pm_vk_capacity_get(limits, capacity));
  pm_json_integer(json, "buffer_alignment", limits->buffer_alignment);
  write_triple(json, "workgroups", limits->workgroups);
  pm_json_integer(json, "compute_units", limits->compute_units);
  pm_json_integer(json, "subgroup_size", limits->subgroup_size);
  write_triple(json, "matrix", (int64_t[]){limits->matrix.m, limits->matrix.n, limits->matrix.k});
  pm_json_close(json, '}');
}

static void write_features(pm_text *json, const pm_vk_feature *features, int count) {
  pm_json_open(json, "features", '[');
  for (int i = 0; i < count; i++) {
    if (!features[i].why_off) pm_json_string(json, NULL, features[i].name);
  }
  pm_json_close(json, ']');
  pm_json_open(json, "off", '[');
  for (int i = 0; i < count; i++) {
    if (!features[i].why_off) continue;
    pm_json_open(json, NULL, '{');
    pm_json_string(json, "feature", features[i].name);
    pm_json_string(json, "reason", features[i].why_off);
    pm_json_close(json, '}');
  }
  pm_json_close(json, ']');
}

static void write_costs(pm_text *json, const VkPhysicalDeviceProperties *device, int compute_units,
                        const char *cache_dir) {
  pm_string_list notes = {0};
  const pm_vk_profile *profile = pm_vk_profile_read(json->arena, cache_dir, device, &notes);
  const pm_costs *measured = profile ? &profile->costs : NULL;
  const char *source = pm_vk_costs_of(json->arena, pm_vk_family_of(device), compute_units, measured).source;
  pm_json_string(json, "family", pm_vk_family_name(pm_vk_family_of(device)));
  pm_json_string(json, "costs", notes.count ? pm_format(json->arena, "%s; %s", source, notes.items[0]) : source);
  pm_vk_write_measured_costs(json, "measured_costs", measured);
}

const char *pm_vulkan_describe(pm_text *json, const char *cache_dir) {
  pm_arena *scratch = pm_arena_child(json->arena);
  const pm_vk_instance *instance = pm_vk_instance_open(scratch);
  for (int number = 0; number < instance->adapters.count; number++) {
    const pm_vk_adapter *adapter = &instance->adapters.items[number];
    pm_vk_capabilities capabilities = pm_vk_capabilities_choose(scratch, &instance->vk, adapter, false);
    pm_json_open(json, NULL, '{');
    pm_json_string(json, "name", pm_format(scratch, "vulkan:%d", number));
    pm_json_string(json, "description", adapter->properties.deviceName);
    pm_json_string(json, "kind", pm_vk_adapter_kind(adapter));
    pm_json_string(json, "driver", capabilities.driver);
    write_features(json, capabilities.features.items, capabilities.features.count);
    write_limits(json, &capabilities.limits);
    write_costs(json, &adapter->properties, capabilities.limits.compute_units, cache_dir);
    pm_json_close(json, '}');
  }
  const char *why_empty = instance->why_empty ? pm_string_copy(json->arena, instance->why_empty) : NULL;
  pm_arena_destroy(scratch);
  return why_empty;
}
