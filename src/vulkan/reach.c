#include "vulkan/reach.h"

#include <inttypes.h>

#include "base/checked.h"
#include "vulkan/product.h"

/* ---- Bytes ---- */

/* Bytes at the example's sizes, with the worst padding that a layout could add. Inputs and outputs count as padded too,
 * since they stand for temporaries when a node is tried alone. */
static int64_t padded_bytes(const pm_value *value) {
  const pm_tuple *shape = &value->shape;
  int64_t dense = (int64_t)pm_dtype_size(value->representation.dtype);
  for (int i = 0; i < shape->rank; i++) dense = pm_checked_mul(dense, pm_index_example(shape->at[i]));
  int64_t worst = dense;
  for (int i = 0; value->role != PM_VALUE_CONSTANT && i < shape->rank; i++) {
    int64_t extent = pm_index_example(shape->at[i]);
    if (extent > 1) worst = pm_max(worst, pm_checked_mul(dense / extent, pm_round_up(extent, PM_VK_LANES)));
  }
  return worst;
}

bool pm_vk_outgrows_binding(const pm_vk_limits *limits, const pm_value *value) {
  return padded_bytes(value) > limits->buffer_range;
}

typedef struct needs {
  int operands, oversized;
  bool checks_indices;
  int64_t largest_bytes;
  int64_t shared_bytes[PM_VK_SHARED_BINDINGS]; /* without the oversized */
} needs;

static void add_need(const pm_vk_limits *limits, needs *total, int64_t bytes, int shared_binding) {
  enum { WORST_ALIGNMENT = 256 };
  total->operands++;
  total->largest_bytes = pm_max(total->largest_bytes, bytes);
  if (bytes > limits->buffer_range) {
    total->oversized++;
  } else {
    total->shared_bytes[shared_binding] += bytes + WORST_ALIGNMENT;
  }
}

static needs find_needs(pm_arena *arena, const pm_vk_limits *limits, const pm_kernel *kernel, pm_expr_list exprs) {
  needs total = {0};
  pm_value_list lists[] = {pm_kernel_loaded_values(arena, kernel), pm_kernel_stored_values(arena, kernel)};
  for (int list = 0; list < 2; list++) {
    for (int i = 0; i < lists[list].count; i++) {
      const pm_value *value = lists[list].items[i];
      if (list == 0 && kernel->destination && kernel->destination->value == value) continue;
      add_need(limits, &total, padded_bytes(value), pm_vk_shared_binding(value, list == 1));
    }
  }
  if (kernel->parts.items[0].weights.constant)
    add_need(limits, &total, pm_vk_packed_weight_bytes(kernel), PM_VK_SHARED_CONSTANTS);
  for (int i = 0; i < exprs.count; i++) total.checks_indices |= exprs.items[i]->kind == PM_EXPR_BOUND;
  return total;
}

static const char *too_many_bytes(pm_arena *arena, int64_t bytes, const char *place, int64_t most) {
  return pm_format(arena, "it needs %" PRId64 " bytes in one %s, and the device allows %" PRId64, bytes, place, most);
}

static const char *check_bindings(pm_arena *arena, const pm_vk_limits *limits, const needs *total) {
  bool shares_bindings = total->operands + total->checks_indices > limits->storage_buffers;
  int bindings = total->oversized + total->checks_indices;
  for (int i = 0; shares_bindings && i < PM_VK_SHARED_BINDINGS; i++) {
    bindings += total->shared_bytes[i] > 0;
    if (total->shared_bytes[i] > limits->buffer_range)
      return too_many_bytes(arena, total->shared_bytes[i], "binding", limits->buffer_range);
  }
  if (bindings > limits->storage_buffers)
    return pm_format(arena, "it needs %d bindings, and the device allows %d", bindings, limits->storage_buffers);
  if ((shares_bindings || total->oversized) && total->operands > pm_vk_most_shared_operands(limits)) {
    return pm_format(arena, "it has %d tensors, and the device allows %d in a kernel", total->operands,
                     pm_vk_most_shared_operands(limits));
  }
  return NULL;
}

/* ---- Counts ---- */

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

static pm_vk_size_list find_counts(pm_arena *arena, const pm_kernel *kernel, pm_expr_list exprs) {
  pm_vk_size_list counts = {0};
  const pm_part *part = &kernel->parts.items[0];
  PM_PUSH(arena, &counts, pm_shape_elements(part->stores.items[0].value->bytes->pool, &part->domain));
  for (int i = 0; i < exprs.count; i++) {
    if (exprs.items[i]->kind == PM_EXPR_BOUND) PM_PUSH(arena, &counts, exprs.items[i]->index);
  }
  return counts;
}

pm_vk_size_list pm_vk_kernel_counts(pm_arena *arena, const pm_kernel *kernel) {
  return find_counts(arena, kernel, pm_kernel_exprs(arena, kernel));
}

static bool any_is_wide(pm_vk_size_list counts) {
  bool wide = false;
  for (int i = 0; i < counts.count; i++) wide |= pm_index_example(counts.items[i]) > PM_VK_MOST_COUNT;
  return wide;
}

static bool counts_past_32_bits(pm_arena *arena, const pm_kernel *kernel, pm_expr_list exprs) {
  bool wide = any_is_wide(find_counts(arena, kernel, exprs));
  for (int i = 0; i < exprs.count; i++) {
    const pm_expr *expr = exprs.items[i];
    wide |= divides_wide_numbers(expr->index);
    for (int axis = 0; axis < expr->coords.rank; axis++) wide |= divides_wide_numbers(expr->coords.at[axis]);
  }
  return wide;
}

pm_vk_size_list pm_vk_anchor_counts(pm_arena *arena, const pm_kernel *kernel) {
  pm_vk_size_list counts = {0};
  if (!kernel->anchor) return counts;
  for (int i = -1; i < kernel->operand_count; i++) {
    const pm_tuple *shape = i < 0 ? &kernel->anchor->shape : &kernel->operands[i].shape;
    for (int axis = 0; axis < shape->rank; axis++) PM_PUSH(arena, &counts, shape->at[axis]);
  }
  if (kernel->kind != PM_KERNEL_CONV) return counts;
  /* Its pixels are the rows of one product. */
  pm_tuple pixels = kernel->anchor->shape;
  pixels.at[1] = pm_index_constant(pixels.at[1]->pool, 1);
  PM_PUSH(arena, &counts, pm_shape_elements(pixels.at[1]->pool, &pixels));
  return counts;
}

/* ---- Windows ---- */

static bool suits_windows(const pm_vk_limits *limits, const pm_kernel *kernel, pm_expr_list exprs) {
  const pm_expr *large_load = NULL;
  for (int i = 0; i < exprs.count; i++) {
    const pm_expr *load = exprs.items[i];
    if (!load->value || load == kernel->destination || !pm_vk_outgrows_binding(limits, load->value)) continue;
    if (large_load) return false;
    large_load = load;
  }
  if (kernel->kind == PM_KERNEL_SCATTER) return !large_load;
  bool moves = kernel->kind == PM_KERNEL_MAP;
  for (int i = 0; moves && i < kernel->parts.items[0].stores.count; i++) {
    const pm_store *store = &kernel->parts.items[0].stores.items[i];
    moves = large_load ? store->expr == large_load && !store->value->representation.texture
                       : store->expr->kind != PM_EXPR_OP;
  }
  return moves;
}

const char *pm_vk_choose_reach(pm_arena *arena, const pm_vk_limits *limits, const pm_kernel *kernel,
                               pm_vk_reach *out_reach) {
  pm_expr_list exprs = pm_kernel_exprs(arena, kernel);
  needs total = find_needs(arena, limits, kernel, exprs);
  bool counts_far = counts_past_32_bits(arena, kernel, exprs);
  *out_reach = PM_VK_BY_BINDING;
  if (limits->addresses && (total.oversized || counts_far)) *out_reach = PM_VK_BY_ADDRESS;
  if (total.largest_bytes > limits->allocation_bytes)
    return too_many_bytes(arena, total.largest_bytes, "allocation", limits->allocation_bytes);
  if (any_is_wide(pm_vk_anchor_counts(arena, kernel))) return "one of its axes needs more than 32 bits";
  if (*out_reach == PM_VK_BY_ADDRESS) return NULL;
  if (counts_far) return "its coordinates need more than 32 bits";
  if (total.oversized && (total.largest_bytes > PM_VK_MOST_BYTES || !suits_windows(limits, kernel, exprs)))
    return too_many_bytes(arena, total.largest_bytes, "binding", limits->buffer_range);
  const char *reason = check_bindings(arena, limits, &total);
  if (total.oversized && !reason) *out_reach = PM_VK_BY_WINDOW;
  return reason;
}
