/* Turns a segment's region into kernels: fuse, represent, verify. */
#ifndef PM_PLAN_SCHEDULE_H
#define PM_PLAN_SCHEDULE_H

#include "plan/backend.h"

/* What the back end's `refusal` says of this one primitive as a kernel of its own: NULL, or the reason, in `arena`.
 * Not for host steps, or for PARAMETER, STATE and RESULT nodes. */
const char *pm_node_refusal(pm_arena *arena, const pm_backend *backend, const pm_plan_options *options,
                            const pm_node *node);

/* Fills in `kernels` and `values`. The region holds only parameters and nodes that the back end accepted, and may be
 * rewritten. Its results may repeat, and may be parameters or constants. */
void pm_segment_schedule(pm_arena *arena, pm_segment *segment);

/* The name of each optimisation here that can be disabled, and NULL past the last. */
const char *pm_schedule_switch_name(int index);

#endif
