/* The CPU back end. */
#ifndef PM_CPU_CPU_H
#define PM_CPU_CPU_H

#include "base/thread_pool.h"
#include "plan/backend.h"

/* The name of the one optimisation here that can be disabled. */
#define PM_CPU_WINOGRAD_SWITCH "winograd"

/* The back end lives in `arena`, and uses the best instruction set that this machine has. */
const pm_backend *pm_cpu_open(pm_arena *arena, pm_thread_pool *pool);

/* Adds "description", "instruction_set" and "instruction_sets" (all that could run here) to an open JSON object. */
void pm_cpu_describe(pm_text *json);

#endif
