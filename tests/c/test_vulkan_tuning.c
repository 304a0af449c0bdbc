/* Costs by family, what is trusted of a profile, and a tuning that is cancelled. */
#include <math.h>

#include "ledger.h"
#include "tune/tuner.h"
#include "vulkan/costs.h"
#include "vulkan/limit_table.h"
#include "vulkan/profile.h"
#include "vulkan_support.h"

static double ratio_of_reads(const pm_costs *costs, pm_storage_kind kind) {
  return costs->of[kind].read_byte / costs->of[PM_IN_BUFFER].read_byte;
}

static void assert_near(double actual, double expected) { assert_true(fabs(actual / expected - 1) < 1e-9); }

static void families_follow_the_vendor_and_the_size(pm_arena *arena) {
  VkPhysicalDeviceProperties device = {.vendorID = 0x5143, .deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU};
  assert_int_equal(pm_vk_family_of(&device), PM_VK_ADRENO);
  device.vendorID = 0;
  assert_int_equal(pm_vk_family_of(&device), PM_VK_OTHER);
  device = (VkPhysicalDeviceProperties){.vendorID = 0x10de, .deviceType = VK_PHYSICAL_DEVICE_TYPE_CPU};
  assert_int_equal(pm_vk_family_of(&device), PM_VK_SOFTWARE);
  for (pm_vk_family family = 0; family < PM_VK_FAMILIES; family++) {
    pm_costs small = pm_vk_costs_of(arena, family, 4, NULL), large = pm_vk_costs_of(arena, family, 40, NULL);
    assert_text_has(small.source, "estimates");
    assert_near(small.of[PM_IN_TEXTURE_3D].access, 10 * large.of[PM_IN_TEXTURE_3D].access);
    assert_near(small.dispatch, large.dispatch);
    assert_int_equal(ratio_of_reads(&small, PM_IN_TEXTURE_2D) < 1, family == PM_VK_ADRENO || family == PM_VK_POWERVR);
  }
}

static void only_a_clear_difference_changes_the_preferred_storage(pm_arena *arena) {
  pm_costs measured = {NULL, 1000, {{1, 1, 2, 3}, {0.95, 0.95, 1.9, 2.85}}};
  pm_costs costs = pm_vk_costs_of(arena, PM_VK_NVIDIA, 132, &measured);
  assert_true(ratio_of_reads(&costs, PM_IN_TEXTURE_2D) > 1);
  assert_near(ratio_of_reads(&costs, PM_IN_TEXTURE_3D), 1.5);
  assert_string_equal(costs.source, "measured by pumice tune; texture_3d estimated");
  measured.of[PM_IN_TEXTURE_2D].read_byte = 0.5;
  costs = pm_vk_costs_of(arena, PM_VK_NVIDIA, 132, &measured);
  assert_near(ratio_of_reads(&costs, PM_IN_TEXTURE_2D), 0.5);
}

static int rows_of_tile(const pm_vk_limits *limits, int64_t m, int64_t n, int64_t k) {
  return pm_vk_choose_register_tile(limits, (pm_vk_product_size){1, m, n, k}).m;
}

static void a_win_counts_only_near_its_sizes(pm_arena *arena) {
  pm_vk_profile profile = {0};
  pm_vk_limits limits = PM_VK_MINIMUM_LIMITS;
  limits.compute_units = 1000;
  limits.profile = &profile;
  assert_int_equal(rows_of_tile(&limits, 128, 128, 128), 16);
  PM_PUSH(arena, &profile.wins, ((pm_vk_tile_win){true, 128, 128, {32, 32, 32, 1, 1, 1}}));
  PM_PUSH(arena, &profile.wins, ((pm_vk_tile_win){false, 128, 128, {48, 64, 16, 1, 1, 1}}));
  assert_int_equal(rows_of_tile(&limits, 128, 128, 128), 16);
  PM_PUSH(arena, &profile.wins, ((pm_vk_tile_win){false, 128, 128, {64, 64, 16, 1, 1, 1}}));
  assert_int_equal(rows_of_tile(&limits, 128, 128, 128), 64);
  assert_int_equal(rows_of_tile(&limits, 192, 256, 512), 64);
  assert_int_equal(rows_of_tile(&limits, 512, 128, 128), 16);
  assert_int_equal(rows_of_tile(&limits, 128, 128, 1024), 16);
  /* Here the winner would be nearly half padding. */
  assert_int_equal(rows_of_tile(&limits, 65, 128, 128), 16);
}

/* The chains rely on the planner to keep each link one kernel, in the storage that is asked for. */
static void every_kind_of_storage_can_be_measured(pm_arena *arena) {
  pm_device *device;
  assert_int_equal(pm_device_open(&(pm_device_options){sizeof(pm_device_options), "vulkan"}, &device), PM_OK);
  pm_backend *backend = (pm_backend *)device->chain.items[0];
  pm_tuner tuner = {arena,
                    device,
                    &pm_vk_device_of(backend)->limits,
                    &backend->textures,
                    .deadline = INFINITY,
                    .most_disagreement = INFINITY};
  pm_tune_costs(&tuner);
  pm_device_release(device);
  for (int kind = 0; kind < PM_STORAGE_KINDS; kind++) {
    for (int i = 0; i < PM_VK_COST_MEMBERS; i++)
      assert_true(pm_vk_is_cost(*pm_vk_cost_member(&tuner.profile.costs.of[kind], i)));
  }
}

static bool count_down(void *polls_left) { return --*(int *)polls_left <= 0; }

static void a_cancelled_tuning_leaves_nothing(pm_arena *arena) {
  (void)arena;
  ledger book = {0};
  int polls_left = 100;
  pm_device_options device = {sizeof device, "vulkan", .allocator = ledger_allocator(&book)};
  pm_tune_options options = {sizeof options, .seconds = 1e6, .cancel = {count_down, &polls_left}};
  pm_report *report;
  assert_int_equal(pm_tune(&device, &options, &report), PM_ERROR_CANCELLED);
  assert_null(report);
  assert_true(book.made > 0);
  assert_int_equal(book.live, 0);
  options.seconds = NAN;
  assert_int_equal(pm_tune(&device, &options, &report), PM_ERROR_ARGUMENT);
  device.limits = "minimum";
  assert_int_equal(pm_tune(&device, NULL, &report), PM_ERROR_ARGUMENT);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      VULKAN_TEST(families_follow_the_vendor_and_the_size),
      VULKAN_TEST(only_a_clear_difference_changes_the_preferred_storage),
      VULKAN_TEST(a_win_counts_only_near_its_sizes),
      VULKAN_TEST(every_kind_of_storage_can_be_measured),
      VULKAN_TEST(a_cancelled_tuning_leaves_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
