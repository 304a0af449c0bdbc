/* Moves a tile between a value's memory and lanes. The columns are cut into runs of evenly spaced elements, so that
 * contiguous, broadcast, strided and guarded accesses are all copied a run at a time. */
#include <string.h>

#include "cpu/instruction.h"
#include "cpu/loops.h"

typedef struct transfer {
  const pm_cpu_isa *isa;
  int64_t rows, columns;
  pm_dtype stored_dtype, dtype;
  void *memory;
  int64_t base, row_step, column_step;
  pm_cpu_view lanes, row_offsets, column_offsets, row_mask, column_mask;
} transfer;

typedef struct run {
  int64_t column, count;
  int64_t offset, step;
  bool kept;
} run;

static inline void start_transfer(transfer *t, const pm_cpu_instruction *i, const pm_cpu_worker *worker,
                                  const pm_cpu_tile *tile) {
  t->rows = tile->rows;
  t->columns = tile->columns;
  t->stored_dtype = i->value->representation.dtype;
  t->dtype = i->dtype;
  t->memory = i->memory ? (void *)i->memory : worker->values[i->value->id];
  t->base = pm_cpu_linear_at(&i->linear, worker->symbols, tile->start);
  t->row_step = pm_cpu_size(i->linear.strides[PM_CPU_ROWS], worker->symbols);
  t->column_step = pm_cpu_size(i->linear.strides[PM_CPU_COLUMNS], worker->symbols);
  t->row_offsets = worker->registers[i->args[PM_CPU_ROW_OFFSET]];
  t->column_offsets = worker->registers[i->args[PM_CPU_COLUMN_OFFSET]];
  t->row_mask = worker->registers[i->args[PM_CPU_ROW_MASK]];
  t->column_mask = worker->registers[i->args[PM_CPU_COLUMN_MASK]];
}

static inline int64_t offset_in_row(const transfer *t, int64_t offset, int64_t row) {
  return pm_cpu_advance(pm_cpu_advance(offset, row, t->row_step), 1, pm_cpu_integer_at(&t->row_offsets, row, 0));
}

static inline run find_run(const transfer *t, int64_t row, int64_t column) {
  const pm_cpu_view *offsets = &t->column_offsets;
  int64_t first = pm_cpu_integer_at(offsets, row, column), end = t->columns, gap = 0;
  bool kept = pm_cpu_holds_at(&t->column_mask, row, column);
  if (column + 1 < end && (offsets->data || t->column_mask.data)) {
    gap = pm_cpu_advance(pm_cpu_integer_at(offsets, row, column + 1), -1, first);
    end = column + 1;
    while (end < t->columns && pm_cpu_holds_at(&t->column_mask, row, end) == kept &&
           pm_cpu_integer_at(offsets, row, end) == pm_cpu_advance(first, end - column, gap))
      end++;
  }
  int64_t offset = pm_cpu_advance(pm_cpu_advance(t->base, column, t->column_step), 1, first);
  return (run){column, end - column, offset, pm_cpu_advance(t->column_step, 1, gap), kept};
}

static inline void copy_floats(float *target, int64_t target_step, const float *source, int64_t source_step,
                               int64_t count) {
  if (target_step == 1 && source_step == 1 && count >= 8) {
    memcpy(target, source, (size_t)count * sizeof *target);
    return;
  }
  for (int64_t i = 0; i < count; i++) target[i * target_step] = source[i * source_step];
}

/* For int64 and float64, whose lanes are their elements. */
static inline void copy_wide(char *target, int64_t target_step, const char *source, int64_t source_step,
                             int64_t count) {
  for (int64_t i = 0; i < count; i++) memcpy(target + i * target_step * 8, source + i * source_step * 8, 8);
}

static inline void read_run(const transfer *t, void *lanes, int64_t offset, int64_t step, int64_t count) {
  if (t->stored_dtype == PM_FLOAT32) {
    copy_floats(lanes, 1, (const float *)t->memory + offset, step, count);
  } else if (t->stored_dtype == PM_FLOAT16 && step == 1) {
    t->isa->widen_halves(lanes, (const uint16_t *)t->memory + offset, count);
  } else if (pm_dtype_size(t->stored_dtype) == sizeof(int64_t)) {
    copy_wide(lanes, 1, (const char *)t->memory + offset * 8, step, count);
  } else if (t->stored_dtype == PM_UINT8) {
    for (int64_t i = 0; i < count; i++) ((int64_t *)lanes)[i] = ((const uint8_t *)t->memory)[offset + i * step];
  } else if (t->stored_dtype == PM_INT8) {
    for (int64_t i = 0; i < count; i++) ((int64_t *)lanes)[i] = (int64_t)((const int8_t *)t->memory)[offset + i * step];
  } else if (t->stored_dtype == PM_FLOAT16 && step == 0) {
    float single = pm_half_to_float(((const uint16_t *)t->memory)[offset]);
    copy_floats(lanes, 1, &single, 0, count);
  } else if (t->stored_dtype == PM_BFLOAT16) {
    for (int64_t i = 0; i < count; i++)
      ((uint32_t *)lanes)[i] = (uint32_t)((const uint16_t *)t->memory)[offset + i * step] << 16;
  } else if (t->stored_dtype == PM_BOOL) {
    for (int64_t i = 0; i < count; i++) ((int32_t *)lanes)[i] = -(((const uint8_t *)t->memory)[offset + i * step] != 0);
  } else {
    for (int64_t i = 0; i < count; i++)
      pm_cpu_lane_store(t->dtype, lanes, i, pm_scalar_load(t->stored_dtype, t->memory, offset + i * step));
  }
}

static inline void write_run(const transfer *t, const void *lanes, int64_t offset, int64_t step, int64_t count) {
  int64_t lane_step = t->lanes.column_stride;
  if (t->stored_dtype == PM_FLOAT32) {
    copy_floats((float *)t->memory + offset, step, lanes, lane_step, count);
  } else if (t->stored_dtype == PM_FLOAT16 && step == 1 && lane_step == 1) {
    t->isa->narrow_floats((uint16_t *)t->memory + offset, lanes, count);
  } else if (pm_dtype_size(t->stored_dtype) == sizeof(int64_t)) {
    copy_wide((char *)t->memory + offset * 8, step, lanes, lane_step, count);
  } else if (t->stored_dtype == PM_BOOL) {
    for (int64_t i = 0; i < count; i++)
      ((uint8_t *)t->memory)[offset + i * step] = ((const int32_t *)lanes)[i * lane_step] & 1;
  } else {
    for (int64_t i = 0; i < count; i++)
      pm_scalar_store(t->stored_dtype, t->memory, offset + i * step, pm_cpu_lane_load(t->dtype, lanes, i * lane_step));
  }
}

/* Moves a run whose rows are neighbours in memory, and returns whether it was one. */
static bool transpose_run(const transfer *t, const run *r, bool storing) {
  if (t->stored_dtype != PM_FLOAT32 || t->row_step != 1 || t->row_offsets.row_stride || t->row_mask.data) return false;
  if (!r->kept || !t->lanes.column_stride) return false;
  float *memory = (float *)t->memory + offset_in_row(t, r->offset, 0);
  float *lanes = (float *)t->lanes.data + r->column;
  if (storing)
    t->isa->transpose(memory, r->step, lanes, t->lanes.row_stride, r->count, t->rows);
  else
    t->isa->transpose(lanes, t->lanes.row_stride, memory, r->step, t->rows, r->count);
  return true;
}

static inline void move_run(const transfer *t, const run *r, int64_t first_row, int64_t end_row, bool storing) {
  if (end_row - first_row > 1 && transpose_run(t, r, storing)) return;
  size_t lane_bytes = pm_cpu_lane_bytes(t->dtype);
  for (int64_t row = first_row; row < end_row; row++) {
    int64_t lane = row * t->lanes.row_stride + r->column * t->lanes.column_stride;
    char *lanes = (char *)t->lanes.data + lane * (int64_t)lane_bytes;
    int64_t offset = offset_in_row(t, r->offset, row);
    if (storing)
      write_run(t, lanes, offset, r->step, r->count);
    else if (r->kept && pm_cpu_holds_at(&t->row_mask, row, 0))
      read_run(t, lanes, offset, r->step, r->count);
    else
      memset(lanes, 0, (size_t)r->count * lane_bytes);
  }
}

static void move_tile(const transfer *t, bool storing) {
  int64_t rows_alike = t->column_offsets.row_stride || t->column_mask.row_stride ? 1 : t->rows;
  for (int64_t row = 0; row < t->rows; row += rows_alike) {
    for (int64_t column = 0; column < t->columns;) {
      run next = find_run(t, row, column);
      move_run(t, &next, row, row + rows_alike, storing);
      column += next.count;
    }
  }
}

/* Whether the memory already is the block of lanes. A single column must be dense, so that ops can make a row of it. */
static bool can_view(const transfer *t, const pm_cpu_view *result) {
  if (t->stored_dtype != PM_FLOAT32 || t->row_mask.data || t->column_mask.data) return false;
  if (t->column_offsets.data || t->row_offsets.row_stride) return false;
  return result->column_stride ? t->column_step == 1 : t->row_step == result->row_stride;
}

void pm_cpu_load(const pm_cpu_isa *isa, const pm_cpu_instruction *load, const pm_cpu_worker *worker,
                 const pm_cpu_tile *tile, pm_cpu_view *result) {
  transfer t;
  start_transfer(&t, load, worker, tile);
  t.isa = isa;
  t.lanes = *result;
  if (pm_cpu_size(load->value->bytes, worker->symbols) == 0) {
    /* A refused index becomes 0, which an empty value lacks too. */
    memset(result->data, 0, (size_t)(t.rows * t.columns) * pm_cpu_lane_bytes(t.dtype));
  } else if (can_view(&t, result)) {
    result->data = (float *)t.memory + offset_in_row(&t, t.base, 0);
    result->row_stride = t.row_step;
  } else {
    move_tile(&t, false);
  }
}

void pm_cpu_store(const pm_cpu_isa *isa, const pm_cpu_instruction *store, const pm_cpu_worker *worker,
                  const pm_cpu_tile *tile) {
  transfer t;
  start_transfer(&t, store, worker, tile);
  t.isa = isa;
  t.lanes = worker->registers[store->args[PM_CPU_DATA]];
  move_tile(&t, true);
}
