/* What scans and sorts share: a program that reads their operand's tiles, and one that stores their results. */
#ifndef PM_CPU_LINES_H
#define PM_CPU_LINES_H

#include "cpu/program.h"

typedef struct pm_cpu_lines {
  const pm_index *extents[PM_CPU_GROUPS];
  const pm_cpu_program *read, *store;
} pm_cpu_lines;

/* The kernel's row axis becomes the group `along`. As the columns, it leaves all other axes to the rows. As the rows,
 * it has those that lie outside it in memory as the outer group, and the rest as the columns. */
pm_cpu_lines pm_cpu_compile_lines(pm_cpu_compiler *compiler, const pm_kernel *kernel, pm_cpu_group along);

#endif
