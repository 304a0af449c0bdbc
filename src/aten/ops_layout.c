/* Ops that see where PyTorch keeps a tensor's elements: its strides, and views of its storage. */
#include "aten/indexing.h"

/* The tensor's whole storage, with its axes in the order of memory. */
static pm_aten_tensor *storage_of(pm_aten_tensor *x) {
  pm_aten_tensor *base = x->base;
  if (!base->layout.known) return base;
  pm_aten_view view = {.kind = PM_VIEW_PERMUTE};
  if (!pm_aten_dense_order(pm_aten_shape(base), base->layout.strides, view.order)) {
    pm_raise(PM_ERROR_UNSUPPORTED, "a storage with gaps is not supported");
  }
  return pm_aten_tensor_view(base, &view);
}

/* An input or a weight may start inside a larger storage, of which only its own elements are here. */
static int64_t elements_before(const pm_aten_tensor *x) { return x->base->layout.known ? x->base->layout.offset : 0; }

static const pm_index *first_position(const pm_aten_tensor *x, pm_aten_tensor *storage) {
  pm_tuple origin = pm_shape_of(pm_pool_of(x->node), pm_aten_shape(x)->rank, (int64_t[PM_MAX_AXES]){0});
  return pm_index_substitute(pm_aten_storage_position(x, storage), &origin);
}

/* Where each element of the call's strided view of `x` lies in the storage. */
static const pm_index *strided_position(const pm_call *call, pm_aten_tensor *x, pm_aten_tensor *storage) {
  pm_tuple shape = pm_arg_sizes(call, "size"), strides = pm_arg_sizes(call, "stride"), coords = pm_shape_coords(&shape);
  if (strides.rank != shape.rank) pm_raise(PM_ERROR_FORMAT, "size and stride differ in length");
  const pm_index *zero = pm_index_constant(call->pool, 0);
  const pm_index *position = pm_arg_given(call, "storage_offset")
                                 ? pm_index_offset(pm_arg_size(call, "storage_offset"), -elements_before(x))
                                 : first_position(x, storage);
  const pm_index *start = position;
  const pm_index *end = pm_index_offset(position, 1);
  for (int axis = 0; axis < shape.rank; axis++) {
    pm_aten_require_le(call->region, zero, strides.at[axis]);
    position = pm_index_add(position, pm_index_mul(coords.at[axis], strides.at[axis]));
    end = pm_index_add(end, pm_index_mul(pm_index_offset(shape.at[axis], -1), strides.at[axis]));
  }
  if (pm_index_is(pm_shape_elements(call->pool, &shape), 0)) return position;
  const pm_index *elements = pm_shape_elements(call->pool, pm_aten_shape(storage));
  if (start->max < 0 || pm_index_sub(end, elements)->min > 0) {
    pm_raise(PM_ERROR_UNSUPPORTED, "it reaches outside the tensor that owns the elements");
  }
  pm_aten_require_le(call->region, zero, start);
  pm_aten_require_le(call->region, end, elements);
  return position;
}

static pm_aten_value strided(pm_aten_tensor *storage, pm_tuple shape, const pm_index *position) {
  pm_aten_view view = {PM_VIEW_MAP, shape, pm_shape_unflatten(pm_aten_shape(storage), position)};
  return pm_aten_of_tensor(pm_aten_tensor_view(storage, &view));
}

static pm_aten_value evaluate_as_strided(const pm_call *call) {
  pm_aten_tensor *x = pm_arg_self_tensor(call), *storage = storage_of(x);
  return strided(storage, pm_arg_sizes(call, "size"), strided_position(call, x, storage));
}

static pm_aten_tensor *owner_of_storage(const pm_call *call) {
  pm_aten_tensor *x = pm_arg_self_tensor(call);
  if (x != x->base) pm_raise(PM_ERROR_UNSUPPORTED, "it is not supported on a view; clone that first");
  return x;
}

static pm_node *lower_as_strided_scatter(const pm_call *call) {
  pm_aten_tensor *x = owner_of_storage(call), *copy = pm_aten_tensor_create(x->arena, pm_aten_read(x));
  copy->layout = x->layout;
  pm_aten_tensor *storage = storage_of(copy);
  pm_node *flat = pm_aten_flatten(pm_aten_read(storage));
  pm_node *positions = pm_build_index(call->region, pm_arg_sizes(call, "size"), strided_position(call, copy, storage));
  pm_selection selection = pm_select_slices(flat, 0, positions, PM_KNOWN_INSIDE);
  flat = pm_selection_write(PM_OP_REPLACE, flat, &selection, pm_arg_as(call, "src", flat->dtype));
  pm_aten_write(storage, pm_build_reshape(flat, *pm_aten_shape(storage)));
  return pm_aten_read(copy);
}

static pm_aten_tensor *reshaped(pm_aten_tensor *x, pm_tuple shape) {
  return pm_aten_tensor_view(x, &(pm_aten_view){.kind = PM_VIEW_RESHAPE, .shape = shape});
}

/* The new shape is laid over the storage from the tensor's first element on. Any new elements are zeros. */
static pm_aten_value evaluate_resize(const pm_call *call) {
  pm_aten_tensor *x = pm_arg_self_tensor(call);
  pm_tuple shape = pm_arg_sizes(call, "size");
  if (pm_arg_given(call, "the_template")) shape = *pm_aten_shape(pm_arg_tensor(call, "the_template"));
  if (pm_arg_given(call, "memory_format")) (void)pm_arg_choice(call, "memory_format", "contiguous");
  if (pm_tuple_equal(&shape, pm_aten_shape(x))) return pm_aten_of_tensor(x);
  bool shared = x->base->has_views;
  pm_aten_tensor *storage = storage_of(x);
  const pm_index *start = first_position(x, storage), *count = pm_shape_elements(call->pool, &shape);
  const pm_index *end = pm_index_add(start, count), *held = pm_shape_elements(call->pool, pm_aten_shape(storage));
  storage = reshaped(storage, (pm_tuple){1, {held}});
  if (pm_index_example(end) <= pm_index_example(held)) {
    pm_aten_require_le(call->region, end, held);
    pm_aten_view part = {.kind = PM_VIEW_SLICE, .slice = {0, start, count, 1}};
    return pm_aten_of_tensor(reshaped(pm_aten_tensor_view(storage, &part), shape));
  }
  if (shared) pm_raise(PM_ERROR_UNSUPPORTED, "growing a tensor that has views is not supported");
  return pm_aten_of_node(call->aten, pm_build_reshape(pm_aten_lengthen(pm_aten_read(storage), 0, count), shape));
}

/* The file records the example's layout alone, so one that may change is derived, and checked against that. */
static pm_aten_value checked(const pm_aten_tensor *x, const pm_index *derived, int64_t recorded) {
  if (!derived || (x->layout.known && pm_index_example(derived) != recorded)) {
    pm_raise(PM_ERROR_UNSUPPORTED, "this tensor's layout can't be told for every size");
  }
  return pm_aten_of_size(derived);
}

/* An axis of extent 1 has no step to measure. It is taken to span the axis after it. */
static const pm_index *stride_of(pm_aten_tensor *x, int axis) {
  const pm_tuple *shape = pm_aten_shape(x);
  if (!pm_index_is(shape->at[axis], 1)) return pm_index_stride(pm_aten_storage_position(x, storage_of(x)), axis);
  if (axis + 1 == shape->rank) return shape->at[axis];
  const pm_index *next = stride_of(x, axis + 1);
  return next ? pm_index_mul(next, shape->at[axis + 1]) : NULL;
}

static pm_aten_value evaluate_stride(const pm_call *call) {
  pm_aten_tensor *x = pm_arg_self_tensor(call);
  int axis = pm_arg_self_axis(call, "dim");
  if (x == x->base && x->layout.known && pm_shape_is_static(pm_aten_shape(x)))
    return pm_aten_of_int(call->aten, x->layout.strides[axis]);
  return checked(x, stride_of(x, axis), x->layout.strides[axis]);
}

static pm_aten_value evaluate_storage_offset(const pm_call *call) {
  pm_aten_tensor *x = pm_arg_self_tensor(call);
  if (x == x->base) return pm_aten_of_int(call->aten, elements_before(x));
  return checked(x, pm_index_offset(first_position(x, storage_of(x)), elements_before(x)), x->layout.offset);
}

bool pm_call_keeps_memory_format(const pm_call *call) {
  const pm_aten_tensor *x = pm_arg_self_tensor(call);
  enum { PRESERVE, CONTIGUOUS };
  if (!pm_arg_given(call, "memory_format") || !x->layout.known) return true;
  int format = pm_arg_choice(call, "memory_format", "preserve, contiguous, channels_last, channels_last_3d");
  if (format == PRESERVE) return true;
  const pm_tuple *shape = &x->node->shape;
  uint64_t expected = 1;
  for (int place = shape->rank - 1; place >= 0; place--) {
    int axis = place;
    if (format != CONTIGUOUS && place > 0) axis = place == shape->rank - 1 ? 1 : place + 1;
    uint64_t extent = (uint64_t)pm_index_example(shape->at[axis]);
    if (extent != 1 && (uint64_t)x->layout.strides[axis] != expected) return false;
    expected *= extent;
  }
  return true;
}

static pm_aten_value evaluate_is_contiguous(const pm_call *call) {
  return pm_aten_of_bool(call->aten, pm_call_keeps_memory_format(call));
}

const pm_aten_op pm_layout_ops[] = {
    {"as_strided", "self, size, stride, storage_offset=None", .evaluate = evaluate_as_strided},
    {"as_strided_scatter", "self, src, size, stride, storage_offset=None", lower_as_strided_scatter},
    {"resize", "self, size, memory_format=None", .evaluate = evaluate_resize},
    {"resize_as", "self, the_template, memory_format=None", .evaluate = evaluate_resize},
    {"sym_stride.int", "self, dim", .evaluate = evaluate_stride},
    {"sym_storage_offset", "self", .evaluate = evaluate_storage_offset},
    {"sym_is_contiguous", "self, memory_format='contiguous'", .evaluate = evaluate_is_contiguous},
    {0},
};
