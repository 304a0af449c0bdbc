/* The rewrites that suit every device. */
#ifndef PM_PASSES_PASSES_H
#define PM_PASSES_PASSES_H

#include "graph/graph.h"

/* Makes a bad index an error even where nothing reads its result. It must come before dead code is dropped. */
void pm_check_unread_indices(pm_graph *graph);

/* Runs every pass that `disabled` does not name. Debug builds verify the graph after each. `cancel` may be NULL. */
void pm_optimise(pm_graph *graph, const pm_string_list *disabled, const pm_cancel *cancel);

/* The name of each pass that can be disabled, and NULL past the last. */
const char *pm_pass_name(int index);

#endif
