#include "runtime/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "formats/npy.h"
#include "runtime/api.h"

pm_memory pm_memory_allocate(pm_arena *arena, const pm_device *device, pm_location location, size_t bytes) {
  const pm_backend *owner = location == PM_ON_DEVICE ? pm_device_memory_owner(device) : NULL;
  if (!owner) return (pm_memory){.host = pm_arena_data(arena, bytes), .bytes = bytes};
  pm_memory memory = {.bytes = bytes};
  owner->allocate(owner, arena, &(size_t){bytes ? bytes : 1}, 1, &memory.device);
  return memory;
}

void pm_memory_write(const pm_device *device, const pm_memory *memory, const void *data) {
  if (memory->bytes == 0) return;
  if (memory->host) {
    memmove(memory->host, data, memory->bytes);
  } else {
    const pm_backend *owner = pm_device_memory_owner(device);
    owner->write(owner, memory->device, data, memory->bytes);
  }
}

void pm_memory_read(const pm_device *device, const pm_memory *memory, void *data) {
  if (memory->bytes == 0) return;
  if (memory->host) {
    memmove(data, memory->host, memory->bytes);
  } else {
    const pm_backend *owner = pm_device_memory_owner(device);
    owner->read(owner, memory->device, data, memory->bytes);
  }
}

bool pm_memory_overlaps(const pm_memory *a, const pm_memory *b) {
  if (a->bytes == 0 || b->bytes == 0) return false;
  if (!a->host || !b->host) return a->device == b->device;
  uintptr_t a_start = (uintptr_t)a->host, b_start = (uintptr_t)b->host;
  return a_start < b_start + b->bytes && b_start < a_start + a->bytes;
}

pm_type_text pm_tensor_type_text(const pm_tensor *tensor) {
  pm_type_text type;
  char *at = type.text, *end = at + sizeof type.text;
  at += snprintf(at, (size_t)(end - at), "%s [", pm_dtype_name(tensor->dtype));
  for (int axis = 0; axis < tensor->rank; axis++) {
    at += snprintf(at, (size_t)(end - at), "%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
  }
  (void)snprintf(at, (size_t)(end - at), "]");
  return type;
}

typedef struct tensor_request {
  const pm_device *device;
  pm_location location;
  pm_dtype dtype;
  int rank;
  const int64_t *shape;
  void *data;
  const char *path;
} tensor_request;

/* A tensor that knows its size, and has no memory yet. */
static pm_tensor *describe(pm_arena *arena, const tensor_request *request) {
  if (!pm_dtype_name(request->dtype)) pm_raise(PM_ERROR_ARGUMENT, "%d is no pm_dtype", (int)request->dtype);
  if (request->rank < 0 || request->rank > PM_MAX_RANK) {
    pm_raise(PM_ERROR_ARGUMENT, "a tensor's rank is 0 to %d, not %d", PM_MAX_RANK, request->rank);
  }
  if (request->rank > 0 && !request->shape) pm_raise(PM_ERROR_ARGUMENT, "shape is NULL, for rank %d", request->rank);
  pm_tensor *tensor = PM_NEW(arena, pm_tensor);
  *tensor = (pm_tensor){arena, request->device, request->dtype, request->rank};
  for (int axis = 0; axis < tensor->rank; axis++) tensor->shape[axis] = request->shape[axis];

  /* The other extents of an empty tensor must not overflow either, since strides are made from them. */
  ptrdiff_t bytes = (ptrdiff_t)pm_dtype_size(tensor->dtype);
  bool empty = false;
  for (int axis = 0; axis < tensor->rank; axis++) {
    int64_t extent = tensor->shape[axis];
    if (extent < 0) pm_raise(PM_ERROR_ARGUMENT, "%s has a negative extent", pm_tensor_type_text(tensor).text);
    empty |= extent == 0;
    if (extent > 0 && __builtin_mul_overflow(bytes, extent, &bytes)) {
      pm_raise(PM_ERROR_ARGUMENT, "%s is larger than any memory", pm_tensor_type_text(tensor).text);
    }
  }
  tensor->memory.bytes = empty ? 0 : (size_t)bytes;
  return tensor;
}

static void *make_zeros(pm_arena *arena, void *user) {
  const tensor_request *request = user;
  if (request->location != PM_ON_HOST && request->location != PM_ON_DEVICE) {
    pm_raise(PM_ERROR_ARGUMENT, "%d is no pm_location", (int)request->location);
  }
  pm_tensor *tensor = describe(arena, request);
  tensor->memory = pm_memory_allocate(arena, request->device, request->location, tensor->memory.bytes);
  if (tensor->memory.host) memset(tensor->memory.host, 0, tensor->memory.bytes);
  return tensor;
}

static void *make_wrapper(pm_arena *arena, void *user) {
  const tensor_request *request = user;
  pm_tensor *tensor = describe(arena, request);
  if (!request->data && tensor->memory.bytes) {
    pm_raise(PM_ERROR_ARGUMENT, "data is NULL, for %s", pm_tensor_type_text(tensor).text);
  }
  if (tensor->memory.bytes && (uintptr_t)request->data % pm_dtype_size(tensor->dtype)) {
    pm_raise(PM_ERROR_ARGUMENT, "data is not aligned for %s", pm_dtype_name(tensor->dtype));
  }
  tensor->memory.host = tensor->memory.bytes ? request->data : pm_arena_data(arena, 0);
  return tensor;
}

static void *make_from_npy(pm_arena *arena, void *user) {
  const tensor_request *request = user;
  pm_npy_array array = pm_npy_load(arena, request->path);
  return make_wrapper(arena,
                      &(tensor_request){request->device, PM_ON_HOST, array.dtype, array.rank, array.shape, array.data});
}

static pm_status create(void *(*make)(pm_arena *arena, void *user), tensor_request request, pm_tensor **out_tensor) {
  pm_status status;
  *out_tensor = pm_handle_create(pm_device_allocator(request.device), make, &request, &status);
  return status;
}

pm_status pm_tensor_create(pm_device *device, pm_location location, pm_dtype dtype, int rank, const int64_t *shape,
                           pm_tensor **out_tensor) {
  PM_REQUIRE(out_tensor);
  *out_tensor = NULL;
  PM_REQUIRE(device);
  return create(make_zeros, (tensor_request){device, location, dtype, rank, shape}, out_tensor);
}

pm_status pm_tensor_wrap(pm_device *device, pm_dtype dtype, int rank, const int64_t *shape, void *data,
                         pm_tensor **out_tensor) {
  PM_REQUIRE(out_tensor);
  *out_tensor = NULL;
  PM_REQUIRE(device);
  return create(make_wrapper, (tensor_request){device, PM_ON_HOST, dtype, rank, shape, data}, out_tensor);
}

pm_status pm_tensor_load_npy(pm_device *device, const char *path, pm_tensor **out_tensor) {
  PM_REQUIRE(out_tensor);
  *out_tensor = NULL;
  PM_REQUIRE(device);
  PM_REQUIRE(path);
  return create(make_from_npy, (tensor_request){.device = device, .path = path}, out_tensor);
}

typedef struct transfer {
  const pm_tensor *tensor;
  const void *source;
  void *target;
  const char *path;
} transfer;

static void *save_npy(pm_arena *scratch, void *user) {
  const transfer *request = user;
  const pm_tensor *tensor = request->tensor;
  pm_npy_array array = {.dtype = tensor->dtype, .rank = tensor->rank, .data = tensor->memory.host};
  memcpy(array.shape, tensor->shape, sizeof array.shape);
  if (!array.data) {
    array.data = pm_arena_data(scratch, tensor->memory.bytes);
    pm_memory_read(tensor->device, &tensor->memory, array.data);
  }
  pm_npy_save(scratch, request->path, &array);
  return scratch;
}

pm_status pm_tensor_save_npy(const pm_tensor *tensor, const char *path) {
  PM_REQUIRE(tensor);
  PM_REQUIRE(path);
  pm_status status;
  transfer request = {.tensor = tensor, .path = path};
  pm_arena_destroy(pm_handle_create(pm_device_allocator(tensor->device), save_npy, &request, &status));
  return status;
}

void pm_tensor_release(pm_tensor *tensor) {
  if (tensor) pm_arena_destroy(tensor->arena);
}

pm_dtype pm_tensor_dtype(const pm_tensor *tensor) { return tensor ? tensor->dtype : PM_BOOL; }
int pm_tensor_rank(const pm_tensor *tensor) { return tensor ? tensor->rank : 0; }
const int64_t *pm_tensor_shape(const pm_tensor *tensor) { return tensor ? tensor->shape : NULL; }
size_t pm_tensor_bytes(const pm_tensor *tensor) { return tensor ? tensor->memory.bytes : 0; }
void *pm_tensor_data(const pm_tensor *tensor) { return tensor ? tensor->memory.host : NULL; }

static void copy_elements(void *user) {
  const transfer *request = user;
  const pm_tensor *tensor = request->tensor;
  if (request->source) pm_memory_write(tensor->device, &tensor->memory, request->source);
  if (request->target) pm_memory_read(tensor->device, &tensor->memory, request->target);
}

static pm_status try_transfer(transfer request, size_t bytes) {
  const pm_tensor *tensor = request.tensor;
  if (bytes == tensor->memory.bytes) return pm_try(copy_elements, &request);
  return pm_fail(PM_ERROR_ARGUMENT, "%s has %zu bytes, not %zu", pm_tensor_type_text(tensor).text, tensor->memory.bytes,
                 bytes);
}

pm_status pm_tensor_write(pm_tensor *tensor, const void *data, size_t bytes) {
  PM_REQUIRE(tensor);
  if (bytes) PM_REQUIRE(data);
  return try_transfer((transfer){.tensor = tensor, .source = data}, bytes);
}

pm_status pm_tensor_read(const pm_tensor *tensor, void *data, size_t bytes) {
  PM_REQUIRE(tensor);
  if (bytes) PM_REQUIRE(data);
  return try_transfer((transfer){.tensor = tensor, .target = data}, bytes);
}
