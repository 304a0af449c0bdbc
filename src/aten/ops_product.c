/* Matrix products, convolution and attention. */
#include <math.h>

#include "aten/lowering.h"

static pm_tuple batch_of(const pm_node *x) { return pm_tuple_range(&x->shape, 0, x->shape.rank - 2); }

static pm_node *as_matrices(pm_node *x, pm_tuple batch, const pm_index *rows, const pm_index *columns) {
  return pm_aten_expand(x, pm_tuple_join(batch, (pm_tuple){2, {rows, columns}}));
}

/* Both have at least two axes. */
static pm_node *batched_product(pm_node *a, pm_node *b) {
  pm_tuple batch = pm_aten_broadcast_shapes(batch_of(a), batch_of(b));
  const pm_index *depth = pm_extent_from_end(b, 2);
  pm_aten_require_equal(a->region, pm_extent_from_end(a, 1), depth);
  a = as_matrices(a, batch, pm_extent_from_end(a, 2), depth);
  return pm_build_matmul(a, as_matrices(b, batch, depth, pm_extent_from_end(b, 1)));
}

/* All leading axes of `x` become the rows of one product. `bias` may be NULL. */
static pm_node *flat_product(pm_node *x, pm_node *matrix, pm_node *bias) {
  pm_tuple shape = x->shape;
  pm_node *y = batched_product(pm_build_reshape(x, pm_shape_merge(pm_pool_of(x), &shape, 0, shape.rank - 1)), matrix);
  shape.at[shape.rank - 1] = y->shape.at[1];
  if (bias && bias->shape.rank > 1) return pm_aten_add(pm_build_reshape(y, shape), bias);
  return pm_build_reshape(bias ? pm_aten_add(y, bias) : y, shape);
}

static pm_node *matmul(pm_node *a, pm_node *b) {
  pm_aten_require_rank(a, 1, PM_MAX_AXES);
  pm_aten_require_rank(b, 1, PM_MAX_AXES);
  if (b->shape.rank == 1) {
    pm_node *y = flat_product(a, pm_aten_unsqueeze(b, 1), NULL);
    return pm_aten_drop_axes(y, 1U << (y->shape.rank - 1));
  }
  if (b->shape.rank == 2) return flat_product(a, b, NULL);
  if (a->shape.rank > 1) return batched_product(a, b);
  return pm_aten_drop_axes(batched_product(pm_aten_unsqueeze(a, 0), b), 1U << (b->shape.rank - 2));
}

static pm_node *lower_matmul(const pm_call *call) {
  pm_node *a = pm_arg_self(call);
  return matmul(a, pm_value_node(call->arguments[1].value, "other"));
}

static pm_node *lower_linear(const pm_call *call) {
  pm_node *x = pm_arg_self(call), *weight = pm_arg_node(call, "weight");
  pm_node *bias = pm_arg_given(call, "bias") ? pm_arg_as(call, "bias", x->dtype) : NULL;
  pm_aten_require_rank(x, 1, PM_MAX_AXES);
  pm_aten_require_rank(weight, 1, 2);
  if (weight->shape.rank == 2) return flat_product(x, pm_build_transpose(weight, 0, 1), bias);
  return bias ? pm_aten_add(matmul(x, weight), bias) : matmul(x, weight);
}

enum { KEEPS_BATCH, SUMS_BATCH };

/* beta * self + alpha * (a @ b), where a beta of 0 hides even NaN. */
static pm_node *lower_addmm(const pm_call *call) {
  pm_node *a = pm_value_node(call->arguments[1].value, "mat1"), *b = pm_value_node(call->arguments[2].value, "mat2");
  if (call->variant == SUMS_BATCH) {
    pm_aten_require_rank(a, 3, 3);
    pm_aten_require_rank(b, 3, 3);
    a = pm_build_transpose(a, 0, 1);
    a = pm_build_reshape(a, pm_shape_merge(call->pool, &a->shape, 1, 3));
    b = pm_build_reshape(b, pm_shape_merge(call->pool, &b->shape, 0, 2));
  }
  pm_node *product = matmul(a, b);
  pm_dtype dtype = product->dtype;
  double alpha = pm_arg_float(call, "alpha"), beta = pm_arg_float(call, "beta");
  if (alpha == 1 && beta == 0) return product;
  if (alpha == 1 && beta == 1) return pm_aten_add(product, pm_call_operand(call, 0, dtype));
  pm_node *y = pm_aten_scale(pm_aten_widen(product), alpha);
  if (beta != 0) y = pm_aten_add(y, pm_aten_scale(pm_aten_widen(pm_call_operand(call, 0, dtype)), beta));
  return pm_build_cast(y, dtype);
}

static pm_node *lower_outer(const pm_call *call) {
  pm_dtype dtype = pm_call_result_dtype(call, 2);
  pm_node *column = pm_aten_extend_rank(pm_call_operand(call, 0, dtype), 2);
  return pm_aten_mul(column, pm_call_operand(call, 1, dtype));
}

static pm_node *lower_bilinear(const pm_call *call) {
  pm_node *a = pm_arg_self(call), *b = pm_arg_node(call, "input2"), *weight = pm_arg_node(call, "weight");
  pm_aten_require_rank(a, 1, PM_MAX_AXES);
  pm_aten_require_rank(b, a->shape.rank, a->shape.rank);
  pm_aten_require_rank(weight, 3, 3);
  int last = a->shape.rank - 1;
  a = pm_aten_unsqueeze(pm_aten_widen(a), last + 1);
  pm_node *pairs = pm_aten_mul(a, pm_aten_unsqueeze(pm_aten_widen(b), last));
  pairs = pm_build_reshape(pairs, pm_shape_merge(call->pool, &pairs->shape, last, last + 2));
  pm_node *matrix = pm_build_reshape(pm_aten_widen(weight), pm_shape_merge(call->pool, &weight->shape, 1, 3));
  pm_node *bias = pm_arg_given(call, "bias") ? pm_arg_as(call, "bias", pairs->dtype) : NULL;
  return pm_build_cast(flat_product(pairs, pm_build_transpose(matrix, 0, 1), bias), weight->dtype);
}

/* What bilinear decomposes into: each of three factors gets new axes, and their product is summed. */
static pm_node *lower_trilinear(const pm_call *call) {
  static const char *const expansions[] = {"expand1", "expand2", "expand3"};
  pm_dtype dtype = pm_arg_self(call)->dtype;
  pm_node *product = NULL;
  for (int i = 0; i < PM_COUNT_OF(expansions); i++) {
    pm_node *x = pm_call_operand(call, i, pm_aten_math_dtype(dtype));
    int rank = x->shape.rank + pm_arg_sizes(call, expansions[i]).rank;
    uint32_t added = pm_arg_axes(call, expansions[i], rank);
    for (int axis = 0; axis < rank; axis++) {
      if (added >> axis & 1) x = pm_aten_unsqueeze(x, axis);
    }
    product = product ? pm_aten_mul(product, x) : x;
  }
  uint32_t axes = pm_arg_axes(call, "sumdim", product->shape.rank);
  return pm_build_cast(pm_aten_drop_axes(pm_aten_reduce(PM_OP_ADD, product, axes), axes), dtype);
}

/* ---- Convolution ---- */

static int64_t window_span(const pm_node *weight, const pm_conv_attributes *conv, int axis) {
  int64_t taps = pm_value_int(pm_aten_of_size(weight->shape.at[2 + axis]), "kernel size");
  return pm_index_scale(pm_index_constant(pm_pool_of(weight), taps - 1), conv->dilation[axis])->constant;
}

static pm_conv_attributes read_conv_attributes(const pm_call *call, const pm_node *weight) {
  int rank = weight->shape.rank - 2;
  pm_conv_attributes conv = {0};
  pm_arg_ints(call, "groups", 1, 1, &conv.groups);
  pm_arg_ints(call, "stride", rank, 1, conv.stride);
  pm_arg_ints(call, "dilation", rank, 1, conv.dilation);
  if (pm_arg(call, "padding").kind != PM_ATEN_STRING) {
    pm_arg_ints(call, "padding", rank, 0, conv.pad_before);
    pm_arg_ints(call, "padding", rank, 0, conv.pad_after);
  } else if (pm_arg_choice(call, "padding", "valid, same") == 1) {
    for (int axis = 0; axis < rank; axis++) {
      conv.pad_before[axis] = window_span(weight, &conv, axis) / 2;
      conv.pad_after[axis] = window_span(weight, &conv, axis) - conv.pad_before[axis];
    }
  }
  return conv;
}

/* [in, out / groups, window...] becomes [out, in / groups, window reversed...]. */
static pm_node *transposed_weight(pm_node *weight, int64_t groups) {
  const pm_index *inputs = pm_index_div_by(weight->shape.at[0], groups), *outputs = weight->shape.at[1];
  pm_aten_require_equal(weight->region, pm_index_scale(inputs, groups), weight->shape.at[0]);
  pm_tuple shape = weight->shape;
  shape.at[0] = pm_index_scale(outputs, groups);
  shape.at[1] = inputs;
  pm_tuple own = pm_shape_coords(&shape), coords = own;
  coords.at[0] = pm_index_add(pm_index_mul(pm_index_div(own.at[0], outputs), inputs), own.at[1]);
  coords.at[1] = pm_index_mod(own.at[0], outputs);
  for (int axis = 2; axis < shape.rank; axis++) {
    coords.at[axis] = pm_index_sub(pm_index_offset(shape.at[axis], -1), own.at[axis]);
  }
  return pm_build_view(weight, shape, coords);
}

/* A plain convolution of the input with zeros between and around its elements. */
static pm_node *transposed_convolution(const pm_call *call, pm_node *x, pm_node *weight, pm_conv_attributes conv) {
  int rank = x->shape.rank - 2;
  int64_t extra[PM_MAX_CONV_RANK];
  pm_arg_ints(call, "output_padding", rank, 0, extra);
  pm_tuple shape = x->shape, coords = pm_shape_coords(&shape);
  for (int axis = 0; axis < rank; axis++) {
    int64_t margin = window_span(weight, &conv, axis) - conv.pad_before[axis];
    const pm_index *spread = pm_index_scale(pm_index_offset(x->shape.at[2 + axis], -1), conv.stride[axis]);
    shape.at[2 + axis] = pm_index_offset(pm_index_offset(pm_index_offset(spread, margin), margin), 1 + extra[axis]);
    const pm_index *position = pm_index_offset(pm_index_coord(2 + axis, shape.at[2 + axis]), -margin);
    const pm_index *beyond = pm_index_offset(x->shape.at[2 + axis], margin > 0 ? margin : 0);
    coords.at[2 + axis] = pm_index_undo_stride(position, conv.stride[axis], beyond);
    conv.stride[axis] = 1;
    conv.pad_before[axis] = conv.pad_after[axis] = 0;
  }
  x = pm_build_pad(x, shape, coords, (pm_scalar){0});
  return pm_build_conv(x, transposed_weight(weight, conv.groups), &conv);
}

static pm_node *plain_convolution(pm_node *x, pm_node *weight, const pm_conv_attributes *conv) {
  for (int axis = 0; axis < x->shape.rank - 2; axis++) {
    const pm_index *padded = pm_index_offset(x->shape.at[2 + axis], conv->pad_before[axis] + conv->pad_after[axis] - 1);
    pm_aten_require_le(x->region, pm_index_constant(padded->pool, window_span(weight, conv, axis)), padded);
  }
  return pm_build_conv(x, weight, conv);
}

enum { PLAIN, TRANSPOSED };

static pm_node *lower_convolution(const pm_call *call) {
  pm_node *x = pm_arg_self(call), *weight = pm_arg_node(call, "weight");
  pm_aten_require_rank(weight, 3, 2 + PM_MAX_CONV_RANK);
  int rank = weight->shape.rank;
  pm_aten_require_rank(x, rank - 1, rank);
  bool batched = x->shape.rank == rank;
  if (!batched) x = pm_aten_unsqueeze(x, 0);
  pm_conv_attributes conv = read_conv_attributes(call, weight);
  pm_node *y = call->variant == TRANSPOSED || pm_arg_flag(call, "transposed")
                   ? transposed_convolution(call, x, weight, conv)
                   : plain_convolution(x, weight, &conv);
  if (pm_arg_given(call, "bias")) y = pm_aten_add(y, pm_aten_extend_rank(pm_arg_as(call, "bias", y->dtype), rank - 1));
  return batched ? y : pm_aten_drop_axes(y, 1);
}

/* ---- Attention ---- */

/* Repeats each head of keys or values for its group of query heads. */
static pm_node *share_heads(pm_node *x, const pm_node *query) {
  pm_aten_require_rank(x, 3, PM_MAX_AXES);
  pm_aten_require_rank(query, 3, PM_MAX_AXES);
  int axis = x->shape.rank - 3;
  pm_tuple shape = x->shape;
  shape.at[axis] = pm_extent_from_end(query, 3);
  const pm_index *group = pm_index_div(shape.at[axis], x->shape.at[axis]);
  pm_aten_require_equal(x->region, pm_index_mul(group, x->shape.at[axis]), shape.at[axis]);
  pm_tuple coords = pm_shape_coords(&shape);
  coords.at[axis] = pm_index_div(coords.at[axis], group);
  return pm_build_view(x, shape, coords);
}

/* The primitive's scale is a constant, so one that depends on a dynamic size goes into the queries. */
static double attention_scale(const pm_call *call, const pm_index *depth, pm_node **q) {
  if (pm_arg_given(call, "scale")) return pm_arg_float(call, "scale");
  if (pm_index_is_constant(depth)) return 1 / sqrt((double)depth->constant);
  pm_node *wide = pm_aten_widen(*q), *size = pm_aten_index_as(call->region, (pm_tuple){0}, depth, wide->dtype);
  *q = pm_build_cast(pm_aten_mul(wide, pm_build_unary(PM_OP_RSQRT, size)), (*q)->dtype);
  return 1;
}

static pm_node *lower_attention(const pm_call *call) {
  if (pm_arg_float(call, "dropout_p") != 0) {
    pm_raise(PM_ERROR_UNSUPPORTED, "attention with dropout is not supported; call .eval() before exporting");
  }
  pm_node *q = pm_arg_node(call, "query"), *k = pm_arg_node(call, "key"), *v = pm_arg_node(call, "value");
  pm_aten_require_rank(q, 2, PM_MAX_AXES);
  pm_aten_require_rank(k, 2, PM_MAX_AXES);
  pm_aten_require_rank(v, 2, PM_MAX_AXES);
  if (pm_arg_flag(call, "enable_gqa")) {
    k = share_heads(k, q);
    v = share_heads(v, q);
  }
  pm_tuple batch = pm_aten_broadcast_shapes(pm_aten_broadcast_shapes(batch_of(q), batch_of(k)), batch_of(v));
  const pm_index *queries = pm_extent_from_end(q, 2), *keys = pm_extent_from_end(k, 2),
                 *depth = pm_extent_from_end(q, 1);
  pm_attention_attributes attention = {0};
  attention.causal = pm_arg_flag(call, "is_causal");
  attention.scale = attention_scale(call, depth, &q);
  pm_node *mask = pm_arg_given(call, "attn_mask") ? pm_arg_node(call, "attn_mask") : NULL;
  /* A float32 bias such as -1e9 would be infinite in half. */
  if (mask && mask->dtype != PM_BOOL && mask->dtype != pm_aten_math_dtype(q->dtype))
    mask = pm_build_cast(mask, q->dtype);
  if (mask) mask = as_matrices(mask, batch, queries, keys);
  q = as_matrices(q, batch, queries, depth);
  k = as_matrices(k, batch, keys, depth);
  return pm_build_attention(q, k, as_matrices(v, batch, keys, pm_extent_from_end(v, 1)), mask, &attention);
}

#define CONVOLUTION "input, weight, bias=None, stride=1"

const pm_aten_op pm_product_ops[] = {
    {"matmul linalg_matmul vdot", "self, other", lower_matmul},
    {"mm bmm", "self, mat2", lower_matmul},
    {"mv", "self, vec", lower_matmul},
    {"dot", "self, tensor", lower_matmul},
    {"outer ger", "self, vec2", lower_outer},
    {"linear", "input, weight, bias=None", lower_linear},
    {"bilinear", "input1, input2, weight, bias=None", lower_bilinear},
    {"_trilinear", "i1, i2, i3, expand1, expand2, expand3, sumdim, unroll_dim=1", lower_trilinear},
    {"addmm", "self, mat1, mat2, beta=1, alpha=1", lower_addmm},
    {"addmv", "self, mat, vec, beta=1, alpha=1", lower_addmm},
    {"baddbmm", "self, batch1, batch2, beta=1, alpha=1", lower_addmm},
    {"addbmm", "self, batch1, batch2, beta=1, alpha=1", lower_addmm, SUMS_BATCH},
    {"conv1d conv2d conv3d", CONVOLUTION ", padding=0, dilation=1, groups=1", lower_convolution},
    {"conv1d.padding conv2d.padding conv3d.padding", CONVOLUTION ", padding='valid', dilation=1, groups=1",
     lower_convolution},
    {"conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
     CONVOLUTION ", padding=0, output_padding=0, groups=1, dilation=1", lower_convolution, TRANSPOSED},
    {"convolution", "input, weight, bias, stride, padding, dilation, transposed, output_padding, groups",
     lower_convolution},
    {"scaled_dot_product_attention",
     "query, key, value, attn_mask=None, dropout_p=0, is_causal=False, scale=None, enable_gqa=False", lower_attention},
    {0},
};
