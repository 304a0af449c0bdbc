/* A reduction over a window of a tensor's own elements. Each position of the window is folded in straight from memory,
 * less its padding, where a program would copy it and mask it first. The order of the terms is the same. */
#ifndef PM_CPU_POOLING_H
#define PM_CPU_POOLING_H

#include "cpu/program.h"

typedef struct pm_cpu_pooling pm_cpu_pooling;

/* For a reduction over the outer group. NULL unless it is of this kind. */
const pm_cpu_pooling *pm_cpu_pooling_compile(pm_cpu_compiler *compiler, const pm_cpu_tiling *tiling,
                                             const pm_reduction *reduction);
/* Folds the whole window into `totals`, which has a float for each of the tile's elements. */
void pm_cpu_pool(const pm_cpu_pooling *pooling, const pm_cpu_worker *worker, const pm_cpu_tile *tile, float *totals);

#endif
