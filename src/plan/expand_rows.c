/* A GPU's kernel gives each row to one workgroup at most. So long rows are cut into pieces, whose results meet in a
 * later kernel. */
#include "base/checked.h"
#include "plan/expand.h"

enum {
  LONG_ROW = 1 << 15,
  /* With more rows than a long row's length over this, the rows alone keep a device busy. */
  ROW_TO_ROWS = 128,
  /* A row that may grow this long is cut whatever its example, if there are few such rows. */
  HUGE_ROW = 1 << 20,
  FEW_ROWS = 4,
};

static uint32_t row_axes(const pm_node *node) {
  return node->primitive == PM_SCAN ? 1U << node->as.scan.axis : node->as.reduce.axes;
}

static const pm_index *elements_along(const pm_node *x, uint32_t axes) {
  const pm_index *count = pm_index_constant(x->region->graph->pool, 1);
  for (int axis = 0; axis < x->shape.rank; axis++) {
    if (axes >> axis & 1) count = pm_index_mul(count, x->shape.at[axis]);
  }
  return count;
}

bool pm_row_is_long(const pm_segment *segment, const pm_node *reduce_or_scan) {
  const pm_node *x = reduce_or_scan->inputs[0];
  if (!segment->backend->row_piece || x->shape.rank == PM_MAX_AXES) return false;
  const pm_index *length = elements_along(x, row_axes(reduce_or_scan));
  const pm_index *rows = elements_along(x, ~row_axes(reduce_or_scan));
  int64_t example = pm_index_example(length);
  if (example >= LONG_ROW && pm_index_example(rows) <= example / ROW_TO_ROWS) return true;
  return length->max >= HUGE_ROW && rows->max <= FEW_ROWS;
}

/* The axis becomes two: the pieces, and the elements of each. The last piece is filled up with the op's identity. */
static pm_node *cut_into_pieces(pm_node *x, int axis, int64_t piece, pm_scalar_op op) {
  const pm_index *extent = x->shape.at[axis];
  pm_tuple shape = pm_tuple_with(&x->shape, axis, pm_index_ceil_div_by(extent, piece));
  shape.at[axis + 1] = pm_index_min(extent, pm_index_constant(extent->pool, piece));
  pm_tuple own = pm_shape_coords(&shape), coords = {.rank = x->shape.rank};
  for (int i = 0; i < coords.rank; i++) coords.at[i] = own.at[i + (i >= axis)];
  coords.at[axis] = pm_index_add(pm_index_scale(own.at[axis], piece), own.at[axis + 1]);
  return pm_build_pad(x, shape, coords, pm_reduction_identity(op, x->dtype));
}

static pm_node *join_pieces(pm_node *pieces, int axis, int64_t piece, pm_tuple shape) {
  if (pm_index_proves_multiple(shape.at[axis], piece)) return pm_build_reshape(pieces, shape);
  pm_tuple own = pm_shape_coords(&shape), coords = pm_tuple_with(&own, axis, pm_index_div_by(own.at[axis], piece));
  coords.at[axis + 1] = pm_index_mod(own.at[axis], pm_index_constant(own.at[axis]->pool, piece));
  return pm_build_view(pieces, shape, coords);
}

/* The first stage takes inner axes whole while they fit in a piece, and then part of one more. */
pm_node *pm_expand_reduce(const pm_segment *segment, pm_node *node) {
  pm_scalar_op op = node->as.reduce.op;
  pm_node *x = pm_widen_halves(node->inputs[0]);
  uint32_t axes = node->as.reduce.axes;
  int64_t piece = segment->backend->row_piece;
  bool long_already = pm_index_example(elements_along(x, axes)) >= LONG_ROW;
  int axis = x->shape.rank - 1;
  for (; axes & ((1U << axis) - 1); axis--) {
    if (!(axes >> axis & 1)) continue;
    int64_t extent = long_already ? pm_index_example(x->shape.at[axis]) : x->shape.at[axis]->max;
    if (extent > piece) break;
    piece /= pm_max(1, extent);
  }
  pm_node *partial = pm_build_reduce(op, cut_into_pieces(x, axis, piece, op), axes >> axis << (axis + 1));
  pm_node *total = pm_build_reduce(op, partial, axes & ((2U << axis) - 1));
  return pm_build_reshape(pm_build_cast(total, node->dtype), node->shape);
}

/* Each piece is scanned by itself, and combined with the total of the pieces before it. */
pm_node *pm_expand_scan(const pm_segment *segment, pm_node *node) {
  pm_scalar_op op = node->as.scan.op;
  int axis = node->as.scan.axis;
  int64_t piece = segment->backend->row_piece;
  pm_node *pieces = cut_into_pieces(pm_widen_halves(node->inputs[0]), axis, piece, op);
  pm_node *totals = pm_build_scan(op, pm_build_reduce(op, pieces, 2U << axis), axis);
  pm_tuple previous = pm_shape_coords(&totals->shape);
  previous.at[axis] = pm_index_offset(previous.at[axis], -1);
  pm_node *before = pm_build_pad(totals, pieces->shape, previous, pm_reduction_identity(op, totals->dtype));
  pm_node *scanned = pm_build_binary(op, before, pm_build_scan(op, pieces, axis + 1));
  return join_pieces(pm_build_cast(scanned, node->dtype), axis, piece, node->shape);
}

/* A back end that sorts whole lines has no use for runs. It meets them when it stands in for a GPU. */
bool pm_sort_needs_other_runs(const pm_segment *segment, const pm_node *node) {
  int64_t piece = segment->backend->row_piece;
  return piece ? node->shape.at[node->as.sort.axis]->max > piece : node->input_count > 1;
}

pm_node *pm_expand_sort(const pm_segment *segment, pm_node *node) {
  /* A wider merge searches more runs for each element, and a narrower one takes more kernels. */
  enum { RUNS_IN_A_MERGE = 8 };
  int axis = node->as.sort.axis;
  int64_t longest = pm_min(node->shape.at[axis]->max, PM_LONGEST_ROW);
  pm_node *x = node->inputs[0], *order = NULL;
  for (int64_t run = segment->backend->row_piece; run && run < longest; run *= RUNS_IN_A_MERGE) {
    order = pm_build_sort_runs(x, axis, node->as.sort.descending, run, order);
  }
  return pm_build_sort_runs(x, axis, node->as.sort.descending, 0, order);
}
