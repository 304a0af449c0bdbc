/* Finds the activations that one loop computes: SiLU, hardswish, both kinds of GELU, and gates by a sigmoid. */
#ifndef PM_CPU_GATES_H
#define PM_CPU_GATES_H

#include "cpu/isa.h"
#include "plan/kernel.h"

/* `loop` on `gated` and `argument`, or on twice `argument` if it is `doubled`. */
typedef struct pm_cpu_gate {
  pm_cpu_loop loop; /* NULL if the expression is none of these */
  const pm_expr *gated, *argument;
  bool doubled;
} pm_cpu_gate;

pm_cpu_gate pm_cpu_find_gate(const pm_cpu_isa *isa, const pm_expr *expr);

#endif
