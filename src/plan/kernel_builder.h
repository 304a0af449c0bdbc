/* Writes a group of nodes as a kernel. */
#ifndef PM_PLAN_KERNEL_BUILDER_H
#define PM_PLAN_KERNEL_BUILDER_H

#include "plan/groups.h"
#include "plan/stages.h"

typedef struct pm_kernel_builder {
  pm_scheduler *scheduler;
  /* The value to load a node from, or NULL to compute the node in this kernel. */
  pm_value *(*stored_value)(void *user, const pm_node *node, bool by_indices);
  void *user;

  pm_kernel *kernel;
  pm_table known;
} pm_kernel_builder;

/* Starts `builder->kernel`, with its anchor's operands. `first` is the group's first node. */
void pm_kernel_begin(pm_kernel_builder *builder, const pm_group *group, const pm_node *first);
/* Has the kernel compute the node and store it to `value`, which has the node's shape. */
void pm_kernel_store(pm_kernel_builder *builder, const pm_node *node, pm_value *value);
pm_kernel *pm_kernel_finish(pm_kernel_builder *builder);

#endif
