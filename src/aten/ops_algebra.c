/* Products of vectors and tensors, in terms of the matrix product. */
#include "aten/formula.h"

/* Makes a matrix of `x`. The listed axes, in their order, become its columns or its rows. */
static pm_node *as_matrix(const pm_call *call, const char *name, const char *dims_name, bool to_columns,
                          pm_tuple *kept) {
  pm_aten_tensor *x = pm_arg_tensor(call, name);
  pm_tuple dims = pm_arg_sizes(call, dims_name);
  int rank = pm_aten_shape(x)->rank, from[PM_MAX_AXES], to[PM_MAX_AXES];
  pm_aten_require_rank(x->node, dims.rank, PM_MAX_AXES);
  int split = to_columns ? rank - dims.rank : dims.rank;
  for (int i = 0; i < dims.rank; i++) {
    from[i] = pm_aten_wrap_axis(pm_value_int(pm_aten_of_size(dims.at[i]), dims_name), rank);
    to[i] = to_columns ? split + i : i;
  }
  pm_node *moved = pm_aten_read(pm_aten_move_axes(x, from, to, dims.rank));
  *kept = pm_tuple_join(*kept, pm_tuple_range(&moved->shape, to_columns ? 0 : split, to_columns ? split : rank));
  pm_tuple shape = pm_shape_merge(call->pool, &moved->shape, split, rank);
  return pm_build_reshape(moved, pm_shape_merge(call->pool, &shape, 0, split));
}

/* A pair of axes of which just one has the extent 1 is no product: the other is summed first. */
static pm_call without_broadcasts(const pm_call *call) {
  static const char *const names[] = {"self", "other"};
  pm_tuple dims[] = {pm_arg_sizes(call, "dims_self"), pm_arg_sizes(call, "dims_other")};
  if (dims[0].rank != dims[1].rank) pm_raise(PM_ERROR_FORMAT, "the lists differ in length");
  pm_call summed = *call;
  for (int i = 0; i < dims[0].rank; i++) {
    pm_node *x[2];
    int axes[2];
    for (int side = 0; side < 2; side++) {
      x[side] = pm_arg_node(&summed, names[side]);
      pm_aten_require_rank(x[side], 1, PM_MAX_AXES);
      axes[side] = pm_aten_wrap_axis(pm_value_int(pm_aten_of_size(dims[side].at[i]), "dims"), x[side]->shape.rank);
    }
    for (int side = 0; side < 2; side++) {
      if (!pm_index_is(x[1 - side]->shape.at[axes[1 - side]], 1)) continue;
      summed = pm_call_with_node(&summed, names[side], pm_aten_reduce(PM_OP_ADD, x[side], 1U << axes[side]));
    }
  }
  return summed;
}

static pm_node *lower_tensordot(const pm_call *call) {
  pm_call summed = without_broadcasts(call);
  pm_tuple shape = {0};
  pm_call matrices = pm_call_with_node(call, "a", as_matrix(&summed, "self", "dims_self", true, &shape));
  matrices = pm_call_with_node(&matrices, "b", as_matrix(&summed, "other", "dims_other", false, &shape));
  return pm_build_reshape(pm_formula_node(&matrices, "mm(a, b)"), shape);
}

static pm_node *lower_kron(const pm_call *call) {
  pm_dtype dtype = pm_call_result_dtype(call, 2);
  pm_node *a = pm_call_operand(call, 0, dtype), *b = pm_call_operand(call, 1, dtype);
  while (a->shape.rank < b->shape.rank) a = pm_aten_unsqueeze(a, 0);
  while (b->shape.rank < a->shape.rank) b = pm_aten_unsqueeze(b, 0);
  pm_tuple shape = a->shape, outer = shape, inner = shape;
  for (int axis = 0; axis < shape.rank; axis++) {
    shape.at[axis] = pm_index_mul(a->shape.at[axis], b->shape.at[axis]);
    outer.at[axis] = pm_index_div(pm_index_coord(axis, shape.at[axis]), b->shape.at[axis]);
    inner.at[axis] = pm_index_mod(pm_index_coord(axis, shape.at[axis]), b->shape.at[axis]);
  }
  a = pm_build_view(a, shape, outer);
  return pm_aten_mul(a, pm_build_view(b, shape, inner));
}

/* Without "dim", it takes the first axis of extent 3. */
static pm_aten_value evaluate_cross(const pm_call *call) {
  const pm_tuple *shape = &pm_arg_self(call)->shape;
  int axis = 0;
  while (axis < shape->rank && !pm_index_is(shape->at[axis], 3)) axis++;
  pm_call along = pm_arg_given(call, "dim") ? *call : pm_call_with(call, "dim", pm_aten_of_int(call->aten, axis));
  return pm_wide_formula(&along,
                         "roll(self, -1, dim) * roll(other, 1, dim) - roll(self, 1, dim) * roll(other, -1, dim)");
}

static pm_aten_value evaluate_chain(const pm_call *call) {
  pm_aten_value list = pm_arg_list(call, pm_arg_given(call, "matrices") ? "matrices" : "tensors");
  pm_aten_value product = pm_aten_of_node(call->aten, pm_value_node(list.items[0], "a factor"));
  for (int i = 1; i < list.count; i++) {
    product = pm_aten_apply(call->aten, "aten.matmul.default",
                            (pm_aten_argument[]){{.value = product}, {.value = list.items[i]}}, 2);
  }
  return product;
}

static pm_aten_value evaluate_matrix_power(const pm_call *call) {
  int64_t power = pm_arg_int(call, "n");
  if (power < 0) pm_raise(PM_ERROR_UNSUPPORTED, "inverting a matrix is not supported");
  pm_call halved = pm_call_with(call, "half", pm_aten_of_int(call->aten, power / 2));
  return pm_formula(&halved,
                    "rest = n > 1 ? matrix_power(matmul(self, self), half) : None;"
                    "n == 0 ? clone(expand_as(type_as(eye(sym_size.int(self, -1)), self), self)) :"
                    "n == 1 ? clone(self) : n % 2 ? matmul(rest, self) : rest");
}

const pm_aten_op pm_algebra_ops[] = {
    {"tensordot", "self, other, dims_self, dims_other", lower_tensordot},
    {"inner", "self, other", .formula = "dim(self) * dim(other) == 0 ? self * other : tensordot(self, other, -1, -1)"},
    {"linalg_vecdot", "x, y, dim=-1", .wide_formula = "sum.dim_IntList(x * y, dim)"},
    {"addr", "self, vec1, vec2, beta=1, alpha=1",
     .wide_formula = "term = alpha * outer(vec1, vec2);"
                     "type_as(beta == 0 ? term : beta * self + term, self + outer(vec1, vec2))"},
    {"kron", "self, other", lower_kron},
    {"cross", "self, other, dim=None", .evaluate = evaluate_cross},
    {"linalg_cross", "self, other, dim=-1", .evaluate = evaluate_cross},
    {"chain_matmul", "matrices", .evaluate = evaluate_chain},
    {"linalg_multi_dot", "tensors", .evaluate = evaluate_chain},
    {"matrix_power linalg_matrix_power", "self, n", .evaluate = evaluate_matrix_power},
    {"_int_mm", "self, mat2", .formula = "mm(to.dtype(self, int32), to.dtype(mat2, int32))"},
    {"_weight_int8pack_mm", "self, mat2, scales", .formula = "linear(self, type_as(mat2, self)) * scales"},
    {"_addmm_activation", "self, mat1, mat2, beta=1, alpha=1, use_gelu=False",
     .formula = "y = addmm(self, mat1, mat2, beta, alpha); use_gelu ? gelu(y) : relu(y)"},
    {0},
};
