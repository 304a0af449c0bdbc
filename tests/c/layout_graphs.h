/* Seeded graphs whose kernels pull layouts different ways, and a GPU that is only planned for. */
#ifndef PM_TESTS_LAYOUT_GRAPHS_H
#define PM_TESTS_LAYOUT_GRAPHS_H

#include "plan/stages.h"

/* Its costs are drawn from the seed, so that each kind of storage is the best on some. */
pm_backend *layout_gpu(pm_arena *arena, uint64_t seed);
/* A segment with only its region, which has at least this many steps and nodes. */
pm_segment *layout_graph(pm_arena *arena, const pm_backend *backend, uint64_t seed, int steps, int nodes);

#endif
