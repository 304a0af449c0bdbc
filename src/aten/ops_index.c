/* Reads by index. */
#include "aten/lowering.h"

/* The one way to read by index. Where `coords` is NULL the next of `indices` gives the coordinate. Each is checked at
 * its own size, and then broadcast against the axes of `shape` that come before `end`. */
static pm_node *take(pm_node *x, pm_tuple shape, pm_tuple coords, pm_node *const *indices, int end, bool wraps) {
  pm_node *checked[PM_MAX_AXES];
  int count = 0;
  for (int axis = 0; axis < coords.rank; axis++) {
    if (coords.at[axis]) continue;
    pm_node *index = pm_build_bound(indices[count], x->shape.at[axis], wraps);
    checked[count++] = pm_aten_expand(pm_aten_extend_rank(index, index->shape.rank + shape.rank - end), shape);
  }
  return pm_build_gather(x, coords, checked, count);
}

/* Indexes `axes`, in order. The indices' common shape stands for them at `place` in the result. */
static pm_node *take_axes(pm_node *x, uint32_t axes, pm_node *const *indices, int place, bool wraps) {
  pm_tuple common = {0}, kept = pm_tuple_without(&x->shape, axes);
  for (int i = 0; i < x->shape.rank - kept.rank; i++) common = pm_aten_broadcast_shapes(common, indices[i]->shape);
  pm_tuple shape =
      pm_tuple_join(pm_tuple_join(pm_tuple_range(&kept, 0, place), common), pm_tuple_range(&kept, place, kept.rank));
  pm_tuple own = pm_shape_coords(&shape), coords = {x->shape.rank};
  own = pm_tuple_without(&own, pm_axes_between(place, place + common.rank));
  for (int axis = 0, next = 0; axis < coords.rank; axis++) coords.at[axis] = axes >> axis & 1 ? NULL : own.at[next++];
  return take(x, shape, coords, indices, place + common.rank, wraps);
}

pm_node *pm_aten_take(pm_node *x, int axis, pm_node *indices) {
  return take_axes(x, 1U << axis, &indices, axis, false);
}

static pm_node *lower_index(const pm_call *call) {
  pm_node *x = pm_arg_self(call), *indices[PM_MAX_AXES];
  pm_aten_value list = pm_arg_list(call, "indices");
  pm_aten_require_rank(x, list.count, PM_MAX_AXES);
  uint32_t axes = 0;
  int count = 0, first = 0;
  for (int axis = 0; axis < list.count; axis++) {
    if (list.items[axis].kind == PM_ATEN_NONE) continue;
    pm_node *index = pm_value_node(list.items[axis], "indices");
    if (index->dtype == PM_BOOL || index->dtype == PM_UINT8) {
      pm_raise(PM_ERROR_UNSUPPORTED, "indexing with a mask is not supported: the result's size depends on its values");
    }
    if (count == 0) first = axis;
    indices[count++] = index;
    axes |= 1U << axis;
  }
  if (count == 0) return x;
  bool adjacent = axes == pm_axes_between(first, first + count);
  return take_axes(x, axes, indices, adjacent ? first : 0, true);
}

/* The other arguments matter only to gradients. */
static pm_node *lower_embedding(const pm_call *call) {
  pm_node *table = pm_arg_node(call, "weight"), *indices = pm_arg_node(call, "indices");
  pm_aten_require_rank(table, 1, PM_MAX_AXES);
  return pm_aten_take(table, 0, indices);
}

static pm_node *lower_index_select(const pm_call *call) {
  pm_node *x = pm_arg_self(call), *index = pm_aten_extend_rank(pm_arg_node(call, "index"), 1);
  int axis = pm_arg_axis(call, "dim", x->shape.rank);
  pm_node *y = pm_aten_take(pm_aten_extend_rank(x, 1), axis, index);
  return x->shape.rank ? y : pm_aten_reshape(y, x->shape);
}

static pm_node *flattened(pm_node *x) {
  return pm_build_reshape(x, pm_shape_merge(pm_pool_of(x), &x->shape, 0, x->shape.rank));
}

static pm_node *lower_take(const pm_call *call) {
  pm_node *x = flattened(pm_arg_self(call)), *index = pm_arg_node(call, "index");
  return take_axes(x, 1, &index, 0, true);
}

static pm_node *gather_along(pm_node *x, int axis, pm_node *index, bool wraps) {
  pm_aten_require_rank(index, x->shape.rank, x->shape.rank);
  pm_tuple coords = pm_shape_coords(&index->shape);
  coords.at[axis] = NULL;
  for (int other = 0; other < coords.rank; other++) {
    if (other != axis) pm_aten_require_le(x->region, index->shape.at[other], x->shape.at[other]);
  }
  return take(x, index->shape, coords, &index, coords.rank, wraps);
}

static pm_node *lower_gather(const pm_call *call) {
  pm_node *x = pm_aten_extend_rank(pm_arg_self(call), 1), *index = pm_arg_node(call, "index");
  if (pm_index_is(pm_shape_elements(call->pool, &index->shape), 0)) {
    return pm_build_fill(call->region, x->dtype, index->shape, (pm_scalar){0});
  }
  pm_node *y = gather_along(x, pm_arg_axis(call, "dim", x->shape.rank), pm_aten_extend_rank(index, 1), false);
  return pm_build_reshape(y, index->shape);
}

static pm_node *lower_take_along_dim(const pm_call *call) {
  pm_node *x = pm_arg_self(call), *index = pm_arg_node(call, "indices");
  if (!pm_arg_given(call, "dim")) {
    x = flattened(x);
    return gather_along(x, 0, flattened(index), false);
  }
  pm_aten_require_rank(x, 1, PM_MAX_AXES);
  pm_aten_require_rank(index, x->shape.rank, x->shape.rank);
  int axis = pm_arg_axis(call, "dim", x->shape.rank);
  pm_tuple shape = pm_aten_broadcast_shapes(x->shape, index->shape);
  shape.at[axis] = x->shape.at[axis];
  x = pm_aten_expand(x, shape);
  shape.at[axis] = index->shape.at[axis];
  return gather_along(x, axis, pm_aten_expand(index, shape), true);
}

static pm_node *lower_one_hot(const pm_call *call) {
  const pm_index *classes = pm_arg_size(call, "num_classes");
  if (pm_index_example(classes) < 0) pm_raise(PM_ERROR_UNSUPPORTED, "num_classes must be given");
  pm_node *x = pm_build_bound(pm_arg_self(call), classes, false);
  pm_node *positions = pm_build_index(call->region, (pm_tuple){1, {classes}}, pm_index_coord(0, classes));
  return pm_build_cast(pm_aten_binary(PM_OP_EQ, pm_aten_unsqueeze(x, x->shape.rank), positions), PM_INT64);
}

const pm_aten_op pm_index_ops[] = {
    {"index.Tensor _unsafe_index.Tensor", "self, indices", lower_index},
    {"embedding", "weight, indices, padding_idx=-1, scale_grad_by_freq=False, sparse=False", lower_embedding},
    {"index_select", "self, dim, index", lower_index_select},
    {"take", "self, index", lower_take},
    {"gather", "self, dim, index, sparse_grad=False", lower_gather},
    {"take_along_dim", "self, indices, dim=None", lower_take_along_dim},
    {"one_hot", "self, num_classes=-1", lower_one_hot},
    {0},
};
