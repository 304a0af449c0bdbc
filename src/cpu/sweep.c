/* Map and row kernels: a program swept over the tiles of the domain. */
#include "base/checked.h"
#include "cpu/loops.h"
#include "cpu/program.h"
#include "cpu/sweep_layout.h"

/* The columns of a tile that needs many rows. */
#define NARROW_COLUMNS 64
#define TASKS_PER_THREAD 4

typedef struct sweep {
  pm_cpu_step step;
  const pm_kernel *kernel;
  pm_cpu_sweep_layout layout;
  const pm_index *extents[PM_CPU_GROUPS];
  /* Does everything, when one tile spans the reduced groups. */
  const pm_cpu_program *whole;
  /* Otherwise there is a pass for each reduction, and one for the stores. Some stores have one element for a row. */
  const pm_cpu_program **folds, *stores, *reduced_stores;
} sweep;

/* A cell is a tile's worth of the groups that are not reduced, with all of the others. */
typedef struct sweep_job {
  const sweep *sweep;
  int64_t extents[PM_CPU_GROUPS], blocks[PM_CPU_GROUPS], block_counts[PM_CPU_GROUPS];
  int64_t cell_count, tiles_in_a_cell, task_count;
} sweep_job;

/* ---- Running ---- */

/* Moves the tile to block `number` of these groups. */
static void move_tile(const sweep_job *job, pm_cpu_tile *tile, int groups, int64_t number) {
  for (int group = PM_CPU_COLUMNS; group >= 0; group--) {
    if (!(groups >> group & 1)) continue;
    tile->start[group] = number % job->block_counts[group] * job->blocks[group];
    number /= job->block_counts[group];
    int64_t count = pm_min(job->blocks[group], job->extents[group] - tile->start[group]);
    if (group == PM_CPU_ROWS) tile->rows = count;
    if (group == PM_CPU_COLUMNS) tile->columns = count;
  }
}

static void run_pass(const sweep_job *job, const pm_cpu_program *program, pm_cpu_worker *worker, pm_cpu_tile tile) {
  if (program->instructions.count == 1) return;
  for (int64_t number = 0; number < job->tiles_in_a_cell; number++) {
    move_tile(job, &tile, job->sweep->layout.reduced, number);
    pm_cpu_program_run(program, worker, &tile);
  }
}

/* `tile` has one position of the reduced groups. */
static void run_cell(const sweep_job *job, pm_cpu_worker *worker, pm_cpu_tile tile) {
  const sweep *s = job->sweep;
  const pm_reduction *reductions = s->kernel->reductions.items;
  int count = s->kernel->reductions.count;
  for (int i = 0; i < count; i++) {
    pm_dtype dtype = reductions[i].expr->dtype;
    pm_scalar identity = pm_reduction_identity(reductions[i].op, dtype);
    for (int64_t lane = 0; lane < tile.rows * tile.columns; lane++)
      pm_cpu_lane_store(dtype, pm_cpu_slot(worker, i), lane, identity);
  }
  if (job->tiles_in_a_cell == 1) {
    run_pass(job, s->whole, worker, tile);
    return;
  }
  for (int i = 0; i < count; i++) run_pass(job, s->folds[i], worker, tile);
  run_pass(job, s->stores, worker, tile);
  pm_cpu_program_run(s->reduced_stores, worker, &tile);
}

static void run_task(const void *argument, int64_t task, pm_cpu_worker *worker) {
  const sweep_job *job = argument;
  int64_t end = pm_cpu_share_start(job->cell_count, job->task_count, task + 1);
  for (int64_t cell = pm_cpu_share_start(job->cell_count, job->task_count, task); cell < end; cell++) {
    pm_cpu_tile tile = {.rows = 1, .columns = 1};
    move_tile(job, &tile, ~job->sweep->layout.reduced, cell);
    run_cell(job, worker, tile);
  }
}

/* The tile's shape depends on the sizes alone, so that sums don't change with the number of threads. */
static void choose_blocks(sweep_job *job) {
  const sweep *s = job->sweep;
  int64_t rows = pm_max(1, job->extents[PM_CPU_ROWS]), columns = pm_max(1, job->extents[PM_CPU_COLUMNS]);
  int64_t widest = PM_CPU_TILE_ELEMENTS;
  if (s->layout.reduced == PM_CPU_BY_ROW) {
    widest = NARROW_COLUMNS;
  } else if (s->whole->scattered) {
    /* Rows that are reduced are the only work that threads can share. */
    int64_t spare_rows = s->layout.reduced == PM_CPU_BY_COLUMN ? pm_ceil_div(rows, 16) : rows;
    widest = pm_max(NARROW_COLUMNS, PM_CPU_TILE_ELEMENTS / spare_rows);
  }
  job->blocks[PM_CPU_OUTER] = 1;
  job->blocks[PM_CPU_COLUMNS] = pm_min(columns, widest);
  job->blocks[PM_CPU_ROWS] = PM_CPU_TILE_ELEMENTS / job->blocks[PM_CPU_COLUMNS];
}

static void run_sweep(const pm_cpu_step *step, pm_cpu_executor *executor, const int64_t *symbols) {
  const sweep *s = (const sweep *)step;
  sweep_job job = {.sweep = s, .cell_count = 1, .tiles_in_a_cell = 1};
  double cycles = (double)s->whole->cost / s->whole->isa->lanes;
  for (int group = 0; group < PM_CPU_GROUPS; group++) {
    job.extents[group] = pm_cpu_size(s->extents[group], symbols);
    cycles *= (double)job.extents[group];
  }
  choose_blocks(&job);
  for (int group = 0; group < PM_CPU_GROUPS; group++) {
    job.block_counts[group] = pm_ceil_div(job.extents[group], job.blocks[group]);
    *(s->layout.reduced >> group & 1 ? &job.tiles_in_a_cell : &job.cell_count) *= job.block_counts[group];
  }
  int threads = pm_cpu_threads_for(executor, cycles);
  job.task_count = pm_min(job.cell_count, (int64_t)threads * TASKS_PER_THREAD);
  pm_cpu_run_tasks(executor, threads, job.task_count, run_task, &job);
}

/* ---- Compiling ---- */

static void compile_passes(pm_cpu_compiler *compiler, pm_arena *scratch, sweep *s, pm_cpu_goals goals) {
  const pm_part *part = &s->kernel->parts.items[0];
  s->folds = PM_NEW_ARRAY(compiler->arena, const pm_cpu_program *, s->kernel->reductions.count);
  goals.store_count = 0;
  for (int i = 0; i < s->kernel->reductions.count; i++) {
    goals.first_fold = i;
    goals.end_fold = i + 1;
    s->folds[i] = pm_cpu_program_compile(compiler, &goals);
  }
  goals.end_fold = 0;
  pm_store *stores = PM_NEW_ARRAY(scratch, pm_store, part->stores.count);
  goals.stores = stores;
  for (int full = 0; full < 2; full++) {
    goals.store_count = 0;
    for (int i = 0; i < part->stores.count; i++)
      if (pm_tuple_equal(&part->stores.items[i].value->shape, &part->domain) == full)
        stores[goals.store_count++] = part->stores.items[i];
    *(full ? &s->stores : &s->reduced_stores) = pm_cpu_program_compile(compiler, &goals);
  }
}

const pm_cpu_step *pm_cpu_compile_sweep(pm_cpu_compiler *compiler, const pm_kernel *kernel) {
  const pm_part *part = &kernel->parts.items[0];
  pm_arena *scratch = pm_arena_child(compiler->arena);
  sweep *s = PM_NEW(compiler->arena, sweep);
  *s = (sweep){.step.run = run_sweep, .kernel = kernel};
  s->layout = pm_cpu_lay_out_sweep(scratch, compiler->indices, kernel);
  const pm_cpu_tiling *tiling = &s->layout.tiling;
  for (int group = 0; group < PM_CPU_GROUPS; group++)
    s->extents[group] = pm_cpu_axes_extent(tiling, &tiling->groups[group]);

  pm_cpu_goals goals = {.tiling = tiling,
                        .row_kernel = kernel,
                        .reduced_groups = s->layout.reduced,
                        .end_fold = kernel->reductions.count,
                        .stores = part->stores.items,
                        .store_count = part->stores.count};
  s->whole = pm_cpu_program_compile(compiler, &goals);
  if (kernel->row_axes) compile_passes(compiler, scratch, s, goals);
  pm_arena_destroy(scratch);
  return &s->step;
}
