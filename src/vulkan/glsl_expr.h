/* A kernel's scalar expressions as GLSL, four lanes at a time. */
#ifndef PM_VULKAN_GLSL_EXPR_H
#define PM_VULKAN_GLSL_EXPR_H

#include "vulkan/glsl_memory.h"

const char *pm_vk_literal(pm_vk_writer *writer, pm_dtype dtype, pm_scalar scalar);
/* What an op on float64, or a cast to or from it, needs. */
pm_vk_float64_use pm_vk_float64_use_of(pm_scalar_op op);
/* The GLSL function for an op, other than a cast, on operands of this dtype. */
const char *pm_vk_op_name(pm_vk_writer *writer, pm_scalar_op op, pm_dtype dtype);
/* Adds what the body lacks to compute `expr`, and returns its name. The anchor's result is the parameter `anchor`, and
 * reduction 2 is the global `reduced2`. */
const char *pm_vk_expr(pm_vk_scope *scope, const pm_expr *expr);

#endif
