/* TEMPORARY PLACEHOLDER: weak symbols, so that the library links until src/plan has the scheduler. */
#include "plan/schedule.h"

#define MISSING(signature) \
  __attribute__((weak)) signature { pm_raise(PM_ERROR_INTERNAL, "%s is a placeholder", __func__); }
#pragma GCC diagnostic ignored "-Wunused-parameter"

MISSING(const char *pm_node_refusal(pm_arena *a, const pm_backend *b, const pm_plan_options *o, const pm_node *n))
MISSING(void pm_segment_schedule(pm_arena *a, pm_segment *s))
MISSING(const char *pm_kernel_kind_name(pm_kernel_kind k))
MISSING(pm_expr_list pm_kernel_exprs(pm_arena *a, const pm_kernel *k))
MISSING(pm_value_list pm_kernel_loaded_values(pm_arena *a, const pm_kernel *k))
MISSING(pm_value_list pm_kernel_stored_values(pm_arena *a, const pm_kernel *k))
__attribute__((weak)) const char *pm_schedule_switch_name(int index) { return NULL; }
