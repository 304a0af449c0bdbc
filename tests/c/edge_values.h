/* Every scalar op in every dtype, on all pairs of some awkward values. */
#ifndef PM_TESTS_EDGE_VALUES_H
#define PM_TESTS_EDGE_VALUES_H

#include "support.h"

/* How far a back end's fp32 result may be from `expected`, for float operands. NAN means that it promises nothing. */
typedef double (*error_allowance)(pm_scalar_op op, const pm_scalar *operands, double expected);

/* Integers must be exact, and so must float64, except that a GPU's costly ops may be off by 1e-14 of the result. A
 * narrow float may be one step off wherever fp32 need not be exact. */
void assert_ops_match_at_edges(pm_device *device, error_allowance allowance);

/* NaN matches only NaN, and an infinity itself. */
bool is_within(double actual, double expected, double distance);

#endif
