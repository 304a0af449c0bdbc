/* Results that replace a state or a mutated input. They go straight to its memory wherever nothing needs the old
 * elements any more. */
#ifndef PM_PLAN_OVERWRITE_H
#define PM_PLAN_OVERWRITE_H

#include "plan/plan.h"

/* Links each such result with the slot that it replaces, by way of the versions that pass between steps. `node_slots`
 * has the slot of each node of the method's body, or NULL. */
void pm_plan_link_overwrites(pm_arena *scratch, pm_plan *plan, const pm_method *method, pm_slot *const *node_slots);
/* Tells each segment what it may do with the memory of its inputs. */
void pm_plan_offer_terms(pm_arena *arena, pm_plan *plan);
/* Once the segments are scheduled, sets `waits_for_the_end` for the results. */
void pm_plan_settle_overwrites(pm_arena *arena, pm_plan *plan);

#endif
