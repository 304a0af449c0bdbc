/* Reads the archives that torch.export.save writes, from torch 2.9 on. It never unpickles. */
#ifndef PM_FORMATS_PT2_H
#define PM_FORMATS_PT2_H

#include "base/file.h"
#include "graph/graph.h"

/* Adds the archive's programs to the graph as methods, lowered to primitives. Constants point into `archive`, which
 * must last as long as the graph. `cancel` may be NULL. */
void pm_pt2_import(pm_graph *graph, pm_bytes archive, const pm_cancel *cancel);

#endif
