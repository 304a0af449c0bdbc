#include "cpu/pooling.h"

#include "base/checked.h"

enum { MOST_GUARDS = 6 };

/* An offset or a guard. A line is the rows that differ only along their last axis. */
typedef struct affine {
  pm_cpu_strided strided;
  const pm_index *along_line, *along_columns;
} affine;

struct pm_cpu_pooling {
  pm_cpu_axes groups[PM_CPU_GROUPS];
  const pm_index *positions, *line_rows;
  const pm_value *value;
  pm_cpu_loop loop;
  int count;
  affine forms[]; /* the offset, and then the guards */
};

/* NULL unless whatever the load's guards hide adds nothing to the result. */
static const pm_expr *find_load(const pm_reduction *reduction) {
  const pm_expr *expr = reduction->expr;
  if (expr->kind == PM_EXPR_LOAD) return !expr->guards.count || reduction->op == PM_OP_ADD ? expr : NULL;
  if (expr->kind != PM_EXPR_OP || expr->op != PM_OP_SELECT) return NULL;
  const pm_expr *inside = expr->args[0], *load = expr->args[1], *fill = expr->args[2];
  if (inside->kind != PM_EXPR_GUARDS || load->kind != PM_EXPR_LOAD || load->guards.count != inside->guards.count)
    return NULL;
  for (int i = 0; i < load->guards.count; i++) {
    if (load->guards.items[i] != inside->guards.items[i]) return NULL;
  }
  bool adds_nothing =
      fill->kind == PM_EXPR_SCALAR && fill->scalar.f == pm_reduction_identity(reduction->op, fill->dtype).f;
  return adds_nothing ? load : NULL;
}

static bool find_affine(const pm_cpu_tiling *tiling, const pm_index *index, affine *out_form) {
  const pm_cpu_axes *rows = &tiling->groups[PM_CPU_ROWS];
  index = pm_index_substitute(index, &tiling->kernel_coords);
  out_form->along_columns = pm_cpu_axes_stride(tiling, &tiling->groups[PM_CPU_COLUMNS], index);
  if (!out_form->along_columns || !pm_cpu_find_strides(index, &tiling->domain, &out_form->strided)) return false;
  out_form->along_line =
      rows->count ? out_form->strided.strides.at[rows->at[rows->count - 1]] : pm_index_constant(index->pool, 0);
  return true;
}

const pm_cpu_pooling *pm_cpu_pooling_compile(pm_cpu_compiler *compiler, const pm_cpu_tiling *tiling,
                                             const pm_reduction *reduction) {
  const pm_expr *load = pm_cpu_has_float_lanes(reduction->expr->dtype) ? find_load(reduction) : NULL;
  if (!load || load->arg_count || load->value->representation.dtype != PM_FLOAT32) return NULL;
  if (load->guards.count > MOST_GUARDS || !compiler->isa->loops[reduction->op]) return NULL;
  affine forms[1 + MOST_GUARDS];
  if (!find_affine(tiling, pm_value_offset(load->value, &load->coords), forms) || !pm_index_is(forms->along_columns, 1))
    return NULL;
  for (int i = 0; i < load->guards.count; i++) {
    affine *guard = &forms[1 + i];
    if (!find_affine(tiling, load->guards.items[i], guard)) return NULL;
    if (!pm_index_is(guard->along_line, 0) && !pm_index_is(guard->along_columns, 0)) return NULL;
  }

  const pm_cpu_axes *rows = &tiling->groups[PM_CPU_ROWS];
  int count = 1 + load->guards.count;
  pm_cpu_pooling *pooling = pm_arena_array(compiler->arena, 1, sizeof *pooling + (size_t)count * sizeof *forms);
  for (int group = 0; group < PM_CPU_GROUPS; group++) pooling->groups[group] = tiling->groups[group];
  pooling->positions = pm_cpu_axes_extent(tiling, &tiling->groups[PM_CPU_OUTER]);
  pooling->line_rows = rows->count ? tiling->domain.at[rows->at[rows->count - 1]] : pm_index_constant(tiling->pool, 1);
  pooling->value = load->value;
  pooling->loop = compiler->isa->loops[reduction->op];
  for (; pooling->count < count; pooling->count++) pooling->forms[pooling->count] = forms[pooling->count];
  return pooling;
}

typedef struct range {
  int64_t first, end;
} range;

/* Keeps the i for which `start` + i * `step` is at least 0. */
static void clip(range *kept, int64_t start, int64_t step) {
  if (step > 0 && start < 0) kept->first = pm_max(kept->first, pm_min(-(start + 1) / step, kept->end) + 1);
  if (step <= 0 && start < 0) kept->end = 0;
  if (step < 0 && start >= 0) kept->end = pm_min(kept->end - 1, -(start / step)) + 1;
}

static int64_t move(const pm_cpu_pooling *pooling, const affine *form, int64_t start, pm_cpu_group group,
                    int64_t position, const int64_t *symbols) {
  return pm_cpu_advance(start, 1, pm_cpu_strided_offset(&form->strided, &pooling->groups[group], position, symbols));
}

/* For a tile within one line. */
static void pool_line(const pm_cpu_pooling *pooling, const pm_cpu_worker *worker, const pm_cpu_tile *tile,
                      float *totals) {
  const int64_t *symbols = worker->symbols;
  int64_t corners[1 + MOST_GUARDS] = {0}, row_steps[1 + MOST_GUARDS] = {0}, column_steps[1 + MOST_GUARDS] = {0};
  for (int i = 0; i < pooling->count; i++) {
    const affine *form = &pooling->forms[i];
    row_steps[i] = pm_cpu_size(form->along_line, symbols);
    column_steps[i] = pm_cpu_size(form->along_columns, symbols);
    int64_t start =
        pm_cpu_advance(pm_cpu_size(form->strided.base, symbols), tile->start[PM_CPU_COLUMNS], column_steps[i]);
    corners[i] = move(pooling, form, start, PM_CPU_ROWS, tile->start[PM_CPU_ROWS], symbols);
  }
  for (int64_t position = 0, end = pm_cpu_size(pooling->positions, symbols); position < end; position++) {
    range rows = {0, tile->rows}, columns = {0, tile->columns};
    int64_t offset = 0;
    for (int i = 0; i < pooling->count; i++) {
      int64_t start = move(pooling, &pooling->forms[i], corners[i], PM_CPU_OUTER, position, symbols);
      if (i == 0) {
        offset = start;
      } else {
        clip(column_steps[i] ? &columns : &rows, start, column_steps[i] + row_steps[i]);
      }
    }
    if (rows.first >= rows.end || columns.first >= columns.end) continue;
    float *first_total = totals + rows.first * tile->columns + columns.first;
    pm_cpu_view so_far = {first_total, tile->columns, 1};
    float *terms = (float *)worker->values[pooling->value->id] +
                   pm_cpu_advance(pm_cpu_advance(offset, rows.first, row_steps[0]), columns.first, 1);
    pooling->loop(&(pm_cpu_operation){.rows = rows.end - rows.first,
                                      .columns = columns.end - columns.first,
                                      .result = so_far,
                                      .args = {so_far, {terms, row_steps[0], 1}}});
  }
}

void pm_cpu_pool(const pm_cpu_pooling *pooling, const pm_cpu_worker *worker, const pm_cpu_tile *tile, float *totals) {
  int64_t line_rows = pm_cpu_size(pooling->line_rows, worker->symbols);
  pm_cpu_tile line = *tile;
  for (int64_t done = 0; done < tile->rows; done += line.rows) {
    line.start[PM_CPU_ROWS] = tile->start[PM_CPU_ROWS] + done;
    line.rows = pm_min(tile->rows - done, line_rows - line.start[PM_CPU_ROWS] % line_rows);
    pool_line(pooling, worker, &line, totals + done * tile->columns);
  }
}
