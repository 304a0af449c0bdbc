/* Ops said in terms of other ops, for those that need nothing but arithmetic. A formula reads like Python:
 *
 *     gap = abs(self - target); gap < beta ? 0.5 * gap * gap / beta : gap - 0.5 * beta
 *
 * A name is a step, an argument of the call, a dtype, or None, True, False, inf or pi. A call such as `sum(x)` or
 * `any.dim(x, 0)` applies the table's op, with arguments by position. Operators broadcast and promote as PyTorch's do,
 * and `[a, b]` is a list. `c ? a : b` lowers only one side if `c` is known at load, as `weight == None` is. */
#ifndef PM_ATEN_FORMULA_H
#define PM_ATEN_FORMULA_H

#include "aten/lowering.h"

pm_aten_value pm_formula(const pm_call *call, const char *text);
static inline pm_node *pm_formula_node(const pm_call *call, const char *text) {
  return pm_value_node(pm_formula(call, text), "a formula's result");
}
/* Computes in fp32 where the call's tensors are halves, and narrows the results again. */
pm_aten_value pm_wide_formula(const pm_call *call, const char *text);

/* The call with one more argument, or another value for one, so that a formula can use it. */
pm_call pm_call_with(const pm_call *call, const char *name, pm_aten_value value);
static inline pm_call pm_call_with_node(const pm_call *call, const char *name, pm_node *node) {
  return pm_call_with(call, name, pm_aten_of_node(call->aten, node));
}

#endif
