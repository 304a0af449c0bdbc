/* Images under the sanitizers: damaged files, allocations that fail, and edges. Python's tests check the pixels. */
#include <string.h>

#include "ledger.h"
#include "support.h"
#include "tasks/image/image.h"

static const char *const PATHS[] = {"tests/data/rotated.jpg", "tests/data/rotated.png"};

static void any_allocation_may_fail(void **state) {
  (void)state;
  for (int i = 0; i < PM_COUNT_OF(PATHS); i++) {
    pm_status status = PM_ERROR_MEMORY;
    for (long failing = 1; status != PM_OK; failing++) {
      ledger book = {.failing = failing};
      pm_image *image;
      status = pm_image_load(PATHS[i], &(pm_image_options){sizeof(pm_image_options), ledger_allocator(&book)}, &image);
      assert_int_equal(status, ledger_has_refused(&book) ? PM_ERROR_MEMORY : PM_OK);
      if (status == PM_OK) assert_true(pm_image_width(image) == 9 && pm_image_height(image) == 17);
      pm_image_release(image);
      assert_true(book.made > 0);
      assert_int_equal(book.live, 0);
    }
  }
}

static void any_byte_may_be_damaged(void **state) {
  (void)state;
  pm_arena *arena = pm_arena_create(NULL);
  pm_image_options options = {.size = sizeof options, .max_pixels = 10000};
  for (int i = 0; i < PM_COUNT_OF(PATHS); i++) {
    pm_bytes file = pm_file_read(arena, PATHS[i]);
    for (size_t position = 0; position < file.size; position++) {
      uint8_t *changed = pm_arena_copy(arena, file.data, file.size);
      changed[position] ^= 0xFF;
      pm_image *image;
      pm_status status = pm_image_load_memory(changed, file.size, &options, &image);
      assert_true(status == PM_OK || status == PM_ERROR_FORMAT || status == PM_ERROR_INPUT);
      pm_image_release(image);
    }
  }
  pm_arena_destroy(arena);
}

static void rows_may_have_gaps(void **state) {
  (void)state;
  const uint8_t rows[] = {1, 2, 3, 99, 4, 5, 6};
  pm_image *image;
  assert_int_equal(pm_image_create(rows, 1, 2, 2, NULL, &image), PM_ERROR_ARGUMENT);
  assert_int_equal(pm_image_create(rows, 1, 2, 4, NULL, &image), PM_OK);
  assert_memory_equal(pm_image_pixels(image), "\1\2\3\4\5\6", 6);
  pm_image_release(image);
}

static void a_flat_colour_survives_any_resize(void **state) {
  (void)state;
  static const int edges[] = {1, 2, 7, 64};
  pm_arena *arena = pm_arena_create(NULL);
  for (int trial = 0; trial < 16 * 2 * PM_FILTER_COUNT; trial++) {
    int from = edges[trial % 4], to = edges[trial / 4 % 4];
    pm_pixels flat = pm_pixels_create(arena, from, to);
    memset(flat.data, 255, flat.row_bytes * (size_t)to);
    pm_pixels resized = pm_pixels_resize(arena, flat, to, from, (pm_resampling){trial / 32, trial / 16 % 2});
    for (int i = 0; i < from * to * PM_RGB; i++) assert_int_equal(resized.data[i], 255);
  }
  pm_arena_destroy(arena);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(any_allocation_may_fail),
      cmocka_unit_test(any_byte_may_be_damaged),
      cmocka_unit_test(rows_may_have_gaps),
      cmocka_unit_test(a_flat_colour_survives_any_resize),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
