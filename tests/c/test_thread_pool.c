#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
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
      cmocka_unit_test(usable_cores_follow_the_affinity_mask),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
