/* Map and row kernels: a program swept over the tiles of the domain.
 *
 * The axes that a row kernel reduces make up one group. They are the columns when they are innermost in memory, as for
 * softmax. Otherwise the columns are the innermost of the other axes, and the reduced ones are the outer group if they
 * are short, as a pooling window is, or else the rows. */
#include "base/checked.h"
#include "cpu/loops.h"
#include "cpu/program.h"

/* Fewer columns than this leave most of a vector idle. */
#define FEW_COLUMNS 8
/* The columns of a tile that needs many rows. */
#define NARROW_COLUMNS 64
/* The outer group is summed term by term, which is accurate only for so many. */
#define MOST_WINDOW_ELEMENTS 256
#define TASKS_PER_THREAD 4

typedef struct sweep {
  pm_cpu_step step;
  const pm_kernel *kernel;
  pm_cpu_tiling tiling;
  const pm_index *extents[PM_CPU_GROUPS];
  pm_cpu_group reduced_group; /* in a map kernel the outer group, which is empty */
  /* Does everything, when one tile spans the reduced group. */
  const pm_cpu_program *whole;
  /* Otherwise there is a pass for each reduction, and one for the stores. Some stores have one element for a row. */
  const pm_cpu_program **folds, *stores, *reduced_stores;
} sweep;

/* A cell is a tile's worth of the two groups that are not reduced. */
typedef struct sweep_job {
  const sweep *sweep;
  int64_t extents[PM_CPU_GROUPS], blocks[PM_CPU_GROUPS], cells[PM_CPU_GROUPS];
  int64_t cell_count, task_count;
} sweep_job;

/* ---- Running ---- */

static void move_tile(const sweep_job *job, pm_cpu_tile *tile, pm_cpu_group group, int64_t start) {
  int64_t count = pm_min(job->blocks[group], job->extents[group] - start);
  tile->start[group] = start;
  if (group == PM_CPU_ROWS) tile->rows = count;
  if (group == PM_CPU_COLUMNS) tile->columns = count;
}

static void run_pass(const sweep_job *job, const pm_cpu_program *program, pm_cpu_worker *worker, pm_cpu_tile tile) {
  pm_cpu_group group = job->sweep->reduced_group;
  if (program->instructions.count == 1) return;
  for (int64_t start = 0; start < job->extents[group]; start += job->blocks[group]) {
    move_tile(job, &tile, group, start);
    pm_cpu_program_run(program, worker, &tile);
  }
}

/* `tile` has one position of the reduced group. */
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
  int64_t extent = job->extents[s->reduced_group];
  if (extent > 0 && extent <= job->blocks[s->reduced_group]) {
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
    int64_t rest = cell;
    for (int group = PM_CPU_COLUMNS; group >= 0; group--) {
      if (group == (int)job->sweep->reduced_group) continue;
      move_tile(job, &tile, group, rest % job->cells[group] * job->blocks[group]);
      rest /= job->cells[group];
    }
    run_cell(job, worker, tile);
  }
}

/* The tile's shape depends on the sizes alone, so that sums don't change with the number of threads. */
static void choose_blocks(sweep_job *job) {
  const sweep *s = job->sweep;
  int64_t rows = pm_max(1, job->extents[PM_CPU_ROWS]), columns = pm_max(1, job->extents[PM_CPU_COLUMNS]);
  int64_t widest = PM_CPU_TILE_ELEMENTS;
  if (s->reduced_group == PM_CPU_ROWS) {
    widest = NARROW_COLUMNS;
  } else if (s->whole->scattered) {
    /* Rows that are reduced are the only work that threads can share. */
    int64_t spare_rows = s->reduced_group == PM_CPU_COLUMNS ? pm_ceil_div(rows, 16) : rows;
    widest = pm_max(NARROW_COLUMNS, PM_CPU_TILE_ELEMENTS / spare_rows);
  }
  job->blocks[PM_CPU_OUTER] = 1;
  job->blocks[PM_CPU_COLUMNS] = pm_min(columns, widest);
  job->blocks[PM_CPU_ROWS] = PM_CPU_TILE_ELEMENTS / job->blocks[PM_CPU_COLUMNS];
}

static void run_sweep(const pm_cpu_step *step, pm_cpu_executor *executor, const int64_t *symbols) {
  const sweep *s = (const sweep *)step;
  sweep_job job = {.sweep = s, .cell_count = 1};
  double cycles = (double)s->whole->cost / s->whole->isa->lanes;
  for (int group = 0; group < PM_CPU_GROUPS; group++) {
    job.extents[group] = pm_cpu_size(s->extents[group], symbols);
    cycles *= (double)job.extents[group];
  }
  choose_blocks(&job);
  for (int group = 0; group < PM_CPU_GROUPS; group++) {
    job.cells[group] = pm_ceil_div(job.extents[group], job.blocks[group]);
    if (group != (int)s->reduced_group) job.cell_count *= job.cells[group];
  }
  int threads = pm_cpu_threads_for(executor, cycles);
  job.task_count = pm_min(job.cell_count, (int64_t)threads * TASKS_PER_THREAD);
  pm_cpu_run_tasks(executor, threads, job.task_count, run_task, &job);
}

/* ---- Grouping the axes ---- */

typedef PM_LIST(const pm_index *) index_list;

static index_list kernel_indices(pm_arena *arena, const pm_kernel *kernel) {
  index_list indices = {0};
  pm_expr_list exprs = pm_kernel_exprs(arena, kernel);
  for (int i = 0; i < exprs.count; i++) {
    const pm_expr *expr = exprs.items[i];
    if (expr->kind == PM_EXPR_INDEX) PM_PUSH(arena, &indices, expr->index);
    if (expr->kind == PM_EXPR_LOAD) PM_PUSH(arena, &indices, pm_value_offset(expr->value, &expr->coords));
    for (int j = 0; j < expr->guards.count; j++) PM_PUSH(arena, &indices, expr->guards.items[j]);
  }
  const pm_part *part = &kernel->parts.items[0];
  for (int i = 0; i < part->stores.count; i++) PM_PUSH(arena, &indices, pm_cpu_store_offset(&part->stores.items[i]));
  return indices;
}

static pm_cpu_axes axes_between(const pm_cpu_axes *axes, int first, int end) {
  pm_cpu_axes some = {0};
  for (int i = first; i < end; i++) some.at[some.count++] = axes->at[i];
  return some;
}

static int64_t example_extent(const pm_cpu_tiling *tiling, const pm_cpu_axes *axes) {
  return pm_index_example(pm_cpu_axes_extent(tiling, axes));
}

/* The axes just before `end`: one, or as many as every index crosses evenly. */
static pm_cpu_axes merged_axes(const pm_cpu_tiling *tiling, const index_list *indices, const pm_cpu_axes *axes,
                               int end) {
  for (int first = end - 2; first >= 0; first--) {
    pm_cpu_axes wider = axes_between(axes, first, end);
    for (int i = 0; i < indices->count; i++)
      if (!pm_cpu_axes_stride(tiling, &wider, indices->items[i])) return axes_between(axes, first + 1, end);
  }
  return axes_between(axes, 0, end);
}

/* Shares out `axes` between the columns and the rows. */
static void choose_columns(pm_cpu_tiling *tiling, const index_list *indices, const pm_cpu_axes *axes) {
  int end = axes->count;
  pm_cpu_axes columns = merged_axes(tiling, indices, axes, end);
  pm_cpu_axes next = merged_axes(tiling, indices, axes, end - columns.count);
  if (example_extent(tiling, &columns) < FEW_COLUMNS && example_extent(tiling, &next) >= 2L * FEW_COLUMNS) {
    end -= columns.count;
    columns = next;
  }
  tiling->groups[PM_CPU_COLUMNS] = columns;
  for (int i = 0; i < axes->count; i++)
    if (i < end - columns.count || i >= end) pm_cpu_tiling_add(tiling, PM_CPU_ROWS, axes->at[i]);
}

static void group_axes(pm_arena *scratch, sweep *s) {
  pm_cpu_tiling *tiling = &s->tiling;
  pm_cpu_axes kept = {0}, reduced = {0};
  bool innermost_reduced = false;
  for (int i = 0; i < tiling->domain.rank; i++) {
    int axis = s->kernel->order[i];
    if (pm_index_is(tiling->domain.at[axis], 1)) continue;
    innermost_reduced = s->kernel->row_axes >> axis & 1;
    pm_cpu_axes *axes = innermost_reduced ? &reduced : &kept;
    axes->at[axes->count++] = axis;
  }
  int64_t row_length = example_extent(tiling, &reduced);
  bool window = pm_cpu_axes_extent(tiling, &reduced)->max <= MOST_WINDOW_ELEMENTS;
  if (innermost_reduced && (!window || row_length >= 2L * FEW_COLUMNS || example_extent(tiling, &kept) < row_length)) {
    s->reduced_group = PM_CPU_COLUMNS;
    tiling->groups[PM_CPU_ROWS] = kept;
  } else {
    index_list indices = kernel_indices(scratch, s->kernel);
    choose_columns(tiling, &indices, &kept);
    bool fills_tiles = innermost_reduced || row_length <= example_extent(tiling, &tiling->groups[PM_CPU_ROWS]);
    s->reduced_group = !reduced.count || (window && fills_tiles) ? PM_CPU_OUTER : PM_CPU_ROWS;
    tiling->groups[PM_CPU_OUTER] = tiling->groups[PM_CPU_ROWS];
  }
  tiling->groups[s->reduced_group] = reduced;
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
  *s = (sweep){.step.run = run_sweep, .kernel = kernel, .tiling = {.pool = compiler->indices, .domain = part->domain}};
  group_axes(scratch, s);
  for (int group = 0; group < PM_CPU_GROUPS; group++)
    s->extents[group] = pm_cpu_axes_extent(&s->tiling, &s->tiling.groups[group]);

  pm_cpu_goals goals = {.tiling = &s->tiling,
                        .row_kernel = kernel,
                        .reduced_group = s->reduced_group,
                        .end_fold = kernel->reductions.count,
                        .stores = part->stores.items,
                        .store_count = part->stores.count};
  s->whole = pm_cpu_program_compile(compiler, &goals);
  if (kernel->row_axes) compile_passes(compiler, scratch, s, goals);
  pm_arena_destroy(scratch);
  return &s->step;
}
