/* Memory stays flat over many calls with changing sizes. PUMICE_TEST_CALLS sets how many. */
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "workload.h"

enum { USUAL_CALLS = 2000, WARMING_CALLS = 300, CALLS_OF_A_GUEST = 5 };
/* A driver's own pools wander a little. The least leak, of 32 bytes a call, passes this in 2,048 calls. */
enum { HEAP_SLACK = 64 << 10 };

static atomic_long bytes_held;

static void *allocate(void *user, size_t bytes) {
  (void)user;
  void *memory = malloc(bytes);
  bytes_held += (long)malloc_usable_size(memory);
  return memory;
}

static void release(void *user, void *memory) {
  (void)user;
  bytes_held -= (long)malloc_usable_size(memory);
  free(memory);
}

/* Of the whole process, which on lavapipe includes the device's memory. */
static long heap_bytes(void) {
#ifdef __SANITIZE_ADDRESS__
  extern size_t __sanitizer_get_current_allocated_bytes(void); /* NOLINT(bugprone-reserved-identifier) */
  return (long)__sanitizer_get_current_allocated_bytes();
#else
  struct mallinfo2 heap = mallinfo2();
  return (long)(heap.uordblks + heap.hblkhd);
#endif
}

static void call_many_times(pm_context *context, uint64_t first, uint64_t count) {
  uint64_t hash = 0;
  for (uint64_t seed = first; seed < first + count; seed++) {
    assert_ok(workload_call(context, seed, &hash));
    if (seed % 100) continue;
    /* Other contexts come and go, and calls are refused, explained and reset. */
    pm_context *guest;
    pm_report *report;
    assert_ok(pm_context_create(pm_context_model(context), &guest));
    for (uint64_t i = 0; i < CALLS_OF_A_GUEST; i++) assert_ok(workload_call(guest, seed + i, &hash));
    pm_context_release(guest);
    assert_fails(pm_context_run(context, NULL, 0, NULL), PM_ERROR_INPUT, "expected 1 input");
    assert_ok(pm_context_explain(context, NULL, &report));
    pm_report_release(report);
    assert_ok(pm_context_reset(context));
  }
}

static void memory_stays_flat(const char *name, const char *limits, pm_storage storage) {
  const char *chosen = getenv("PUMICE_TEST_CALLS");
  uint64_t calls = chosen ? strtoull(chosen, NULL, 10) : USUAL_CALLS;
  pm_device *device;
  pm_device_options options = {sizeof options, name, limits, .allocator = &(pm_allocator){allocate, release},
                               .threads = 2};
  assert_ok(pm_device_open(&options, &device));
  test_case test = WORKLOAD;
  test.options.storage = storage;
  test_model loaded = test_load(device, &test);
  call_many_times(loaded.context, 0, WARMING_CALLS);
  long held = bytes_held, heap = heap_bytes();
  call_many_times(loaded.context, WARMING_CALLS, calls);
  print_message("%llu calls: ours went from %ld to %ld bytes, and the heap from %ld to %ld\n",
                (unsigned long long)calls, held, (long)bytes_held, heap, heap_bytes());
  assert_int_equal(bytes_held, held);
  assert_true(heap_bytes() < heap + HEAP_SLACK);
  test_release(&loaded);
  pm_device_release(device);
}

static void on_the_cpu(void **state) {
  (void)state;
  memory_stays_flat("cpu", NULL, PM_STORAGE_AUTO);
}

#ifdef PM_WITH_VULKAN
static void in_shared_buffers(void **state) {
  (void)state;
  memory_stays_flat("vulkan", NULL, PM_STORAGE_BUFFER);
}

static void in_staged_textures(void **state) {
  (void)state;
  memory_stays_flat("vulkan", "minimum", PM_STORAGE_TEXTURE);
}
#endif

#if defined(PM_WITH_VULKAN) && defined(PM_WITH_IMPORTERS)
/* The kernels are generated again each time, with their reordered weights. */
static void explaining_kernels_keeps_nothing(void **state) {
  (void)state;
  static const char *const paths[] = {"examples/demo/digits.pt2", "tests/data/pte/int8_xnnpack.pte"};
  pm_device *device;
  pm_device_options options = {sizeof options, "vulkan", .allocator = &(pm_allocator){allocate, release}};
  assert_ok(pm_device_open(&options, &device));
  for (int i = 0; i < PM_COUNT_OF(paths); i++) {
    test_model loaded = test_load_file(device, paths[i]);
    long held = bytes_held;
    pm_report *report;
    assert_ok(pm_context_explain_kernels(loaded.context, NULL, &report));
    pm_report_release(report);
    assert_int_equal(bytes_held, held);
    test_release(&loaded);
  }
  pm_device_release(device);
}
#endif

int main(void) {
  const struct CMUnitTest tests[] = {
    cmocka_unit_test(on_the_cpu),
#ifdef PM_WITH_VULKAN
    cmocka_unit_test(in_shared_buffers),
    cmocka_unit_test(in_staged_textures),
#endif
#if defined(PM_WITH_VULKAN) && defined(PM_WITH_IMPORTERS)
    cmocka_unit_test(explaining_kernels_keeps_nothing),
#endif
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
