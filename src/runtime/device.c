#include "runtime/device.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json_writer.h"
#include "cpu/cpu.h"
#include "runtime/api.h"
#include "runtime/reference_backend.h"
#include "vulkan/vulkan_backend.h"

enum { MAX_THREADS = 1024, MAX_NUMBER_DIGITS = 4 };

#ifdef PM_WITH_VULKAN
#include "vulkan/limits_file.h"

static const pm_backend *open_vulkan(pm_arena *arena, const pm_vulkan_options *options) {
  return pm_vulkan_open(arena, options);
}

static const char *describe_vulkan(pm_text *json, const char *cache_dir) { return pm_vulkan_describe(json, cache_dir); }

static void check_limits_file(pm_arena *arena, const char *path) { pm_vk_read_limits_file(arena, path); }
#else
#define NO_VULKAN "this build of Pumice leaves Vulkan out (PUMICE_VULKAN=OFF)"

static const char *describe_vulkan(pm_text *json, const char *cache_dir) {
  (void)json;
  (void)cache_dir;
  return NO_VULKAN;
}

static const pm_backend *open_vulkan(pm_arena *arena, const pm_vulkan_options *options) {
  (void)arena;
  if (options->number != PM_VULKAN_BEST_HARDWARE) pm_raise(PM_ERROR_DEVICE, NO_VULKAN);
  return NULL;
}

static void check_limits_file(pm_arena *arena, const char *path) {
  (void)arena;
  pm_raise(PM_ERROR_UNSUPPORTED, "can't use the limits file %s: " NO_VULKAN, path);
}

pm_status pm_tune(const pm_device_options *device, const pm_tune_options *options, pm_report **out_report) {
  (void)device;
  (void)options;
  PM_REQUIRE(out_report);
  *out_report = NULL;
  return pm_fail(PM_ERROR_DEVICE, NO_VULKAN);
}
#endif

static int parse_vulkan_number(const char *name) {
  if (strcmp(name, "auto") == 0) return PM_VULKAN_BEST_HARDWARE;
  if (strcmp(name, "vulkan") == 0) return PM_VULKAN_BEST;
  if (strncmp(name, "vulkan:", strlen("vulkan:")) == 0) {
    const char *number = name + strlen("vulkan:");
    size_t digits = strspn(number, "0123456789");
    if (digits > 0 && digits <= MAX_NUMBER_DIGITS && !number[digits]) return (int)strtol(number, NULL, 10);
  }
  pm_raise(PM_ERROR_ARGUMENT, "unknown device '%s': choose auto, cpu, vulkan, vulkan:N or reference", name);
}

int pm_thread_count(int asked) {
  if (asked < 0 || asked > MAX_THREADS) {
    pm_raise(PM_ERROR_ARGUMENT, "threads is %d: expected 1 to %d, or 0 for one a core", asked, MAX_THREADS);
  }
  return asked ? asked : pm_usable_cores();
}

static void complete_options(pm_device_options *ours) {
  if (!ours->name) ours->name = "auto";
  if (!ours->limits) ours->limits = "native";
  ours->threads = pm_thread_count(ours->threads);
}

/* NULL for the two that have names. */
static const char *limits_file(const char *limits) {
  if (strcmp(limits, "native") == 0 || strcmp(limits, "minimum") == 0) return NULL;
  if (strpbrk(limits, "./\\") || pm_path_exists(limits)) return limits;
  pm_raise(PM_ERROR_ARGUMENT, "unknown limits '%s': choose native, minimum or a file saved by `pumice devices --json`",
           limits);
}

static const pm_backend *open_gpu(pm_device *device, const pm_device_options *options, pm_thread_pool *pool) {
  bool caches = options->cache_dir && *options->cache_dir;
  pm_vulkan_options vulkan = {.number = parse_vulkan_number(options->name),
                              .minimum_limits = strcmp(options->limits, "minimum") == 0,
                              .in_background = options->in_background,
                              .cache_dir = caches ? pm_string_copy(device->arena, options->cache_dir) : NULL,
                              .cache_bytes = options->cache_bytes,
                              .pool = pool,
                              .limits_file = limits_file(options->limits),
                              .notes = &device->notes};
  /* A file asks for a GPU's plan, which a software driver can show and the CPU can't. */
  if (vulkan.limits_file && vulkan.number == PM_VULKAN_BEST_HARDWARE) vulkan.number = PM_VULKAN_BEST;
  return open_vulkan(device->arena, &vulkan);
}

static void *make_device(pm_arena *arena, void *user) {
  pm_device_options *options = user;
  complete_options(options);
  pm_device *device = PM_NEW(arena, pm_device);
  device->arena = arena;
  pm_backend_chain *chain = &device->chain;
  if (strcmp(options->name, "reference") != 0) {
    pm_thread_pool *pool = device->pool = pm_thread_pool_create(arena, options->threads);
    const pm_backend *gpu = strcmp(options->name, "cpu") == 0 ? NULL : open_gpu(device, options, pool);
    if (gpu) chain->items[chain->count++] = gpu;
    chain->items[chain->count++] = pm_cpu_open(arena, pool);
  }
  chain->items[chain->count++] = &pm_reference_backend;
  if (!chain->items[0]->gpu && limits_file(options->limits)) {
    check_limits_file(arena, options->limits);
    const char *note = pm_format(arena, "limits: %s is of a GPU, and the device is %s", options->limits, options->name);
    PM_PUSH(arena, &device->notes, note);
  }
  return device;
}

pm_status pm_device_open(const pm_device_options *options, pm_device **out_device) {
  PM_REQUIRE(out_device);
  *out_device = NULL;
  pm_device_options ours;
  pm_status status = pm_struct_read(&ours, sizeof ours, options, "pm_device_options");
  if (status == PM_OK) status = pm_allocator_check(ours.allocator);
  if (status == PM_OK) *out_device = pm_handle_create(ours.allocator, make_device, &ours, &status);
  return status;
}

void pm_device_release(pm_device *device) {
  if (device) pm_arena_destroy(device->arena);
}

const pm_allocator *pm_device_allocator(const pm_device *device) {
  return device ? pm_arena_allocator(device->arena) : NULL;
}

const char *pm_device_name(const pm_device *device) { return device ? device->chain.items[0]->name : NULL; }

const char *pm_device_description(const pm_device *device) {
  return device ? device->chain.items[0]->description : NULL;
}

static void write_default_name(void *user) {
  pm_text *json = user;
  pm_device *device = make_device(json->arena, &(pm_device_options){.threads = 1});
  pm_json_string(json, "default", pm_device_name(device));
}

static void write_devices(pm_text *json, void *user) {
  const pm_device_options *options = user;
  pm_json_string(json, "version", PM_VERSION);
  /* A GPU that fails to open must not hide the list, which is how a user finds another. */
  pm_status status = pm_try(write_default_name, json);
  if (status == PM_ERROR_MEMORY) pm_raise_again(status);
  if (status != PM_OK) pm_json_string(json, "default", NULL);

  pm_json_open(json, "devices", '[');
  const char *no_vulkan = describe_vulkan(json, options->cache_dir);
  pm_json_open(json, NULL, '{');
  pm_json_string(json, "name", "cpu");
  pm_json_string(json, "kind", "cpu");
  pm_cpu_describe(json);
  pm_json_integer(json, "threads", pm_usable_cores());
  pm_json_close(json, '}');
  pm_json_open(json, NULL, '{');
  pm_json_string(json, "name", pm_reference_backend.name);
  pm_json_string(json, "kind", "reference");
  pm_json_string(json, "description", pm_reference_backend.description);
  pm_json_close(json, '}');
  pm_json_close(json, ']');
  pm_json_string(json, "vulkan_unavailable", no_vulkan);
}

pm_status pm_describe_devices(const pm_device_options *options, pm_report **out_report) {
  PM_REQUIRE(out_report);
  *out_report = NULL;
  pm_device_options ours;
  pm_status status = pm_struct_read(&ours, sizeof ours, options, "pm_device_options");
  if (status == PM_OK) status = pm_allocator_check(ours.allocator);
  return status == PM_OK ? pm_report_create(ours.allocator, write_devices, &ours, out_report) : status;
}

pm_status pm_list_devices(const pm_allocator *allocator, pm_report **out_report) {
  PM_REQUIRE(out_report);
  return pm_describe_devices(&(pm_device_options){.size = sizeof(pm_device_options), .allocator = allocator},
                             out_report);
}
