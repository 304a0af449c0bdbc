/* Eight threads share a device and a model, and each gets what it would get alone. `make test-threads` runs this under
 * ThreadSanitizer. */
#include <pthread.h>
#include <stdio.h>

#include "base/table.h"
#include "scratch_folder.h"
#include "workload.h"
#ifdef PM_WITH_TASKS
#include "pumice_text.h"
#endif
#ifdef PM_WITH_VULKAN
#include "vulkan_variants.h"
#endif

enum { THREADS = 8, CALLS = 12 };

typedef struct worker {
  pm_status (*job)(struct worker *self);
  const pm_model *model;
  const char *path;
  uint64_t number, hash;
  pthread_barrier_t *start;
  char failure[200];
} worker;

static void *work(void *user) {
  worker *self = user;
  if (self->start) pthread_barrier_wait(self->start);
  if (self->job(self) != PM_OK) (void)snprintf(self->failure, sizeof self->failure, "%s", pm_error_message());
  return NULL;
}

/* The threads go first, so that they meet whatever is made on first use. */
static void assert_threads_agree(worker pattern) {
  pthread_barrier_t start;
  pthread_t threads[THREADS];
  worker together[THREADS];
  assert_int_equal(pthread_barrier_init(&start, NULL, THREADS), 0);
  for (int i = 0; i < THREADS; i++) {
    together[i] = (worker){pattern.job, pattern.model, pattern.path, (uint64_t)i % 4, .start = &start};
    assert_int_equal(pthread_create(&threads[i], NULL, work, &together[i]), 0);
  }
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  pthread_barrier_destroy(&start);
  for (int i = 0; i < THREADS; i++) assert_string_equal(together[i].failure, "");
  for (int i = 0; i < 4; i++) {
    worker alone = {pattern.job, pattern.model, pattern.path, (uint64_t)i};
    assert_ok(alone.job(&alone));
    assert_int_equal(together[i].hash, alone.hash);
    assert_int_equal(together[i + 4].hash, alone.hash);
  }
  assert_int_not_equal(together[0].hash, together[1].hash);
}

/* ---- Jobs ---- */

/* One of every four threads only calls. The others explain, profile or verify too. */
static pm_status call_often(worker *self) {
  pm_context *context;
  pm_report *report = NULL;
  pm_status status = pm_context_create(self->model, &context);
  for (uint64_t call = 0; call < CALLS && status == PM_OK; call++) {
    bool watches = call == CALLS / 2;
    if (watches && self->number == 1) status = pm_context_start_profile(context, NULL);
    if (watches && self->number == 2) status = pm_context_start_verification(context, NULL);
    if (status == PM_OK) status = workload_call(context, self->number * CALLS + call, &self->hash);
    if (status != PM_OK || !watches) continue;
    if (self->number == 1) status = pm_context_finish_profile(context, &report);
    if (self->number == 2) status = pm_context_finish_verification(context, &report);
    if (self->number == 3) status = pm_context_explain_kernels(context, NULL, &report);
    if (status == PM_OK) status = pm_context_reset(context);
  }
  pm_report_release(report);
  pm_context_release(context);
  return status;
}

static pm_status call_once(worker *self) {
  pm_context *context;
  pm_status status = pm_context_create(self->model, &context);
  if (status == PM_OK) status = workload_call(context, self->number, &self->hash);
  pm_context_release(context);
  return status;
}

static pm_status load_and_call(worker *self) {
  pm_model *own;
  pm_status status = pm_model_load(pm_model_device(self->model), self->path, NULL, &own);
  self->model = own;
  if (status == PM_OK) status = call_once(self);
  pm_model_release(own);
  return status;
}

/* ---- Tests ---- */

typedef struct fixture {
  const char *device_name;
  pm_arena *arena;
  pm_device *device;
  pm_model *model;
} fixture;

static int open_device(void **state) {
  fixture *f = *state;
  *f = (fixture){f->device_name, pm_arena_create(NULL)};
  pm_device_options options = {sizeof options, f->device_name, .cache_dir = temporary_folder(f->arena), .threads = 3};
  assert_ok(pm_device_open(&options, &f->device));
  return 0;
}

static int close_device(void **state) {
  const fixture *f = *state;
  pm_model_release(f->model);
  pm_device_release(f->device);
  pm_arena_destroy(f->arena);
  return 0;
}

static void sizes_change(void **state) {
  fixture *f = *state;
  assert_ok(test_try_load(f->device, &WORKLOAD, &f->model));
  assert_threads_agree((worker){call_often, f->model});
}

static void threads_load(void **state) {
  fixture *f = *state;
  assert_ok(test_try_load(f->device, &WORKLOAD, &f->model));
#ifdef PM_WITH_IMPORTERS
  assert_threads_agree((worker){load_and_call, f->model, "tests/data/tiny.pt2"});
#endif
  assert_threads_agree((worker){load_and_call, f->model, "tests/data/tiny.pum"});
}

static void kernels_of_each_kind_share_the_pool(void **state) {
  fixture *f = *state;
  assert_ok(pm_model_load(f->device, "tests/data/hybrid.pum", NULL, &f->model));
  assert_threads_agree((worker){call_once, f->model});
}

#ifdef PM_WITH_VULKAN
/* The model then compiles wider kernels, or the CPU's, in the middle of a call. */
static void sizes_outgrow_a_binding(void **state) {
  fixture *f = *state;
  shrink_bindings(f->device, 4096);
  sizes_change(state);
}

static void sizes_outgrow_the_gpu(void **state) {
  fixture *f = *state;
  shrink_bindings(f->device, 4096)->limits.addresses = false;
  sizes_change(state);
}
#endif

#ifdef PM_WITH_TASKS
static pm_status generate(worker *self) {
  static const char *const prompts[] = {"Hello", "Why does pumice float?", "1 + 1", "The end"};
  pm_generator *generator;
  pm_generation answer = {sizeof answer};
  pm_request request = {sizeof request, prompts[self->number], .max_tokens = 6, .ignore_stop_tokens = true};
  pm_status status = pm_generator_create(self->model, NULL, &generator);
  if (status == PM_OK) status = pm_generate(generator, &request, &answer);
  if (status == PM_OK) self->hash = pm_hash(answer.tokens, (size_t)answer.token_count * sizeof *answer.tokens, 0);
  pm_generator_release(generator);
  return status;
}

static void threads_generate(void **state) {
  fixture *f = *state;
  assert_ok(pm_model_load(f->device, "tests/data/version1_decoder.pum", NULL, &f->model));
  assert_threads_agree((worker){generate, f->model});
}
#endif

#define ON(device, test)                                                        \
  {                                                                             \
#test "_on_" device, test, open_device, close_device, &(fixture) { device } \
  }

int main(int count, char **arguments) {
  const struct CMUnitTest tests[] = {
      ON("cpu", sizes_change),
      ON("cpu", threads_load),
      ON("cpu", kernels_of_each_kind_share_the_pool),
#ifdef PM_WITH_TASKS
      ON("cpu", threads_generate),
#endif
#ifdef PM_WITH_VULKAN
      ON("vulkan", sizes_change),
      ON("vulkan", threads_load),
      ON("vulkan", sizes_outgrow_a_binding),
      ON("vulkan", sizes_outgrow_the_gpu),
#endif
  };
  if (count > 1) cmocka_set_test_filter(arguments[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
