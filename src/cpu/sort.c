/* Sorts. Threads share out the lines, and each sorts integer keys: by insertion if they are few, and else by radix. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "cpu/lines.h"
#include "cpu/loops.h"

enum { SHORT_LINE = 48, DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

typedef struct entry {
  uint64_t key;
  int64_t position;
} entry;

typedef struct sort {
  pm_cpu_step step;
  pm_cpu_lines lines;
  pm_dtype dtype;
  int64_t last_place;
  uint64_t flip; /* all ones, for a descending order */
} sort;

/* A cell is as many lines as fit in a tile, or one. */
typedef struct sort_job {
  const sort *sort;
  int64_t lines, length, lines_in_a_cell, cell_count, task_count;
  int64_t wanted; /* how many places of each line are read */
  int64_t room;   /* the most entries in a cell. Each task has twice that */
  entry *entries;
} sort_job;

/* It is ordered as the element is: NaN is the largest, and the two zeros are equal. */
static uint64_t key_of(pm_dtype dtype, pm_scalar element) {
  const uint64_t middle = UINT64_C(1) << 63;
  if (!pm_dtype_is_float(dtype)) return (uint64_t)element.i ^ middle;
  if (isnan(element.f)) return UINT64_MAX;
  uint64_t magnitude = (uint64_t)(element.i & INT64_MAX);
  return element.i < 0 ? middle - magnitude : middle + magnitude;
}

static void sort_by_insertion(entry *entries, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    entry next = entries[i];
    int64_t place = i;
    for (; place > 0 && entries[place - 1].key > next.key; place--) entries[place] = entries[place - 1];
    entries[place] = next;
  }
}

static void sort_by_digit(const entry *from, entry *to, int64_t count, int shift) {
  int64_t starts[DIGITS + 1] = {0};
  for (int64_t i = 0; i < count; i++) starts[(from[i].key >> shift) % DIGITS + 1]++;
  for (int digit = 1; digit < DIGITS; digit++) starts[digit] += starts[digit - 1];
  for (int64_t i = 0; i < count; i++) to[starts[(from[i].key >> shift) % DIGITS]++] = from[i];
}

/* Bits that all the keys share are skipped, which for narrow dtypes is most of them. */
static void sort_by_radix(entry *entries, entry *spare, int64_t count) {
  uint64_t differing = 0;
  for (int64_t i = 1; i < count; i++) differing |= entries[i].key ^ entries[0].key;
  entry *from = entries, *to = spare;
  while (differing) {
    int shift = __builtin_ctzll(differing);
    sort_by_digit(from, to, count, shift);
    differing &= ~((uint64_t)(DIGITS - 1) << shift);
    entry *sorted = to;
    to = from;
    from = sorted;
  }
  if (from != entries) memcpy(entries, from, (size_t)count * sizeof *entries);
}

static void sort_entries(entry *entries, entry *spare, int64_t count) {
  if (count <= SHORT_LINE) {
    sort_by_insertion(entries, count);
  } else {
    sort_by_radix(entries, spare, count);
  }
}

/* Puts only the first `wanted` places in order. Entries that beat the last of the best so far are moved to the front,
 * and sorted in with those whenever enough have gathered. */
static void sort_best(entry *entries, entry *spare, int64_t count, int64_t wanted) {
  int64_t most = pm_min(count, 4 * wanted + SHORT_LINE), kept = most;
  for (int64_t next = most;;) {
    sort_entries(entries, spare, kept);
    if (next == count) return;
    uint64_t bar = entries[wanted - 1].key;
    for (kept = wanted; next < count && kept < most; next++) {
      if (entries[next].key < bar) entries[kept++] = entries[next];
    }
  }
}

static pm_cpu_tile tile_at(const sort_job *job, int64_t cell, int64_t column) {
  int64_t row = cell * job->lines_in_a_cell;
  return (pm_cpu_tile){{0, row, column},
                       pm_min(job->lines_in_a_cell, job->lines - row),
                       pm_min(PM_CPU_TILE_ELEMENTS, job->length - column)};
}

static void read_keys(const sort_job *job, pm_cpu_worker *worker, int64_t cell, entry *entries) {
  const sort *self = job->sort;
  for (int64_t first = 0; first < job->length; first += PM_CPU_TILE_ELEMENTS) {
    pm_cpu_tile tile = tile_at(job, cell, first);
    pm_cpu_view lanes = pm_cpu_program_run(self->lines.read, worker, &tile);
    for (int64_t row = 0; row < tile.rows; row++) {
      for (int64_t column = 0; column < tile.columns; column++) {
        int64_t lane = row * lanes.row_stride + column * lanes.column_stride;
        uint64_t key = key_of(self->dtype, pm_cpu_lane_load(self->dtype, lanes.data, lane));
        *entries++ = (entry){key ^ self->flip, first + column};
      }
    }
  }
}

static void store_positions(const sort_job *job, pm_cpu_worker *worker, int64_t cell, const entry *entries) {
  int64_t *positions = worker->scratch;
  for (int64_t first = 0; first < job->wanted; first += PM_CPU_TILE_ELEMENTS) {
    pm_cpu_tile tile = tile_at(job, cell, first);
    for (int64_t i = 0; i < tile.rows * tile.columns; i++) positions[i] = entries++->position;
    tile.anchor = (pm_cpu_view){positions, tile.columns, 1};
    pm_cpu_program_run(job->sort->lines.store, worker, &tile);
  }
}

static void run_task(const void *argument, int64_t task, pm_cpu_worker *worker) {
  const sort_job *job = argument;
  entry *entries = job->entries + 2 * job->room * task;
  int64_t end = pm_cpu_share_start(job->cell_count, job->task_count, task + 1);
  for (int64_t cell = pm_cpu_share_start(job->cell_count, job->task_count, task); cell < end; cell++) {
    read_keys(job, worker, cell, entries);
    for (int64_t row = 0, rows = tile_at(job, cell, 0).rows; row < rows; row++) {
      sort_best(entries + row * job->length, entries + job->room, job->length, job->wanted);
    }
    store_positions(job, worker, cell, entries);
  }
}

static void run(const pm_cpu_step *step, pm_cpu_executor *executor, const int64_t *symbols) {
  enum { CYCLES_PER_ELEMENT = 40 };
  const sort *self = (const sort *)step;
  sort_job job = {self, pm_cpu_size(self->lines.extents[PM_CPU_ROWS], symbols),
                  pm_cpu_size(self->lines.extents[PM_CPU_COLUMNS], symbols)};
  if (job.length == 0) return;
  job.wanted = pm_min(job.length - 1, self->last_place) + 1;
  job.room = pm_max(job.length, PM_CPU_TILE_ELEMENTS);
  job.lines_in_a_cell = job.room / job.length;
  job.cell_count = pm_ceil_div(job.lines, job.lines_in_a_cell);
  int threads = pm_cpu_threads_for(executor, CYCLES_PER_ELEMENT * (double)job.lines * (double)job.length);
  job.task_count = pm_min(job.cell_count, threads);
  job.entries = pm_cpu_reserve(executor, PM_CPU_TILE_ELEMENTS * sizeof(int64_t),
                               pm_checked_mul(job.room, 2 * job.task_count * (int64_t)sizeof(entry)));
  pm_cpu_run_tasks(executor, threads, job.task_count, run_task, &job);
}

const pm_cpu_step *pm_cpu_compile_sort(pm_cpu_compiler *compiler, const pm_kernel *kernel) {
  sort *self = PM_NEW(compiler->arena, sort);
  *self = (sort){.step.run = run,
                 .lines = pm_cpu_compile_lines(compiler, kernel, PM_CPU_COLUMNS),
                 .dtype = kernel->operands[0].dtype,
                 .last_place = kernel->last_place,
                 .flip = kernel->anchor->as.sort.descending ? UINT64_MAX : 0};
  return &self->step;
}
