/* Sizes that depend on data. Each is a symbol, which a MEASURE node sets in mid-call. That makes the GPU wait for the
 * host, so a number is measured only once something needs it as a size. */
#ifndef PM_ATEN_MEASURE_H
#define PM_ATEN_MEASURE_H

#include "graph/build.h"

/* The value of `x`, which has one integer or bool. The call fails if that is outside the range. */
const pm_index *pm_aten_measure(pm_node *x, int64_t min, int64_t max);
/* The same with no range. Arithmetic that leads to `x` stays arithmetic, so that u + 4 - u is known to be 4. */
const pm_index *pm_aten_size_of(pm_node *x);
/* How many elements of the mask are true. */
const pm_index *pm_aten_count_true(pm_node *mask);

/* The call fails with this text unless every element is true. Nothing waits for the check. */
void pm_aten_assert_all(pm_node *truth, const char *text);

#endif
