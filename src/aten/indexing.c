#include "aten/indexing.h"

#include "aten/measure.h"
#include "aten/storage.h"

pm_node *pm_aten_flatten(pm_node *x) {
  return pm_build_reshape(x, pm_shape_merge(pm_pool_of(x), &x->shape, 0, x->shape.rank));
}

pm_node *pm_aten_positions(const pm_node *like, int axis) {
  return pm_build_index(like->region, like->shape, pm_index_coord(axis, like->shape.at[axis]));
}

pm_node *pm_aten_lengthen(pm_node *x, int axis, const pm_index *extent) {
  if (extent == x->shape.at[axis]) return x;
  pm_tuple shape = x->shape;
  shape.at[axis] = extent;
  return pm_build_pad(x, shape, pm_shape_coords(&shape), (pm_scalar){0});
}

pm_node *pm_aten_delay(pm_node *x, int axis, int64_t distance, pm_scalar fill) {
  pm_tuple coords = pm_shape_coords(&x->shape);
  coords.at[axis] = pm_index_offset(coords.at[axis], -distance);
  return pm_build_pad(x, x->shape, coords, fill);
}

int pm_aten_digits_of(pm_region *region, const pm_index *size) {
  pm_aten_require_le(region, size, pm_index_constant(size->pool, INT32_MAX));
  int digits = 0;
  while (digits < 31 && size->max >> digits > 0) digits++;
  return digits;
}

/* ---- Selections ---- */

static pm_node *checked(pm_node *index, const pm_index *extent, pm_index_rule rule) {
  return rule == PM_KNOWN_INSIDE ? pm_build_cast(index, PM_INT64) : pm_build_bound(index, extent, rule == PM_WRAPPING);
}

/* Indexes `axes`, in order. The indices' common shape stands for them at `place`. */
static pm_selection select_axes(const pm_node *x, uint32_t axes, pm_node *const *indices, int count, int place,
                                pm_index_rule rule) {
  pm_tuple common = {0}, kept = pm_tuple_without(&x->shape, axes);
  for (int i = 0; i < count; i++) common = pm_aten_broadcast_shapes(common, indices[i]->shape);
  /* An index that is broadcast to nothing is never looked at. */
  if (pm_index_is(pm_shape_elements(pm_pool_of(x), &common), 0)) rule = PM_KNOWN_INSIDE;

  pm_tuple after = pm_tuple_range(&kept, place, kept.rank);
  pm_selection selection = {pm_tuple_join(pm_tuple_join(pm_tuple_range(&kept, 0, place), common), after)};
  pm_tuple own = pm_shape_coords(&selection.shape);
  own = pm_tuple_without(&own, pm_axes_between(place, place + common.rank));
  for (int axis = 0; axis < x->shape.rank; axis++) {
    bool indexed = selection.count < count && (axes >> axis & 1);
    pm_tuple_push(&selection.coords, indexed ? NULL : own.at[axis - selection.count]);
    if (!indexed) continue;
    /* Checking before broadcasting checks each index once. */
    pm_node *index = checked(indices[selection.count], x->shape.at[axis], rule);
    index = pm_aten_extend_rank(index, index->shape.rank + after.rank);
    selection.indices[selection.count++] = pm_aten_expand(index, selection.shape);
  }
  return selection;
}

pm_selection pm_select_slices(const pm_node *x, int axis, pm_node *index, pm_index_rule rule) {
  pm_aten_require_rank(x, axis + 1, PM_MAX_AXES);
  return select_axes(x, 1U << axis, &index, 1, axis, rule);
}

pm_selection pm_select_along(const pm_node *x, int axis, pm_node *index, pm_index_rule rule) {
  pm_aten_require_rank(index, x->shape.rank, x->shape.rank);
  for (int other = 0; other < x->shape.rank; other++) {
    if (other != axis) pm_aten_require_le(x->region, index->shape.at[other], x->shape.at[other]);
  }
  pm_selection selection = {index->shape, pm_shape_coords(&index->shape), {checked(index, x->shape.at[axis], rule)}, 1};
  selection.coords.at[axis] = NULL;
  return selection;
}

pm_node *pm_selection_read(pm_node *x, const pm_selection *selection) {
  return selection->count ? pm_build_gather(x, selection->coords, selection->indices, selection->count) : x;
}

pm_node *pm_selection_write(pm_scalar_op op, pm_node *x, const pm_selection *selection, pm_node *values) {
  values = pm_aten_expand(pm_build_cast(values, x->dtype), selection->shape);
  return pm_aten_scatter(pm_aten_op_on(op, x->dtype), x, selection->coords, values, selection->indices,
                         selection->count);
}

pm_node *pm_aten_take(pm_node *x, int axis, pm_node *indices) {
  pm_selection selection = pm_select_slices(x, axis, indices, PM_FROM_ZERO);
  return pm_selection_read(x, &selection);
}

/* ---- Masks and subscripts ---- */

pm_node *pm_mask_ranks(pm_node *mask, const pm_index *limit) {
  const pm_index *room = pm_index_clamp_below(limit, 1);
  pm_node *so_far = pm_build_scan(PM_OP_ADD, pm_build_cast(mask, PM_INT64), 0);
  /* With a limit of 0 there is room for the false elements alone, so ranks then start past it. */
  const pm_index *shift = pm_index_offset(pm_index_sub(room, limit), -1);
  pm_node *ranks = pm_aten_add(so_far, pm_aten_index_as(mask->region, mask->shape, shift, PM_INT64));
  return pm_build_bound(pm_build_select(mask, ranks, pm_build_fill_like(ranks, 0)), room, false);
}

/* Where the `count` true elements of a flat mask are. If it `broadcasts`, a lone one stands for them all. */
static pm_node *true_positions(pm_node *mask, const pm_index *count, bool broadcasts) {
  pm_region *region = mask->region;
  const pm_index *length = mask->shape.at[0];
  /* False elements go to a spare slot. A slot that no true element fills keeps a position that fails the check. */
  pm_node *slots = pm_aten_index_as(region, (pm_tuple){1, {pm_index_offset(count, 1)}}, length, PM_INT64);
  pm_node *spare = pm_aten_index_as(region, mask->shape, count, PM_INT64);
  pm_selection selection =
      pm_select_along(slots, 0, pm_build_select(mask, pm_mask_ranks(mask, count), spare), PM_KNOWN_INSIDE);
  slots = pm_selection_write(PM_OP_REPLACE, slots, &selection, pm_aten_positions(mask, 0));
  pm_node *positions = pm_aten_head(slots, 0, count);
  if (broadcasts) {
    pm_node *lone = pm_aten_with(PM_OP_EQ, pm_aten_reduce(PM_OP_ADD, pm_build_cast(mask, PM_INT64), 1), 1);
    positions = pm_aten_select(lone, pm_aten_head(slots, 0, pm_index_constant(count->pool, 1)), positions);
  }
  return pm_build_bound(positions, length, false);
}

/* Gives one index tensor for each axis of the mask. */
static void unravel_mask(pm_node *mask, const pm_index *count, bool broadcasts, pm_node **out_indices) {
  if (mask->shape.rank == 0) pm_raise(PM_ERROR_UNSUPPORTED, "a mask with no axes is not supported here");
  if (!count) {
    count = pm_aten_count_true(mask);
    broadcasts = false;
  }
  pm_node *rest = true_positions(pm_aten_flatten(mask), count, broadcasts);
  for (int axis = mask->shape.rank - 1; axis > 0; axis--) {
    pm_node *extent = pm_aten_index_as(mask->region, rest->shape, mask->shape.at[axis], PM_INT64);
    out_indices[axis] = pm_aten_binary(PM_OP_REM, rest, extent);
    rest = pm_aten_div(rest, extent);
  }
  out_indices[0] = rest;
}

pm_subscript pm_subscript_parse(const pm_node *x, pm_aten_value list) {
  pm_subscript subscript = {0};
  if (list.count > PM_MAX_AXES) pm_raise(PM_ERROR_FORMAT, "there are too many indices");
  int covered = 0;
  for (int i = 0, axis = 0; i < list.count; i++) {
    pm_node *item = list.items[i].kind == PM_ATEN_NONE ? NULL : pm_value_node(list.items[i], "indices");
    bool is_mask = item && (item->dtype == PM_BOOL || item->dtype == PM_UINT8);
    int first = axis;
    axis += is_mask ? item->shape.rank : 1;
    pm_aten_require_rank(x, axis, PM_MAX_AXES);
    if (!item) continue;
    for (int own = 0; is_mask && own < item->shape.rank; own++) {
      pm_aten_require_equal(x->region, item->shape.at[own], x->shape.at[first + own]);
    }
    if (subscript.count == 0) subscript.place = first;
    subscript.items[subscript.count++] = is_mask ? pm_build_cast(item, PM_BOOL) : item;
    if (!is_mask && item->shape.rank && !pm_index_is(pm_extent_from_end(item, 1), 1)) {
      subscript.width = pm_extent_from_end(item, 1);
    }
    subscript.axes |= pm_axes_between(first, axis);
    covered += axis - first;
  }
  bool adjacent = subscript.axes == pm_axes_between(subscript.place, subscript.place + covered);
  if (!adjacent) subscript.place = 0;
  subscript.axes_after = x->shape.rank - covered - subscript.place;
  return subscript;
}

pm_selection pm_select_subscript(const pm_node *x, const pm_subscript *subscript, const pm_index *true_count) {
  pm_node *indices[PM_MAX_AXES];
  int count = 0;
  for (int i = 0; i < subscript->count; i++) {
    pm_node *item = subscript->items[i];
    if (item->dtype == PM_BOOL) {
      unravel_mask(item, true_count, subscript->width != NULL, indices + count);
      count += item->shape.rank;
    } else {
      indices[count++] = item;
    }
  }
  return select_axes(x, subscript->axes, indices, count, subscript->place, PM_WRAPPING);
}
