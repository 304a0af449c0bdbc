/* Compiles a product or convolution, and cuts each call into tasks. */
#include "cpu/product.h"

#include <math.h>

#include "base/checked.h"

/* The most scratch memory for a task's table of pointers, unless one tile needs more. */
#define TABLE_BYTES (256L << 10)

/* The most columns in the groups that share a task. */
#define SHARED_GROUP_COLUMNS 64

/* A rough model of a core, which only has to rank ways of cutting up the work. */
#define VECTOR_FMAS_PER_CYCLE 2.0
#define FLOATS_FETCHED_PER_CYCLE 3.0
#define CYCLES_PER_STORED_VECTOR 3.0
#define CYCLES_PER_TASK 600.0
/* Threads don't finish together, and the larger the tasks the longer some wait. */
#define IDLE_SHARE_OF_A_TASK 0.2

static int64_t count_column_blocks(const pm_cpu_product *product, const int64_t *symbols, int64_t block_panels) {
  int64_t blocks = 0;
  for (int i = 0; i < product->part_count; i++)
    blocks += pm_ceil_div(pm_cpu_size(product->parts[i].weights.columns, symbols), block_panels * product->isa->panel);
  return blocks;
}

static double task_cycles(const pm_cpu_product_job *job, int64_t block_rows, int64_t block_columns) {
  const pm_cpu_product *product = job->product;
  double rows = (double)block_rows, columns = (double)block_columns;
  double depth = (double)product->windows.segments * (double)job->length;
  double arithmetic = rows * columns / product->isa->lanes * (depth / VECTOR_FMAS_PER_CYCLE + CYCLES_PER_STORED_VECTOR);
  double fetched = depth * columns + rows * (product->depthwise ? columns : (double)job->length);
  double pointers = rows * (double)product->windows.segments;
  return arithmetic + fetched / FLOATS_FETCHED_PER_CYCLE + 2 * pointers + CYCLES_PER_TASK;
}

/* Tries each width of task with the few heights that make the tasks fill the threads a whole number of times. */
static void choose_blocks(pm_cpu_product_job *job, const int64_t *symbols, int64_t columns, int threads) {
  const pm_cpu_product *product = job->product;
  int64_t fewest = pm_ceil_div(job->rows, product->most_block_rows);
  int64_t most = pm_max(fewest, job->rows / PM_CPU_TILE_ROWS);
  double best = INFINITY;
  for (int64_t panels = PM_CPU_BLOCK_COLUMNS / product->isa->panel; panels > 0; panels = panels * 3 / 4) {
    int64_t column_blocks = count_column_blocks(product, symbols, panels),
            across = job->matrices / job->groups_at_once * column_blocks;
    int64_t width = pm_min(columns, panels * product->isa->panel);
    int64_t first_waves = pm_max(pm_ceil_div(fewest * across, threads), threads > 1 ? product->fewest_tasks : 1);
    for (int64_t waves = first_waves; waves < first_waves + 4; waves++) {
      int64_t row_blocks = pm_min(waves * threads / across, most);
      double rounds = (double)pm_ceil_div(row_blocks * across, threads) + (threads > 1 ? IDLE_SHARE_OF_A_TASK : 0);
      double cycles =
          rounds * (double)job->groups_at_once * task_cycles(job, pm_ceil_div(job->rows, row_blocks), width);
      if (cycles >= best) continue;
      best = cycles;
      job->row_blocks = row_blocks;
      job->column_blocks = column_blocks;
      job->block_panels = panels;
    }
  }
}

static int64_t count_groups_at_once(int64_t groups, int64_t columns) {
  int64_t count = pm_max(1, pm_min(groups, SHARED_GROUP_COLUMNS / columns));
  while (groups % count) count--;
  return count;
}

static void run_product(const pm_cpu_step *step, pm_cpu_executor *executor, const int64_t *symbols) {
  const pm_cpu_product *product = (const pm_cpu_product *)step;
  const pm_cpu_weights *weights = &product->parts[0].weights;
  pm_cpu_product_job job = {.product = product,
                            .matrices = pm_cpu_size(weights->matrices, symbols),
                            .rows = pm_cpu_size(product->rows, symbols),
                            .length = pm_cpu_size(product->windows.length, symbols)};
  bool constant = weights->packed || weights->codes.strips;
  int64_t packed_floats = constant ? 0 : pm_checked_mul(job.matrices, pm_cpu_packed_matrix_size(weights, symbols));
  void *packed = pm_cpu_reserve(executor, pm_cpu_product_scratch_bytes(product), pm_checked_mul(packed_floats, 4));
  int64_t columns = 0;
  for (int i = 0; i < product->part_count; i++) columns += pm_cpu_size(product->parts[i].weights.columns, symbols);
  if (!job.matrices || !job.rows || !columns) return;
  if (product->on_strips && pm_cpu_run_on_strips(product, executor, job.rows)) return;
  if (!constant) pm_cpu_weights_pack(weights, executor, symbols, packed);
  job.packed = packed;

  int threads = pm_cpu_threads_for(executor, (double)job.matrices * task_cycles(&job, job.rows, columns));
  job.groups_at_once = count_groups_at_once(product->groups, columns);
  choose_blocks(&job, symbols, columns, threads);
  job.rows_first = !product->depthwise && columns * product->windows.segments > job.rows;
  int64_t tasks = job.matrices / job.groups_at_once * job.row_blocks * job.column_blocks;
  pm_cpu_run_tasks(executor, threads, tasks, pm_cpu_product_task, &job);
}

/* All but the column axis and those that choose a matrix. So a batch that shares its weights is just more rows. */
static pm_cpu_axes find_row_axes(const pm_cpu_axes *matrix_axes, int rank, int column_axis) {
  pm_cpu_axes rows = {0};
  for (int axis = 0, next = 0; axis < rank; axis++) {
    if (next < matrix_axes->count && matrix_axes->at[next] == axis)
      next++;
    else if (axis != column_axis)
      rows.at[rows.count++] = axis;
  }
  return rows;
}

static void compile_epilogues(pm_cpu_compiler *compiler, const pm_kernel *kernel, pm_cpu_product *product,
                              const pm_cpu_axes *rows, int column_axis) {
  const pm_cpu_axes *matrix_axes = &product->parts[0].weights.matrix_axes;
  for (int part = 0; part < product->part_count; part++) {
    pm_cpu_tiling tiling = {.pool = compiler->indices, .domain = kernel->parts.items[part].domain};
    for (int i = 0; i < matrix_axes->count; i++) pm_cpu_tiling_add(&tiling, PM_CPU_OUTER, matrix_axes->at[i]);
    for (int i = 0; i < rows->count; i++) pm_cpu_tiling_add(&tiling, PM_CPU_ROWS, rows->at[i]);
    pm_cpu_tiling_add(&tiling, PM_CPU_COLUMNS, column_axis);
    product->parts[part].epilogue = pm_cpu_epilogue_compile(compiler, &tiling, &kernel->parts.items[part]);
    product->rows = pm_cpu_axes_extent(&tiling, rows);
  }
}

const pm_cpu_step *pm_cpu_compile_product(pm_cpu_compiler *compiler, const pm_kernel *kernel) {
  pm_cpu_product *product = PM_NEW(compiler->arena, pm_cpu_product);
  *product = (pm_cpu_product){.step.run = run_product, .isa = compiler->isa, .groups = 1};
  product->fewest_tasks = pm_thread_pool_fewest_tasks(compiler->pool);
  product->part_count = kernel->parts.count;
  product->parts = PM_NEW_ARRAY(compiler->arena, pm_cpu_product_part, kernel->parts.count);
  bool fits = pm_cpu_operand_strides(&kernel->operands[0], &product->input);
  PM_ASSERT(fits);
  int column_axis = product->input.shape.rank - 1;
  if (kernel->kind == PM_KERNEL_CONV) {
    const pm_tuple *weights = &kernel->parts.items[0].weights.shape;
    int64_t groups = kernel->anchor->as.conv.groups;
    product->depthwise = groups > 1 && pm_index_is(weights->at[0], groups) && pm_index_is(weights->at[1], 1);
    product->groups = product->depthwise ? 1 : groups;
    column_axis = 1;
  }
  for (int i = 0; i < product->part_count; i++)
    product->parts[i].weights = pm_cpu_weights_compile(compiler, kernel, i, product->groups);

  bool is_matmul = kernel->kind == PM_KERNEL_MATMUL, int8_rows = is_matmul && kernel->anchor->as.matmul.int8_rows;
  product->on_strips = is_matmul && product->parts[0].weights.codes.strips;
  product->rounds_rows = int8_rows && product->on_strips;
  compiler->unrounded_products += int8_rows && !product->on_strips;

  pm_cpu_axes rows = find_row_axes(&product->parts[0].weights.matrix_axes, product->input.shape.rank, column_axis);
  product->windows = pm_cpu_windows_compile(compiler, kernel, &product->input, &rows);
  int64_t fitting_rows = TABLE_BYTES / pm_max(1, pm_cpu_windows_row_bytes(&product->windows));
  product->most_block_rows = pm_min(pm_max(fitting_rows, PM_CPU_TILE_ROWS), PM_CPU_BLOCK_ROWS);
  compile_epilogues(compiler, kernel, product, &rows, column_axis);
  return &product->step;
}
