#include <string.h>

#include "base/checked.h"
#include "cpu/instruction.h"

typedef pm_cpu_instruction instruction;

static int64_t stride_of(const instruction *i, const pm_cpu_worker *worker, pm_cpu_group group) {
  return pm_cpu_size(i->linear.strides[group], worker->symbols);
}

static void fill_linear(const instruction *i, const pm_cpu_worker *worker, const pm_cpu_tile *tile, uint64_t *lanes) {
  uint64_t first = (uint64_t)pm_cpu_linear_at(&i->linear, worker->symbols, tile->start);
  uint64_t row_step = (uint64_t)stride_of(i, worker, PM_CPU_ROWS);
  uint64_t column_step = (uint64_t)stride_of(i, worker, PM_CPU_COLUMNS);
  for (int64_t row = 0; row < tile->rows; row++, first += row_step)
    for (int64_t column = 0; column < tile->columns; column++) *lanes++ = first + (uint64_t)column * column_step;
}

/* Counts, rather than dividing for each lane. */
static void fill_coord(const instruction *i, const pm_cpu_worker *worker, const pm_cpu_tile *tile, int64_t *lanes) {
  int64_t position = pm_cpu_linear_at(&i->linear, worker->symbols, tile->start);
  int64_t divisor = pm_cpu_size(i->divisor, worker->symbols), extent = pm_cpu_size(i->extent, worker->symbols);
  int64_t coord = position / divisor % extent, inner = position % divisor;
  for (int64_t lane = 0, count = tile->rows * tile->columns; lane < count; lane++) {
    lanes[lane] = coord;
    if (++inner < divisor) continue;
    inner = 0;
    if (++coord == extent) coord = 0;
  }
}

static void fill_interval(const instruction *i, const pm_cpu_worker *worker, const pm_cpu_tile *tile, int32_t *lanes) {
  int64_t base = pm_cpu_linear_at(&i->linear, worker->symbols, tile->start);
  int64_t row_step = stride_of(i, worker, PM_CPU_ROWS), step = stride_of(i, worker, PM_CPU_COLUMNS);
  const pm_cpu_view *offsets = &worker->registers[i->args[PM_CPU_ROW_OFFSET]];
  for (int64_t row = 0; row < tile->rows; row++, lanes += tile->columns) {
    int64_t first = pm_cpu_advance(pm_cpu_advance(base, row, row_step), 1, pm_cpu_integer_at(offsets, row, 0));
    int sign = -(first >= 0);
    if (tile->columns == 1) {
      *lanes = sign;
      continue;
    }
    int64_t alike = tile->columns; /* how many columns have the sign of the first */
    if (first >= 0 && step < 0) alike = pm_min(alike - 1, -(first / step)) + 1;
    if (first < 0 && step > 0) alike = pm_min(alike - 1, -(first + 1) / step) + 1;
    memset(lanes, sign, (size_t)alike * sizeof *lanes);
    memset(lanes + alike, ~sign, (size_t)(tile->columns - alike) * sizeof *lanes);
  }
}

static void check_bound(const instruction *i, pm_cpu_worker *worker, const pm_cpu_tile *tile, int64_t *lanes) {
  const pm_cpu_view *registers = worker->registers;
  int64_t extent = pm_cpu_size(i->extent, worker->symbols);
  int64_t lowest = i->node->as.bound.wraps ? -pm_max(extent, 0) : 0;
  for (int64_t row = 0; row < tile->rows; row++) {
    for (int64_t column = 0; column < tile->columns; column++, lanes++) {
      int64_t index = pm_cpu_integer_at(&registers[i->args[PM_CPU_DATA]], row, column);
      *lanes = 0;
      if (!pm_cpu_holds_at(&registers[i->args[PM_CPU_ROW_MASK]], row, 0) ||
          !pm_cpu_holds_at(&registers[i->args[PM_CPU_COLUMN_MASK]], row, column))
        continue;
      if (index >= lowest && index < extent) {
        *lanes = index < 0 ? index + extent : index;
      } else if (!worker->failure.node) {
        worker->failure.node = i->node;
        worker->failure.index = index;
        worker->failure.extent = extent;
      }
    }
  }
}

static bool is_dense(const pm_cpu_view *view, int64_t columns) {
  return view->row_stride == columns && (view->column_stride || columns == 1);
}

static bool is_joinable(const pm_cpu_view *view, int64_t columns) {
  return is_dense(view, columns) || (!view->row_stride && !view->column_stride);
}

/* Makes one long row of the block if every view allows it, so that short rows cost nothing. */
static void join_rows(pm_cpu_operation *o) {
  if (o->rows == 1 || !is_joinable(&o->result, o->columns)) return;
  for (int i = 0; i < 3; i++)
    if (!is_joinable(&o->args[i], o->columns)) return;
  for (int i = 0; i < 3; i++) o->args[i].column_stride = o->args[i].row_stride != 0;
  o->result.column_stride = o->result.row_stride != 0;
  o->columns *= o->rows;
  o->rows = 1;
}

static void operate(const instruction *i, const pm_cpu_worker *worker, const pm_cpu_tile *tile, pm_cpu_view result) {
  const pm_cpu_view *registers = worker->registers;
  pm_cpu_operation operation = {.op = i->op,
                                .operand_dtype = i->operand_dtype,
                                .result_dtype = i->dtype,
                                .rows = tile->rows,
                                .columns = tile->columns,
                                .result = result,
                                .args = {registers[i->args[0]], registers[i->args[1]], registers[i->args[2]]}};
  /* Joining would change what a fold along each row combines. */
  if (i->opcode != PM_CPU_FOLD || result.column_stride || !result.row_stride) join_rows(&operation);
  i->loop(&operation);
}

static pm_cpu_view place_in_value(const instruction *i, const pm_cpu_worker *worker, const pm_cpu_tile *tile) {
  float *data = worker->values[i->value->id];
  return (pm_cpu_view){data + pm_cpu_linear_at(&i->linear, worker->symbols, tile->start),
                       stride_of(i, worker, PM_CPU_ROWS), 1};
}

pm_cpu_view pm_cpu_program_run(const pm_cpu_program *program, pm_cpu_worker *worker, const pm_cpu_tile *tile) {
  pm_cpu_tile part = *tile;
  for (int number = 1; number < program->instructions.count; number++) {
    instruction *i = &program->instructions.items[number];
    bool by_row = i->varies & PM_CPU_BY_ROW, by_column = i->varies & PM_CPU_BY_COLUMN;
    part.rows = by_row ? tile->rows : 1;
    part.columns = by_column ? tile->columns : 1;
    pm_cpu_view *result = &worker->registers[number];
    *result = (pm_cpu_view){pm_cpu_slot(worker, i->slot), by_row ? part.columns : 0, by_column};
    switch (i->opcode) {
      case PM_CPU_CONSTANT: result->data = &i->constant; break;
      case PM_CPU_SYMBOL: *(int64_t *)result->data = worker->symbols[i->constant.integer]; break;
      case PM_CPU_LINEAR: fill_linear(i, worker, &part, result->data); break;
      case PM_CPU_COORD: fill_coord(i, worker, &part, result->data); break;
      case PM_CPU_INTERVAL: fill_interval(i, worker, &part, result->data); break;
      case PM_CPU_LOAD: pm_cpu_load(program->isa, i, worker, &part, result); break;
      case PM_CPU_STORE: pm_cpu_store(program->isa, i, worker, &part); break;
      case PM_CPU_BOUND: check_bound(i, worker, &part, result->data); break;
      case PM_CPU_ANCHOR: *result = tile->anchor; break;
      case PM_CPU_REDUCED: break;
      case PM_CPU_FOLD: operate(i, worker, &part, worker->registers[i->args[0]]); break;
      case PM_CPU_OPERATE:
        if (i->value) *result = place_in_value(i, worker, &part);
        operate(i, worker, &part, *result);
        break;
    }
  }
  return worker->registers[program->result];
}

void pm_cpu_program_run_all(const pm_cpu_program *program, pm_cpu_worker *worker, const pm_cpu_tile *block) {
  pm_cpu_tile tile = *block;
  for (int64_t column = 0; column < block->columns; column += tile.columns) {
    tile.start[PM_CPU_COLUMNS] = block->start[PM_CPU_COLUMNS] + column;
    tile.columns = pm_min(block->columns - column, PM_CPU_TILE_ELEMENTS);
    for (int64_t row = 0; row < block->rows; row += tile.rows) {
      tile.start[PM_CPU_ROWS] = block->start[PM_CPU_ROWS] + row;
      tile.rows = pm_min(block->rows - row, PM_CPU_TILE_ELEMENTS / tile.columns);
      tile.anchor.data = (float *)block->anchor.data + row * block->anchor.row_stride + column;
      pm_cpu_program_run(program, worker, &tile);
    }
  }
}
