/* Writes by index. One thread takes the updates in order, so sums are repeatable and the last write wins. */
#include "base/checked.h"
#include "cpu/loops.h"
#include "cpu/program.h"
#include "plan/expr.h"

/* Applies one row of a tile. `step` counts lanes. */
typedef void (*update_loop)(void *target, const int64_t *offsets, const void *updates, int64_t step, int64_t count);

#define DEFINE_LOOP(name, type, assign)                                                                       \
  static void name(void *target, const int64_t *offsets, const void *updates, int64_t step, int64_t count) {  \
    for (int64_t i = 0; i < count; i++) ((type *)target)[offsets[i]] assign((const type *)updates)[i * step]; \
  }
DEFINE_LOOP(replace_floats, float, =)
DEFINE_LOOP(add_floats, float, +=)
DEFINE_LOOP(replace_integers, uint64_t, =)
DEFINE_LOOP(add_integers, uint64_t, +=)

/* For the common writes, whose lanes are elements as they are stored. Otherwise NULL. */
static update_loop find_loop(pm_scalar_op op, pm_dtype stored) {
  if (op != PM_OP_REPLACE && op != PM_OP_ADD) return NULL;
  if (stored == PM_FLOAT32) return op == PM_OP_ADD ? add_floats : replace_floats;
  if (stored == PM_INT64) return op == PM_OP_ADD ? add_integers : replace_integers;
  return NULL;
}

typedef struct scatter {
  pm_cpu_step step;
  const pm_value *target;
  pm_scalar_op op;
  update_loop loop;
  const pm_index *rows, *columns;
  const pm_cpu_program *find_offsets, *find_updates;
} scatter;

static void apply_any(const scatter *self, void *target, const int64_t *offsets, const void *updates, int64_t step,
                      int64_t count) {
  pm_dtype stored = self->target->representation.dtype;
  for (int64_t i = 0; i < count; i++) {
    pm_scalar operands[] = {pm_cpu_lane_load(self->target->dtype, updates, i * step), {0}};
    if (self->op != PM_OP_REPLACE) {
      operands[1] = pm_scalar_load(stored, target, offsets[i]);
      operands[0] = pm_scalar_apply(self->op, stored, stored, operands);
    }
    pm_scalar_store(stored, target, offsets[i], operands[0]);
  }
}

static void apply_tile(const scatter *self, pm_cpu_worker *worker, const pm_cpu_tile *tile) {
  /* The second program takes the first one's memory. */
  int64_t *offsets = worker->scratch;
  pm_cpu_view found = pm_cpu_program_run(self->find_offsets, worker, tile);
  for (int64_t row = 0, i = 0; row < tile->rows; row++) {
    const int64_t *lanes = (const int64_t *)found.data + row * found.row_stride;
    for (int64_t column = 0; column < tile->columns; column++) offsets[i++] = lanes[column * found.column_stride];
  }
  pm_cpu_view updates = pm_cpu_program_run(self->find_updates, worker, tile);
  if (worker->failure.node) return;
  void *target = worker->values[self->target->id];
  int64_t row_bytes = updates.row_stride * (int64_t)pm_cpu_lane_bytes(self->target->dtype);
  for (int64_t row = 0; row < tile->rows; row++, offsets += tile->columns) {
    const char *lanes = (const char *)updates.data + row * row_bytes;
    if (self->loop) {
      self->loop(target, offsets, lanes, updates.column_stride, tile->columns);
    } else {
      apply_any(self, target, offsets, lanes, updates.column_stride, tile->columns);
    }
  }
}

static void scatter_all(const void *job, int64_t task, pm_cpu_worker *worker) {
  (void)task;
  const scatter *self = job;
  int64_t rows = pm_cpu_size(self->rows, worker->symbols), columns = pm_cpu_size(self->columns, worker->symbols);
  int64_t tile_columns = pm_min(columns, PM_CPU_TILE_ELEMENTS),
          tile_rows = PM_CPU_TILE_ELEMENTS / pm_max(1, tile_columns);
  for (int64_t row = 0; row < rows; row += tile_rows) {
    for (int64_t column = 0; column < columns; column += tile_columns) {
      pm_cpu_tile tile = {{0, row, column}, pm_min(tile_rows, rows - row), pm_min(tile_columns, columns - column)};
      apply_tile(self, worker, &tile);
    }
  }
}

static void run(const pm_cpu_step *step, pm_cpu_executor *executor, const int64_t *symbols) {
  (void)symbols;
  pm_cpu_reserve(executor, PM_CPU_TILE_ELEMENTS * (int64_t)sizeof(int64_t), 0);
  pm_cpu_run_tasks(executor, 1, 1, scatter_all, step);
}

static const pm_expr *index_expr(pm_expr_pool *pool, const pm_index *index) {
  return pm_expr_make(pool, &(pm_expr){.kind = PM_EXPR_INDEX, .dtype = PM_INT64, .index = index});
}

static const pm_expr *integer_op(pm_expr_pool *pool, pm_scalar_op op, const pm_expr *a, const pm_expr *b) {
  return pm_expr_make(pool,
                      &(pm_expr){.kind = PM_EXPR_OP, .dtype = PM_INT64, .op = op, .arg_count = 2, .args = {a, b}});
}

static const pm_expr *offset_of(pm_expr_pool *pool, const pm_expr *load) {
  const pm_expr *offset = index_expr(pool, pm_value_offset(load->value, &load->coords));
  for (int axis = 0, arg = 0; axis < load->coords.rank; axis++) {
    if (load->coords.at[axis]) continue;
    const pm_expr *stride = index_expr(pool, pm_value_stride(load->value, axis));
    offset = integer_op(pool, PM_OP_ADD, offset, integer_op(pool, PM_OP_MUL, load->args[arg++], stride));
  }
  return offset;
}

const pm_cpu_step *pm_cpu_compile_scatter(pm_cpu_compiler *compiler, const pm_kernel *kernel) {
  const pm_part *part = &kernel->parts.items[0];
  pm_cpu_tiling tiling = {.pool = compiler->indices, .domain = part->domain};
  for (int axis = 0; axis < part->domain.rank; axis++) {
    pm_cpu_tiling_add(&tiling, axis == part->domain.rank - 1 ? PM_CPU_COLUMNS : PM_CPU_ROWS, axis);
  }
  const pm_expr *offset = offset_of(&(pm_expr_pool){.arena = compiler->arena}, kernel->destination);
  scatter *self = PM_NEW(compiler->arena, scatter);
  self->step.run = run;
  self->target = kernel->destination->value;
  self->op = kernel->combine;
  self->loop = find_loop(self->op, self->target->representation.dtype);
  self->rows = pm_cpu_axes_extent(&tiling, &tiling.groups[PM_CPU_ROWS]);
  self->columns = pm_cpu_axes_extent(&tiling, &tiling.groups[PM_CPU_COLUMNS]);
  self->find_offsets = pm_cpu_program_compile(compiler, &(pm_cpu_goals){.tiling = &tiling, .result = offset});
  self->find_updates =
      pm_cpu_program_compile(compiler, &(pm_cpu_goals){.tiling = &tiling, .result = part->stores.items[0].expr});
  return &self->step;
}
