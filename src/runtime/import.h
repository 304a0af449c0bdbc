/* From a model's file, of any format, to its graph. Loading and compiling share this. */
#ifndef PM_RUNTIME_IMPORT_H
#define PM_RUNTIME_IMPORT_H

#include "base/file.h"
#include "base/thread_pool.h"
#include "graph/reach.h"

typedef struct pm_import {
  /* The file is in `bytes`, or else at `path`, or else in a part of `descriptor`. Weights may lie beside `path`. */
  const char *path;
  pm_bytes bytes;
  int descriptor;
  uint64_t offset, size;
  pm_thread_pool *pool; /* may be NULL */
  pm_cancel cancel;
  bool keep_pages; /* all weights are about to be read again, as for a GPU */

  bool is_pum;
  pm_reach_list reaches; /* what each call must check */
} pm_import;

/* Fills an empty graph, and the last members of `import`. */
void pm_import_file(pm_graph *graph, pm_import *import);
/* Gives the graph the ops' names, and returns a copy of the ops in its arena. */
const pm_custom_op *pm_import_custom_ops(pm_graph *graph, const pm_custom_op *ops, int count);

#endif
