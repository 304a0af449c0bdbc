/* Scans, tile by tile, with floats carried in double. A few long lines are cut into shares: a first pass finds each
 * share's total, and the second starts each share from the totals before it. */
#include "base/checked.h"
#include "cpu/lines.h"
#include "cpu/loops.h"

enum {
  /* The most lines in a tile that holds only part of each. */
  MOST_LINES = 128,
  MOST_SHARES = 64,
  LEAST_TILES_IN_A_SHARE = 16,
  ENOUGH_CELLS = 8,
};

/* A tile's lanes, as `count` lines of `length`. Steps count lanes. */
typedef struct strip {
  int64_t count, length;
  const void *input;
  void *output;
  int64_t input_line_step, input_step, output_line_step, output_step;
  pm_scalar *totals; /* of each line so far */
} strip;

typedef void (*scan_loop)(const strip *tile);

#define DEFINE_LOOP(name, lane, member, combined)                                               \
  static void name(const strip *tile) {                                                         \
    const strip s = *tile;                                                                      \
    for (int64_t line = 0; line < s.count; line++) {                                            \
      pm_scalar total = s.totals[line], next;                                                   \
      for (int64_t i = 0; i < s.length; i++) {                                                  \
        next.member = ((const lane *)s.input)[line * s.input_line_step + i * s.input_step];     \
        total.member = combined;                                                                \
        ((lane *)s.output)[line * s.output_line_step + i * s.output_step] = (lane)total.member; \
      }                                                                                         \
      s.totals[line] = total;                                                                   \
    }                                                                                           \
  }
#define DEFINE_FLOAT_LOOPS(name, combined)       \
  DEFINE_LOOP(name##_floats, float, f, combined) \
  DEFINE_LOOP(name##_doubles, double, f, combined)

DEFINE_FLOAT_LOOPS(add, total.f + next.f)
DEFINE_FLOAT_LOOPS(mul, (total.f) * next.f)
DEFINE_FLOAT_LOOPS(min, total.f < next.f || total.f != total.f ? total.f : next.f)
DEFINE_FLOAT_LOOPS(max, total.f > next.f || total.f != total.f ? total.f : next.f)
DEFINE_LOOP(add_integers, int64_t, i, (int64_t)((uint64_t)total.i + (uint64_t)next.i))
DEFINE_LOOP(mul_integers, int64_t, i, (int64_t)((uint64_t)total.i *(uint64_t)next.i))
DEFINE_LOOP(min_integers, int64_t, i, pm_min(total.i, next.i))
DEFINE_LOOP(max_integers, int64_t, i, pm_max(total.i, next.i))
DEFINE_LOOP(and_integers, int64_t, i, (total.i) & next.i)
DEFINE_LOOP(or_integers, int64_t, i, total.i | next.i)
DEFINE_LOOP(and_masks, int32_t, i, -(total.i &&next.i))
DEFINE_LOOP(or_masks, int32_t, i, -(total.i || next.i))

static scan_loop find_loop(pm_scalar_op op, pm_dtype dtype) {
  static const struct {
    scan_loop integers, floats, doubles, masks;
  } LOOPS[PM_SCALAR_OP_COUNT] = {
      [PM_OP_ADD] = {add_integers, add_floats, add_doubles}, [PM_OP_MUL] = {mul_integers, mul_floats, mul_doubles},
      [PM_OP_MIN] = {min_integers, min_floats, min_doubles}, [PM_OP_MAX] = {max_integers, max_floats, max_doubles},
      [PM_OP_AND] = {and_integers, .masks = and_masks},      [PM_OP_OR] = {or_integers, .masks = or_masks}};
  if (dtype == PM_BOOL) return LOOPS[op].masks;
  if (dtype == PM_FLOAT64) return LOOPS[op].doubles;
  return pm_dtype_is_float(dtype) ? LOOPS[op].floats : LOOPS[op].integers;
}

typedef struct scan {
  pm_cpu_step step;
  pm_cpu_lines lines;
  pm_cpu_group along, across;
  pm_scalar_op op;
  pm_dtype dtype;
  scan_loop loop;
} scan;

/* A cell is a tile's worth of whole lines. */
typedef struct scan_job {
  const scan *scan;
  int64_t extents[PM_CPU_GROUPS], blocks[PM_CPU_GROUPS];
  int64_t cells_across, cell_count, tiles_in_a_cell, shares, task_count;
  pm_scalar (*share_totals)[MOST_LINES]; /* by cell and share */
  bool stores;                           /* false in the first pass */
} scan_job;

typedef struct scan_scratch {
  int64_t lanes[PM_CPU_TILE_ELEMENTS];
  pm_scalar totals[PM_CPU_TILE_ELEMENTS];
} scan_scratch;

static void scan_tile(const scan_job *job, pm_cpu_worker *worker, pm_cpu_tile *tile) {
  const scan *self = job->scan;
  scan_scratch *scratch = worker->scratch;
  pm_cpu_view in = pm_cpu_program_run(self->lines.read, worker, tile);
  strip rows = {tile->rows,       tile->columns, in.data, scratch->lanes, in.row_stride,
                in.column_stride, tile->columns, 1,       scratch->totals};
  strip columns = {tile->columns, tile->rows, in.data,       scratch->lanes, in.column_stride,
                   in.row_stride, 1,          tile->columns, scratch->totals};
  self->loop(self->along == PM_CPU_COLUMNS ? &rows : &columns);
  if (!job->stores) return;
  bool wraps = self->dtype != PM_BOOL && self->dtype < PM_INT64;
  for (int64_t i = 0; wraps && i < tile->rows * tile->columns; i++) {
    scratch->lanes[i] = pm_scalar_cast((pm_scalar){.i = scratch->lanes[i]}, PM_INT64, self->dtype).i;
  }
  tile->anchor = (pm_cpu_view){scratch->lanes, tile->columns, 1};
  pm_cpu_program_run(self->lines.store, worker, tile);
}

/* Moves the tile to a block of the group, and returns how many positions that has. */
static int64_t move_tile(const scan_job *job, pm_cpu_tile *tile, pm_cpu_group group, int64_t block) {
  tile->start[group] = block * job->blocks[group];
  int64_t count = pm_min(job->blocks[group], job->extents[group] - tile->start[group]);
  return *(group == PM_CPU_ROWS ? &tile->rows : &tile->columns) = count;
}

static void scan_share(const scan_job *job, pm_cpu_worker *worker, int64_t number) {
  const scan *self = job->scan;
  pm_dtype wide = pm_dtype_is_float(self->dtype) ? PM_FLOAT64 : PM_INT64;
  pm_scalar *totals = ((scan_scratch *)worker->scratch)->totals,
            identity = pm_reduction_identity(self->op, self->dtype);
  int64_t cell = number / job->shares, share = number % job->shares;
  pm_cpu_tile tile = {.start[PM_CPU_OUTER] = cell / job->cells_across};
  int64_t lines = move_tile(job, &tile, self->across, cell % job->cells_across);
  for (int64_t line = 0; line < lines; line++) {
    totals[line] = identity;
    for (int64_t earlier = number - share; job->stores && earlier < number; earlier++) {
      totals[line] =
          pm_scalar_apply(self->op, wide, wide, (pm_scalar[]){totals[line], job->share_totals[earlier][line]});
    }
  }
  int64_t end = pm_cpu_share_start(job->tiles_in_a_cell, job->shares, share + 1);
  for (int64_t block = pm_cpu_share_start(job->tiles_in_a_cell, job->shares, share); block < end; block++) {
    move_tile(job, &tile, self->along, block);
    scan_tile(job, worker, &tile);
  }
  for (int64_t line = 0; !job->stores && line < lines; line++) job->share_totals[number][line] = totals[line];
}

static void run_task(const void *argument, int64_t task, pm_cpu_worker *worker) {
  const scan_job *job = argument;
  int64_t all = job->cell_count * job->shares, end = pm_cpu_share_start(all, job->task_count, task + 1);
  for (int64_t number = pm_cpu_share_start(all, job->task_count, task); number < end; number++) {
    scan_share(job, worker, number);
  }
}

/* The shares depend on the sizes alone, so that sums don't change with the number of threads. */
static void divide_work(scan_job *job) {
  const scan *self = job->scan;
  int64_t widest = self->along == PM_CPU_COLUMNS ? PM_CPU_TILE_ELEMENTS : MOST_LINES;
  job->blocks[PM_CPU_COLUMNS] = pm_max(1, pm_min(job->extents[PM_CPU_COLUMNS], widest));
  job->blocks[PM_CPU_ROWS] = PM_CPU_TILE_ELEMENTS / job->blocks[PM_CPU_COLUMNS];
  job->cells_across = pm_ceil_div(job->extents[self->across], job->blocks[self->across]);
  job->cell_count = job->extents[PM_CPU_OUTER] * job->cells_across;
  job->tiles_in_a_cell = pm_ceil_div(job->extents[self->along], job->blocks[self->along]);
  job->shares = 1;
  if (job->cell_count == 0 || job->cell_count >= ENOUGH_CELLS) return;
  job->shares = pm_max(1, pm_min(MOST_SHARES / job->cell_count, job->tiles_in_a_cell / LEAST_TILES_IN_A_SHARE));
}

static void run(const pm_cpu_step *step, pm_cpu_executor *executor, const int64_t *symbols) {
  enum { CYCLES_PER_ELEMENT = 5 };
  scan_job job = {.scan = (const scan *)step};
  double cycles = CYCLES_PER_ELEMENT;
  for (int group = 0; group < PM_CPU_GROUPS; group++) {
    job.extents[group] = pm_cpu_size(job.scan->lines.extents[group], symbols);
    cycles *= (double)job.extents[group];
  }
  divide_work(&job);
  job.share_totals = pm_cpu_reserve(executor, sizeof(scan_scratch), MOST_SHARES * sizeof *job.share_totals);
  int threads = pm_cpu_threads_for(executor, cycles);
  job.task_count = pm_min(job.cell_count * job.shares, (int64_t)threads * PM_CPU_TASKS_PER_THREAD);
  if (job.shares > 1) pm_cpu_run_tasks(executor, threads, job.task_count, run_task, &job);
  job.stores = true;
  pm_cpu_run_tasks(executor, threads, job.task_count, run_task, &job);
}

const pm_cpu_step *pm_cpu_compile_scan(pm_cpu_compiler *compiler, const pm_kernel *kernel) {
  const pm_node *node = kernel->anchor;
  bool innermost = kernel->order[node->shape.rank - 1] == node->as.scan.axis;
  scan *self = PM_NEW(compiler->arena, scan);
  *self = (scan){.step.run = run,
                 .along = innermost ? PM_CPU_COLUMNS : PM_CPU_ROWS,
                 .across = innermost ? PM_CPU_ROWS : PM_CPU_COLUMNS,
                 .op = node->as.scan.op,
                 .dtype = node->dtype,
                 .loop = find_loop(node->as.scan.op, node->dtype)};
  self->lines = pm_cpu_compile_lines(compiler, kernel, self->along);
  return &self->step;
}
