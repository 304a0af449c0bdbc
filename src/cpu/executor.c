#include "cpu/executor.h"

#include "base/checked.h"
#include "base/system.h"
#include "cpu/program.h"
#include "plan/placement.h"

/* A thread is worth calling on for about this much work. */
#define CYCLES_PER_THREAD 8000
#define LARGE_PAGE (2L << 20)

/* Memory that only grows, and loses its contents when it does. */
typedef struct buffer {
  pm_arena *arena;
  char *data;
  int64_t bytes;
} buffer;

struct pm_cpu_executor {
  pm_arena *arena;
  const pm_segment *segment;
  const pm_cpu_compiled *compiled;
  void **values;
  pm_cpu_worker *workers;
  int worker_count;
  pm_arena *placement_arena;
  pm_placement placement;
  buffer temporaries, scratch, shared;
  pm_cpu_streaming_trial streaming;
};

void *pm_cpu_executor_create(pm_arena *arena, const pm_segment *segment) {
  const pm_cpu_compiled *compiled = segment->program;
  pm_cpu_executor *executor = PM_NEW(arena, pm_cpu_executor);
  executor->arena = arena;
  executor->segment = segment;
  executor->compiled = compiled;
  executor->values = PM_NEW_ARRAY(arena, void *, segment->values.count);
  executor->worker_count = pm_thread_pool_size(compiled->pool);
  executor->workers = pm_arena_data(arena, (size_t)executor->worker_count * sizeof(pm_cpu_worker));
  for (int i = 0; i < executor->worker_count; i++) {
    pm_cpu_view *registers = pm_arena_data(arena, (size_t)(compiled->registers + 1) * sizeof *registers);
    registers[0] = (pm_cpu_view){0};
    executor->workers[i] = (pm_cpu_worker){.values = executor->values,
                                           .slots = pm_arena_data(arena, (size_t)compiled->slots * PM_CPU_SLOT_BYTES),
                                           .registers = registers};
  }
  return executor;
}

void *pm_cpu_allocate(pm_arena *arena, int64_t bytes) {
  char *data = pm_arena_data(arena, pm_checked_bytes((uint64_t)bytes, 1));
  int64_t skipped = (int64_t)(-(uintptr_t)data % LARGE_PAGE), pages = (bytes - skipped) / LARGE_PAGE;
  if (pages > 0) pm_system_prefer_large_pages(data + skipped, (size_t)(pages * LARGE_PAGE));
  return data;
}

/* Returns whether it moved. */
static bool grow(pm_cpu_executor *executor, buffer *memory, int64_t bytes) {
  if (memory->data && bytes <= memory->bytes) return false;
  pm_arena_destroy(memory->arena);
  *memory = (buffer){0};
  memory->arena = pm_arena_child(executor->arena);
  memory->data = pm_cpu_allocate(memory->arena, bytes);
  memory->bytes = bytes;
  return true;
}

void *pm_cpu_reserve(pm_cpu_executor *executor, int64_t worker_bytes, int64_t shared_bytes) {
  int64_t stride = pm_round_up(worker_bytes, PM_DATA_ALIGNMENT);
  if (grow(executor, &executor->scratch, pm_checked_mul(stride, executor->worker_count)))
    for (int i = 0; i < executor->worker_count; i++) executor->workers[i].scratch = executor->scratch.data + i * stride;
  grow(executor, &executor->shared, shared_bytes);
  return executor->shared.data;
}

int pm_cpu_threads_for(const pm_cpu_executor *executor, double cycles) {
  double worthwhile = 1 + cycles / CYCLES_PER_THREAD;
  return worthwhile < executor->worker_count ? (int)worthwhile : executor->worker_count;
}

pm_cpu_streaming_trial *pm_cpu_streaming_of(pm_cpu_executor *executor) { return &executor->streaming; }

typedef struct task_call {
  pm_cpu_worker *workers;
  pm_cpu_task task;
  const void *job;
} task_call;

static void call_task(void *user, int64_t task, int worker) {
  const task_call *call = user;
  call->task(call->job, task, &call->workers[worker]);
}

void pm_cpu_run_tasks(pm_cpu_executor *executor, int threads, int64_t count, pm_cpu_task task, const void *job) {
  task_call call = {executor->workers, task, job};
  if (threads > 1)
    pm_thread_pool_run(executor->compiled->pool, count, call_task, &call);
  else
    for (int64_t i = 0; i < count; i++) call_task(&call, i, 0);
  for (int i = 0; i < executor->worker_count; i++) {
    const pm_cpu_worker *worker = &executor->workers[i];
    if (worker->failure.node)
      pm_raise_out_of_range(worker->failure.node->origin, worker->failure.index, worker->failure.extent);
  }
}

static bool is_temporary(const pm_value *value) { return value->role == PM_VALUE_TEMPORARY; }

static void place_temporaries(pm_cpu_executor *executor, const int64_t *symbols) {
  if (!pm_placement_fits(&executor->placement, executor->segment, is_temporary, symbols)) {
    pm_arena *arena = pm_arena_child(executor->arena);
    executor->placement =
        pm_placement_grow(arena, &executor->placement, executor->segment, is_temporary, symbols, PM_DATA_ALIGNMENT);
    pm_arena_destroy(executor->placement_arena);
    executor->placement_arena = arena;
  }
  grow(executor, &executor->temporaries, executor->placement.total_bytes);
}

static const void *find_value(const pm_cpu_executor *executor, const pm_segment_call *call, const pm_value *value) {
  switch (value->role) {
    case PM_VALUE_INPUT: return call->inputs[value->number].host;
    case PM_VALUE_OUTPUT: return call->outputs[value->number].host;
    case PM_VALUE_CONSTANT: return executor->compiled->constants[value->id];
    default: return executor->temporaries.data + executor->placement.offsets[value->id];
  }
}

void pm_cpu_executor_run(void *executor, const pm_segment_call *call) {
  pm_cpu_executor *self = executor;
  const pm_segment *segment = self->segment;
  place_temporaries(self, call->symbols);
  for (int id = 0; id < segment->values.count; id++) {
    /* An empty tensor may have no address, but kernels still add offsets to it. */
    const void *data = find_value(self, call, segment->values.items[id]);
    self->values[id] = data ? (void *)data : self->temporaries.data;
  }
  for (int i = 0; i < self->worker_count; i++) {
    self->workers[i].symbols = call->symbols;
    self->workers[i].failure.node = NULL;
  }
  for (int i = 0; i < segment->kernels.count; i++) {
    pm_raise_if_cancelled(call->cancel);
    const pm_cpu_step *step = self->compiled->steps[i];
    pm_watcher *watcher = call->watcher;
    int64_t start = watcher ? pm_nanoseconds_now() : 0;
    step->run(step, self, call->symbols);
    if (watcher && watcher->timed) watcher->timed(watcher, i, pm_interval_since(start), false);
    if (watcher && watcher->inspect) watcher->inspect(watcher, i, self);
  }
  pm_cpu_streaming_end_call(&self->streaming);
}

const void *pm_cpu_executor_peek(void *executor, pm_arena *scratch, const pm_value *value) {
  (void)scratch;
  return ((const pm_cpu_executor *)executor)->values[value->id];
}
