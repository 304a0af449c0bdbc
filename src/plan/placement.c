#include "plan/placement.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/table.h"

typedef struct tenant {
  int id;
  int first, last; /* kernels, inclusive */
  int leaf;        /* its place in the order of `first` */
  int64_t bytes, alignment, offset;
  double urgency; /* the most urgent is placed first */
} tenant;

/* The placed tenants, as an interval tree: leaves are in the order of `first`, and each node holds the latest `last`
 * below it. So finding the k tenants that share time with another costs about k log n. */
typedef struct timeline {
  int leaf_count; /* a power of two */
  const tenant *by_start;
  int *latest;
  tenant *found;
  int found_count;
} timeline;

enum { NOTHING_PLACED = -2, MOST_ATTEMPTS = 12, TOLERATED_WASTE = 20 /* one part in */ };
/* Placing by urgency looks at every pair that is alive together, so it is kept to this many at once. */
enum { MOST_ALIVE = 1024 };

static int64_t align(int64_t bytes, int64_t alignment) { return pm_checked_add(bytes, alignment - 1) & -alignment; }

static int compare(int64_t a, int64_t b) { return (a > b) - (a < b); }

static int by_start(const void *left, const void *right) {
  const tenant *a = left, *b = right;
  return a->first != b->first ? compare(a->first, b->first) : compare(a->id, b->id);
}

static int by_falling_urgency(const void *left, const void *right) {
  const tenant *a = left, *b = right;
  return a->urgency != b->urgency ? (a->urgency < b->urgency) - (a->urgency > b->urgency) : compare(a->leaf, b->leaf);
}

static int by_offset(const void *left, const void *right) {
  return compare(((const tenant *)left)->offset, ((const tenant *)right)->offset);
}

static void find_contemporaries(timeline *line, const tenant *newcomer, int node, int first_leaf, int width) {
  if (line->latest[node] < newcomer->first || line->by_start[first_leaf].first > newcomer->last) return;
  if (width == 1) {
    line->found[line->found_count++] = line->by_start[first_leaf];
    return;
  }
  find_contemporaries(line, newcomer, 2 * node, first_leaf, width / 2);
  find_contemporaries(line, newcomer, 2 * node + 1, first_leaf + width / 2, width / 2);
}

/* The start of the tightest gap that is large enough, or else the top. */
static int64_t choose_offset(timeline *line, const tenant *newcomer) {
  line->found_count = 0;
  find_contemporaries(line, newcomer, 1, 0, line->leaf_count);
  qsort(line->found, (size_t)line->found_count, sizeof *line->found, by_offset);
  int64_t top = 0, best = -1, best_gap = INT64_MAX;
  for (int i = 0; i < line->found_count; i++) {
    int64_t gap = line->found[i].offset - top;
    if (gap >= newcomer->bytes && gap < best_gap) {
      best = top;
      best_gap = gap;
    }
    top = pm_max(top, align(line->found[i].offset + line->found[i].bytes, newcomer->alignment));
  }
  return best >= 0 ? best : top;
}

/* Sets the offsets of the tenants, which are in the order of `first`. Returns the bytes that they span. */
static int64_t place_by_urgency(pm_arena *arena, tenant *tenants, int count) {
  pm_arena *scratch = pm_arena_child(arena);
  tenant *queue = pm_arena_copy(scratch, tenants, (size_t)count * sizeof *tenants);
  qsort(queue, (size_t)count, sizeof *queue, by_falling_urgency);

  timeline line = {.leaf_count = 1, .by_start = tenants, .found = PM_NEW_ARRAY(scratch, tenant, count)};
  while (line.leaf_count < count) line.leaf_count *= 2;
  line.latest = PM_NEW_ARRAY(scratch, int, 2 * (size_t)line.leaf_count);
  for (int node = 0; node < 2 * line.leaf_count; node++) line.latest[node] = NOTHING_PLACED;

  int64_t total = 0;
  for (int i = 0; i < count; i++) {
    tenant *next = &tenants[queue[i].leaf];
    next->offset = choose_offset(&line, next);
    total = pm_max(total, pm_checked_add(next->offset, next->bytes));
    for (int node = line.leaf_count + next->leaf; node > 0 && line.latest[node] < next->last; node /= 2) {
      line.latest[node] = next->last;
    }
  }
  pm_arena_destroy(scratch);
  return total;
}

/* The largest go first. While that wastes much, those that ended above the peak move up the queue. */
static void place_near_peak(pm_arena *scratch, tenant *tenants, int count, int64_t peak, pm_placement *placement) {
  qsort(tenants, (size_t)count, sizeof *tenants, by_start);
  for (int i = 0; i < count; i++) {
    tenants[i].leaf = i;
    tenants[i].urgency = (double)tenants[i].bytes;
  }
  placement->total_bytes = INT64_MAX;
  for (int attempt = 0; attempt < MOST_ATTEMPTS && placement->total_bytes - peak > peak / TOLERATED_WASTE; attempt++) {
    int64_t total = place_by_urgency(scratch, tenants, count);
    for (int i = 0; i < count; i++) {
      if (total < placement->total_bytes) placement->offsets[tenants[i].id] = tenants[i].offset;
      if (tenants[i].offset + tenants[i].bytes > peak) tenants[i].urgency *= 2.5;
    }
    placement->total_bytes = pm_min(placement->total_bytes, total);
  }
}

static int by_end(const void *left, const void *right) {
  const tenant *a = left, *b = right;
  return a->last != b->last ? compare(a->last, b->last) : compare(a->id, b->id);
}

typedef PM_LIST(int64_t) offset_list;

static offset_list *vacancies_for(pm_table *vacancies, const tenant *like) {
  void **slot = pm_table_slot(vacancies, (int64_t[]){like->bytes, like->alignment}, 2 * sizeof(int64_t));
  if (!*slot) *slot = PM_NEW(vacancies->arena, offset_list);
  return *slot;
}

/* For a crowd: each takes the room that one of its own size has left, or else new room. */
static void place_in_turn(pm_arena *scratch, tenant *tenants, int count, pm_placement *placement) {
  tenant *leavers = pm_arena_copy(scratch, tenants, (size_t)count * sizeof *tenants);
  qsort(tenants, (size_t)count, sizeof *tenants, by_start);
  qsort(leavers, (size_t)count, sizeof *leavers, by_end);
  pm_table vacancies = {.arena = scratch};
  for (const tenant *next = tenants; next < tenants + count; next++) {
    for (; leavers->last < next->first; leavers++) {
      offset_list *left = vacancies_for(&vacancies, leavers);
      PM_PUSH(scratch, left, placement->offsets[leavers->id]);
    }
    offset_list *vacant = vacancies_for(&vacancies, next);
    int64_t offset = vacant->count ? vacant->items[--vacant->count] : align(placement->total_bytes, next->alignment);
    placement->offsets[next->id] = offset;
    placement->total_bytes = pm_max(placement->total_bytes, pm_checked_add(offset, next->bytes));
  }
}

static int last_kernel_of(const pm_value *value) { return (int)pm_max(value->first_kernel, value->last_kernel); }

int64_t pm_peak_live_bytes(pm_arena *arena, const pm_segment *segment, const int64_t *bytes) {
  int times = 0;
  for (int id = 0; id < segment->values.count; id++)
    times = (int)pm_max(times, last_kernel_of(segment->values.items[id]) + 3);
  pm_arena *scratch = pm_arena_child(arena);
  int64_t *changes = PM_NEW_ARRAY(scratch, int64_t, times), live = 0, peak = 0; /* from the kernel -1 */
  for (int id = 0; id < segment->values.count; id++) {
    const pm_value *value = segment->values.items[id];
    int64_t *birth = &changes[value->first_kernel + 1], *death = &changes[last_kernel_of(value) + 2];
    *birth = pm_checked_add(*birth, bytes[id]);
    *death = pm_checked_add(*death, -bytes[id]);
  }
  for (int time = 0; time < times; time++) {
    live = pm_checked_add(live, changes[time]);
    peak = pm_max(peak, live);
  }
  pm_arena_destroy(scratch);
  return peak;
}

pm_placement pm_place_aligned(pm_arena *arena, const pm_segment *segment, const int64_t *reserved,
                              const int64_t *alignments) {
  int value_count = segment->values.count, count = 0;
  pm_placement placement = {.reserved = pm_arena_copy(arena, reserved, (size_t)value_count * sizeof *reserved),
                            .offsets = PM_NEW_ARRAY(arena, int64_t, value_count)};
  pm_arena *scratch = pm_arena_child(arena);
  tenant *tenants = PM_NEW_ARRAY(scratch, tenant, value_count);
  int64_t *padded = PM_NEW_ARRAY(scratch, int64_t, value_count), *ones = PM_NEW_ARRAY(scratch, int64_t, value_count);
  for (int id = 0; id < value_count; id++) {
    const pm_value *value = segment->values.items[id];
    if (reserved[id] == 0) continue;
    ones[id] = 1;
    padded[id] = align(reserved[id], alignments[id]);
    tenants[count++] = (tenant){.id = id,
                                .first = value->first_kernel,
                                .last = last_kernel_of(value),
                                .bytes = padded[id],
                                .alignment = alignments[id]};
  }
  if (pm_peak_live_bytes(scratch, segment, ones) > MOST_ALIVE) {
    place_in_turn(scratch, tenants, count, &placement);
  } else if (count) {
    place_near_peak(scratch, tenants, count, pm_peak_live_bytes(scratch, segment, padded), &placement);
  }
  pm_arena_destroy(scratch);
  return placement;
}

pm_placement pm_place(pm_arena *arena, const pm_segment *segment, const int64_t *reserved, int64_t alignment) {
  int64_t *alignments = PM_NEW_ARRAY(arena, int64_t, segment->values.count);
  for (int id = 0; id < segment->values.count; id++) alignments[id] = alignment;
  return pm_place_aligned(arena, segment, reserved, alignments);
}

bool pm_placement_fits(const pm_placement *placement, const pm_segment *segment, pm_value_filter chosen,
                       const int64_t *symbols) {
  if (!placement->reserved) return false;
  for (int id = 0; id < segment->values.count; id++) {
    const pm_value *value = segment->values.items[id];
    if (chosen(value) && pm_index_evaluate(value->bytes, symbols, NULL) > placement->reserved[id]) return false;
  }
  return true;
}

/* Half as much again, but no more than the value can ever need or a kernel can address. */
static int64_t with_room_to_spare(const pm_segment *segment, const pm_value *value, int64_t bytes) {
  int64_t most = value->bytes->max;
  if (segment->backend && segment->backend->max_value_bytes) most = pm_min(most, segment->backend->max_value_bytes);
  return bytes + pm_max(0, pm_min(bytes / 2, most - bytes));
}

pm_placement pm_placement_grow(pm_arena *arena, const pm_placement *old, const pm_segment *segment,
                               pm_value_filter chosen, const int64_t *symbols, int64_t alignment) {
  int64_t *reserved = PM_NEW_ARRAY(arena, int64_t, segment->values.count);
  for (int id = 0; id < segment->values.count; id++) {
    const pm_value *value = segment->values.items[id];
    if (!chosen(value)) continue;
    int64_t bytes = pm_value_bytes(value, symbols);
    if (!old->reserved) {
      reserved[id] = bytes;
    } else {
      reserved[id] = bytes > old->reserved[id] ? with_room_to_spare(segment, value, bytes) : old->reserved[id];
    }
  }
  return pm_place(arena, segment, reserved, alignment);
}
