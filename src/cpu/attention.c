/* Attention in blocks, with a running softmax. A task takes one panel of queries and works on transposed scores,
 * [key][query]. That way keys and values are the left operands of both products and are read in place, only the queries
 * are packed, and the softmax never combines the lanes of a vector. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "cpu/program.h"

/* A block of scores fits the first-level cache. */
#define BLOCK_KEYS 72

enum { QUERIES, KEYS, VALUES, MASK };

/* A stack of matrices, which may lie unevenly, as they do where several heads share their keys. */
typedef struct matrices {
  pm_cpu_strided each;   /* the elements of one, from its start */
  const pm_index *start; /* in terms of the batch coordinates */
} matrices;

typedef struct attention {
  pm_cpu_step step;
  const pm_cpu_isa *isa;
  pm_attention_attributes attributes;
  matrices operands[MASK];
  const pm_index *batches;
  const pm_cpu_program *mask, *epilogue;
  bool mask_is_bool;
} attention;

typedef struct attention_job {
  const attention *attention;
  int64_t lengths[MASK], widths[MASK], row_strides[MASK]; /* of each operand's last two axes */
  int64_t query_vectors, query_blocks;
} attention_job;

typedef struct task {
  const attention_job *job;
  pm_cpu_worker *worker;
  int64_t batch, first_query, queries;
  const float *operands[MASK];
  float *packed_queries; /* [depth][width] */
  pm_cpu_softmax_step softmax;
} task;

/* The queries, the outputs both ways round, the scores, the maxima and the sums. */
static int64_t scratch_floats(const attention_job *job) {
  return (job->widths[QUERIES] + 2 * job->widths[VALUES] + BLOCK_KEYS + 2) * PM_CPU_MAX_PANEL;
}

static void start_task(task *t) {
  const attention_job *job = t->job;
  int64_t width = pm_round_up(t->queries, job->attention->isa->lanes), depth = job->widths[QUERIES];
  pm_cpu_softmax_step *softmax = &t->softmax;
  *softmax = (pm_cpu_softmax_step){.width = width, .output_rows = job->widths[VALUES], .maxima = t->worker->scratch};
  softmax->sums = softmax->maxima + width;
  softmax->outputs = softmax->sums + width;
  t->packed_queries = softmax->outputs + softmax->output_rows * width;
  softmax->scores = t->packed_queries + depth * width;

  memset(softmax->sums, 0, (size_t)(softmax->scores - softmax->sums) * sizeof(float));
  for (int64_t i = 0; i < width; i++) softmax->maxima[i] = -INFINITY;
  float scale = (float)job->attention->attributes.scale;
  for (int64_t query = 0; query < t->queries; query++) {
    const float *source = t->operands[QUERIES] + (t->first_query + query) * job->row_strides[QUERIES];
    for (int64_t i = 0; i < depth; i++) t->packed_queries[i * width + query] = source[i] * scale;
  }
}

static void multiply(const task *t, pm_cpu_tile_product p, const float *input, int64_t rows, int64_t row_stride) {
  p.columns = (int)t->softmax.width;
  p.result_stride = p.addend_strides[0] = t->softmax.width;
  p.upcoming = (uintptr_t)p.weights;
  pm_cpu_multiply_rows(t->job->attention->isa, p, input, rows, row_stride);
}

static void apply_mask(const task *t, int64_t first_key) {
  const attention *a = t->job->attention;
  float hidden = -INFINITY;
  pm_cpu_tile tile = {.start = {t->batch, first_key, t->first_query}, .columns = t->queries};
  for (int64_t key = 0; key < t->softmax.keys; key += tile.rows) {
    tile.start[PM_CPU_ROWS] = first_key + key;
    tile.rows = pm_min(t->softmax.keys - key, PM_CPU_TILE_ELEMENTS / t->queries);
    pm_cpu_view scores = {t->softmax.scores + key * t->softmax.width, t->softmax.width, 1};
    pm_cpu_operation operation = {.rows = tile.rows,
                                  .columns = tile.columns,
                                  .result = scores,
                                  .args = {pm_cpu_program_run(a->mask, t->worker, &tile), scores, {&hidden}}};
    a->isa->loops[a->mask_is_bool ? PM_OP_SELECT : PM_OP_ADD](&operation);
  }
}

static void hide_later_keys(const task *t, int64_t first_key) {
  for (int64_t key = 0; key < t->softmax.keys; key++) {
    int64_t earlier_queries = pm_min(first_key + key - t->first_query, t->queries);
    for (int64_t i = 0; i < earlier_queries; i++) t->softmax.scores[key * t->softmax.width + i] = -INFINITY;
  }
}

static void attend_to_block(const task *t, int64_t first_key) {
  const attention_job *job = t->job;
  const pm_cpu_softmax_step *softmax = &t->softmax;
  pm_cpu_tile_product scores = {
      .length = job->widths[KEYS], .step = 1, .weights = t->packed_queries, .result = softmax->scores};
  multiply(t, scores, t->operands[KEYS] + first_key * job->row_strides[KEYS], softmax->keys, job->row_strides[KEYS]);
  if (job->attention->mask) apply_mask(t, first_key);
  if (job->attention->attributes.causal) hide_later_keys(t, first_key);
  job->attention->isa->softmax_step(softmax);
  pm_cpu_tile_product outputs = {.length = softmax->keys,
                                 .step = job->row_strides[VALUES],
                                 .weights = softmax->scores,
                                 .addends = {softmax->outputs},
                                 .result = softmax->outputs};
  multiply(t, outputs, t->operands[VALUES] + first_key * job->row_strides[VALUES], softmax->output_rows, 1);
}

static void finish_task(const task *t) {
  const attention *a = t->job->attention;
  const pm_cpu_softmax_step *softmax = &t->softmax;
  int64_t columns = softmax->output_rows;
  float *result = softmax->scores + BLOCK_KEYS * softmax->width;
  /* With no keys at all, even a plain softmax leaves an empty sum. */
  float hidden_scale = a->attributes.hidden_rows_nan && t->job->lengths[KEYS] ? NAN : 0;
  for (int64_t query = 0; query < t->queries; query++) {
    float scale = softmax->sums[query] == 0 ? hidden_scale : 1 / softmax->sums[query];
    for (int64_t i = 0; i < columns; i++)
      result[query * columns + i] = softmax->outputs[i * softmax->width + query] * scale;
  }
  pm_cpu_tile block = {{t->batch, t->first_query, 0}, t->queries, columns, {result, columns, 1}};
  pm_cpu_program_run_all(a->epilogue, t->worker, &block);
}

static const float *find_matrix(const matrices *stack, int64_t batch, const pm_cpu_worker *worker) {
  int64_t coords[PM_MAX_AXES] = {0};
  for (int axis = stack->each.shape.rank - 3; axis >= 0; axis--) {
    int64_t extent = pm_cpu_size(stack->each.shape.at[axis], worker->symbols);
    coords[axis] = batch % extent;
    batch /= extent;
  }
  const float *elements = (const float *)worker->values[stack->each.value->id];
  return elements + pm_index_evaluate(stack->start, worker->symbols, coords);
}

static void run_task(const void *argument, int64_t number, pm_cpu_worker *worker) {
  const attention_job *job = argument;
  const attention *a = job->attention;
  task t = {.job = job, .worker = worker, .batch = number / job->query_blocks};
  int64_t block = number % job->query_blocks;
  t.first_query = pm_cpu_share_start(job->query_vectors, job->query_blocks, block) * a->isa->lanes;
  int64_t end_query = pm_cpu_share_start(job->query_vectors, job->query_blocks, block + 1) * a->isa->lanes;
  t.queries = pm_min(end_query, job->lengths[QUERIES]) - t.first_query;
  for (int i = 0; i < MASK; i++) t.operands[i] = find_matrix(&a->operands[i], t.batch, worker);
  start_task(&t);
  int64_t keys = a->attributes.causal ? pm_min(job->lengths[KEYS], t.first_query + t.queries) : job->lengths[KEYS];
  for (int64_t key = 0; key < keys; key += BLOCK_KEYS) {
    t.softmax.keys = pm_min(keys - key, BLOCK_KEYS);
    attend_to_block(&t, key);
  }
  finish_task(&t);
}

/* Narrower panels are less efficient, but may fill the threads better. */
static int64_t count_query_blocks(const attention_job *job, int64_t batches, int threads) {
  int64_t best_blocks = 0, best_time = INT64_MAX;
  for (int64_t vectors = job->attention->isa->panel / job->attention->isa->lanes; vectors > 0; vectors--) {
    int64_t blocks = pm_ceil_div(job->query_vectors, vectors);
    int64_t time = pm_ceil_div(blocks * batches, threads) * (2 * pm_ceil_div(job->query_vectors, blocks) + 1);
    if (time >= best_time) continue;
    best_time = time;
    best_blocks = blocks;
  }
  return best_blocks;
}

static void run_attention(const pm_cpu_step *step, pm_cpu_executor *executor, const int64_t *symbols) {
  const attention *a = (const attention *)step;
  attention_job job = {.attention = a};
  for (int i = 0; i < MASK; i++) {
    const pm_cpu_strided *operand = &a->operands[i].each;
    job.lengths[i] = pm_cpu_size(operand->shape.at[operand->shape.rank - 2], symbols);
    job.widths[i] = pm_cpu_size(operand->shape.at[operand->shape.rank - 1], symbols);
    job.row_strides[i] = pm_cpu_size(operand->strides.at[operand->shape.rank - 2], symbols);
  }
  pm_cpu_reserve(executor, scratch_floats(&job) * (int64_t)sizeof(float), 0);
  int64_t batches = pm_cpu_size(a->batches, symbols);
  if (!batches || !job.lengths[QUERIES] || !job.widths[VALUES]) return;
  job.query_vectors = pm_ceil_div(job.lengths[QUERIES], a->isa->lanes);
  double vectors = (double)batches * (double)job.query_vectors * (double)job.lengths[KEYS];
  int threads = pm_cpu_threads_for(executor, vectors * (double)(job.widths[KEYS] + job.widths[VALUES]));
  job.query_blocks = count_query_blocks(&job, batches, threads);
  pm_cpu_run_tasks(executor, threads, batches * job.query_blocks, run_task, &job);
}

static pm_cpu_tiling tile_matrices(const pm_cpu_compiler *compiler, const pm_tuple *shape, bool transposed) {
  pm_cpu_tiling tiling = {.pool = compiler->indices, .domain = *shape};
  for (int axis = 0; axis < shape->rank - 2; axis++) pm_cpu_tiling_add(&tiling, PM_CPU_OUTER, axis);
  pm_cpu_tiling_add(&tiling, transposed ? PM_CPU_COLUMNS : PM_CPU_ROWS, shape->rank - 2);
  pm_cpu_tiling_add(&tiling, transposed ? PM_CPU_ROWS : PM_CPU_COLUMNS, shape->rank - 1);
  return tiling;
}

static bool find_matrices(const pm_operand *operand, matrices *out_stack) {
  const pm_index *offset = pm_operand_offset(operand);
  if (!offset || operand->expr->value->representation.dtype != PM_FLOAT32) return false;
  pm_tuple corner = {.rank = operand->shape.rank};
  corner.at[corner.rank - 2] = corner.at[corner.rank - 1] = pm_index_constant(offset->pool, 0);
  out_stack->start = pm_index_substitute(offset, &corner);
  if (!pm_cpu_find_strides(pm_index_sub(offset, out_stack->start), &operand->shape, &out_stack->each)) return false;
  out_stack->each.value = operand->expr->value;
  int last = corner.rank - 1;
  return pm_index_is(out_stack->each.strides.at[last], 1) || pm_index_is(operand->shape.at[last], 1);
}

bool pm_cpu_attention_reads(const pm_kernel *kernel, const pm_operand *operand) {
  /* The mask is evaluated tile by tile. */
  return operand == &kernel->operands[MASK] || find_matrices(operand, &(matrices){0});
}

const pm_cpu_step *pm_cpu_compile_attention(pm_cpu_compiler *compiler, const pm_kernel *kernel) {
  attention *a = PM_NEW(compiler->arena, attention);
  *a = (attention){.step.run = run_attention, .isa = compiler->isa, .attributes = kernel->anchor->as.attention};
  for (int i = 0; i < MASK; i++) {
    bool fits = find_matrices(&kernel->operands[i], &a->operands[i]);
    PM_ASSERT(fits);
  }
  const pm_part *part = &kernel->parts.items[0];
  pm_cpu_tiling tiling = tile_matrices(compiler, &part->domain, false);
  a->batches = pm_cpu_axes_extent(&tiling, &tiling.groups[PM_CPU_OUTER]);
  a->epilogue = pm_cpu_program_compile(
      compiler, &(pm_cpu_goals){.tiling = &tiling, .stores = part->stores.items, .store_count = part->stores.count});
  if (kernel->operand_count > MASK) {
    const pm_operand *mask = &kernel->operands[MASK];
    tiling = tile_matrices(compiler, &mask->shape, true);
    a->mask = pm_cpu_program_compile(compiler, &(pm_cpu_goals){.tiling = &tiling, .result = mask->expr});
    a->mask_is_bool = mask->dtype == PM_BOOL;
  }
  return &a->step;
}
