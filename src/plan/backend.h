/* What the planner and the runtime need from a back end. Its functions raise on failure. */
#ifndef PM_PLAN_BACKEND_H
#define PM_PLAN_BACKEND_H

#include "base/clock.h"
#include "base/table.h"
#include "graph/quantized.h"
#include "plan/costs.h"
#include "plan/kernel.h"
#include "plan/texture_shape.h"

typedef struct pm_backend pm_backend;

/* The elements of a node that depends only on constants: dense, row-major and aligned for the dtype. They are in
 * `arena`, unless a stored constant already holds them in that order. */
typedef const void *pm_evaluator(pm_arena *arena, const pm_node *node);

/* The user's choices for one model, and what the runtime lends to its planning. */
typedef struct pm_plan_options {
  bool half_precision;
  pm_string_list fp32_modules; /* see plan/precision.h */
  bool repeatable;
  pm_storage storage;
  uint64_t storage_seed;
  pm_string_list disabled;
  pm_evaluator *evaluate;
  pm_table *packed_weights; /* lets the model's segments share what back ends make of weights; may be NULL */
  const pm_cancel *cancel;  /* valid only during the load */
} pm_plan_options;

enum { PM_NO_RESULT = -1 };

/* What a segment may count on for one of its inputs. */
typedef struct pm_input_terms {
  bool resident;   /* it is in the same device memory at every call */
  bool expendable; /* nothing needs its elements after the segment, which may change them */
  int successor;   /* the result that is to replace it, or PM_NO_RESULT */
} pm_input_terms;

/* A stretch of a method that one back end runs without the host. */
typedef struct pm_segment {
  const pm_backend *backend;
  const pm_plan_options *options;
  pm_region *region;     /* its parameters and results are the segment's inputs and outputs */
  pm_input_terms *terms; /* by parameter; NULL is none */
  PM_LIST(pm_kernel *) kernels;
  pm_value_list values;
  pm_string_list notes; /* requests that were not met, with the reasons, for explain */
  const void *program;
} pm_segment;

/* A dense tensor's elements, in one place or the other. */
typedef struct pm_memory {
  void *host;
  void *device; /* from the back end's `allocate` */
  size_t bytes;
} pm_memory;

/* Follows a segment's kernels as they run. It has one of the functions. */
typedef struct pm_watcher {
  /* A kernel that runs in pieces is told for each. */
  void (*timed)(struct pm_watcher *self, int kernel, pm_interval interval, bool by_timestamps);
  /* The kernel has finished, and the next has not begun. */
  void (*inspect)(struct pm_watcher *self, int kernel, void *executor);
  /* The reference back end has no kernels, and shows each node's dense elements. */
  void (*evaluated)(struct pm_watcher *self, const pm_node *node, const void *elements);
} pm_watcher;

/* An output is in its input's memory if a value `is_also_output`. Otherwise it overlaps no output, and no input unless
 * the back end `writes_outputs_last`. A back end without `allocate` sees host memory only. */
typedef struct pm_segment_call {
  const int64_t *symbols; /* one for each symbol of the graph */
  const pm_memory *inputs, *outputs;
  const pm_cancel *cancel; /* may be NULL */
  pm_watcher *watcher;     /* may be NULL */
} pm_segment_call;

struct pm_backend {
  const char *name;        /* "cpu", "vulkan:0" */
  const char *description; /* the hardware */
  bool gpu;
  bool writes_outputs_last; /* after all that it reads */

  /* Stored temporaries have their innermost extent padded to a multiple of this. */
  int pack;
  pm_texture_limits textures;
  /* With these, representations are chosen by cost. Without, each kernel follows the memory that it reads. */
  const pm_costs *costs;
  /* The most bytes that every kernel can address in one value, or 0 for no limit. Some may go further. */
  int64_t max_value_bytes;
  /* Long reductions and scans are cut into pieces of this length, and sorts start from runs of it. With 0, kernels take
   * rows of any length. */
  int64_t row_piece;

  /* The one answer to "can this run here?": NULL, or the reason why not. It is asked of each primitive as a kernel of
   * its own, and again of each fusion, before representations are chosen. What it accepts must compile and run.
   * A back end without this function takes its segments' regions as they are, with no kernels. */
  const char *(*refusal)(const pm_backend *backend, pm_arena *arena, const pm_kernel *kernel);
  /* How a temporary of this dtype is kept in memory. */
  pm_dtype (*stored_dtype)(const pm_backend *backend, pm_dtype dtype, bool half_precision);
  /* Whether the anchor can read this operand, which is no constant, as it is now represented. If not, the planner
   * first copies it to a temporary of the operand's shape, with pm_operand_inner_axis innermost. That must fit. NULL
   * is always. */
  bool (*operand_fits)(const pm_backend *backend, const pm_kernel *kernel, const pm_operand *operand);

  /* Whether the kernel's constant weights, once packed, fit a 2-D texture. NULL is never. */
  bool (*weights_fit_texture)(const pm_backend *backend, const pm_kernel *kernel);

  /* Whether the kernel reads its quantized weights as they are, and doesn't widen them at load. NULL is never. */
  bool (*keeps_quantized)(const pm_kernel *kernel, pm_quantized *out_weights);

  /* Makes the segment's program, which lives in `arena`, never changes, and is shared between threads. */
  const void *(*compile)(const pm_backend *backend, pm_arena *arena, pm_segment *segment);
  /* For a GPU: another program for the compiled segment, which is slower and takes larger sizes. It may give NULL. */
  const void *(*widen)(const pm_backend *backend, pm_arena *arena, const pm_segment *segment);
  /* Makes what one context needs to run the segment. The executor keeps `arena`, and may grow in it. */
  void *(*create_executor)(pm_arena *arena, const pm_segment *segment);
  /* Runs and waits. It allocates only when sizes outgrow all that the executor has seen. A GPU
   * raises PM_ERROR_UNSUPPORTED, before it starts, for sizes past its limits, and its executor stays usable. */
  void (*run)(void *executor, const pm_segment_call *call);
  /* For a watcher's `inspect`: the `bytes` of a value that the kernel stored, as a buffer in its representation has
   * them. They may be in `scratch`. */
  const void *(*peek)(void *executor, pm_arena *scratch, const pm_value *value);
  /* The kernel's generated code. It may add to the graph's pool of indices. NULL if the back end generates none. */
  const char *(*kernel_source)(pm_arena *arena, const pm_segment *segment, const pm_kernel *kernel);

  /* Waits for a device that opens in the background, and raises if that failed. May be NULL. */
  void (*await_opening)(const pm_backend *backend);

  /* Pieces of device memory, for a back end that has its own. They live as long as `arena`, and start as zeros. */
  void (*allocate)(const pm_backend *backend, pm_arena *arena, const size_t *bytes, int count, void **out_memory);
  /* Memory that the device can copy to, and that the host reads quickly. Empty if there is none. May be NULL. */
  pm_memory (*allocate_shared)(const pm_backend *backend, pm_arena *arena, size_t bytes);
  void (*write)(const pm_backend *backend, void *device_memory, const void *data, size_t bytes);
  void (*read)(const pm_backend *backend, void *device_memory, void *data, size_t bytes);
  /* Fills it with zeros. NULL has them written. */
  void (*clear)(const pm_backend *backend, void *device_memory);
};

#endif
