/* Finds the cheapest way to run a list of kernels. It knows nothing of tensors: a kernel has some layouts, a value has
 * some forms, and tables say what each pairing costs.
 *
 * A value is written in one form. It can be copied from that to others, once each, and every reader takes the form that
 * suits it best. */
#ifndef PM_PLAN_SEARCH_H
#define PM_PLAN_SEARCH_H

#include <math.h>

#include "base/arena.h"

#define PM_ILLEGAL ((double)INFINITY)
enum { PM_MAX_FORMS = 27, PM_MAX_LAYOUTS = 5 };

typedef struct pm_search_value {
  int form_count;           /* one that no kernel writes starts in form 0 */
  const double *copy_costs; /* at from * form_count + to */
} pm_search_value;

/* A read is legal in every form. A write has a legal form in every layout. */
typedef struct pm_search_use {
  int value;
  double *costs; /* at layout * form_count + form */
  int form;      /* the search sets it */
} pm_search_use;

typedef struct pm_search_kernel {
  int layout_count;
  double costs[PM_MAX_LAYOUTS];
  PM_LIST(pm_search_use) reads, writes; /* each names a value once at most */
  int layout;                           /* the search sets it */
} pm_search_kernel;

typedef struct pm_search_problem {
  int value_count, kernel_count;
  pm_search_value *values;
  pm_search_kernel *kernels; /* in the order of running */
} pm_search_problem;

/* Makes the choices, and returns their cost. The time is linear in the number of uses. */
double pm_search(pm_arena *scratch, pm_search_problem *problem);

#endif
