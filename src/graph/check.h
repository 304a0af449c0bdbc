/* The rules that every node obeys. The builder applies them to new nodes, and the verifier to whole graphs. */
#ifndef PM_GRAPH_CHECK_H
#define PM_GRAPH_CHECK_H

#include "graph/graph.h"

/* Sets the dtype and shape, where the inputs and attributes decide them. Raises PM_ERROR_FORMAT if they are wrong. */
void pm_node_infer_type(pm_node *node);

#endif
