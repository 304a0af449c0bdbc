/* One call of a method, as the files that carry it out share it. */
#ifndef PM_RUNTIME_CALL_H
#define PM_RUNTIME_CALL_H

#include "runtime/context.h"

typedef struct pm_method_call {
  pm_context *context;
  const pm_loaded_method *method;
  pm_method_runner *runner;
  pm_tensor *const *inputs;
  int input_count;
  pm_run_options options;
  pm_segment_runner *running;
  bool started; /* some step has begun to write, so the state may have changed */
} pm_method_call;

/* ---- binding.c ---- */

/* A tensor with this type at the call's sizes, and no memory. */
pm_tensor pm_call_tensor_of(const pm_method_call *c, pm_dtype dtype, const pm_tuple *shape);
void pm_call_check(const pm_method_call *c);
/* Gives each slot its memory, except those whose sizes depend on data. */
void pm_call_bind_slots(const pm_method_call *c);
/* Does the same for those among a step's outputs. */
void pm_call_bind_late_slots(const pm_method_call *c, const pm_slot_list *slots);
/* Puts the results where they belong, once every step has run. */
void pm_call_deliver(const pm_method_call *c);

/* ---- host_steps.c ---- */

void pm_call_measure(const pm_method_call *c, const pm_step *step);
void pm_call_custom_op(const pm_method_call *c, const pm_step *step);

#endif
