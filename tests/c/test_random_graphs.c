/* Random graphs against the reference. PUMICE_TEST_SEEDS=FIRST-LAST chooses other seeds than the usual few, and an
 * argument such as "*cpu" chooses the tests. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "plan/schedule.h"
#include "random_graph.h"
#ifdef PM_WITH_VULKAN
#include "vulkan_variants.h"
#endif

static random_graph graph;
static bool checking; /* it stays set if a seed fails */

/* Each seed has its own options, so that it fails again by itself. */
static void check_seed(pm_device *const *devices, int device_count, uint64_t seed) {
  graph.seed = seed;
  test_case test = random_graph_case(&graph);
  test.options.precision = test_random(&seed) % 3 ? PM_PRECISION_FP32 : PM_PRECISION_FP16;
  test.options.storage = (pm_storage)(test_random(&seed) % (PM_STORAGE_RANDOM + 1));
  test.options.storage_seed = seed;
  test.options.disable = pm_schedule_switch_name((int)(test_random(&seed) % 32));
  test.options.repeatable = graph.seed % 4 == 3;
  graph.inexact = test.options.precision == PM_PRECISION_FP32;
  checking = true;
  assert_matches_reference(devices[test_random(&seed) % (uint64_t)device_count], &test);
  checking = false;
}

static void check_seeds(pm_device *const *devices, int device_count, uint64_t usual_count) {
  uint64_t first = 0, last = usual_count - 1;
  char *range = getenv("PUMICE_TEST_SEEDS");
  if (range) {
    first = strtoull(range, &range, 10);
    last = *range == '-' ? strtoull(range + 1, NULL, 10) : first;
  }
  for (uint64_t seed = first; seed <= last; seed++) check_seed(devices, device_count, seed);
  for (int i = 0; i < device_count; i++) pm_device_release(devices[i]);
}

static int show_failed_graph(void **state) {
  (void)state;
  if (!checking) return 0;
  checking = false;
  print_error("Seed %" PRIu64 " failed:\n", graph.seed);
  for (const char *line = graph.listing; *line;) {
    int length = (int)strcspn(line, "\n");
    print_error("%.*s\n", length, line);
    line += length + (line[length] != 0);
  }
  return 0;
}

static void random_graphs_on_cpu(void **state) {
  (void)state;
  check_seeds((pm_device *[]){test_open_device("cpu", NULL)}, 1, 500);
}

#ifdef PM_WITH_VULKAN
static void random_graphs_on_vulkan(void **state) {
  (void)state;
  check_seeds((pm_device *[]){test_open_device("vulkan", NULL), test_open_device("vulkan", "minimum")}, 2, 40);
}

/* Bindings and submissions are so small that most graphs outgrow them. */
static void random_graphs_on_vulkan_past_a_binding(void **state) {
  (void)state;
  pm_device *devices[] = {test_open_device("vulkan", NULL), test_open_device("vulkan", "minimum")};
  shrink_bindings(devices[0], 256)->submission_work = 1e4;
  shrink_bindings(devices[1], 2048)->submission_work = 1e5;
  check_seed(devices, 2, 207); /* an integer convolution, whose padded input must not be stored */
  check_seeds(devices, 2, 20);
}
#endif

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_teardown(random_graphs_on_cpu, show_failed_graph),
#ifdef PM_WITH_VULKAN
      cmocka_unit_test_teardown(random_graphs_on_vulkan, show_failed_graph),
      cmocka_unit_test_teardown(random_graphs_on_vulkan_past_a_binding, show_failed_graph),
#endif
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
