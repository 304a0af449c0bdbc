/* What the tests of .pum files share. */
#ifndef PM_TESTS_PUM_SUPPORT_H
#define PM_TESTS_PUM_SUPPORT_H

#include "support.h"

typedef struct pum_fixture {
  pm_arena *arena;
  pm_device *cpu;   /* it refuses large allocations */
  const char *path; /* of a temporary file */
} pum_fixture;

extern pum_fixture pum;

/* For a cmocka group. */
int pum_set_up(void **state);
int pum_tear_down(void **state);

/* Writes the graph to the file as it is built, with no passes and no checks. */
void pum_save_unchecked(const test_case *test);

#endif
