#include "mock_gpu.h"

#include <string.h>

#include "runtime/reference_backend.h"

_Thread_local mock_gpu_traffic mock_traffic;

typedef struct executor {
  const pm_region *region;
  void *reference;
  pm_memory *inputs, *outputs;
} executor;

static bool is_too_large(const pm_backend *backend, const pm_tuple *shape, pm_dtype dtype) {
  if (!backend->max_value_bytes || !pm_shape_is_static(shape)) return false;
  return pm_shape_count(shape, NULL) * (int64_t)pm_dtype_size(dtype) > backend->max_value_bytes;
}

static const char *refusal(const pm_backend *backend, pm_arena *arena, const pm_kernel *kernel) {
  pm_expr_list exprs = pm_kernel_exprs(arena, kernel);
  for (int i = 0; i < exprs.count; i++) {
    const pm_expr *expr = exprs.items[i];
    if (expr->kind == PM_EXPR_OP && expr->op == PM_OP_SIN) return "the mock has no sine";
    if (expr->kind == PM_EXPR_LOAD && is_too_large(backend, &expr->value->shape, expr->value->dtype)) {
      return "a value is too large";
    }
  }
  for (int i = 0; i < kernel->parts.count; i++) {
    const pm_operand *weights = &kernel->parts.items[i].weights;
    if (weights->constant && is_too_large(backend, &weights->shape, weights->dtype)) return "the weights are too large";
  }
  return NULL;
}

static pm_dtype stored_dtype(const pm_backend *backend, pm_dtype dtype, bool half_precision) {
  (void)backend;
  return half_precision && dtype == PM_FLOAT32 ? PM_FLOAT16 : dtype;
}

static bool operand_fits(const pm_backend *backend, const pm_kernel *kernel, const pm_operand *operand) {
  (void)backend;
  (void)kernel;
  (void)operand;
  return true;
}

static void *create_executor(pm_arena *arena, const pm_segment *segment) {
  executor *self = PM_NEW(arena, executor);
  self->region = segment->region;
  self->reference = pm_reference_backend.create_executor(arena, segment);
  self->inputs = PM_NEW_ARRAY(arena, pm_memory, self->region->parameters.count);
  self->outputs = PM_NEW_ARRAY(arena, pm_memory, self->region->results.count);
  return self;
}

/* A handle is no address, so using one as host memory goes wrong. */
static void *elements_of(void *handle) { return *(void **)handle; }

static void map_to_host(const pm_memory *memory, int count, pm_memory *out_mapped) {
  for (int i = 0; i < count; i++) {
    PM_ASSERT(!memory[i].host != !memory[i].device);
    mock_traffic.host_arguments += memory[i].host != NULL;
    out_mapped[i] = memory[i].host ? memory[i] : (pm_memory){elements_of(memory[i].device), NULL, memory[i].bytes};
  }
}

static void run(void *user, const pm_segment_call *call) {
  executor *self = user;
  map_to_host(call->inputs, self->region->parameters.count, self->inputs);
  map_to_host(call->outputs, self->region->results.count, self->outputs);
  pm_reference_backend.run(self->reference,
                           &(pm_segment_call){call->symbols, self->inputs, self->outputs, call->cancel});
}

static void allocate(const pm_backend *backend, pm_arena *arena, const size_t *bytes, int count, void **out_memory) {
  (void)backend;
  for (int i = 0; i < count; i++) {
    void *elements = pm_arena_array(arena, bytes[i], 1);
    out_memory[i] = pm_arena_copy(arena, (const void *)&elements, sizeof elements);
  }
}

static void write_memory(const pm_backend *backend, void *handle, const void *data, size_t bytes) {
  (void)backend;
  mock_traffic.transfers++;
  memcpy(elements_of(handle), data, bytes);
}

static void read_memory(const pm_backend *backend, void *handle, void *data, size_t bytes) {
  (void)backend;
  mock_traffic.transfers++;
  memcpy(data, elements_of(handle), bytes);
}

pm_device *mock_gpu_open(const pm_allocator *allocator, int64_t max_value_bytes) {
  pm_arena *arena = pm_arena_create(allocator);
  pm_backend *gpu = PM_NEW(arena, pm_backend);
  *gpu = (pm_backend){.name = "mock",
                      .description = "a pretend GPU",
                      .gpu = true,
                      .writes_outputs_last = true,
                      .pack = 1,
                      .max_value_bytes = max_value_bytes,
                      .refusal = refusal,
                      .stored_dtype = stored_dtype,
                      .operand_fits = operand_fits,
                      .compile = pm_reference_backend.compile,
                      .create_executor = create_executor,
                      .run = run,
                      .allocate = allocate,
                      .write = write_memory,
                      .read = read_memory};
  pm_device *device = PM_NEW(arena, pm_device);
  *device = (pm_device){arena, {{gpu, &pm_reference_backend}, 2}};
  return device;
}
