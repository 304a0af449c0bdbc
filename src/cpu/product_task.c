/* One task of a product. It goes through the summed axis in blocks, and through each block panel by panel, so that one
 * block of weights serves all the task's rows while the next is being fetched. If one block is the whole depth, each
 * tile of rows goes across several panels, and so meets its results in the order of memory. */
#include "base/checked.h"
#include "cpu/product.h"

/* With more tiles than this to a block of halves, it is cheaper to widen the block once. */
#define FEW_TILES 4
/* The most in a block: the bytes of a panel of floats, or the depth of weights that are widened. */
#define BLOCK_BYTES (96L << 10)
#define WIDENED_DEPTH 384
/* Weights of this size stay in the second-level cache beside the rows that pass through it. */
#define FEW_WEIGHT_BYTES (256L << 10)

typedef struct scratch {
  float sums[PM_CPU_BLOCK_ROWS * PM_CPU_BLOCK_COLUMNS];
  float widened[WIDENED_DEPTH * PM_CPU_MAX_PANEL];
  const float *table[];
} scratch;

typedef struct task {
  const pm_cpu_product_job *job;
  const pm_cpu_product_part *part;
  pm_cpu_worker *worker;
  scratch *scratch;
  int64_t start[PM_CPU_GROUPS]; /* in the domain, of the matrix's first column */
  int64_t rows, first_column, end_column;
  const char *weights;   /* the matrix */
  int64_t first_channel; /* of its group, from where the table points */
  int64_t matrix_bytes, weight_bytes, depth, block_depth;
  int64_t columns_at_once; /* whole panels */
} task;

/* Whole segments, or a piece of one. */
typedef struct depth_block {
  int64_t segment, segments, first, length;
} depth_block;

int64_t pm_cpu_product_scratch_bytes(const pm_cpu_product *product) {
  return (int64_t)sizeof(scratch) + product->most_block_rows * pm_cpu_windows_row_bytes(&product->windows);
}

/* The size of equal pieces of `total` that are at most `most`. */
static int64_t even_piece(int64_t total, int64_t most) {
  return total <= most ? total : pm_ceil_div(total, pm_max(2, pm_ceil_div(total, most)));
}

static depth_block block_at(const task *t, int64_t segment, int64_t first) {
  int64_t segments = t->job->product->windows.segments - segment, length = t->job->length;
  if (length > t->block_depth)
    return (depth_block){segment, pm_min(segments, 1), first, even_piece(length - first, t->block_depth)};
  return (depth_block){segment, even_piece(segments, t->block_depth / pm_max(length, 1)), 0, length};
}

/* It has no segments past the last. */
static depth_block next_block(const task *t, const depth_block *block) {
  int64_t first = block->first + block->length;
  return first < t->job->length ? block_at(t, block->segment, first) : block_at(t, block->segment + block->segments, 0);
}

static int64_t panel_columns(const task *t, int64_t column) {
  return pm_min(t->end_column - column, t->columns_at_once);
}

static int64_t padded(const task *t, int64_t columns) {
  int64_t lanes = t->job->product->isa->lanes;
  return (columns + lanes - 1) & -lanes;
}

static const char *find_weights(const task *t, const depth_block *block, int64_t column) {
  int64_t k = block->segment * t->job->length + block->first;
  const pm_cpu_isa *isa = t->job->product->isa;
  const pm_cpu_codes *codes = &t->part->weights.codes;
  if (codes->strips) return t->weights + column / pm_cpu_strip_columns(isa) * pm_cpu_strip_bytes(isa, &codes->layout);
  return t->weights + (column * t->depth + k * padded(t, panel_columns(t, column))) * t->weight_bytes;
}

/* Here the product's weights are the start of its first strip. */
static void widen_codes(const task *t, const depth_block *block, pm_cpu_tile_product *p) {
  const pm_cpu_isa *isa = t->job->product->isa;
  pm_cpu_widening widening = {.layout = &t->part->weights.codes.layout,
                              .strip = p->weights,
                              .first = block->segment * t->job->length + block->first,
                              .count = block->segments * block->length,
                              .result_stride = padded(t, p->columns)};
  for (int64_t column = 0; column < p->columns; column += pm_cpu_strip_columns(isa)) {
    widening.vectors = pm_min(PM_CPU_STRIP_VECTORS, (widening.result_stride - column) / isa->lanes);
    widening.result = t->scratch->widened + column;
    isa->widen_codes(&widening);
    widening.strip += pm_cpu_strip_bytes(isa, widening.layout);
  }
  p->weights = t->scratch->widened;
}

static pm_cpu_multiply choose_multiply(const task *t, pm_cpu_tile_product *p) {
  const pm_cpu_isa *isa = t->job->product->isa;
  bool depthwise = t->job->product->depthwise;
  pm_cpu_multiply on_floats = depthwise ? isa->multiply_depthwise : isa->multiply;
  if (!t->part->weights.halves) return on_floats;
  if (!depthwise && t->rows <= (int64_t)FEW_TILES * PM_CPU_TILE_ROWS) return isa->multiply_halves;
  isa->widen_halves(t->scratch->widened, p->weights, p->segments * p->length * padded(t, p->columns));
  p->weights = t->scratch->widened;
  return on_floats;
}

/* Runs all the rows, tile by tile. `program` may be NULL. */
static void multiply_rows(const task *t, pm_cpu_tile_product *p, const pm_cpu_program *program, pm_cpu_tile *pending) {
  pm_cpu_multiply multiply = choose_multiply(t, p);
  int64_t panel = t->job->product->isa->panel, panels = pm_ceil_div(p->columns, panel);
  /* Where the next task has the same weights, it is the next two tiles' rows that are worth fetching. */
  bool fetches_rows = p->columns == t->end_column - t->first_column && !t->job->rows_first;
  p->upcoming_step = fetches_rows ? pm_ceil_div(2L * PM_CPU_TILE_ROWS * (int64_t)sizeof(float), panels)
                                  : pm_cpu_fetch_step(panel * t->weight_bytes, t->rows);
  for (int64_t left = t->rows; left > 0; left -= p->rows) {
    p->rows = pm_cpu_tile_height(left);
    if (fetches_rows && left > p->rows)
      p->upcoming = (uintptr_t)(p->inputs[(p->segments - 1) * p->segment_stride + p->rows] + p->first);
    multiply(p);
    p->inputs += p->rows;
    p->upcoming += (uintptr_t)(panels * p->segments * p->length * p->upcoming_step);
    pm_cpu_next_tile(p);
    if (!program) continue;
    pending->rows += p->rows;
    if (left > p->rows && (pending->rows + PM_CPU_TILE_ROWS) * p->columns <= PM_CPU_TILE_ELEMENTS) continue;
    pm_cpu_program_run(program, t->worker, pending);
    pending->start[PM_CPU_ROWS] += pending->rows;
    pending->rows = 0;
    p->result = pending->anchor.data; /* earlier sums of these rows are no longer needed */
  }
}

static void multiply_panel(const task *t, const depth_block *block, const depth_block *next, int64_t column) {
  int64_t columns = panel_columns(t, column), width = padded(t, columns);
  bool first = !block->segment && !block->first, last = !next->segments;
  float *sums = t->scratch->sums + (first && last ? 0 : (column - t->first_column) * t->rows);
  const char *upcoming = find_weights(t, &(depth_block){0}, column + columns);
  if (column + columns < t->end_column)
    upcoming = find_weights(t, block, column + columns);
  else if (!last)
    upcoming = find_weights(t, next, t->first_column);
  const pm_cpu_windows *windows = &t->job->product->windows;
  pm_cpu_tile_product p = {
      .columns = (int)columns,
      .inputs = t->scratch->table + block->segment * t->rows,
      .segments = block->segments,
      .segment_stride = t->rows,
      .first = t->job->product->depthwise ? column : t->first_channel + block->first,
      .length = block->length,
      .step = 1,
      .fresh_segments = windows->fresh_segments,
      .fresh_distance = PM_CPU_TILE_ROWS * pm_cpu_windows_row_distance(windows, t->worker->symbols),
      .weights = find_weights(t, block, column),
      .upcoming = (uintptr_t)upcoming,
      .addends = {first ? NULL : sums},
      .addend_strides = {width},
      .result = sums,
      .result_stride = width};
  pm_cpu_tile tile = {.start = {t->start[PM_CPU_OUTER], t->start[PM_CPU_ROWS], t->start[PM_CPU_COLUMNS] + column},
                      .columns = columns,
                      .anchor = {sums, width, 1}};
  if (t->part->weights.codes.strips) widen_codes(t, block, &p);
  const pm_cpu_epilogue *epilogue = &t->part->epilogue;
  if (last) pm_cpu_epilogue_attach(epilogue, t->worker, tile.start, &p);
  multiply_rows(t, &p, last ? epilogue->program : NULL, &tile);
}

/* Sets the part and its columns, and returns how many columns the part has. */
static int64_t find_columns(task *t, int64_t column_block) {
  const pm_cpu_product *product = t->job->product;
  int64_t width = t->job->block_panels * product->isa->panel;
  for (t->part = product->parts;; t->part++) {
    int64_t columns = pm_cpu_size(t->part->weights.columns, t->worker->symbols);
    t->first_column = column_block * width;
    t->end_column = pm_min(columns, t->first_column + width);
    if (t->first_column < columns) return columns;
    column_block -= pm_ceil_div(columns, width);
  }
}

/* Sets the rows, the columns and the weights, and returns the input of the task's matrix. */
static const float *find_task(task *t, int64_t number) {
  const pm_cpu_product_job *job = t->job;
  const pm_cpu_product *product = job->product;
  const int64_t *symbols = t->worker->symbols;
  int64_t blocks = job->row_blocks * job->column_blocks, block = number % blocks;
  int64_t matrix = number / blocks * job->groups_at_once;
  int64_t row_block = job->rows_first ? block % job->row_blocks : block / job->column_blocks;
  int64_t columns = find_columns(t, job->rows_first ? block / job->row_blocks : block % job->column_blocks);
  int64_t group = matrix % product->groups;
  t->start[PM_CPU_OUTER] = matrix / product->groups;
  t->start[PM_CPU_ROWS] = pm_cpu_share_start(job->rows, job->row_blocks, row_block);
  t->start[PM_CPU_COLUMNS] = group * columns;
  t->rows = pm_cpu_share_start(job->rows, job->row_blocks, row_block + 1) - t->start[PM_CPU_ROWS];

  const pm_cpu_weights *weights = &t->part->weights;
  t->depth = product->windows.segments * job->length;
  t->weight_bytes = weights->halves ? 2 : 4;
  if (weights->codes.strips) {
    t->weights = (const char *)weights->codes.strips;
    t->matrix_bytes = weights->codes.matrix_bytes;
  } else {
    t->weights = weights->packed ? weights->packed : job->packed;
    t->matrix_bytes = t->depth * padded(t, columns) * t->weight_bytes;
  }
  t->weights += matrix * t->matrix_bytes;
  return (const float *)t->worker->values[product->input.value->id] + pm_cpu_size(product->input.base, symbols) +
         pm_cpu_strided_offset(&product->input, &weights->matrix_axes, t->start[PM_CPU_OUTER], symbols) +
         group * job->length;
}

static void choose_order(task *t) {
  const pm_cpu_weights *weights = &t->part->weights;
  int64_t panel = t->job->product->isa->panel, columns = t->end_column - t->first_column;
  bool widened = weights->halves || weights->codes.strips;
  t->block_depth = widened ? WIDENED_DEPTH : BLOCK_BYTES / (panel * t->weight_bytes);
  t->columns_at_once = panel;
  if (widened || t->depth > t->block_depth) return;
  int64_t fitting = FEW_WEIGHT_BYTES / (pm_max(t->depth, 1) * panel * t->weight_bytes);
  t->columns_at_once *= even_piece(pm_ceil_div(columns, panel), fitting);
}

static void multiply_matrix(const task *t) {
  depth_block block = block_at(t, 0, 0);
  do {
    depth_block next = next_block(t, &block);
    for (int64_t column = t->first_column; column < t->end_column; column += t->columns_at_once)
      multiply_panel(t, &block, &next, column);
    block = next;
  } while (block.segments);
}

void pm_cpu_product_task(const void *job, int64_t number, pm_cpu_worker *worker) {
  task t = {.job = job, .worker = worker, .scratch = worker->scratch};
  const pm_cpu_product *product = t.job->product;
  const float *input = find_task(&t, number);
  pm_cpu_windows_find(&product->windows, worker->symbols, input, t.start[PM_CPU_ROWS], t.rows, t.scratch->table);
  choose_order(&t);
  for (int64_t i = 0; i < t.job->groups_at_once; i++) {
    multiply_matrix(&t);
    t.start[PM_CPU_COLUMNS] += pm_cpu_size(t.part->weights.columns, worker->symbols);
    t.first_channel += t.job->length;
    t.weights += t.matrix_bytes;
  }
}
