/* Writes to tensors that may outlive a call: buffers and inputs. Each becomes one scatter on the whole tensor, whatever
 * views it went through, so that the planner can make it in place and it costs only the elements written. */
#ifndef PM_ATEN_STORAGE_H
#define PM_ATEN_STORAGE_H

#include "graph/build.h"

/* Whether the node is a weight, a buffer or an input, after any views and scatters. */
bool pm_aten_may_outlive_call(const pm_node *node);

/* As pm_build_scatter. */
pm_node *pm_aten_scatter(pm_scalar_op op, pm_node *target, pm_tuple coords, pm_node *updates, pm_node *const *indices,
                         int index_count);

/* `whole`, with `part` at `coords`, which are distinct. NULL where a scatter would be no gain. */
pm_node *pm_aten_scatter_part(pm_node *whole, pm_tuple coords, pm_node *part);

/* The same for where(arange == position, slab, whole), which is how PyTorch decomposes select_scatter. All three have
 * one shape. */
pm_node *pm_aten_scatter_slab(pm_node *condition, pm_node *slab, pm_node *whole);

#endif
