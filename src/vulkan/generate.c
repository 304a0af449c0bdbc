#include "vulkan/generate.h"

#include <inttypes.h>

#include "base/checked.h"
#include "vulkan/product.h"

/* Bytes at the example's sizes, with the worst padding that a layout could add. */
static int64_t padded_bytes(const pm_tuple *shape, pm_dtype dtype, bool may_be_padded) {
  int64_t dense = (int64_t)pm_dtype_size(dtype);
  for (int i = 0; i < shape->rank; i++) dense = pm_checked_mul(dense, pm_index_example(shape->at[i]));
  int64_t worst = dense;
  for (int i = 0; may_be_padded && i < shape->rank; i++) {
    int64_t extent = pm_index_example(shape->at[i]);
    if (extent > 1) worst = pm_max(worst, pm_checked_mul(dense / extent, pm_round_up(extent, PM_VK_LANES)));
  }
  return worst;
}

typedef struct needs {
  int operands;
  int64_t largest_bytes;
  int64_t shared_bytes[PM_VK_SHARED_BINDINGS];
} needs;

static void add_need(needs *total, int64_t bytes, int shared_binding) {
  enum { WORST_ALIGNMENT = 256 };
  total->operands++;
  total->largest_bytes = pm_max(total->largest_bytes, bytes);
  total->shared_bytes[shared_binding] = pm_checked_add(total->shared_bytes[shared_binding], bytes + WORST_ALIGNMENT);
}

static needs find_needs(pm_arena *arena, const pm_kernel *kernel) {
  needs total = {0};
  pm_value_list lists[] = {pm_kernel_loaded_values(arena, kernel), pm_kernel_stored_values(arena, kernel)};
  for (int list = 0; list < 2; list++) {
    for (int i = 0; i < lists[list].count; i++) {
      const pm_value *value = lists[list].items[i];
      int64_t bytes = padded_bytes(&value->shape, value->representation.dtype, value->role == PM_VALUE_TEMPORARY);
      add_need(&total, bytes, pm_vk_shared_binding(value, list == 1));
    }
  }
  if (kernel->parts.items[0].weights.constant)
    add_need(&total, pm_vk_packed_weight_bytes(kernel), PM_VK_SHARED_CONSTANTS);
  return total;
}

static bool divides_wide_numbers(const pm_index *index) {
  for (int i = 0; index && i < index->term_count; i++) {
    for (int f = 0; f < index->terms[i].factor_count; f++) {
      const pm_atom *atom = index->terms[i].factors[f];
      const pm_index *operands[] = {atom->a, atom->b};
      for (int side = 0; atom->b && side < 2; side++) {
        const pm_index *operand = operands[side];
        bool wide = (operand->max > INT32_MAX || operand->min < INT32_MIN) && !pm_index_has_symbols(operand);
        if (wide || divides_wide_numbers(operand)) return true;
      }
    }
  }
  return false;
}

static const char *unsupported_arithmetic(pm_arena *arena, const pm_kernel *kernel, bool *out_checks_indices) {
  pm_expr_list exprs = pm_kernel_exprs(arena, kernel);
  for (int i = 0; i < exprs.count; i++) {
    const pm_expr *expr = exprs.items[i];
    *out_checks_indices |= expr->kind == PM_EXPR_BOUND;

    bool wide = divides_wide_numbers(expr->index);
    for (int axis = 0; axis < expr->coords.rank; axis++) wide |= divides_wide_numbers(expr->coords.at[axis]);
    if (wide) return "its coordinates need more than 32 bits";
  }
  pm_dtype target = kernel->destination ? kernel->destination->dtype : PM_BOOL;
  if (pm_vk_has_two_words(target) && kernel->combine != PM_OP_REPLACE &&
      (target != PM_INT64 || kernel->combine != PM_OP_ADD))
    return "this write by index would need 64-bit atomics";
  if (pm_kernel_multiplies(kernel) &&
      (!pm_dtype_is_float(kernel->anchor->dtype) || kernel->anchor->dtype == PM_FLOAT64))
    return "the product kernels multiply only floats of up to 32 bits";
  if (kernel->anchor && kernel->reductions.count && !pm_vk_has_few_rows(kernel))
    return "only a matrix-vector product has a prologue";
  return NULL;
}

static bool needs_doubles(pm_scalar_op op, pm_dtype dtype) {
  return dtype == PM_FLOAT64 && pm_vk_float64_use_of(op) >= PM_VK_FLOAT64_ARITHMETIC;
}

static bool computes_in_float64(pm_arena *arena, const pm_kernel *kernel) {
  pm_expr_list exprs = pm_kernel_exprs(arena, kernel);
  bool computes = kernel->kind == PM_KERNEL_SCAN && needs_doubles(kernel->anchor->as.scan.op, kernel->anchor->dtype);
  for (int i = 0; i < exprs.count; i++) {
    computes |= exprs.items[i]->kind == PM_EXPR_OP && needs_doubles(exprs.items[i]->op, exprs.items[i]->dtype);
  }
  for (int i = 0; i < kernel->reductions.count; i++) {
    computes |= needs_doubles(kernel->reductions.items[i].op, kernel->reductions.items[i].expr->dtype);
  }
  return computes;
}

const char *pm_vk_refusal(pm_arena *arena, const pm_vk_limits *limits, const pm_kernel *kernel) {
  if (!limits->float64 && computes_in_float64(arena, kernel)) return "the device's limits have no float64 arithmetic";
  bool checks_indices = false;
  const char *reason = unsupported_arithmetic(arena, kernel, &checks_indices);
  if (reason) return reason;
  needs total = find_needs(arena, kernel);
  bool shares_bindings = total.operands + checks_indices > limits->storage_buffers;
  int64_t bytes = total.largest_bytes;
  for (int i = 0; shares_bindings && i < PM_VK_SHARED_BINDINGS; i++) bytes = pm_max(bytes, total.shared_bytes[i]);
  if (bytes > limits->buffer_range) {
    return pm_format(arena, "it needs %" PRId64 " bytes in one binding, and the device allows %" PRId64, bytes,
                     limits->buffer_range);
  }
  if (shares_bindings && total.operands > pm_vk_most_shared_operands(limits)) {
    return pm_format(arena, "it has %d tensors, and the device allows %d in a kernel", total.operands,
                     pm_vk_most_shared_operands(limits));
  }
  return NULL;
}

pm_vk_dispatch pm_vk_generate(pm_arena *arena, const pm_vk_limits *limits, const pm_kernel *kernel,
                              bool half_precision) {
  static void (*const GENERATORS[])(pm_vk_writer *) = {[PM_KERNEL_MAP] = pm_vk_generate_map,
                                                       [PM_KERNEL_ROW] = pm_vk_generate_row,
                                                       [PM_KERNEL_MATMUL] = pm_vk_generate_matmul,
                                                       [PM_KERNEL_CONV] = pm_vk_generate_conv,
                                                       [PM_KERNEL_ATTENTION] = pm_vk_generate_attention,
                                                       [PM_KERNEL_SCATTER] = pm_vk_generate_map,
                                                       [PM_KERNEL_SCAN] = pm_vk_generate_scan,
                                                       [PM_KERNEL_SORT] = pm_vk_generate_sort};
  pm_vk_writer *writer = pm_vk_writer_create(arena, limits, kernel, half_precision);
  GENERATORS[kernel->kind](writer);
  return pm_vk_writer_finish(writer);
}
