/* A method's plan: a list of steps that the host runs in order, with dense tensors between them. */
#ifndef PM_PLAN_PLAN_H
#define PM_PLAN_PLAN_H

#include "plan/backend.h"

#define PM_MAX_BACKENDS 3

/* Back ends in order of preference. A node goes to the first that takes it. */
typedef struct pm_backend_chain {
  const pm_backend *items[PM_MAX_BACKENDS];
  int count;
} pm_backend_chain;

typedef enum pm_slot_role {
  PM_SLOT_TEMPORARY,
  PM_SLOT_INPUT,  /* the method's input `number` */
  PM_SLOT_STATE,  /* the graph's state `number`, as it is when the method starts */
  PM_SLOT_RESULT, /* the method's result `number` */
} pm_slot_role;

/* A dense tensor that enters a step or leaves one. In any one call, at most one segment writes it. */
typedef struct pm_slot {
  int id; /* its place in the plan's list */
  pm_slot_role role;
  int number;
  pm_dtype dtype;
  pm_tuple shape;
  bool used_by_host; /* by a host step, or by a back end that sees host memory only */
  bool sized_late;   /* its shape depends on data */
  /* The versions of a state or a mutated input, in order: itself, any temporaries, and the result that replaces it. */
  struct pm_slot *predecessor, *successor;
  /* A version takes its predecessor's memory, unless the old elements are still needed while it is written. */
  bool waits_for_the_end;
} pm_slot;

typedef PM_LIST(pm_slot *) pm_slot_list;
typedef PM_LIST(struct pm_step *) pm_step_list;

/* A segment, or else a node that the host does. The steps of a branch use the slots around their COND directly. */
typedef struct pm_step {
  pm_segment *segment;
  const pm_node *node;
  int number;                   /* its place in the plan's `segments` */
  pm_slot_list inputs, outputs; /* those of the segment's region or of the node; a COND has only its predicate */
  pm_step_list branches[2];     /* for true, then for false */
} pm_step;

/* An ATen node, all or part of which a back end passed on to a later one. */
typedef struct pm_fallback {
  const pm_origin *origin;
  const pm_backend *backend;
  const char *reason;
} pm_fallback;

typedef PM_LIST(pm_fallback) pm_fallback_list;

typedef struct pm_plan {
  pm_step_list steps;
  pm_step_list segments; /* every step with a segment, those of branches too */
  pm_slot_list slots;    /* the method's inputs come first, and then its results */
  pm_fallback_list fallbacks;
  int most_custom_tensors; /* inputs and outputs of one custom op */
} pm_plan;

/* Rewrites the graph for this chain. Call it once, before planning the methods. */
void pm_plan_prepare_graph(pm_graph *graph, const pm_backend_chain *chain, const pm_plan_options *options);

/* Partitions the method. The segments have their regions, and nothing else yet. `options` must outlive the plan. */
pm_plan *pm_plan_create(pm_arena *arena, const pm_method *method, const pm_backend_chain *chain,
                        const pm_plan_options *options);
/* These schedule and compile. */
void pm_segment_compile(pm_arena *arena, pm_segment *segment);
void pm_plan_compile(pm_arena *arena, pm_plan *plan);

#endif
