/* The ways to compute a node in pieces, each from slices of its inputs. */
#ifndef PM_PLAN_CUTS_H
#define PM_PLAN_CUTS_H

#include "graph/build.h"

enum { PM_UNCUT = -1, PM_MAX_CUTS = PM_MAX_AXES + 1, PM_MAX_CUT_INPUTS = PM_MAX_AXES + 2 };

/* Cuts one axis of a node's work. Where the result is uncut, each piece has the result's shape: a scatter's pieces
 * follow one another, and any other node's are combined. */
typedef struct pm_cut {
  const pm_index *extent;
  int result_axis, input_axes[PM_MAX_CUT_INPUTS];
} pm_cut;

typedef struct pm_stretch {
  const pm_index *start, *count;
} pm_stretch;

/* Returns their number. Outer axes come first. */
int pm_list_cuts(const pm_node *node, pm_cut out_cuts[PM_MAX_CUTS]);
/* What the piece reads of one input. */
pm_node *pm_cut_input(const pm_node *node, const pm_cut *cut, pm_stretch stretch, int input);
pm_node *pm_cut_piece(const pm_node *node, const pm_cut *cut, pm_stretch stretch, pm_node *const *inputs);

/* The coordinates of a stretch of this shape, in the whole. */
pm_tuple pm_stretch_coords(const pm_tuple *shape, int axis, const pm_index *start);

#endif
