/* Ops that copy elements to new places: joining, padding, repeating and shuffling. */
#include "aten/lowering.h"

static pm_node *lower_cat(const pm_call *call) {
  pm_aten_value list = pm_arg_list(call, "tensors");
  pm_dtype dtype = pm_aten_result_dtype(list.items, list.count);
  pm_node **parts = PM_NEW_ARRAY(call->aten->arena, pm_node *, list.count);
  int count = 0;
  for (int i = 0; i < list.count; i++) {
    parts[count] = pm_aten_node_as(call->aten, list.items[i], dtype);
    /* A tensor of shape [0] joins anything. */
    if (parts[count]->shape.rank != 1 || !pm_index_is(parts[count]->shape.at[0], 0)) count++;
  }
  return count ? pm_aten_concat(parts, count, pm_arg_axis(call, "dim", parts[0]->shape.rank)) : parts[0];
}

static pm_node *lower_stack(const pm_call *call) {
  pm_aten_value list = pm_arg_list(call, "tensors");
  pm_dtype dtype = pm_aten_result_dtype(list.items, list.count);
  pm_tuple shape = pm_value_node(list.items[0], "tensors")->shape;
  int axis = pm_arg_axis(call, "dim", shape.rank + 1);
  pm_node **parts = PM_NEW_ARRAY(call->aten->arena, pm_node *, list.count);
  for (int i = 0; i < list.count; i++) {
    parts[i] = pm_aten_unsqueeze(pm_aten_expand(pm_aten_node_as(call->aten, list.items[i], dtype), shape), axis);
  }
  return pm_aten_concat(parts, list.count, axis);
}

enum { CONSTANT, REFLECT, REPLICATE, CIRCULAR };

static const pm_index *absolute(const pm_index *index) { return pm_index_max(index, pm_index_scale(index, -1)); }

/* Brings a position from the padding back inside. */
static const pm_index *fold_position(int mode, const pm_index *position, const pm_index *extent) {
  const pm_index *last = pm_index_offset(extent, -1);
  if (mode == CONSTANT) return position;
  if (mode == REFLECT) position = pm_index_sub(last, absolute(pm_index_sub(last, absolute(position))));
  return pm_index_min(pm_index_clamp_below(position, 0), last);
}

/* Negative amounts cut first, and the padding repeats what is left. */
static const pm_index *wrap_around(const pm_call *call, const pm_index *position, const pm_index *extent,
                                   const pm_index *before, const pm_index *after) {
  const pm_index *first = pm_index_clamp_below(pm_index_scale(before, -1), 0);
  const pm_index *kept = pm_index_sub(pm_index_sub(extent, first), pm_index_clamp_below(pm_index_scale(after, -1), 0));
  pm_aten_require_le(call->region, pm_index_max(before, after), kept);
  return pm_index_add(first, pm_index_mod(pm_index_sub(position, first), pm_index_clamp_below(kept, 1)));
}

static pm_node *lower_pad(const pm_call *call) {
  int mode = call->variant;
  if (pm_arg_given(call, "mode")) mode = pm_arg_choice(call, "mode", "constant, reflect, replicate, circular");
  pm_node *x = pm_arg_self(call);
  pm_aten_value amounts = pm_arg(call, pm_arg_given(call, "pad") ? "pad" : "padding");
  pm_aten_require_rank(x, (amounts.count + 1) / 2, PM_MAX_AXES);
  pm_tuple shape = x->shape, coords = pm_shape_coords(&shape);
  for (int i = 0; i + 1 < amounts.count; i += 2) {
    int axis = shape.rank - 1 - i / 2;
    const pm_index *before = pm_value_size(amounts.items[i], "pad"),
                   *after = pm_value_size(amounts.items[i + 1], "pad");
    const pm_index *extent = x->shape.at[axis], *zero = pm_index_constant(call->pool, 0);
    if (mode == REFLECT) pm_aten_require_le(call->region, pm_index_offset(pm_index_max(before, after), 1), extent);
    if (mode != CONSTANT) pm_aten_require_le(call->region, pm_index_constant(call->pool, 1), extent);
    shape.at[axis] = pm_index_add(extent, pm_index_add(before, after));
    pm_aten_require_le(call->region, zero, shape.at[axis]);
    const pm_index *position = pm_index_sub(pm_index_coord(axis, shape.at[axis]), before);
    coords.at[axis] =
        mode == CIRCULAR ? wrap_around(call, position, extent, before, after) : fold_position(mode, position, extent);
  }
  if (mode != CONSTANT) return pm_build_view(x, shape, coords);
  return pm_build_pad(x, shape, coords,
                      pm_arg_given(call, "value") ? pm_arg_scalar(call, "value", x->dtype) : (pm_scalar){0});
}

/* repeat and tile. Counts apply to the last axes. */
static pm_node *lower_repeat(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  pm_tuple counts = pm_arg_sizes(call, pm_arg_given(call, "dims") ? "dims" : "repeats");
  while (x->shape.rank < counts.rank) x = pm_aten_unsqueeze(x, 0);
  pm_tuple shape = x->shape, coords = pm_shape_coords(&shape);
  for (int i = 0; i < counts.rank; i++) {
    int axis = shape.rank - counts.rank + i;
    shape.at[axis] = pm_index_mul(shape.at[axis], counts.at[i]);
    coords.at[axis] = pm_index_mod(pm_index_coord(axis, shape.at[axis]), x->shape.at[axis]);
  }
  return pm_build_view(x, shape, coords);
}

static pm_node *lower_repeat_interleave(const pm_call *call) {
  pm_node *x = pm_aten_extend_rank(pm_arg_self(call), 1);
  if (!pm_arg_given(call, "dim")) x = pm_build_reshape(x, pm_shape_merge(call->pool, &x->shape, 0, x->shape.rank));
  int axis = pm_arg_given(call, "dim") ? pm_arg_axis(call, "dim", x->shape.rank) : 0;
  pm_tuple shape = pm_tuple_insert(&x->shape, axis + 1, pm_arg_size(call, "repeats"));
  x = pm_build_broadcast(pm_aten_unsqueeze(x, axis + 1), shape);
  return pm_build_reshape(x, pm_shape_merge(call->pool, &shape, axis, axis + 2));
}

static pm_node *lower_flip(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  uint32_t axes = pm_arg_axes(call, "dims", x->shape.rank);
  pm_tuple coords = pm_shape_coords(&x->shape);
  for (int axis = 0; axis < coords.rank; axis++) {
    if (axes >> axis & 1) coords.at[axis] = pm_index_sub(pm_index_offset(x->shape.at[axis], -1), coords.at[axis]);
  }
  return pm_build_invertible_view(x, x->shape, coords, coords);
}

static pm_node *rolled(pm_node *x, int axis, const pm_index *shift) {
  pm_tuple coords = pm_shape_coords(&x->shape), inverse = coords;
  coords.at[axis] = pm_index_mod(pm_index_sub(coords.at[axis], shift), x->shape.at[axis]);
  inverse.at[axis] = pm_index_mod(pm_index_add(inverse.at[axis], shift), x->shape.at[axis]);
  return pm_build_invertible_view(x, x->shape, coords, inverse);
}

static pm_node *lower_roll(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  pm_tuple shape = x->shape, shifts = pm_arg_sizes(call, "shifts"), dims = pm_arg_sizes(call, "dims");
  if (shifts.rank != (dims.rank ? dims.rank : 1)) pm_raise(PM_ERROR_FORMAT, "shifts and dims differ in length");
  if (dims.rank == 0 || shape.rank == 0) {
    x = rolled(pm_build_reshape(x, pm_shape_merge(call->pool, &shape, 0, shape.rank)), 0, shifts.at[0]);
    return pm_build_reshape(x, shape);
  }
  for (int i = 0; i < dims.rank; i++) {
    x = rolled(x, pm_aten_wrap_axis(pm_value_int(pm_aten_of_size(dims.at[i]), "dims"), shape.rank), shifts.at[i]);
  }
  return x;
}

/* The variant is 1 for the lower triangle, and -1 for the upper. */
static pm_node *lower_triangle(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  pm_aten_require_rank(x, 2, PM_MAX_AXES);
  pm_tuple coords = pm_shape_coords(&x->shape);
  const pm_index *above = pm_index_sub(coords.at[coords.rank - 1], coords.at[coords.rank - 2]);
  const pm_index *outside = pm_index_scale(pm_index_sub(above, pm_arg_size(call, "diagonal")), call->variant);
  pm_node *kept = pm_aten_with(PM_OP_LE, pm_build_index(call->region, x->shape, outside), 0);
  return pm_build_select(kept, x, pm_build_fill_like(x, 0));
}

/* Splits the last three axes into `parts`, reorders those, and joins them into `joined`. */
static pm_node *shuffled(pm_node *x, pm_tuple parts, const int *part_order, pm_tuple joined) {
  int leading = x->shape.rank - 3, order[PM_MAX_AXES];
  pm_tuple batch = pm_tuple_range(&x->shape, 0, leading);
  x = pm_aten_reshape(x, pm_tuple_join(batch, parts));
  for (int axis = 0; axis < x->shape.rank; axis++) {
    order[axis] = axis < leading ? axis : leading + part_order[axis - leading];
  }
  return pm_build_reshape(pm_build_permute(x, order), pm_tuple_join(batch, joined));
}

static pm_node *lower_pixel_shuffle(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  pm_aten_require_rank(x, 3, PM_MAX_AXES);
  bool grows = pm_arg_given(call, "upscale_factor");
  int64_t factor;
  pm_arg_ints(call, grows ? "upscale_factor" : "downscale_factor", 1, 1, &factor);
  const pm_index *c = pm_extent_from_end(x, 3), *h = pm_extent_from_end(x, 2), *w = pm_extent_from_end(x, 1);
  const pm_index *r = pm_index_constant(call->pool, factor);
  if (grows) {
    c = pm_index_div_by(c, factor * factor);
    pm_tuple joined = {3, {c, pm_index_mul(h, r), pm_index_mul(w, r)}};
    return shuffled(x, (pm_tuple){5, {c, r, r, h, w}}, (int[]){0, 3, 1, 4, 2}, joined);
  }
  h = pm_index_div(h, r);
  w = pm_index_div(w, r);
  pm_tuple joined = {3, {pm_index_scale(c, factor * factor), h, w}};
  return shuffled(x, (pm_tuple){5, {c, h, r, w, r}}, (int[]){0, 2, 4, 1, 3}, joined);
}

const pm_aten_op pm_rearrange_ops[] = {
    {"cat concat concatenate", "tensors, dim=0", lower_cat},
    {"stack", "tensors, dim=0", lower_stack},
    {"pad", "self, pad, mode='constant', value=None", lower_pad},
    {"constant_pad_nd", "self, pad, value=0", lower_pad, CONSTANT},
    {"reflection_pad1d reflection_pad2d reflection_pad3d", "self, padding", lower_pad, REFLECT},
    {"replication_pad1d replication_pad2d replication_pad3d", "self, padding", lower_pad, REPLICATE},
    {"repeat", "self, repeats", lower_repeat},
    {"tile", "self, dims", lower_repeat},
    {"repeat_interleave.self_int", "self, repeats, dim=None, output_size=None", lower_repeat_interleave},
    {"flip", "self, dims", lower_flip},
    {"roll", "self, shifts, dims=None", lower_roll},
    {"tril", "self, diagonal=0", lower_triangle, 1},
    {"triu", "self, diagonal=0", lower_triangle, -1},
    {"pixel_shuffle", "self, upscale_factor", lower_pixel_shuffle},
    {"pixel_unshuffle", "self, downscale_factor", lower_pixel_shuffle},
    {0},
};
