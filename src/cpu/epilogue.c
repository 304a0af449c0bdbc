#include "cpu/epilogue.h"

#include <math.h>

/* The addends and two limits. It also keeps the search short in a large expression. */
#define MOST_MATCHED_OPS (PM_CPU_EPILOGUE_ADDENDS + 2)

static bool match_rows(const pm_cpu_tiling *tiling, const pm_value *value, const pm_index *offset, pm_cpu_rows *rows) {
  rows->value = value;
  return value->representation.dtype == PM_FLOAT32 && !pm_cpu_split_linear(tiling, offset, &rows->linear) &&
         pm_index_is(rows->linear.strides[PM_CPU_COLUMNS], 1);
}

static bool match_addend(const pm_cpu_tiling *tiling, const pm_expr *expr, pm_cpu_rows *rows) {
  return expr->kind == PM_EXPR_LOAD && !expr->arg_count && !expr->guards.count &&
         match_rows(tiling, expr->value, pm_value_offset(expr->value, &expr->coords), rows);
}

/* Takes a MIN or a MAX with a number, if that leaves the range in order. */
static bool match_limit(const pm_expr *limit, pm_scalar_op op, pm_cpu_epilogue *epilogue) {
  if (limit->kind != PM_EXPR_SCALAR) return false;
  float number = (float)limit->scalar.f;
  if (!(number >= epilogue->low && number <= epilogue->high)) return false;
  *(op == PM_OP_MIN ? &epilogue->high : &epilogue->low) = number;
  epilogue->clamps = true;
  return true;
}

/* Whether `expr` is the anchor with addends, and then limits. */
static bool match(const pm_cpu_tiling *tiling, const pm_expr *expr, pm_cpu_epilogue *epilogue, int ops_left) {
  if (expr->kind == PM_EXPR_ANCHOR) return true;
  if (expr->kind != PM_EXPR_OP || expr->arg_count != 2 || !ops_left) return false;
  for (int side = 0; side < 2; side++) {
    pm_cpu_epilogue inner = *epilogue;
    const pm_expr *other = expr->args[1 - side];
    if (!match(tiling, expr->args[side], &inner, ops_left - 1)) continue;
    bool matched = false;
    if (expr->op == PM_OP_MIN || expr->op == PM_OP_MAX) matched = match_limit(other, expr->op, &inner);
    if (expr->op == PM_OP_ADD && !inner.clamps && inner.addend_count < PM_CPU_EPILOGUE_ADDENDS)
      matched = match_addend(tiling, other, &inner.addends[inner.addend_count++]);
    if (matched) *epilogue = inner;
    return matched;
  }
  return false;
}

pm_cpu_epilogue pm_cpu_epilogue_compile(pm_cpu_compiler *compiler, const pm_cpu_tiling *tiling, const pm_part *part) {
  pm_cpu_epilogue epilogue = {.low = -INFINITY, .high = INFINITY};
  const pm_store *store = part->stores.items;
  if (part->stores.count == 1 && match(tiling, store->expr, &epilogue, MOST_MATCHED_OPS) &&
      match_rows(tiling, store->value, pm_cpu_store_offset(store), &epilogue.result))
    return epilogue;
  pm_cpu_goals goals = {.tiling = tiling, .stores = store, .store_count = part->stores.count};
  return (pm_cpu_epilogue){.program = pm_cpu_program_compile(compiler, &goals)};
}

static float *locate(const pm_cpu_rows *rows, const pm_cpu_worker *worker, const int64_t *start, int64_t *out_stride) {
  *out_stride = pm_cpu_size(rows->linear.strides[PM_CPU_ROWS], worker->symbols);
  return (float *)worker->values[rows->value->id] + pm_cpu_linear_at(&rows->linear, worker->symbols, start);
}

void pm_cpu_epilogue_attach(const pm_cpu_epilogue *epilogue, const pm_cpu_worker *worker, const int64_t *start,
                            pm_cpu_tile_product *product) {
  for (int i = 0; i < epilogue->addend_count; i++)
    product->addends[i + 1] = locate(&epilogue->addends[i], worker, start, &product->addend_strides[i + 1]);
  product->result = locate(&epilogue->result, worker, start, &product->result_stride);
  product->clamps = epilogue->clamps;
  product->low = epilogue->low;
  product->high = epilogue->high;
}
