/* The thread pool, and what the system says of its cores. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/thread_pool.h"
#include "support.h"

#define THREADS 4
#define MOST_TASKS 100

typedef struct tally {
  int runs[MOST_TASKS];
  atomic_int inside[THREADS];
  atomic_int clashes;
} tally;

static void count_task(void *user, int64_t task, int worker) {
  tally *counts = user;
  if (atomic_fetch_add(&counts->inside[worker], 1) != 0) counts->clashes++;
  counts->runs[task]++;
  atomic_fetch_sub(&counts->inside[worker], 1);
}

/* Returns the pool if every call was right. */
static void *call_many_times(void *pool) {
  for (int call = 0; call < 2000; call++) {
    tally counts = {0};
    int count = call % MOST_TASKS;
    pm_thread_pool_run(pool, count, count_task, &counts);
    for (int i = 0; i < MOST_TASKS; i++)
      if (counts.runs[i] != (i < count) || counts.clashes) return NULL;
  }
  return pool;
}

static void each_task_runs_once(void **state) {
  (void)state;
  for (int threads = 1; threads <= THREADS; threads++) {
    pm_arena *arena = pm_arena_create(NULL);
    pm_thread_pool *pool = pm_thread_pool_create(arena, threads);
    assert_int_equal(pm_thread_pool_size(pool), threads);
    assert_non_null(call_many_times(pool));
    pm_arena_destroy(arena);
  }
}

static void callers_can_overlap(void **state) {
  (void)state;
  pm_arena *arena = pm_arena_create(NULL);
  pm_thread_pool *pool = pm_thread_pool_create(arena, THREADS);
  pthread_t callers[3];
  for (int i = 0; i < PM_COUNT_OF(callers); i++)
    assert_int_equal(pthread_create(&callers[i], NULL, call_many_times, pool), 0);
  for (int i = 0; i < PM_COUNT_OF(callers); i++) {
    void *outcome;
    pthread_join(callers[i], &outcome);
    assert_non_null(outcome);
  }
  pm_arena_destroy(arena);
}

/* Ends only when every thread is inside a task at once. */
static void meet_task(void *user, int64_t task, int worker) {
  (void)task, (void)worker;
  atomic_int *arrived = user;
  atomic_fetch_add(arrived, 1);
  while (atomic_load(arrived) < THREADS) sched_yield();
}

static void sleeping_threads_wake(void **state) {
  (void)state;
  pm_arena *arena = pm_arena_create(NULL);
  pm_thread_pool *pool = pm_thread_pool_create(arena, THREADS);
  for (int round = 0; round < 3; round++) {
    usleep(20000);
    atomic_int arrived = 0;
    pm_thread_pool_run(pool, THREADS, meet_task, &arrived);
    assert_int_equal(arrived, THREADS);
  }
  pm_arena_destroy(arena);
}

/* The first task that the caller takes lasts until all the others are done. */
static void stall_task(void *user, int64_t task, int worker) {
  (void)task;
  atomic_int *done = user;
  while (worker == 0 && atomic_load(done) < MOST_TASKS - 1) sched_yield();
  atomic_fetch_add(done, 1);
}

static void others_take_over_from_a_slow_thread(void **state) {
  (void)state;
  pm_arena *arena = pm_arena_create(NULL);
  atomic_int done = 0;
  pm_thread_pool_run(pm_thread_pool_create(arena, 2), MOST_TASKS, stall_task, &done);
  assert_int_equal(done, MOST_TASKS);
  pm_arena_destroy(arena);
}

static void idle_threads_use_no_time(void **state) {
  (void)state;
  pm_arena *arena = pm_arena_create(NULL);
  atomic_int arrived = 0;
  pm_thread_pool_run(pm_thread_pool_create(arena, THREADS), THREADS, meet_task, &arrived);
  bool quiet = false;
  for (int attempt = 0; attempt < 50 && !quiet; attempt++) {
    clock_t before = clock();
    usleep(50000);
    quiet = clock() - before < CLOCKS_PER_SEC / 2000;
  }
  assert_true(quiet);
  pm_arena_destroy(arena);
}

/* Writes a core's capacity as Linux does, or with 0 removes it. */
static void set_capacity(const char *folder, int core, int capacity) {
  char core_folder[64], path[128];
  (void)snprintf(core_folder, sizeof core_folder, "%s/cpu%d", folder, core);
  (void)snprintf(path, sizeof path, "%s/cpu_capacity", core_folder);
  (void)mkdir(core_folder, 0700);
  FILE *file = fopen(path, "we");
  assert_non_null(file);
  assert_true(fprintf(file, "%d\n", capacity) > 0 && fclose(file) == 0);
  if (!capacity) assert_true(unlink(path) == 0 && rmdir(core_folder) == 0);
}

static void slow_cores_are_noticed(void **state) {
  (void)state;
  static const int FIRST_CAPACITIES[] = {1024, 950, 400, 0};
  char folder[] = "/tmp/pumice-cores-XXXXXX";
  cpu_set_t mask;
  assert_non_null(mkdtemp(folder));
  assert_int_equal(sched_getaffinity(0, sizeof mask, &mask), 0);
  for (int i = 0; i < PM_COUNT_OF(FIRST_CAPACITIES); i++) {
    int first = FIRST_CAPACITIES[i];
    for (int core = 0, seen = 0; core < CPU_SETSIZE; core++)
      if (CPU_ISSET(core, &mask)) set_capacity(folder, core, first && seen++ ? 1024 : first);
    assert_int_equal(pm_cores_are_unequal(folder), first == 400 && CPU_COUNT(&mask) > 1);
  }
  assert_int_equal(rmdir(folder), 0);
}

static void usable_cores_follow_the_affinity_mask(void **state) {
  (void)state;
  cpu_set_t before, one;
  assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
  assert_in_range(pm_usable_cores(), 1, CPU_COUNT(&before));
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
  assert_int_equal(pm_usable_cores(), 1);
  assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_task_runs_once),
      cmocka_unit_test(callers_can_overlap),
      cmocka_unit_test(sleeping_threads_wake),
      cmocka_unit_test(others_take_over_from_a_slow_thread),
      cmocka_unit_test(idle_threads_use_no_time),
      cmocka_unit_test(slow_cores_are_noticed),
      cmocka_unit_test(usable_cores_follow_the_affinity_mask),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
