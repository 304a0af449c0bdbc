/* The one indexing core. Every op that reads or writes by index first makes a selection, which settles the shape of
 * the chosen elements, their coordinates and the checks on their indices. A read and a write differ only after that. */
#ifndef PM_ATEN_INDEXING_H
#define PM_ATEN_INDEXING_H

#include "aten/lowering.h"

typedef enum pm_index_rule {
  PM_FROM_ZERO,   /* a negative index fails the call, like one past the end */
  PM_WRAPPING,    /* a negative index counts from the end */
  PM_KNOWN_INSIDE /* the lowering made the indices itself, so they need no check */
} pm_index_rule;

/* Some elements of a tensor. It serves any tensor of that shape. */
typedef struct pm_selection {
  pm_tuple shape;
  pm_tuple coords; /* where one is NULL, the next of `indices` gives it */
  pm_node *indices[PM_MAX_AXES];
  int count;
} pm_selection;

/* As index_select: the axis gives way to the axes of `index`. */
pm_selection pm_select_slices(const pm_node *x, int axis, pm_node *index, pm_index_rule rule);
/* As gather: `index` has the rank of `x`, and gives one coordinate of each element. */
pm_selection pm_select_along(const pm_node *x, int axis, pm_node *index, pm_index_rule rule);

/* What stands between the brackets of x[...]. */
typedef struct pm_subscript {
  pm_node *items[PM_MAX_AXES]; /* index tensors, and masks as bool */
  int count;
  const pm_index *width; /* the last extent of the index tensors, or NULL if that is 1 for all */
  uint32_t axes;         /* those that the items cover */
  int place;             /* where the items' common shape stands in the selection */
  int axes_after;        /* how many axes follow it there */
} pm_subscript;

/* `list` holds tensors and Nones. */
pm_subscript pm_subscript_parse(const pm_node *x, pm_aten_value list);
/* Each mask must have `true_count` true elements, or one if the subscript has a width, or the call fails. With NULL,
 * they are counted. */
pm_selection pm_select_subscript(const pm_node *x, const pm_subscript *subscript, const pm_index *true_count);

pm_node *pm_selection_read(pm_node *x, const pm_selection *selection);
/* `values` broadcasts to the selection. `op` is PM_OP_REPLACE or combines, and on bool arithmetic is logic. */
pm_node *pm_selection_write(pm_scalar_op op, pm_node *x, const pm_selection *selection, pm_node *values);

/* For each true element of a flat mask, how many come before it, and 0 for the others. The call fails if there are
 * more than `limit`, so the results are below max(limit, 1). */
pm_node *pm_mask_ranks(pm_node *mask, const pm_index *limit);

/* ---- Steps that the indexing ops share ---- */

pm_node *pm_aten_flatten(pm_node *x);
/* int64: each element's coordinate along the axis. */
pm_node *pm_aten_positions(const pm_node *like, int axis);
/* `x`, with zeros after it up to `extent` along the axis. */
pm_node *pm_aten_lengthen(pm_node *x, int axis, const pm_index *extent);
/* Each element is the one `distance` before it along the axis, or `fill` where there is none. */
pm_node *pm_aten_delay(pm_node *x, int axis, int64_t distance, pm_scalar fill);
/* How many binary digits a size can have, which bounds an unrolled search or scan. Calls must keep it below 2^31. */
int pm_aten_digits_of(pm_region *region, const pm_index *size);

static inline pm_node *pm_aten_is_nan(pm_node *x) { return pm_build_binary(PM_OP_NE, x, x); }
static inline bool pm_aten_is_empty(const pm_node *x) {
  return pm_index_is(pm_shape_elements(pm_pool_of(x), &x->shape), 0);
}
static inline pm_node *pm_aten_head(pm_node *x, int axis, const pm_index *count) {
  return pm_build_slice(x, axis, pm_index_constant(count->pool, 0), count, 1);
}
static inline pm_node *pm_aten_gather(pm_node *x, int axis, pm_node *index, pm_index_rule rule) {
  pm_selection selection = pm_select_along(x, axis, index, rule);
  return pm_selection_read(x, &selection);
}

#endif
