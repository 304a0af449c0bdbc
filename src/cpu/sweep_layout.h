/* Chooses how the axes of a map or row kernel are grouped, so that as many accesses as possible are linear.
 *
 * The columns are the axes that are innermost in memory. What a row kernel reduces makes up whole groups:
 *   the columns               when it is innermost, as for softmax
 *   the rows and the columns  when it is innermost and long, but not evenly spaced, as for a group norm
 *   the outer group           when it is short, as a pooling window is
 *   the rows                  otherwise, as for global pooling on channels-last data */
#ifndef PM_CPU_SWEEP_LAYOUT_H
#define PM_CPU_SWEEP_LAYOUT_H

#include "cpu/slices.h"
#include "cpu/tiling.h"

typedef struct pm_cpu_sweep_layout {
  pm_cpu_tiling tiling;
  int reduced; /* a bit for each group; in a map kernel the outer one, which is empty */
} pm_cpu_sweep_layout;

/* `slice` is NULL for the whole domain. */
pm_cpu_sweep_layout pm_cpu_lay_out_sweep(pm_arena *scratch, pm_index_pool *pool, const pm_kernel *kernel,
                                         const pm_cpu_slice *slice);

#endif
