#include "vulkan/generate.h"

#include "vulkan/product.h"

static const char *unsupported_arithmetic(const pm_kernel *kernel) {
  pm_dtype target = kernel->destination ? kernel->destination->dtype : PM_BOOL;
  if (pm_vk_has_two_words(target) && kernel->combine != PM_OP_REPLACE &&
      (target != PM_INT64 || kernel->combine != PM_OP_ADD))
    return "this write by index would need 64-bit atomics";
  if (pm_kernel_multiplies(kernel) &&
      (!pm_dtype_is_float(kernel->anchor->dtype) || kernel->anchor->dtype == PM_FLOAT64))
    return "the product kernels multiply only floats of up to 32 bits";
  if (kernel->anchor && kernel->reductions.count && !pm_vk_has_few_rows(kernel) && !pm_vk_has_few_queries(kernel))
    return "a product or attention has a prologue only if it has few rows";
  if ((kernel->fresh_rows[0].place || kernel->fresh_rows[1].place) && !pm_vk_has_few_queries(kernel))
    return "attention takes fresh rows only if it gives each query a workgroup";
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
  const char *reason = unsupported_arithmetic(kernel);
  return reason ? reason : pm_vk_choose_reach(arena, limits, kernel, &(pm_vk_reach){0});
}

static void generate_scatter(pm_vk_writer *writer) {
  (writer->kernel->reductions.count ? pm_vk_generate_row : pm_vk_generate_map)(writer);
}

pm_vk_dispatch pm_vk_generate(pm_arena *arena, const pm_vk_limits *limits, const pm_kernel *kernel, bool half_precision,
                              pm_vk_variant variant, pm_table *sources) {
  static void (*const GENERATORS[])(pm_vk_writer *) = {[PM_KERNEL_MAP] = pm_vk_generate_map,
                                                       [PM_KERNEL_ROW] = pm_vk_generate_row,
                                                       [PM_KERNEL_MATMUL] = pm_vk_generate_matmul,
                                                       [PM_KERNEL_CONV] = pm_vk_generate_conv,
                                                       [PM_KERNEL_ATTENTION] = pm_vk_generate_attention,
                                                       [PM_KERNEL_SCATTER] = generate_scatter,
                                                       [PM_KERNEL_SCAN] = pm_vk_generate_scan,
                                                       [PM_KERNEL_SORT] = pm_vk_generate_sort};
  pm_vk_writer *writer = pm_vk_writer_create(arena, limits, kernel, half_precision);
  /* If the chosen representations are too large after all, the dispatch's ceilings say so at the first call. */
  pm_vk_choose_reach(arena, limits, kernel, &writer->dispatch.reach);
  writer->variant = variant;
  if (variant == PM_VK_ADDRESSED) writer->dispatch.reach = PM_VK_BY_ADDRESS;
  GENERATORS[kernel->kind](writer);
  return pm_vk_writer_finish(writer, sources);
}
