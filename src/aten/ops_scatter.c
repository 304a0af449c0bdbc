/* Writes by index. */
#include "aten/indexing.h"

static pm_scalar_op put_op(const pm_call *call) { return pm_arg_flag(call, "accumulate") ? PM_OP_ADD : PM_OP_REPLACE; }

/* How many elements the masks must choose, if the values or the other indices settle it. Otherwise NULL. */
static const pm_index *implied_true_count(const pm_subscript *subscript, const pm_node *values) {
  if (subscript->width) return subscript->width;
  if (values->shape.rank <= subscript->axes_after) return NULL;
  const pm_index *count = pm_extent_from_end(values, subscript->axes_after + 1);
  return pm_index_is(count, 1) ? NULL : count;
}

/* x[mask] = values, where every true element gets the same values. */
static pm_node *put_where(pm_scalar_op op, pm_node *x, const pm_subscript *subscript, pm_node *values) {
  pm_node *mask = subscript->items[0];
  int place = values->shape.rank - subscript->axes_after - 1;
  if (place >= 0) {
    values = pm_aten_drop_axes(values, 1U << place);
    for (int i = 0; i < mask->shape.rank; i++) values = pm_aten_unsqueeze(values, place);
  }
  values = pm_aten_expand(pm_build_cast(values, x->dtype), x->shape);
  mask = pm_aten_expand(pm_aten_extend_rank(mask, mask->shape.rank + subscript->axes_after), x->shape);
  return pm_build_select(mask, op == PM_OP_ADD ? pm_aten_add(x, values) : values, x);
}

static pm_node *lower_index_put(const pm_call *call) {
  pm_node *x = pm_arg_self(call), *values = pm_arg_node(call, "values");
  pm_subscript subscript = pm_subscript_parse(x, pm_arg_list(call, "indices"));
  if (subscript.count == 0) pm_raise(PM_ERROR_FORMAT, "'indices' holds no tensor");
  const pm_index *true_count = implied_true_count(&subscript, values);
  if (subscript.count == 1 && subscript.items[0]->dtype == PM_BOOL && !true_count) {
    return put_where(put_op(call), x, &subscript, values);
  }
  pm_selection selection = pm_select_subscript(x, &subscript, true_count);
  return pm_selection_write(put_op(call), x, &selection, values);
}

static pm_node *lower_put(const pm_call *call) {
  pm_node *self = pm_arg_self(call), *x = pm_aten_flatten(self);
  pm_selection selection = pm_select_slices(x, 0, pm_arg_node(call, "index"), PM_WRAPPING);
  pm_node *values = pm_aten_reshape(pm_arg_node(call, "source"), selection.shape);
  return pm_build_reshape(pm_selection_write(put_op(call), x, &selection, values), self->shape);
}

/* ---- Writes along one axis ---- */

enum { SUM, PRODUCT, MEAN, LARGEST, SMALLEST, LATEST };
static const pm_scalar_op combining_ops[] = {PM_OP_ADD, PM_OP_MUL, PM_OP_ADD, PM_OP_MAX, PM_OP_MIN, PM_OP_REPLACE};

/* `sums` over the number of writes to each element, which is `own_count` before any. Integers round down. */
static pm_node *divide_by_counts(const pm_call *call, pm_node *sums, const pm_selection *selection, int own_count) {
  if (sums->dtype == PM_BOOL) pm_raise(PM_ERROR_FORMAT, "bool has no mean");
  pm_node *one = pm_aten_index_as(call->region, (pm_tuple){0}, pm_index_constant(call->pool, 1), sums->dtype);
  pm_node *counts = pm_selection_write(PM_OP_ADD, pm_build_fill_like(sums, own_count), selection, one);
  counts = pm_aten_select(pm_aten_with(PM_OP_EQ, counts, 0), one, counts);
  if (pm_dtype_is_float(sums->dtype)) return pm_aten_div(sums, counts);
  pm_aten_argument operands[] = {{NULL, pm_aten_of_node(call->aten, sums)},
                                 {NULL, pm_aten_of_node(call->aten, counts)}};
  return pm_value_node(pm_aten_apply(call->aten, "aten.floor_divide.default", operands, 2), "the mean");
}

/* The call's "self", which as `x` has at least one axis, with `values` reduced into the selection. */
static pm_node *reduce_into(const pm_call *call, int reduction, pm_node *x, const pm_selection *selection,
                            pm_node *values) {
  const pm_node *self = pm_arg_self(call);
  bool include_self = !pm_arg_given(call, "include_self") || pm_arg_flag(call, "include_self");
  pm_scalar_op op = pm_aten_op_on(combining_ops[reduction], x->dtype);
  if (reduction == MEAN) x = pm_aten_widen(x);
  if (!include_self) {
    pm_node *identity = pm_build_fill(call->region, x->dtype, (pm_tuple){0}, pm_reduction_identity(op, x->dtype));
    x = pm_selection_write(PM_OP_REPLACE, x, selection, identity);
  }
  x = pm_selection_write(op, x, selection, values);
  if (reduction == MEAN) x = divide_by_counts(call, x, selection, include_self);
  return pm_build_reshape(pm_build_cast(x, self->dtype), self->shape);
}

static pm_node *write_slices(const pm_call *call, int reduction, pm_node *values, pm_index_rule rule) {
  pm_node *x = pm_aten_extend_rank(pm_arg_self(call), 1), *index = pm_aten_extend_rank(pm_arg_node(call, "index"), 1);
  pm_aten_require_rank(index, 1, 1);
  pm_selection selection = pm_select_slices(x, pm_arg_axis(call, "dim", x->shape.rank), index, rule);
  return reduce_into(call, reduction, x, &selection, values);
}

static pm_node *lower_index_copy(const pm_call *call) {
  return write_slices(call, LATEST, pm_arg_node(call, "source"), PM_FROM_ZERO);
}

static pm_node *lower_index_fill(const pm_call *call) {
  return write_slices(call, LATEST, pm_arg_as(call, "value", pm_arg_self(call)->dtype), PM_WRAPPING);
}

static pm_node *lower_index_add(const pm_call *call) {
  pm_node *source = pm_arg_node(call, "source");
  return write_slices(call, SUM, pm_aten_mul(source, pm_arg_as(call, "alpha", source->dtype)), PM_FROM_ZERO);
}

static int named_reduction(const pm_call *call) { return pm_arg_choice(call, "reduce", "sum, prod, mean, amax, amin"); }

static pm_node *lower_index_reduce(const pm_call *call) {
  return write_slices(call, named_reduction(call), pm_arg_node(call, "source"), PM_FROM_ZERO);
}

/* A number, or the corner of "src" that `index` covers. */
static pm_node *scattered_values(const pm_call *call, const pm_node *index) {
  if (!pm_arg_given(call, "src")) return pm_arg_as(call, "value", pm_arg_self(call)->dtype);
  pm_node *source = pm_aten_extend_rank(pm_arg_node(call, "src"), 1);
  pm_aten_require_rank(source, index->shape.rank, index->shape.rank);
  for (int axis = 0; axis < index->shape.rank; axis++) {
    pm_aten_require_le(call->region, index->shape.at[axis], source->shape.at[axis]);
    source = pm_aten_head(source, axis, index->shape.at[axis]);
  }
  return source;
}

static pm_node *write_along(const pm_call *call, int reduction) {
  pm_node *x = pm_aten_extend_rank(pm_arg_self(call), 1), *index = pm_aten_extend_rank(pm_arg_node(call, "index"), 1);
  if (pm_aten_is_empty(index)) return pm_arg_self(call);
  pm_selection selection = pm_select_along(x, pm_arg_axis(call, "dim", x->shape.rank), index, PM_FROM_ZERO);
  return reduce_into(call, reduction, x, &selection, scattered_values(call, index));
}

static pm_node *lower_scatter(const pm_call *call) {
  if (!pm_arg_given(call, "reduce")) return write_along(call, call->variant);
  return write_along(call, pm_arg_choice(call, "reduce", "add, multiply") == 0 ? SUM : PRODUCT);
}

static pm_node *lower_scatter_reduce(const pm_call *call) { return write_along(call, named_reduction(call)); }

/* ---- Ops built on writes ---- */

static pm_node *lower_masked_scatter(const pm_call *call) {
  pm_node *x = pm_arg_self(call), *mask = pm_arg_as(call, "mask", PM_BOOL);
  pm_node *source = pm_aten_flatten(pm_arg_as(call, "source", x->dtype));
  mask = pm_aten_expand(mask, pm_aten_broadcast_shapes(x->shape, mask->shape));
  pm_node *ranks = pm_mask_ranks(pm_aten_flatten(mask), source->shape.at[0]);
  source = pm_aten_lengthen(source, 0, pm_index_clamp_below(source->shape.at[0], 1));
  return pm_aten_select(mask, pm_build_reshape(pm_aten_gather(source, 0, ranks, PM_KNOWN_INSIDE), mask->shape), x);
}

/* The variant is the number of spatial axes. */
static pm_node *lower_max_unpool(const pm_call *call) {
  pm_node *x = pm_arg_self(call), *index = pm_aten_expand(pm_arg_node(call, "indices"), x->shape);
  pm_aten_require_rank(x, call->variant + 1, call->variant + 2);
  int axis = x->shape.rank - call->variant;
  pm_tuple shape = pm_tuple_join(pm_tuple_range(&x->shape, 0, axis), pm_arg_sizes(call, "output_size"));
  if (shape.rank != x->shape.rank) pm_raise(PM_ERROR_FORMAT, "'output_size' should have %d items", call->variant);
  pm_tuple flat = pm_shape_merge(call->pool, &x->shape, axis, shape.rank);
  pm_node *y =
      pm_build_fill(call->region, x->dtype, pm_shape_merge(call->pool, &shape, axis, shape.rank), (pm_scalar){0});
  pm_selection selection = pm_select_along(y, axis, pm_build_reshape(index, flat), PM_FROM_ZERO);
  return pm_build_reshape(pm_selection_write(PM_OP_REPLACE, y, &selection, pm_build_reshape(x, flat)), shape);
}

/* Shrinks the rows that an embedding with a max_norm is about to read. */
static pm_node *lower_embedding_renorm(const pm_call *call) {
  pm_node *table = pm_arg_self(call);
  pm_aten_require_rank(table, 2, 2);
  pm_selection selection = pm_select_slices(table, 0, pm_aten_flatten(pm_arg_node(call, "indices")), PM_WRAPPING);
  pm_node *rows = pm_aten_widen(pm_selection_read(table, &selection));
  pm_aten_argument arguments[] = {{"self", pm_aten_of_node(call->aten, rows)},
                                  {"ord", pm_arg(call, "norm_type")},
                                  {"dim", pm_aten_of_int(call->aten, 1)},
                                  {"keepdim", pm_aten_of_bool(call->aten, true)}};
  pm_node *norms = pm_value_node(pm_aten_apply(call->aten, "aten.linalg_vector_norm.default", arguments, 4), "norms");
  pm_node *limit = pm_arg_as(call, "max_norm", rows->dtype);
  pm_node *shrunk = pm_aten_mul(rows, pm_aten_div(limit, pm_aten_with(PM_OP_ADD, norms, 1e-7)));
  rows = pm_aten_select(pm_aten_binary(PM_OP_LT, limit, norms), shrunk, rows);
  return pm_selection_write(PM_OP_REPLACE, table, &selection, rows);
}

/* The bag that each of `indices` belongs to. Bag `spare` takes the padding, and what follows the last offset. */
static pm_node *bag_numbers(const pm_call *call, pm_node *indices, pm_node *offsets, const pm_index *spare) {
  const pm_index *count = indices->shape.at[0];
  pm_node *starts = pm_build_fill(call->region, PM_INT32, (pm_tuple){1, {pm_index_offset(count, 1)}}, (pm_scalar){0});
  pm_selection selection = pm_select_along(starts, 0, offsets, PM_FROM_ZERO);
  starts = pm_selection_write(PM_OP_ADD, starts, &selection, pm_build_fill_like(offsets, 1));
  pm_node *bags = pm_aten_with(PM_OP_SUB, pm_build_scan(PM_OP_ADD, pm_aten_head(starts, 0, count), 0), 1);
  if (!pm_arg_given(call, "padding_idx")) return bags;
  int64_t padding = pm_arg_int(call, "padding_idx");
  /* Only the public op counts it from the end. For the others -1 is none. */
  const pm_index *row = pm_index_constant(call->pool, padding);
  if (padding < 0 && call->variant) row = pm_index_add(row, pm_arg_self(call)->shape.at[0]);
  pm_node *padded = pm_aten_binary(PM_OP_EQ, indices, pm_aten_index_as(call->region, indices->shape, row, PM_INT64));
  return pm_build_select(padded, pm_aten_index_as(call->region, bags->shape, spare, PM_INT32), bags);
}

static pm_node *reduce_bags(int reduction, pm_node *rows, pm_node *bags, const pm_index *bag_count) {
  pm_scalar_op op = combining_ops[reduction];
  pm_tuple shape = {2, {pm_index_offset(bag_count, 1), rows->shape.at[1]}};
  pm_node *y = pm_build_fill(rows->region, rows->dtype, shape, pm_reduction_identity(op, rows->dtype));
  pm_selection selection = pm_select_slices(y, 0, bags, PM_FROM_ZERO);
  y = pm_selection_write(op, y, &selection, rows);
  if (reduction == SUM) return pm_aten_head(y, 0, bag_count);

  shape.at[1] = pm_index_constant(bag_count->pool, 1);
  pm_node *sizes = pm_build_fill(rows->region, PM_INT32, shape, (pm_scalar){0});
  selection = pm_select_slices(sizes, 0, bags, PM_FROM_ZERO);
  sizes = pm_selection_write(PM_OP_ADD, sizes, &selection, pm_aten_unsqueeze(pm_build_fill_like(bags, 1), 1));
  if (reduction == MEAN) y = pm_aten_div(y, pm_build_cast(sizes, y->dtype));
  return pm_aten_head(pm_aten_select(pm_aten_with(PM_OP_EQ, sizes, 0), pm_build_fill_like(y, 0), y), 0, bag_count);
}

/* The three further results serve only gradients, and are None. */
static pm_aten_value evaluate_embedding_bag(const pm_call *call) {
  static const int reductions[] = {SUM, MEAN, LARGEST};
  pm_node *table = pm_arg_self(call), *indices = pm_arg_as(call, "indices", PM_INT64);
  pm_node *offsets = pm_arg_node(call, "offsets");
  pm_aten_require_rank(table, 2, 2);
  pm_aten_require_rank(indices, 1, 1);
  pm_aten_require_rank(offsets, 1, 1);
  int64_t mode = pm_arg_int(call, "mode");
  if (mode < 0 || mode >= PM_COUNT_OF(reductions)) pm_raise(PM_ERROR_FORMAT, "'mode' can't be %lld", (long long)mode);
  const pm_index *bag_count = pm_index_offset(offsets->shape.at[0], -pm_arg_flag(call, "include_last_offset"));
  pm_aten_require_le(call->region, pm_index_constant(call->pool, 0), bag_count);

  pm_node *rows = pm_aten_widen(pm_aten_take(table, 0, indices));
  if (pm_arg_given(call, "per_sample_weights")) {
    rows = pm_aten_mul(rows, pm_aten_extend_rank(pm_arg_as(call, "per_sample_weights", rows->dtype), 2));
  }
  pm_node *y = reduce_bags(reductions[mode], rows, bag_numbers(call, indices, offsets, bag_count), bag_count);
  pm_aten_value *results = PM_NEW_ARRAY(call->aten->arena, pm_aten_value, 4);
  results[0] = pm_aten_of_node(call->aten, pm_build_cast(y, table->dtype));
  return pm_aten_of_list(results, 4);
}

#define BAG                                                                                             \
  "weight, indices, offsets, scale_grad_by_freq=False, mode=0, sparse=False, per_sample_weights=None, " \
  "include_last_offset=False, padding_idx=None"

const pm_aten_op pm_scatter_ops[] = {
    {"index_put _unsafe_index_put", "self, indices, values, accumulate=False", lower_index_put},
    {"_index_put_impl", "self, indices, values, accumulate=False, unsafe=False", lower_index_put},
    {"put", "self, index, source, accumulate=False", lower_put},
    {"index_copy", "self, dim, index, source", lower_index_copy},
    {"index_fill.int_Scalar index_fill.int_Tensor", "self, dim, index, value", lower_index_fill},
    {"index_add", "self, dim, index, source, alpha=1", lower_index_add},
    {"index_reduce", "self, dim, index, source, reduce, include_self=True", lower_index_reduce},
    {"scatter.src scatter.reduce", "self, dim, index, src, reduce=None", lower_scatter, LATEST},
    {"scatter.value scatter.value_reduce", "self, dim, index, value, reduce=None", lower_scatter, LATEST},
    {"scatter_add", "self, dim, index, src", lower_scatter, SUM},
    {"scatter_reduce.two", "self, dim, index, src, reduce, include_self=True", lower_scatter_reduce},
    {"masked_scatter", "self, mask, source", lower_masked_scatter},
    {"max_unpool2d", "self, indices, output_size", lower_max_unpool, 2},
    {"max_unpool3d", "self, indices, output_size, stride, padding", lower_max_unpool, 3},
    {"embedding_renorm", "self, indices, max_norm, norm_type", lower_embedding_renorm},
    {"embedding_bag embedding_bag.padding_idx", BAG, NULL, true, evaluate_embedding_bag},
    {"_embedding_bag _embedding_bag_forward_only", BAG, NULL, false, evaluate_embedding_bag},
    {0},
};
