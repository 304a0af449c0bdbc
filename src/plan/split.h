/* Splits what is too large for one kernel, so that it can stay on the device. */
#ifndef PM_PLAN_SPLIT_H
#define PM_PLAN_SPLIT_H

#include "plan/backend.h"

/* Splits gather tables by rows, and the weights of products and convolutions by outputs, to suit the back end's
 * `max_value_bytes`. What can't be split stays as it is, for the back end to refuse. */
void pm_split_large_constants(pm_graph *graph, const pm_backend *backend);
/* Computes in pieces each node that the back end refuses, if it takes the pieces. */
void pm_split_large_nodes(pm_graph *graph, const pm_backend *backend, const pm_plan_options *options);

#endif
