#include "cpu/gates.h"

#include <math.h>

static bool is_op(const pm_expr *expr, pm_scalar_op op) {
  return expr && expr->kind == PM_EXPR_OP && expr->op == op && expr->dtype == PM_FLOAT32;
}

/* The other operand, if `expr` is the commutative `op` with this number. Otherwise NULL. */
static const pm_expr *beside_number(const pm_expr *expr, pm_scalar_op op, float number) {
  for (int i = 0; is_op(expr, op) && i < 2; i++)
    if (expr->args[i]->kind == PM_EXPR_SCALAR && (float)expr->args[i]->scalar.f == number) return expr->args[1 - i];
  return NULL;
}

/* x, if `expr` is min(max(x + 3, 0), 6) / 6. Otherwise NULL. */
static const pm_expr *hard_sigmoid_of(const pm_expr *expr) {
  const pm_expr *clamped = beside_number(expr, PM_OP_MUL, 1.0F / 6);
  return beside_number(beside_number(beside_number(clamped, PM_OP_MIN, 6), PM_OP_MAX, 0), PM_OP_ADD, 3);
}

static pm_cpu_gate match_factors(const pm_cpu_isa *isa, const pm_expr *first, const pm_expr *second) {
  if (is_op(second, PM_OP_SIGMOID)) return (pm_cpu_gate){isa->times_sigmoid, first, second->args[0]};
  if (hard_sigmoid_of(second)) return (pm_cpu_gate){isa->times_hard_sigmoid, first, hard_sigmoid_of(second)};
  const pm_expr *gated = beside_number(first, PM_OP_MUL, 0.5F), *curve = beside_number(second, PM_OP_ADD, 1);
  /* (1 + tanh(x)) / 2 is the sigmoid of 2 x. */
  if (gated && is_op(curve, PM_OP_TANH)) return (pm_cpu_gate){isa->times_sigmoid, gated, curve->args[0], true};
  const pm_expr *argument = is_op(curve, PM_OP_ERF) ? beside_number(curve->args[0], PM_OP_MUL, (float)M_SQRT1_2) : NULL;
  return (pm_cpu_gate){gated && argument ? isa->times_normal_cdf : NULL, gated, argument};
}

pm_cpu_gate pm_cpu_find_gate(const pm_cpu_isa *isa, const pm_expr *expr) {
  if (!is_op(expr, PM_OP_MUL)) return (pm_cpu_gate){0};
  pm_cpu_gate gate = match_factors(isa, expr->args[0], expr->args[1]);
  return gate.loop ? gate : match_factors(isa, expr->args[1], expr->args[0]);
}
