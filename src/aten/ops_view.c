/* Views of a whole tensor: reshapes, permutations, and those that repeat elements. */
#include "aten/lowering.h"

static pm_aten_value evaluate_alias(const pm_call *call) { return pm_aten_of_tensor(pm_arg_self_tensor(call)); }

/* ---- Reshapes ---- */

static pm_aten_value reshaped(pm_aten_tensor *x, pm_tuple shape) {
  return pm_aten_of_tensor(pm_aten_tensor_view(x, &(pm_aten_view){.kind = PM_VIEW_RESHAPE, .shape = shape}));
}

/* Whether PyTorch could give this shape without a copy: axes that it merges must follow each other in memory. */
static bool can_view_as(const pm_aten_tensor *x, const pm_tuple *shape) {
  if (!x->layout.known) return true;
  uint64_t passed = 1, grouped = 1, next_stride = 0;
  for (int axis = pm_aten_shape(x)->rank - 1, new_axis = shape->rank - 1; axis >= 0; axis--) {
    uint64_t extent = (uint64_t)pm_index_example(pm_aten_shape(x)->at[axis]),
             stride = (uint64_t)x->layout.strides[axis];
    if (extent == 0) return true;
    if (extent == 1) continue;
    while (grouped < passed && new_axis >= 0) grouped *= (uint64_t)pm_index_example(shape->at[new_axis--]);
    if (grouped != passed && stride != next_stride) return false;
    passed *= extent;
    next_stride = stride * extent;
  }
  return true;
}

static pm_aten_value reshaped_or_copied(const pm_call *call, pm_tuple shape) {
  pm_aten_tensor *x = pm_arg_self_tensor(call);
  if (can_view_as(x, &shape)) return reshaped(x, shape);
  return pm_aten_of_node(call->aten, pm_aten_reshape(pm_aten_read(x), shape));
}

/* Replaces a -1 by what is left of `elements`. */
static pm_tuple infer_extent(const pm_call *call, pm_tuple shape, const pm_index *elements) {
  for (int axis = 0; axis < shape.rank; axis++) {
    if (!pm_index_is(shape.at[axis], -1)) continue;
    pm_tuple others = pm_tuple_without(&shape, 1U << axis);
    const pm_index *known = pm_shape_elements(call->pool, &others);
    pm_aten_require_le(call->region, pm_index_constant(call->pool, 1), known);
    shape.at[axis] = pm_index_div(elements, known);
  }
  return shape;
}

static pm_aten_value evaluate_reshape(const pm_call *call) {
  const pm_index *elements = pm_shape_elements(call->pool, pm_aten_shape(pm_arg_self_tensor(call)));
  pm_tuple shape = pm_arg_sizes(call, pm_arg_given(call, "size") ? "size" : "shape");
  return reshaped_or_copied(call, infer_extent(call, shape, elements));
}

static pm_aten_value evaluate_reshape_as(const pm_call *call) {
  return reshaped_or_copied(call, *pm_aten_shape(pm_arg_tensor(call, "other")));
}

static pm_aten_value evaluate_flatten(const pm_call *call) {
  const pm_tuple *shape = pm_aten_shape(pm_arg_self_tensor(call));
  int first = pm_arg_axis(call, "start_dim", shape->rank), last = pm_arg_axis(call, "end_dim", shape->rank);
  if (first > last) pm_raise(PM_ERROR_FORMAT, "start_dim comes after end_dim");
  return reshaped_or_copied(call, pm_shape_merge(call->pool, shape, first, shape->rank ? last + 1 : 0));
}

static pm_aten_value evaluate_unflatten(const pm_call *call) {
  pm_aten_tensor *x = pm_arg_self_tensor(call);
  int axis = pm_arg_self_axis(call, "dim");
  pm_tuple parts = infer_extent(call, pm_arg_sizes(call, "sizes"), pm_aten_shape(x)->at[axis]);
  pm_tuple head = pm_tuple_join(pm_tuple_range(pm_aten_shape(x), 0, axis), parts);
  return reshaped(x, pm_tuple_join(head, pm_tuple_range(pm_aten_shape(x), axis + 1, pm_aten_shape(x)->rank)));
}

static pm_aten_value evaluate_unsqueeze(const pm_call *call) {
  pm_aten_tensor *x = pm_arg_self_tensor(call);
  int axis = pm_arg_axis(call, "dim", pm_aten_shape(x)->rank + 1);
  return reshaped(x, pm_tuple_insert(pm_aten_shape(x), axis, pm_index_constant(call->pool, 1)));
}

static pm_aten_value evaluate_squeeze(const pm_call *call) {
  pm_aten_tensor *x = pm_arg_self_tensor(call);
  uint32_t axes = pm_arg_given(call, "dim") ? pm_arg_axes(call, "dim", pm_aten_shape(x)->rank) : ~0U;
  for (int axis = 0; axis < pm_aten_shape(x)->rank; axis++) {
    const pm_index *extent = pm_aten_shape(x)->at[axis];
    if (pm_index_example(extent) != 1 || pm_index_depends_on_data(extent)) axes &= ~(1U << axis);
  }
  return reshaped(x, pm_tuple_without(pm_aten_shape(x), axes));
}

/* ---- Permutations ---- */

static int read_axis_list(const pm_call *call, const char *name, int *out_axes) {
  pm_tuple dims = pm_arg_sizes(call, name);
  int rank = pm_aten_shape(pm_arg_self_tensor(call))->rank;
  for (int i = 0; i < dims.rank; i++) {
    out_axes[i] = pm_aten_wrap_axis(pm_value_int(pm_aten_of_size(dims.at[i]), name), rank);
  }
  return dims.rank;
}

static pm_aten_value evaluate_permute(const pm_call *call) {
  int from[PM_MAX_AXES], to[PM_MAX_AXES], count = read_axis_list(call, "dims", from);
  pm_aten_require_rank(pm_arg_self_tensor(call)->node, count, count);
  for (int i = 0; i < count; i++) to[i] = i;
  return pm_aten_of_tensor(pm_aten_move_axes(pm_arg_self_tensor(call), from, to, count));
}

static pm_aten_value evaluate_movedim(const pm_call *call) {
  int from[PM_MAX_AXES], to[PM_MAX_AXES], count = read_axis_list(call, "source", from);
  if (read_axis_list(call, "destination", to) != count) pm_raise(PM_ERROR_FORMAT, "the lists differ in length");
  return pm_aten_of_tensor(pm_aten_move_axes(pm_arg_self_tensor(call), from, to, count));
}

static pm_aten_value swapped(pm_aten_tensor *x, int64_t dim, int64_t other_dim) {
  int a = pm_aten_wrap_axis(dim, pm_aten_shape(x)->rank), b = pm_aten_wrap_axis(other_dim, pm_aten_shape(x)->rank);
  return pm_aten_of_tensor(a == b ? x : pm_aten_move_axes(x, (int[]){a, b}, (int[]){b, a}, 2));
}

static pm_aten_value evaluate_transpose(const pm_call *call) {
  return swapped(pm_arg_self_tensor(call), pm_value_int(call->arguments[1].value, "dim0"),
                 pm_value_int(call->arguments[2].value, "dim1"));
}

static pm_aten_value evaluate_matrix_transpose(const pm_call *call) {
  pm_aten_tensor *x = pm_arg_self_tensor(call);
  return swapped(x, pm_aten_shape(x)->rank > 1 ? -2 : -1, -1);
}

static pm_aten_value evaluate_reverse_axes(const pm_call *call) {
  pm_aten_tensor *x = pm_arg_self_tensor(call);
  pm_aten_view view = {.kind = PM_VIEW_PERMUTE};
  for (int axis = 0; axis < pm_aten_shape(x)->rank; axis++) view.order[axis] = pm_aten_shape(x)->rank - 1 - axis;
  return pm_aten_of_tensor(pm_aten_tensor_view(x, &view));
}

/* ---- Views that may hold an element twice ---- */

static pm_aten_value mapped(pm_aten_tensor *x, pm_tuple shape, pm_tuple coords) {
  return pm_aten_of_tensor(pm_aten_tensor_view(x, &(pm_aten_view){PM_VIEW_MAP, shape, coords}));
}

static pm_aten_value expanded(const pm_call *call, pm_aten_tensor *x, pm_tuple shape) {
  pm_aten_require_rank(x->node, 0, shape.rank);
  int added = shape.rank - pm_aten_shape(x)->rank;
  for (int axis = added; axis < shape.rank; axis++) {
    if (pm_index_is(shape.at[axis], -1)) shape.at[axis] = pm_aten_shape(x)->at[axis - added];
  }
  pm_aten_expand(x->node, shape); /* for its checks and guards */
  if (pm_shape_elements(call->pool, &shape) == pm_shape_elements(call->pool, pm_aten_shape(x)))
    return reshaped(x, shape);
  pm_tuple coords = pm_shape_coords(&shape);
  coords = pm_tuple_range(&coords, added, shape.rank);
  for (int axis = 0; axis < coords.rank; axis++) {
    const pm_index *own = pm_aten_shape(x)->at[axis];
    if (pm_aten_stretches(own, shape.at[added + axis])) {
      coords.at[axis] = pm_index_constant(call->pool, 0);
    }
  }
  return mapped(x, shape, coords);
}

static pm_aten_value evaluate_expand(const pm_call *call) {
  pm_tuple shape =
      pm_arg_given(call, "other") ? *pm_aten_shape(pm_arg_tensor(call, "other")) : pm_arg_sizes(call, "size");
  return expanded(call, pm_arg_self_tensor(call), shape);
}

static pm_aten_value evaluate_broadcast_tensors(const pm_call *call) {
  pm_aten_value list = pm_arg_list(call, "tensors");
  pm_aten_value *results = PM_NEW_ARRAY(call->aten->arena, pm_aten_value, list.count);
  pm_tuple shape = {0};
  for (int i = 0; i < list.count; i++) {
    shape = pm_aten_broadcast_shapes(shape, pm_value_node(list.items[i], "tensors")->shape);
  }
  for (int i = 0; i < list.count; i++) results[i] = expanded(call, list.items[i].tensor, shape);
  return pm_aten_of_list(results, list.count);
}

static pm_aten_value evaluate_meshgrid(const pm_call *call) {
  pm_aten_value list = pm_arg_list(call, "tensors");
  bool swaps = pm_arg_given(call, "indexing") && pm_arg_choice(call, "indexing", "ij, xy") == 1 && list.count > 1;
  pm_aten_value *results = PM_NEW_ARRAY(call->aten->arena, pm_aten_value, list.count);
  pm_tuple shape = {0};
  for (int axis = 0; axis < list.count; axis++) {
    pm_node *line = pm_value_node(list.items[swaps && axis < 2 ? 1 - axis : axis], "tensors");
    pm_aten_require_rank(line, 0, 1);
    pm_tuple_push(&shape, pm_shape_elements(call->pool, &line->shape));
  }
  for (int i = 0; i < list.count; i++) {
    int axis = swaps && i < 2 ? 1 - i : i;
    pm_aten_tensor *line = list.items[i].tensor;
    results[i] = mapped(line, shape, (pm_tuple){pm_aten_shape(line)->rank, {pm_index_coord(axis, shape.at[axis])}});
  }
  return pm_aten_of_list(results, list.count);
}

static pm_aten_value evaluate_unfold(const pm_call *call) {
  pm_aten_tensor *x = pm_arg_self_tensor(call);
  if (pm_aten_shape(x)->rank == 0) {
    pm_aten_require_le(call->region, pm_arg_size(call, "size"), pm_index_constant(call->pool, 1));
    return mapped(x, (pm_tuple){1, {pm_arg_size(call, "size")}}, (pm_tuple){0});
  }
  int axis = pm_arg_self_axis(call, "dimension"), rank = pm_aten_shape(x)->rank;
  int64_t step;
  pm_arg_ints(call, "step", 1, 1, &step);
  const pm_index *size = pm_arg_size(call, "size");
  pm_tuple shape = pm_tuple_insert(pm_aten_shape(x), rank, size);
  pm_aten_require_le(call->region, size, shape.at[axis]);
  shape.at[axis] = pm_index_offset(pm_index_div_by(pm_index_sub(shape.at[axis], size), step), 1);
  pm_tuple coords = pm_shape_coords(&shape);
  coords.at[axis] = pm_index_add(pm_index_scale(coords.at[axis], step), coords.at[rank]);
  return mapped(x, shape, pm_tuple_range(&coords, 0, rank));
}

const pm_aten_op pm_view_ops[] = {
    {"alias detach lift_fresh resolve_conj resolve_neg positive lift real conj _conj conj_physical", "self",
     .evaluate = evaluate_alias},
    {"view _unsafe_view", "self, size", .evaluate = evaluate_reshape},
    {"reshape", "self, shape", .evaluate = evaluate_reshape},
    {"view_as reshape_as", "self, other", .evaluate = evaluate_reshape_as},
    {"flatten.using_ints ravel", "self, start_dim=0, end_dim=-1", .evaluate = evaluate_flatten},
    {"unflatten.int", "self, dim, sizes", .evaluate = evaluate_unflatten},
    {"unsqueeze", "self, dim", .evaluate = evaluate_unsqueeze},
    {"squeeze squeeze.dim squeeze.dims", "self, dim=None", .evaluate = evaluate_squeeze},
    {"permute", "self, dims", .evaluate = evaluate_permute},
    {"movedim.int movedim.intlist moveaxis.int moveaxis.intlist", "self, source, destination",
     .evaluate = evaluate_movedim},
    {"transpose.int transpose swapdims", "self, dim0, dim1", .evaluate = evaluate_transpose},
    {"swapaxes", "self, axis0, axis1", .evaluate = evaluate_transpose},
    {"t mT mH matrix_H adjoint", "self", .evaluate = evaluate_matrix_transpose},
    {"numpy_T", "self", .evaluate = evaluate_reverse_axes},
    {"expand", "self, size, implicit=False", .evaluate = evaluate_expand},
    {"broadcast_to", "self, size", .evaluate = evaluate_expand},
    {"expand_as", "self, other", .evaluate = evaluate_expand},
    {"broadcast_tensors", "tensors", .evaluate = evaluate_broadcast_tensors},
    {"meshgrid meshgrid.indexing", "tensors, indexing=None", .evaluate = evaluate_meshgrid},
    {"unfold", "self, dimension, size, step", .evaluate = evaluate_unfold},
    {0},
};
