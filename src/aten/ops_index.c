/* Reads by index. */
#include "aten/formula.h"
#include "aten/indexing.h"

static pm_node *lower_index(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  pm_subscript subscript = pm_subscript_parse(x, pm_arg_list(call, "indices"));
  pm_selection selection = pm_select_subscript(x, &subscript, subscript.width);
  return pm_selection_read(x, &selection);
}

/* The other arguments matter only to gradients. */
static pm_node *lower_embedding(const pm_call *call) {
  return pm_aten_take(pm_arg_self(call), 0, pm_arg_node(call, "indices"));
}

static pm_node *lower_index_select(const pm_call *call) {
  pm_node *x = pm_arg_self(call), *index = pm_aten_extend_rank(pm_arg_node(call, "index"), 1);
  int axis = pm_arg_axis(call, "dim", x->shape.rank);
  pm_node *y = pm_aten_take(pm_aten_extend_rank(x, 1), axis, index);
  return x->shape.rank ? y : pm_aten_reshape(y, x->shape);
}

static pm_node *lower_take(const pm_call *call) {
  pm_node *x = pm_aten_flatten(pm_arg_self(call));
  pm_selection selection = pm_select_slices(x, 0, pm_arg_node(call, "index"), PM_WRAPPING);
  return pm_selection_read(x, &selection);
}

static pm_node *lower_gather(const pm_call *call) {
  pm_node *x = pm_aten_extend_rank(pm_arg_self(call), 1), *index = pm_arg_node(call, "index");
  if (pm_aten_is_empty(index)) return pm_build_fill(call->region, x->dtype, index->shape, (pm_scalar){0});
  pm_node *y = pm_aten_gather(x, pm_arg_axis(call, "dim", x->shape.rank), pm_aten_extend_rank(index, 1), PM_FROM_ZERO);
  return pm_build_reshape(y, index->shape);
}

static pm_node *lower_take_along_dim(const pm_call *call) {
  pm_node *x = pm_arg_self(call), *index = pm_arg_node(call, "indices");
  if (!pm_arg_given(call, "dim")) {
    x = pm_aten_flatten(x);
    return pm_aten_gather(x, 0, pm_aten_flatten(index), PM_FROM_ZERO);
  }
  pm_aten_require_rank(x, 1, PM_MAX_AXES);
  pm_aten_require_rank(index, x->shape.rank, x->shape.rank);
  int axis = pm_arg_axis(call, "dim", x->shape.rank);
  pm_tuple shape = pm_aten_broadcast_shapes(x->shape, index->shape);
  shape.at[axis] = x->shape.at[axis];
  x = pm_aten_expand(x, shape);
  shape.at[axis] = index->shape.at[axis];
  return pm_aten_gather(x, axis, pm_aten_expand(index, shape), PM_WRAPPING);
}

static pm_node *lower_one_hot(const pm_call *call) {
  const pm_index *classes = pm_arg_size(call, "num_classes");
  if (pm_index_is(classes, -1)) pm_raise(PM_ERROR_UNSUPPORTED, "num_classes must be given");
  pm_node *x = pm_build_bound(pm_arg_self(call), classes, false);
  pm_node *positions = pm_build_index(call->region, (pm_tuple){1, {classes}}, pm_index_coord(0, classes));
  return pm_build_cast(pm_aten_binary(PM_OP_EQ, pm_aten_unsqueeze(x, x->shape.rank), positions), PM_INT64);
}

/* Where the mask is false, an index may be anything. The variant tells whether it adds rather than reads. */
static pm_aten_value evaluate_masked_index(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  pm_aten_value list = pm_arg_list(call, "indices");
  pm_aten_require_rank(x, list.count, PM_MAX_AXES);
  if (pm_aten_is_empty(x) && call->variant) return pm_aten_of_node(call->aten, x);
  pm_aten_value *clamped = PM_NEW_ARRAY(call->aten->arena, pm_aten_value, list.count);
  for (int axis = 0; axis < list.count; axis++) {
    x = pm_aten_lengthen(x, axis, pm_index_clamp_below(x->shape.at[axis], list.items[axis].kind != PM_ATEN_NONE));
    pm_call one = pm_call_with(call, "i", list.items[axis]);
    one = pm_call_with(&one, "size", pm_aten_of_size(x->shape.at[axis]));
    clamped[axis] = pm_formula(&one, "i == None ? None : clamp(i, -size, size - 1)");
  }
  pm_call inside = pm_call_with(call, "indices", pm_aten_of_list(clamped, list.count));
  inside = pm_call_with_node(&inside, "self", x);
  return pm_formula(&inside, call->variant
                                 ? "index_put(self, indices, mask ? values : False, True)"
                                 : "masked_fill.Scalar(index.Tensor(self, indices), logical_not(mask), fill)");
}

const pm_aten_op pm_index_ops[] = {
    {"_unsafe_masked_index", "self, mask, indices, fill", NULL, false, evaluate_masked_index},
    {"_unsafe_masked_index_put_accumulate", "self, mask, indices, values", NULL, true, evaluate_masked_index},
    {"index.Tensor _unsafe_index.Tensor", "self, indices", lower_index},
    {"embedding", "weight, indices, padding_idx=-1, scale_grad_by_freq=False, sparse=False", lower_embedding},
    {"index_select", "self, dim, index", lower_index_select},
    {"take", "self, index", lower_take},
    {"gather", "self, dim, index, sparse_grad=False", lower_gather},
    {"take_along_dim", "self, indices, dim=None", lower_take_along_dim},
    {"one_hot", "self, num_classes=-1", lower_one_hot},
    {0},
};
