/* Map and row kernels: a program swept over the tiles of the domain. */
#include <string.h>

#include "base/checked.h"
#include "cpu/loops.h"
#include "cpu/pooling.h"
#include "cpu/sweep_layout.h"

/* The columns of a tile that needs many rows. */
#define NARROW_COLUMNS 64

/* A few long rows are cut into shares for the threads. */
enum { MOST_SHARES = 64, MOST_SHARED_ROWS = 64, LEAST_TILES_IN_A_SHARE = 16, ENOUGH_CELLS = 8 };

typedef struct sweep {
  pm_cpu_step step;
  const pm_kernel *kernel; /* the whole one, even for a slice */
  pm_cpu_sweep_layout layout;
  const pm_index *extents[PM_CPU_GROUPS];
  /* Does everything, when one tile spans the reduced groups. */
  const pm_cpu_program *whole;
  /* Otherwise there is a pass for each reduction, and one for the stores. Some stores have one element for a row. */
  const pm_cpu_program **folds, *stores, *reduced_stores;
  const pm_cpu_pooling **poolings; /* each stands in for a fold, unless it is NULL */
} sweep;

typedef struct sliced_sweep {
  pm_cpu_step step;
  int count;
  const sweep **slices;
} sliced_sweep;

/* A cell is a tile's worth of the groups that are not reduced, with all of the others. */
typedef struct sweep_job {
  const sweep *sweep;
  int64_t extents[PM_CPU_GROUPS], blocks[PM_CPU_GROUPS], block_counts[PM_CPU_GROUPS];
  int64_t cell_count, tiles_in_a_cell, task_count;
  double cycles;
  /* For cells that are cut into shares: the reduction in hand, and the results by reduction, by task and by row. */
  int64_t shares;
  int pass;
  pm_scalar (*partial)[MOST_SHARES][MOST_SHARED_ROWS];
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

static void run_tiles(const sweep_job *job, const pm_cpu_program *program, pm_cpu_worker *worker, pm_cpu_tile tile,
                      int64_t share) {
  if (program->instructions.count == 1) return;
  int64_t end = pm_cpu_share_start(job->tiles_in_a_cell, job->shares, share + 1);
  for (int64_t number = pm_cpu_share_start(job->tiles_in_a_cell, job->shares, share); number < end; number++) {
    move_tile(job, &tile, job->sweep->layout.reduced, number);
    pm_cpu_program_run(program, worker, &tile);
  }
}

/* It has one position of the reduced groups. */
static pm_cpu_tile tile_of_cell(const sweep_job *job, int64_t cell) {
  pm_cpu_tile tile = {.rows = 1, .columns = 1};
  move_tile(job, &tile, ~job->sweep->layout.reduced, cell);
  return tile;
}

static void start_reduction(const sweep *s, pm_cpu_worker *worker, int number, int64_t lanes) {
  const pm_reduction *reduction = &s->kernel->reductions.items[number];
  pm_scalar identity = pm_reduction_identity(reduction->op, reduction->expr->dtype);
  char *slot = pm_cpu_slot(worker, number);
  pm_cpu_lane_store(reduction->expr->dtype, slot, 0, identity);
  int64_t done = (int64_t)pm_cpu_lane_bytes(reduction->expr->dtype), bytes = lanes * done;
  for (; done < bytes; done *= 2) memcpy(slot + done, slot, (size_t)pm_min(done, bytes - done));
}

static void run_cell(const sweep_job *job, pm_cpu_worker *worker, pm_cpu_tile tile) {
  const sweep *s = job->sweep;
  int count = s->kernel->reductions.count;
  for (int i = 0; i < count; i++) start_reduction(s, worker, i, tile.rows * tile.columns);
  if (job->tiles_in_a_cell == 1) {
    run_tiles(job, s->whole, worker, tile, 0);
    return;
  }
  for (int i = 0; i < count; i++) {
    if (s->poolings[i]) {
      pm_cpu_pool(s->poolings[i], worker, &tile, pm_cpu_slot(worker, i));
    } else {
      run_tiles(job, s->folds[i], worker, tile, 0);
    }
  }
  run_tiles(job, s->stores, worker, tile, 0);
  pm_cpu_program_run(s->reduced_stores, worker, &tile);
}

static void run_task(const void *argument, int64_t task, pm_cpu_worker *worker) {
  const sweep_job *job = argument;
  int64_t end = pm_cpu_share_start(job->cell_count, job->task_count, task + 1);
  for (int64_t cell = pm_cpu_share_start(job->cell_count, job->task_count, task); cell < end; cell++)
    run_cell(job, worker, tile_of_cell(job, cell));
}

static void join_shares(const sweep_job *job, pm_cpu_worker *worker, int number, int64_t cell, int64_t lanes) {
  const pm_reduction *reduction = &job->sweep->kernel->reductions.items[number];
  pm_dtype dtype = reduction->expr->dtype, wide = pm_dtype_is_float(dtype) ? PM_FLOAT64 : dtype;
  for (int64_t lane = 0; lane < lanes; lane++) {
    pm_scalar total = pm_reduction_identity(reduction->op, dtype);
    for (int64_t task = cell * job->shares; task < (cell + 1) * job->shares; task++)
      total = pm_scalar_apply(reduction->op, wide, wide, (pm_scalar[]){total, job->partial[number][task][lane]});
    pm_cpu_lane_store(dtype, pm_cpu_slot(worker, number), lane, total);
  }
}

/* One pass over one share of a cell. The pass after the last reduction stores. */
static void run_share(const void *argument, int64_t task, pm_cpu_worker *worker) {
  const sweep_job *job = argument;
  const sweep *s = job->sweep;
  pm_cpu_tile tile = tile_of_cell(job, task / job->shares);
  int64_t share = task % job->shares, lanes = tile.rows * tile.columns;
  for (int i = 0; i < job->pass; i++) join_shares(job, worker, i, task / job->shares, lanes);
  if (job->pass == s->kernel->reductions.count) {
    run_tiles(job, s->stores, worker, tile, share);
    if (share == 0) pm_cpu_program_run(s->reduced_stores, worker, &tile);
    return;
  }
  start_reduction(s, worker, job->pass, lanes);
  run_tiles(job, s->folds[job->pass], worker, tile, share);
  pm_dtype dtype = s->kernel->reductions.items[job->pass].expr->dtype;
  for (int64_t lane = 0; lane < lanes; lane++)
    job->partial[job->pass][task][lane] = pm_cpu_lane_load(dtype, pm_cpu_slot(worker, job->pass), lane);
}

static int64_t count_shares(const sweep_job *job) {
  if (job->cell_count == 0 || job->cell_count >= ENOUGH_CELLS) return 1;
  pm_cpu_tile first = tile_of_cell(job, 0);
  if (first.rows * first.columns > MOST_SHARED_ROWS) return 1;
  return pm_max(1, pm_min(MOST_SHARES / job->cell_count, job->tiles_in_a_cell / LEAST_TILES_IN_A_SHARE));
}

/* The tile's shape, like the shares, depends on the sizes alone, so that sums don't change with the number of threads.
 */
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

static sweep_job size_job(const sweep *s, const int64_t *symbols) {
  sweep_job job = {.sweep = s, .cell_count = 1, .tiles_in_a_cell = 1, .shares = 1};
  job.cycles = (double)s->whole->cost / s->whole->isa->lanes;
  for (int group = 0; group < PM_CPU_GROUPS; group++) {
    job.extents[group] = pm_cpu_size(s->extents[group], symbols);
    job.cycles *= (double)job.extents[group];
  }
  choose_blocks(&job);
  for (int group = 0; group < PM_CPU_GROUPS; group++) {
    job.block_counts[group] = pm_ceil_div(job.extents[group], job.blocks[group]);
    *(s->layout.reduced >> group & 1 ? &job.tiles_in_a_cell : &job.cell_count) *= job.block_counts[group];
  }
  return job;
}

static void run_sweep(const pm_cpu_step *step, pm_cpu_executor *executor, const int64_t *symbols) {
  const sweep *s = (const sweep *)step;
  sweep_job job = size_job(s, symbols);
  int threads = pm_cpu_threads_for(executor, job.cycles);
  int reductions = s->kernel->reductions.count;
  if (reductions) job.partial = pm_cpu_reserve(executor, 0, reductions * (int64_t)sizeof *job.partial);
  job.shares = count_shares(&job);
  if (job.shares > 1) {
    for (; job.pass <= reductions; job.pass++)
      pm_cpu_run_tasks(executor, threads, job.cell_count * job.shares, run_share, &job);
    return;
  }
  job.task_count = pm_min(job.cell_count, (int64_t)threads * PM_CPU_TASKS_PER_THREAD);
  pm_cpu_run_tasks(executor, threads, job.task_count, run_task, &job);
}

typedef struct sliced_job {
  int count;
  sweep_job slices[PM_CPU_MOST_SLICES];
} sliced_job;

/* Neighbouring tasks, which tend to run on one thread, take the same share of each slice. */
static void run_slice_task(const void *argument, int64_t task, pm_cpu_worker *worker) {
  const sliced_job *job = argument;
  run_task(&job->slices[task % job->count], task / job->count, worker);
}

static void run_slices(const pm_cpu_step *step, pm_cpu_executor *executor, const int64_t *symbols) {
  const sliced_sweep *s = (const sliced_sweep *)step;
  sliced_job job;
  double cycles = 0;
  for (job.count = 0; job.count < s->count; job.count++) {
    job.slices[job.count] = size_job(s->slices[job.count], symbols);
    cycles += job.slices[job.count].cycles;
  }
  int threads = pm_cpu_threads_for(executor, cycles);
  int64_t shares = threads * pm_ceil_div(PM_CPU_TASKS_PER_THREAD, s->count);
  for (int i = 0; i < s->count; i++) job.slices[i].task_count = shares;
  pm_cpu_run_tasks(executor, threads, shares * s->count, run_slice_task, &job);
}

/* ---- Compiling ---- */

static void compile_passes(pm_cpu_compiler *compiler, pm_arena *scratch, sweep *s, pm_cpu_goals goals) {
  const pm_part *part = &s->kernel->parts.items[0];
  s->folds = PM_NEW_ARRAY(compiler->arena, const pm_cpu_program *, s->kernel->reductions.count);
  s->poolings = PM_NEW_ARRAY(compiler->arena, const pm_cpu_pooling *, s->kernel->reductions.count);
  goals.store_count = 0;
  for (int i = 0; i < s->kernel->reductions.count; i++) {
    goals.first_fold = i;
    goals.end_fold = i + 1;
    s->folds[i] = pm_cpu_program_compile(compiler, &goals);
    if (s->layout.reduced == PM_CPU_BY_OUTER)
      s->poolings[i] = pm_cpu_pooling_compile(compiler, goals.tiling, &s->kernel->reductions.items[i]);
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

/* `slice` is NULL for the whole kernel. */
static const sweep *compile_sweep(pm_cpu_compiler *compiler, pm_arena *scratch, const pm_kernel *whole,
                                  const pm_cpu_slice *slice) {
  const pm_kernel *kernel = slice ? slice->kernel : whole;
  const pm_part *part = &kernel->parts.items[0];
  sweep *s = PM_NEW(compiler->arena, sweep);
  *s = (sweep){.step.run = run_sweep, .kernel = whole};
  s->layout = pm_cpu_lay_out_sweep(scratch, compiler->indices, kernel, slice);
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
  return s;
}

static const pm_cpu_step *compile_slices(pm_cpu_compiler *compiler, pm_arena *scratch, const pm_kernel *kernel,
                                         pm_cpu_slice_list slices) {
  sliced_sweep *s = PM_NEW(compiler->arena, sliced_sweep);
  *s = (sliced_sweep){{run_slices}, slices.count, PM_NEW_ARRAY(compiler->arena, const sweep *, slices.count)};
  for (int i = 0; i < slices.count; i++) s->slices[i] = compile_sweep(compiler, scratch, kernel, &slices.items[i]);
  return &s->step;
}

const pm_cpu_step *pm_cpu_compile_sweep(pm_cpu_compiler *compiler, const pm_kernel *kernel) {
  pm_arena *scratch = pm_arena_child(compiler->arena);
  pm_cpu_slice_list slices = pm_cpu_slice_map(scratch, kernel);
  const pm_cpu_step *step = slices.count ? compile_slices(compiler, scratch, kernel, slices)
                                         : &compile_sweep(compiler, scratch, kernel, NULL)->step;
  pm_arena_destroy(scratch);
  return step;
}
