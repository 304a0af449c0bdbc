/* Products that compute on strips of quantized weights as they are packed: in integers if the rows are to be rounded,
 * and else in floats. A task takes a block of rows through a few strips, each from end to end. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/clock.h"
#include "cpu/product.h"

/* With more rows of floats than this, it is cheaper to widen the weights a block at a time. */
#define FEW_FLOAT_ROWS 6
/* With more rounded rows than this, it is cheaper to unpack a strip's nibbles once. */
#define FEW_ROUNDED_ROWS 18
/* A task's rounded rows stay in the second-level cache. */
#define BLOCK_ROW_BYTES (384L << 10)
#define SUM_FLOATS ((int64_t)PM_CPU_BLOCK_ROWS * PM_CPU_BLOCK_COLUMNS)
#define WEIGHTS_FETCHED_PER_CYCLE 8.0

typedef struct strip_job {
  const pm_cpu_product *product;
  const pm_cpu_strip_layout *layout; /* the parts' groups are alike */
  int64_t rows, row_blocks, column_blocks, block_columns;
  uint8_t *rounded;
  int64_t rounded_stride;
  pm_cpu_rounding *roundings;
  pm_cpu_streaming streaming;
} strip_job;

static const float *find_row(const pm_cpu_product *product, const pm_cpu_worker *worker, int64_t row,
                             int64_t *out_stride) {
  const pm_cpu_strided *input = &product->input;
  *out_stride = pm_cpu_size(input->strides.at[0], worker->symbols);
  return (const float *)worker->values[input->value->id] + pm_cpu_size(input->base, worker->symbols) +
         row * *out_stride;
}

/* ---- Rounding the rows ---- */

static void round_row(const strip_job *job, const float *row, int64_t number) {
  const pm_cpu_isa *isa = job->product->isa;
  const pm_cpu_strip_layout *layout = job->layout;
  int64_t depth = layout->groups * layout->group, run = layout->group == layout->padded_group ? depth : layout->group;
  uint8_t *rounded = job->rounded + number * job->rounded_stride;
  pm_cpu_range range = isa->find_range(row, depth);
  if (!range.finite || run < depth || depth % PM_CPU_CODE_STEP) memset(rounded, 0, (size_t)job->rounded_stride);
  job->roundings[number] = (pm_cpu_rounding){.scale = NAN};
  if (!range.finite) return;
  pm_row_quantization steps = pm_quantize_range(range.lowest, range.highest);
  float zero = (float)(steps.zero - INT8_MIN);
  job->roundings[number] = (pm_cpu_rounding){steps.scale, zero - (float)isa->row_bias};
  for (int64_t k = 0; k < depth; k += run, rounded += layout->padded_group)
    isa->round_row(rounded, row + k, run, steps.inverse_scale, zero);
}

static void round_tile(const void *argument, int64_t tile, pm_cpu_worker *worker) {
  const strip_job *job = argument;
  for (int64_t row = tile * PM_CPU_TILE_ROWS, stride; row < pm_min(job->rows, (tile + 1) * PM_CPU_TILE_ROWS); row++)
    round_row(job, find_row(job->product, worker, row, &stride), row);
}

/* ---- Multiplying ---- */

typedef struct task {
  const strip_job *job;
  const pm_cpu_product_part *part;
  pm_cpu_worker *worker;
  pm_cpu_tile block; /* its anchor is where sums wait for the epilogue's program */
} task;

static pm_cpu_strip_layout unpacked_layout(pm_cpu_strip_layout layout) {
  layout.code_bytes *= 8 / layout.bits;
  layout.bits = 8;
  return layout;
}

/* Runs all the rows, in tiles of nearly equal height. `kernels` are by height. */
static void multiply_rows(const task *t, pm_cpu_strip_product *p, const pm_cpu_multiply_strip *kernels, int tallest) {
  int64_t element_bytes = p->roundings ? 1 : (int64_t)sizeof(float);
  for (int64_t left = t->block.rows, tiles = pm_ceil_div(left, tallest); tiles > 0; tiles--, left -= p->tile.rows) {
    p->tile.rows = (int)(tiles == 1 ? left : pm_ceil_div(left, tiles));
    kernels[p->tile.rows - 1](p);
    if (tiles == 1) return;
    p->input = (const char *)p->input + p->tile.rows * p->input_stride * element_bytes;
    if (p->roundings) p->roundings += p->tile.rows;
    pm_cpu_next_tile(&p->tile);
    uintptr_t unfetched = p->tile.upcoming + (uintptr_t)p->layout->groups * PM_CPU_CACHE_LINE;
    if (unfetched < p->upcoming_end) p->tile.upcoming = unfetched;
  }
}

static void multiply_rounded(const task *t, pm_cpu_strip_product *p) {
  const pm_cpu_integer_kernels *integers = t->job->product->isa->integers;
  if (p->layout->bits == 8 || t->block.rows <= FEW_ROUNDED_ROWS) {
    multiply_rows(t, p, p->layout->bits == 8 ? integers->on_bytes : integers->on_nibbles, integers->tallest);
    return;
  }
  uint8_t *unpacked = (uint8_t *)((float *)t->worker->scratch + SUM_FLOATS);
  integers->unpack_nibbles(unpacked, p->tile.weights, p->layout);
  pm_cpu_strip_layout layout = unpacked_layout(*p->layout);
  pm_cpu_strip_product on_bytes = *p;
  on_bytes.layout = &layout;
  on_bytes.tile.weights = unpacked;
  multiply_rows(t, &on_bytes, integers->on_unpacked, integers->tallest);
}

/* `number` counts the task's strips. */
static void describe_strip(const task *t, int64_t number, pm_cpu_strip_product *p) {
  const strip_job *job = t->job;
  const pm_cpu_codes *codes = &t->part->weights.codes;
  const int64_t *start = t->block.start;
  int64_t width = pm_cpu_strip_columns(job->product->isa),
          bytes = pm_cpu_strip_bytes(job->product->isa, &codes->layout);
  int64_t column = number * width;
  const uint8_t *strip = codes->strips + (start[PM_CPU_COLUMNS] / width + number) * bytes;
  *p = (pm_cpu_strip_product){.tile = {.columns = (int)pm_min(t->block.columns - column, width),
                                       .weights = strip,
                                       .upcoming = (uintptr_t)(strip + bytes),
                                       .result = (float *)t->block.anchor.data + column,
                                       .result_stride = t->block.anchor.row_stride},
                              .layout = &codes->layout,
                              .upcoming_end = (uintptr_t)strip + 2 * (uintptr_t)bytes,
                              .fetch_ahead = job->streaming.fetch_ahead};
  pm_cpu_epilogue_attach(&t->part->epilogue, t->worker,
                         (int64_t[]){0, start[PM_CPU_ROWS], start[PM_CPU_COLUMNS] + column}, &p->tile);
  if (!job->rounded) {
    p->input = find_row(job->product, t->worker, start[PM_CPU_ROWS], &p->input_stride);
    return;
  }
  p->input = job->rounded + start[PM_CPU_ROWS] * job->rounded_stride;
  p->input_stride = job->rounded_stride;
  p->roundings = job->roundings + start[PM_CPU_ROWS];
}

static void multiply_strip(const task *t, int64_t number) {
  const pm_cpu_isa *isa = t->job->product->isa;
  pm_cpu_strip_product p;
  describe_strip(t, number, &p);
  if (t->job->rounded)
    multiply_rounded(t, &p);
  else
    multiply_rows(t, &p, p.layout->bits == 4 ? isa->on_nibbles : isa->on_bytes, PM_CPU_FLOAT_STRIP_ROWS);
}

static bool takes_streams(const strip_job *job) { return job->rounded && job->streaming.several_streams; }

/* Each stream is `length` neighbouring strips. */
static void multiply_streams(const task *t, int64_t length) {
  const pm_cpu_integer_kernels *integers = t->job->product->isa->integers;
  pm_cpu_strip_product p[PM_CPU_STREAMS];
  for (int64_t i = 0; i < length; i++) {
    for (int s = 0; s < PM_CPU_STREAMS; s++) {
      describe_strip(t, s * length + i, &p[s]);
      p[s].tile.rows = 1;
    }
    (p->layout->bits == 8 ? integers->on_byte_streams : integers->on_nibble_streams)(p);
  }
}

static void run_task(const void *argument, int64_t number, pm_cpu_worker *worker) {
  const strip_job *job = argument;
  const pm_cpu_isa *isa = job->product->isa;
  task t = {.job = job, .part = job->product->parts, .worker = worker};
  int64_t row_block = number / job->column_blocks, column = number % job->column_blocks * job->block_columns;
  for (; column >= t.part->weights.columns->constant; t.part++)
    column -= pm_round_up(t.part->weights.columns->constant, job->block_columns);
  int64_t row = pm_cpu_share_start(job->rows, job->row_blocks, row_block);
  t.block = (pm_cpu_tile){.start = {0, row, column},
                          .rows = pm_cpu_share_start(job->rows, job->row_blocks, row_block + 1) - row,
                          .columns = pm_min(job->block_columns, t.part->weights.columns->constant - column)};
  t.block.anchor = (pm_cpu_view){worker->scratch, t.block.columns, 1};

  int64_t strips = pm_ceil_div(t.block.columns, pm_cpu_strip_columns(isa));
  int64_t stream_length = takes_streams(job) ? strips / PM_CPU_STREAMS : 0;
  multiply_streams(&t, stream_length);
  for (int64_t i = stream_length * PM_CPU_STREAMS; i < strips; i++) multiply_strip(&t, i);
  if (t.part->epilogue.program) pm_cpu_program_run_all(t.part->epilogue.program, worker, &t.block);
}

/* ---- Cutting up a call ---- */

static void choose_blocks(strip_job *job, int64_t columns, int threads) {
  const pm_cpu_product *product = job->product;
  int64_t fitting_rows = pm_max(PM_CPU_TILE_ROWS, BLOCK_ROW_BYTES / job->rounded_stride);
  job->row_blocks = pm_ceil_div(job->rows, pm_min(fitting_rows, PM_CPU_BLOCK_ROWS));
  int64_t width = pm_cpu_strip_columns(product->isa), tasks = (int64_t)threads * PM_CPU_TASKS_PER_THREAD;
  int64_t strips = pm_max(1, columns / width * job->row_blocks / tasks);
  if (takes_streams(job)) strips = pm_max(strips, pm_min(PM_CPU_STREAMS, columns / width / threads));
  /* A power of two tends to divide the parts evenly. */
  for (job->block_columns = PM_CPU_BLOCK_COLUMNS; job->block_columns > strips * width;) job->block_columns /= 2;
  for (int i = 0; i < product->part_count; i++)
    job->column_blocks += pm_ceil_div(product->parts[i].weights.columns->constant, job->block_columns);
}

/* Returns the number of columns. */
static int64_t reserve(strip_job *job, pm_cpu_executor *executor) {
  const pm_cpu_product *product = job->product;
  int64_t columns = 0, unpacked_bytes = 0;
  for (int i = 0; i < product->part_count; i++) {
    pm_cpu_strip_layout unpacked = unpacked_layout(product->parts[i].weights.codes.layout);
    unpacked_bytes = pm_max(unpacked_bytes, pm_cpu_strip_bytes(product->isa, &unpacked));
    columns += product->parts[i].weights.columns->constant;
  }
  /* An odd number of cache lines spreads a tile's rows over the cache's sets. */
  job->rounded_stride =
      (pm_ceil_div(job->layout->groups * job->layout->padded_group, PM_CPU_CACHE_LINE) | 1) * PM_CPU_CACHE_LINE;
  int64_t row_bytes = product->rounds_rows ? job->rounded_stride + (int64_t)sizeof *job->roundings : 0;
  uint8_t *shared = pm_cpu_reserve(executor, SUM_FLOATS * 4 + unpacked_bytes, pm_checked_mul(job->rows, row_bytes));
  if (!product->rounds_rows) return columns;
  job->rounded = shared;
  job->roundings = (pm_cpu_rounding *)(void *)(shared + job->rows * job->rounded_stride);
  return columns;
}

bool pm_cpu_run_on_strips(const pm_cpu_product *product, pm_cpu_executor *executor, int64_t rows) {
  strip_job job = {.product = product, .layout = &product->parts[0].weights.codes.layout, .rows = rows};
  int64_t columns = reserve(&job, executor);
  pm_cpu_streaming_trial *trial = pm_cpu_streaming_of(executor);
  trial->had_more_rows |= rows > 1;
  if (!product->rounds_rows && (rows > FEW_FLOAT_ROWS || job.layout->group != job.layout->padded_group)) return false;
  double depth = (double)(job.layout->groups * job.layout->group);
  double vectors = (double)rows * depth / product->isa->lanes;
  if (product->rounds_rows)
    pm_cpu_run_tasks(executor, pm_cpu_threads_for(executor, 8 * vectors), pm_ceil_div(rows, PM_CPU_TILE_ROWS),
                     round_tile, &job);
  int threads = pm_cpu_threads_for(executor, (double)columns * (depth / WEIGHTS_FETCHED_PER_CYCLE + vectors / 4));
  job.streaming = rows == 1 ? pm_cpu_streaming_now(trial) : (pm_cpu_streaming){.fetch_ahead = PM_CPU_STREAM_AHEAD};
  choose_blocks(&job, columns, threads);
  int64_t start = pm_nanoseconds_now();
  pm_cpu_run_tasks(executor, threads, job.row_blocks * job.column_blocks, run_task, &job);
  trial->nanoseconds += pm_nanoseconds_now() - start;
  return true;
}
