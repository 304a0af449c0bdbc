/* What moving data costs on one GPU. The planner weighs representations with these. Arithmetic is left out, since it is
 * the same whatever they are. */
#ifndef PM_PLAN_COSTS_H
#define PM_PLAN_COSTS_H

#include "plan/value.h"

/* Nanoseconds of the whole device's time. */
typedef struct pm_storage_costs {
  double read_byte, write_byte; /* where each invocation moves whole vectors, and neighbours move neighbours */
  double strided_read_byte;     /* where the four lanes of a load lie apart */
  double access;                /* one load, of a vector or of a lone element, that the cache serves */
} pm_storage_costs;

typedef struct pm_costs {
  const char *source; /* for explain: the GPU family, or the profile that was measured */
  double dispatch;    /* one more small kernel that waits for the one before it */
  pm_storage_costs of[PM_STORAGE_KINDS];
} pm_costs;

#endif
