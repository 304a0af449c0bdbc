/* What the search chooses among for one segment: each kernel's layouts, each value's legal forms, and their costs.
 *
 * A layout is the axis that a kernel's vectors lie along. A form is a value's innermost axis and its storage. The other
 * axes keep the order that they have. */
#ifndef PM_PLAN_FORMS_H
#define PM_PLAN_FORMS_H

#include "plan/backend.h"
#include "plan/search.h"
#include "plan/traffic.h"

typedef struct pm_kernel_layouts {
  int axes[PM_MAX_LAYOUTS]; /* the first is the one that it has */
  pm_load_site_list sites;
} pm_kernel_layouts;

typedef struct pm_value_forms {
  pm_form *forms;      /* the first is the one that it has */
  pm_dtype copy_dtype; /* of the others */
  int axes[PM_MAX_FORMS / PM_STORAGE_KINDS], axis_count;
  bool fixed;        /* it can neither change nor be copied */
  bool only_factors; /* see pm_load_site */
} pm_value_forms;

typedef struct pm_choices {
  const pm_segment *segment;
  const int64_t *symbols; /* the examples */
  pm_search_problem problem;
  pm_kernel_layouts *kernels;
  pm_value_forms *values; /* by value id */
} pm_choices;

/* The segment's values must be listed, and represented as their kernels' orders have it. */
pm_choices pm_list_choices(pm_arena *arena, const pm_segment *segment);
/* False if the form is not legal. */
bool pm_form_representation(const pm_choices *choices, const pm_value *value, int axis, pm_storage_kind kind,
                            pm_representation *out_representation);
/* A cost as the user's preference has it: the same, or for `random` one that is drawn from `draw`, which moves on. */
double pm_preferred_cost(const pm_plan_options *options, double cost, uint64_t *draw);

void pm_move_innermost(int *order, int rank, int axis);

#endif
