#include "plan/precision.h"
#include "vulkan/costs.h"
#include "vulkan/executor.h"
#include "vulkan/generate.h"
#include "vulkan/limits_file.h"
#include "vulkan/product.h"
#include "vulkan/program.h"
#include "vulkan/quantized.h"
#include "vulkan/vulkan_backend.h"

typedef struct vulkan_backend {
  pm_backend base;
  const pm_vk_device *device;
  pm_thread_pool *pool;
  const pm_allocator *allocator;
} vulkan_backend;

static const vulkan_backend *self_of(const pm_backend *backend) { return (const vulkan_backend *)backend; }

const pm_vk_device *pm_vk_device_of(const pm_backend *backend) { return self_of(backend)->device; }

static const char *refusal(const pm_backend *backend, pm_arena *arena, const pm_kernel *kernel) {
  return pm_vk_refusal(arena, pm_vk_planning_limits(self_of(backend)->device), kernel);
}

static pm_dtype stored_dtype(const pm_backend *backend, pm_dtype dtype, bool half_precision) {
  (void)backend;
  return pm_vk_stored_dtype(dtype, half_precision);
}

static bool weights_fit_texture(const pm_backend *backend, const pm_kernel *kernel) {
  return pm_vk_weights_fit_texture(pm_vk_planning_limits(self_of(backend)->device), kernel);
}

static void note_unrounded_rows(pm_arena *arena, pm_segment *segment) {
  int count = 0;
  for (int k = 0; k < segment->kernels.count; k++) {
    const pm_kernel *kernel = segment->kernels.items[k];
    count += kernel->kind == PM_KERNEL_MATMUL && kernel->anchor->as.matmul.int8_rows;
  }
  if (!count) return;
  const char *note = pm_format(
      arena, "%d product kernels keep their activations in floats, or round them 32 at a time and not by rows", count);
  PM_PUSH(arena, &segment->notes, note);
}

static const void *compile(const pm_backend *backend, pm_arena *arena, pm_segment *segment) {
  note_unrounded_rows(arena, segment);
  const char *why_only_planned = pm_vk_why_only_planned(arena, self_of(backend)->device, segment);
  if (!why_only_planned) return pm_vk_program_create(arena, self_of(backend)->device, self_of(backend)->pool, segment);
  PM_PUSH(arena, &segment->notes, why_only_planned);
  return NULL;
}

static void *create_executor(pm_arena *arena, const pm_segment *segment) {
  if (segment->program) return pm_vk_executor_create(arena, segment);
  pm_raise(PM_ERROR_UNSUPPORTED, "%s", pm_vk_why_only_planned(arena, self_of(segment->backend)->device, segment));
}

static const void *widen(const pm_backend *backend, pm_arena *arena, const pm_segment *segment) {
  return pm_vk_program_widen(arena, self_of(backend)->pool, segment->program);
}

static const char *kernel_source(pm_arena *arena, const pm_segment *segment, const pm_kernel *kernel) {
  if (!segment->program) return NULL;
  const pm_vk_limits *limits = &self_of(segment->backend)->device->limits;
  bool half = pm_kernel_is_half(segment->options, kernel);
  return pm_vk_generate(arena, limits, kernel, half, PM_VK_USUAL, &(pm_table){.arena = arena}).shader.source;
}

static void await_opening(const pm_backend *backend) { pm_vk_device_await(self_of(backend)->device); }

static void allocate(const pm_backend *backend, pm_arena *arena, const size_t *bytes, int count, void **out_memory) {
  const pm_vk_device *device = self_of(backend)->device;
  pm_vk_device_await(device);
  pm_vk_buffer **buffers = pm_vk_buffers_create(arena, device, bytes, count);
  for (int i = 0; i < count; i++) {
    pm_vk_buffer_clear(device, buffers[i]);
    out_memory[i] = buffers[i];
  }
}

/* Where the host reads the device's own memory quickly, results need no staging anyway. */
static pm_memory allocate_shared(const pm_backend *backend, pm_arena *arena, size_t bytes) {
  const pm_vk_device *device = self_of(backend)->device;
  if (device->limits.shares_host_memory) return (pm_memory){0};
  const pm_vk_buffer *buffer = pm_vk_buffer_create(arena, device, (int64_t)bytes, PM_VK_FOR_DOWNLOAD);
  return buffer->memory->quick_to_read ? (pm_memory){buffer->mapped, (void *)buffer, bytes} : (pm_memory){0};
}

typedef struct transfer {
  pm_arena *scratch;
  const pm_vk_device *device;
  const pm_vk_buffer *buffer;
  const void *written;
  void *read;
  int64_t bytes;
} transfer;

static void run_transfer(void *user) {
  const transfer *job = user;
  if (job->written) pm_vk_buffer_write(job->scratch, job->device, job->buffer, 0, job->written, job->bytes);
  if (job->read) pm_vk_buffer_read(job->scratch, job->device, job->buffer, 0, job->read, job->bytes);
}

/* Any thread may call, so the scratch arena is no child of the device's. */
static void transfer_now(const pm_backend *backend, transfer job) {
  job.device = self_of(backend)->device;
  job.scratch = pm_arena_create(self_of(backend)->allocator);
  pm_status status = pm_try(run_transfer, &job);
  pm_arena_destroy(job.scratch);
  if (status != PM_OK) pm_raise_again(status);
}

static void write_memory(const pm_backend *backend, void *device_memory, const void *data, size_t bytes) {
  transfer_now(backend, (transfer){.buffer = device_memory, .written = data, .bytes = (int64_t)bytes});
}

static void read_memory(const pm_backend *backend, void *device_memory, void *data, size_t bytes) {
  transfer_now(backend, (transfer){.buffer = device_memory, .read = data, .bytes = (int64_t)bytes});
}

static void clear_memory(const pm_backend *backend, void *device_memory) {
  pm_vk_buffer_clear(self_of(backend)->device, device_memory);
}

const pm_backend *pm_vulkan_open(pm_arena *arena, const pm_vulkan_options *options) {
  const pm_vk_device *device = pm_vk_device_open(arena, options);
  if (!device) return NULL;
  const pm_vk_limits *limits = pm_vk_planning_limits(device);
  vulkan_backend *self = PM_NEW(arena, vulkan_backend);
  *self = (vulkan_backend){.device = device, .pool = options->pool, .allocator = pm_arena_allocator(arena)};
  self->base = (pm_backend){.name = pm_format(arena, "vulkan:%d", device->number),
                            .description = device->properties.deviceName,
                            .gpu = true,
                            .writes_outputs_last = true,
                            .pack = PM_VK_LANES,
                            .textures = {.extent[PM_IN_TEXTURE_2D] = limits->texture_extent,
                                         .extent[PM_IN_TEXTURE_3D] = limits->texture_extent_3d,
                                         .loaded = limits->sampled_images,
                                         .stored = limits->storage_images,
                                         .constants = true},
                            .costs = pm_vk_costs_for(arena, device),
                            .max_value_bytes = limits->buffer_range,
                            .row_piece = PM_VK_ROW_PIECE,
                            .refusal = refusal,
                            .stored_dtype = stored_dtype,
                            .weights_fit_texture = weights_fit_texture,
                            .keeps_quantized = pm_vk_keeps_quantized,
                            .compile = compile,
                            .widen = widen,
                            .create_executor = create_executor,
                            .run = pm_vk_executor_run,
                            .peek = pm_vk_executor_peek,
                            .kernel_source = kernel_source,
                            .await_opening = await_opening,
                            .allocate = allocate,
                            .allocate_shared = allocate_shared,
                            .write = write_memory,
                            .read = read_memory,
                            .clear = clear_memory};
  return &self->base;
}
