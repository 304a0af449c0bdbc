/* Dense tensors, on the host or in a GPU's memory. */
#ifndef PM_RUNTIME_TENSOR_H
#define PM_RUNTIME_TENSOR_H

#include "runtime/device.h"

struct pm_tensor {
  pm_arena *arena; /* NULL for a result that a context keeps */
  const pm_device *device;
  pm_dtype dtype;
  int rank;
  int64_t shape[PM_MAX_RANK];
  pm_memory memory;
};

/* Host memory is not zeroed, and device memory is. Even 0 bytes have an address. */
pm_memory pm_memory_allocate(pm_arena *arena, const pm_device *device, pm_location location, size_t bytes);
/* These copy all of the memory's bytes. */
void pm_memory_write(const pm_device *device, const pm_memory *memory, const void *data);
void pm_memory_read(const pm_device *device, const pm_memory *memory, void *data);
bool pm_memory_overlaps(const pm_memory *a, const pm_memory *b);

/* Such as "float32 [1, 3]". It needs no arena, since calls have none. */
typedef struct pm_type_text {
  char text[16 + 22 * PM_MAX_RANK];
} pm_type_text;

pm_type_text pm_tensor_type_text(const pm_tensor *tensor);

#endif
