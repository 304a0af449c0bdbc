/* Places a segment's values in one stretch of memory, so that those alive at the same time never overlap. */
#ifndef PM_PLAN_PLACEMENT_H
#define PM_PLAN_PLACEMENT_H

#include "plan/backend.h"

/* Both arrays are by value id. */
typedef struct pm_placement {
  int64_t *reserved; /* 0 for a value that is not placed */
  int64_t *offsets;
  int64_t total_bytes;
} pm_placement;

/* Places the values that have bytes reserved. `alignment` is a power of two. */
pm_placement pm_place(pm_arena *arena, const pm_segment *segment, const int64_t *reserved, int64_t alignment);
/* The same, with an alignment for each value, at which its room both starts and ends. */
pm_placement pm_place_aligned(pm_arena *arena, const pm_segment *segment, const int64_t *reserved,
                              const int64_t *alignments);
/* The most bytes that are alive during any one kernel, which no placement can go below. `bytes` is by value id, as
 * `reserved` is. */
int64_t pm_peak_live_bytes(pm_arena *arena, const pm_segment *segment, const int64_t *bytes);

/* Whether a back end keeps this value in the placed memory. */
typedef bool (*pm_value_filter)(const pm_value *value);

/* Whether every chosen value has room at these sizes. A zeroed placement has none. */
bool pm_placement_fits(const pm_placement *placement, const pm_segment *segment, pm_value_filter chosen,
                       const int64_t *symbols);
/* A placement with room for these sizes and for all that `old` had room for. Values that outgrew their room get some
 * to spare, so that sizes which creep up don't cause a new placement at every call. */
pm_placement pm_placement_grow(pm_arena *arena, const pm_placement *old, const pm_segment *segment,
                               pm_value_filter chosen, const int64_t *symbols, int64_t alignment);

#endif
