/* A map over a concatenation would read every part for every element. Cut where the parts meet, each slice reads one.
 */
#ifndef PM_CPU_SLICES_H
#define PM_CPU_SLICES_H

#include "plan/kernel.h"

enum { PM_CPU_MOST_SLICES = 48 };

typedef struct pm_cpu_slice {
  const pm_kernel *kernel; /* in the whole one's coordinates, and right only from `start` up to `end` along `axis` */
  int axis;
  int64_t start, end;
} pm_cpu_slice;

typedef PM_LIST(pm_cpu_slice) pm_cpu_slice_list;

/* Empty if the kernel is better left whole. */
pm_cpu_slice_list pm_cpu_slice_map(pm_arena *arena, const pm_kernel *kernel);

#endif
