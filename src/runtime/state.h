/* A context's state: the buffers that the model mutates. Each has one place in memory, where calls change it. */
#ifndef PM_RUNTIME_STATE_H
#define PM_RUNTIME_STATE_H

#include "runtime/context.h"

/* Keeps a state on the host in every method if some step of one method needs it there. Call it before compiling. */
void pm_states_locate(pm_model *model);
/* Makes the context's states, with their exported values. */
void pm_states_create(pm_context *context);

/* Has calls refused until the state is reset or restored. The reason is this thread's last error. */
void pm_states_spoil(pm_context *context);
void pm_states_require_whole(const pm_context *context);

#endif
