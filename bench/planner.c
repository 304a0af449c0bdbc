/* Times the planner on graphs of growing size, in milliseconds of this process's CPU time. */
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "../tests/c/layout_graphs.h"
#include "plan/schedule.h"

enum { SEEDS = 4 };

static double milliseconds_now(void) { return 1e3 * (double)clock() / CLOCKS_PER_SEC; }

static void time_planning(int nodes) {
  double fusing = 0, choosing = 0;
  int kernels = 0;
  for (uint64_t seed = 0; seed < SEEDS; seed++) {
    pm_arena *arena = pm_arena_create(NULL);
    pm_segment *segment = layout_graph(arena, layout_gpu(arena, seed), seed, 0, nodes);
    PM_PUSH(arena, &((pm_plan_options *)segment->options)->disabled, "layouts");
    double start = milliseconds_now();
    pm_segment_schedule(arena, segment);
    double fused = milliseconds_now();
    pm_choose_layouts(&(pm_scheduler){arena, segment, {.arena = arena}});
    choosing = fmax(choosing, milliseconds_now() - fused);
    fusing = fmax(fusing, fused - start);
    kernels += segment->kernels.count;
    pm_arena_destroy(arena);
  }
  printf("%8d %8d %10.1f %10.1f\n", nodes, kernels / SEEDS, fusing, choosing);
}

int main(void) {
  printf("The slowest of %d graphs, in ms\n%8s %8s %10s %10s\n", SEEDS, "nodes", "kernels", "fusing", "choosing");
  for (int nodes = 500; nodes <= 50000; nodes *= 10) time_planning(nodes);
  return 0;
}
