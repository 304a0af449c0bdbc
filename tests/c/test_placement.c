/* Placing values in memory: those that live together never overlap, and the total stays near the peak. */
#include "base/checked.h"
#include "plan/placement.h"
#include "support.h"

enum { ALIGNMENT = 64 };

static int open_arena(void **state) {
  *state = pm_arena_create(NULL);
  return 0;
}

static int close_arena(void **state) {
  pm_arena_destroy(*state);
  return 0;
}

static pm_value *add_value(pm_arena *arena, pm_segment *segment, int first, int last) {
  pm_value *value = PM_NEW(arena, pm_value);
  *value = (pm_value){.id = segment->values.count, .first_kernel = first, .last_kernel = last};
  PM_PUSH(arena, &segment->values, value);
  return value;
}

static void assert_sound(const pm_segment *segment, const pm_placement *placement) {
  const int64_t *offsets = placement->offsets, *reserved = placement->reserved;
  int clashes = 0;
  for (int i = 0; i < segment->values.count; i++) {
    if (!reserved[i]) continue;
    assert_int_equal(offsets[i] % ALIGNMENT, 0);
    assert_true(offsets[i] >= 0 && offsets[i] + reserved[i] <= placement->total_bytes);
    for (int j = 0; j < i; j++) {
      const pm_value *a = segment->values.items[i], *b = segment->values.items[j];
      bool together = reserved[j] && a->first_kernel <= b->last_kernel && b->first_kernel <= a->last_kernel;
      clashes += together && offsets[i] < offsets[j] + reserved[j] && offsets[j] < offsets[i] + reserved[i];
    }
  }
  assert_int_equal(clashes, 0);
}

static int64_t peak_of_live_bytes(const pm_segment *segment, const int64_t *reserved) {
  int64_t peak = 0;
  for (int i = 0; i < segment->values.count; i++) {
    int64_t live = 0;
    for (int j = 0; j < segment->values.count; j++) {
      const pm_value *value = segment->values.items[j];
      int kernel = segment->values.items[i]->first_kernel;
      if (value->first_kernel <= kernel && kernel <= value->last_kernel) live += pm_round_up(reserved[j], ALIGNMENT);
    }
    peak = pm_max(peak, live);
  }
  return peak;
}

static void a_crowd_reuses_room_of_its_own_size(void **state) {
  enum { COUNT = 4500, LIFE = 1500 };
  pm_segment segment = {0};
  int64_t *reserved = PM_NEW_ARRAY(*state, int64_t, COUNT);
  for (int i = 0; i < COUNT; i++) reserved[add_value(*state, &segment, i, i + LIFE - 1)->id] = 100 << i % 3;
  pm_placement placement = pm_place(*state, &segment, reserved, ALIGNMENT);
  assert_sound(&segment, &placement);
  assert_int_equal(placement.total_bytes, LIFE / 3 * (128 + 256 + 448));
}

static void a_chain_needs_two_values(void **state) {
  pm_segment segment = {0};
  int64_t reserved[50];
  for (int i = 0; i < 50; i++) reserved[add_value(*state, &segment, i, i + 1)->id] = 1000;
  pm_placement placement = pm_place(*state, &segment, reserved, ALIGNMENT);
  assert_sound(&segment, &placement);
  assert_int_equal(placement.total_bytes, 2 * 1024);
}

static void nothing_reserved_needs_nothing(void **state) {
  pm_segment segment = {0};
  assert_int_equal(pm_place(*state, &segment, NULL, ALIGNMENT).total_bytes, 0);
  add_value(*state, &segment, -1, 3);
  assert_int_equal(pm_place(*state, &segment, (int64_t[]){0}, ALIGNMENT).total_bytes, 0);
}

static void random_lifetimes_never_clash_and_stay_near_the_peak(void **state) {
  static const int counts[] = {1, 2, 3, 7, 64, 65, 300, 3000};
  uint64_t seed = 1;
  for (int round = 0; round < PM_COUNT_OF(counts); round++) {
    pm_segment segment = {0};
    int64_t *reserved = PM_NEW_ARRAY(*state, int64_t, counts[round]);
    for (int i = 0; i < counts[round]; i++) {
      int first = (int)(test_random(&seed) % (uint64_t)counts[round]) - 1;
      int length = (int)(test_random(&seed) % (i % 16 ? 4 : 100));
      add_value(*state, &segment, first, first + length);
      reserved[i] = i % 11 == 10 ? 0 : 1 + (int64_t)(test_random(&seed) % 100000);
    }
    pm_placement placement = pm_place(*state, &segment, reserved, ALIGNMENT);
    assert_sound(&segment, &placement);
    int64_t peak = peak_of_live_bytes(&segment, reserved);
    assert_in_range(placement.total_bytes, peak, peak + peak / 8);
    for (int i = 0; i < counts[round]; i++) reserved[i] = pm_round_up(reserved[i], ALIGNMENT);
    assert_int_equal(pm_peak_live_bytes(*state, &segment, reserved), peak);
  }
}

/* Largest first puts the two ends of this chain at 0, and then has to stack all of the middle on them. */
static void an_order_that_wastes_memory_is_replaced(void **state) {
  pm_segment segment = {0};
  const int64_t reserved[] = {4096, 3072, 3072, 4096};
  for (int i = 0; i < PM_COUNT_OF(reserved); i++) add_value(*state, &segment, i, i + 1);
  pm_placement placement = pm_place(*state, &segment, reserved, ALIGNMENT);
  assert_sound(&segment, &placement);
  assert_int_equal(placement.total_bytes, 4096 + 3072);
}

static void no_neighbour_enters_a_coarsely_aligned_room(void **state) {
  pm_segment segment = {0};
  const int64_t reserved[] = {5000, 1100, 64, 900}, alignments[] = {ALIGNMENT, 1024, ALIGNMENT, 1024};
  for (int i = 0; i < PM_COUNT_OF(reserved); i++) add_value(*state, &segment, 0, 1);
  pm_placement placement = pm_place_aligned(*state, &segment, reserved, alignments);
  for (int i = 0; i < PM_COUNT_OF(reserved); i++) {
    assert_int_equal(placement.offsets[i] % alignments[i], 0);
    placement.reserved[i] = pm_round_up(reserved[i], alignments[i]);
  }
  assert_sound(&segment, &placement);
}

static bool is_temporary(const pm_value *value) { return value->role == PM_VALUE_TEMPORARY; }

static void creeping_sizes_seldom_need_a_new_placement(void **state) {
  pm_index_pool *pool = pm_index_pool_create(*state);
  const pm_index *length = pm_index_new_symbol(pool, (pm_symbol){"length", 1, 1000, 8});
  pm_segment segment = {0};
  add_value(*state, &segment, 0, 1)->bytes = pm_index_scale(length, 256);
  add_value(*state, &segment, 1, 2)->bytes = pm_index_scale(pm_index_sub(pm_index_constant(pool, 1001), length), 4);
  pm_value *input = add_value(*state, &segment, -1, 2);
  input->role = PM_VALUE_INPUT;
  input->bytes = length;

  pm_placement placement = {0};
  int placements = 0;
  for (int64_t size = 1; size <= 1000; size++) {
    if (pm_placement_fits(&placement, &segment, is_temporary, &size)) continue;
    placement = pm_placement_grow(*state, &placement, &segment, is_temporary, &size, ALIGNMENT);
    assert_sound(&segment, &placement);
    placements++;
  }
  assert_in_range(placements, 2, 20);
  for (int64_t size = 1; size <= 1000; size++)
    assert_true(pm_placement_fits(&placement, &segment, is_temporary, &size));
  assert_int_equal(placement.reserved[0], 256 * 1000);
  assert_int_equal(placement.reserved[input->id], 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_chain_needs_two_values),
      cmocka_unit_test(a_crowd_reuses_room_of_its_own_size),
      cmocka_unit_test(nothing_reserved_needs_nothing),
      cmocka_unit_test(random_lifetimes_never_clash_and_stay_near_the_peak),
      cmocka_unit_test(an_order_that_wastes_memory_is_replaced),
      cmocka_unit_test(no_neighbour_enters_a_coarsely_aligned_room),
      cmocka_unit_test(creeping_sizes_seldom_need_a_new_placement),
  };
  return cmocka_run_group_tests(tests, open_arena, close_arena);
}
