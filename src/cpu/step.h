/* A step is one compiled kernel. This is what steps get from the back end, at load and at each call. */
#ifndef PM_CPU_STEP_H
#define PM_CPU_STEP_H

#include "base/table.h"
#include "base/thread_pool.h"
#include "cpu/isa.h"
#include "cpu/streaming.h"
#include "cpu/tiling.h"
#include "plan/backend.h"

typedef struct pm_cpu_compiler {
  pm_arena *arena; /* for what the steps keep */
  pm_index_pool *indices;
  const pm_cpu_isa *isa;
  pm_thread_pool *pool;
  pm_evaluator *evaluate;
  pm_table *packed_weights; /* by what they are made from, for all of a model's segments */
  bool half_weights, winograd;
  /* These are gathered as kernels are compiled. */
  int weights_too_large_for_half, widened_weights, unrounded_products;
  int most_slots, most_instructions;
  struct {
    uint8_t *next;
    int64_t left, used;
  } strip_memory;
} pm_cpu_compiler;

/* What one thread owns during a call. */
typedef struct pm_cpu_worker {
  _Alignas(PM_DATA_ALIGNMENT) const int64_t *symbols;
  void *const *values; /* the elements of each value, by id */
  /* For cpu/program.h: memory for blocks of lanes, and where each instruction's result is. */
  char *slots;
  pm_cpu_view *registers;
  void *scratch;
  /* The first index that a BOUND refused, if `node` is not NULL. */
  struct {
    const pm_node *node;
    int64_t index, extent;
  } failure;
} pm_cpu_worker;

typedef struct pm_cpu_executor pm_cpu_executor;

/* The first member of each kind of step. */
typedef struct pm_cpu_step {
  void (*run)(const struct pm_cpu_step *step, pm_cpu_executor *executor, const int64_t *symbols);
} pm_cpu_step;

/* As pm_arena_data, and asks the system for large pages, since kernels sweep through all of it. */
void *pm_cpu_allocate(pm_arena *arena, int64_t bytes);
/* Gives each worker this much `scratch`, and returns memory that all share. Both are aligned for tensors. To keep
 * calls from allocating, what a step asks for must not grow when its sizes shrink. */
void *pm_cpu_reserve(pm_cpu_executor *executor, int64_t worker_bytes, int64_t shared_bytes);
/* How many threads are worth using for work that would take one of them this long. */
int pm_cpu_threads_for(const pm_cpu_executor *executor, double cycles);
pm_cpu_streaming_trial *pm_cpu_streaming_of(pm_cpu_executor *executor);

/* More tasks than threads let a fast thread take over from a slow one. */
#define PM_CPU_TASKS_PER_THREAD 4

typedef void (*pm_cpu_task)(const void *job, int64_t task, pm_cpu_worker *worker);
/* Runs the tasks, on the calling thread alone if `threads` is 1. Then it raises any failure that they recorded. */
void pm_cpu_run_tasks(pm_cpu_executor *executor, int threads, int64_t count, pm_cpu_task task, const void *job);

/* Where part `number` starts when `total` is cut into `parts` that differ by at most 1. */
static inline int64_t pm_cpu_share_start(int64_t total, int64_t parts, int64_t number) {
  int64_t spare = total % parts;
  return total / parts * number + (number < spare ? number : spare);
}

/* For map and row kernels, for products and convolutions, and for each other kind. */
const pm_cpu_step *pm_cpu_compile_sweep(pm_cpu_compiler *compiler, const pm_kernel *kernel);
const pm_cpu_step *pm_cpu_compile_product(pm_cpu_compiler *compiler, const pm_kernel *kernel);
const pm_cpu_step *pm_cpu_compile_attention(pm_cpu_compiler *compiler, const pm_kernel *kernel);
const pm_cpu_step *pm_cpu_compile_scatter(pm_cpu_compiler *compiler, const pm_kernel *kernel);
const pm_cpu_step *pm_cpu_compile_scan(pm_cpu_compiler *compiler, const pm_kernel *kernel);
const pm_cpu_step *pm_cpu_compile_sort(pm_cpu_compiler *compiler, const pm_kernel *kernel);
/* Whether attention can read the operand where it lies. */
bool pm_cpu_attention_reads(const pm_kernel *kernel, const pm_operand *operand);
/* NULL unless this convolution is faster by Winograd's method. */
const pm_cpu_step *pm_cpu_compile_winograd(pm_cpu_compiler *compiler, const pm_kernel *kernel);

#endif
