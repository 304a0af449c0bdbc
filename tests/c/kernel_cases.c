#include "kernel_cases.h"

#include <math.h>

pm_tuple mixed_shape(pm_method *method, int rank, const int64_t *extents) {
  static const pm_index *symbols[TEST_MAX_SYMBOLS];
  pm_index_pool *pool = method->body->graph->pool;
  pm_tuple shape = {0};
  for (int axis = 0; axis < rank; axis++) {
    int64_t number = -1 - extents[axis];
    if (number == pm_symbol_count(pool)) symbols[number] = test_symbol(method, 0, 100000, 20);
    pm_tuple_push(&shape, number < 0 ? pm_index_constant(pool, extents[axis]) : symbols[number]);
  }
  return shape;
}

pm_node *add_bias(pm_method *method, pm_node *x, int axis) {
  pm_node *bias = test_weights(method, x->dtype, (pm_tuple){1, {x->shape.at[axis]}});
  pm_tuple coords = {1, {pm_index_coord(axis, x->shape.at[axis])}};
  return pm_build_binary(PM_OP_ADD, x, pm_build_view(bias, x->shape, coords));
}

static pm_node *row_mean(pm_node *x) {
  int last = x->shape.rank - 1;
  return with_number(PM_OP_DIV, pm_build_reduce(PM_OP_ADD, x, 1U << last), (double)x->shape.at[last]->constant);
}

pm_node *layer_norm(pm_method *method, pm_node *x) {
  pm_node *centred = pm_build_binary(PM_OP_SUB, x, pm_build_broadcast(row_mean(x), x->shape));
  pm_node *variance = row_mean(pm_build_binary(PM_OP_MUL, centred, centred));
  pm_node *scale = pm_build_unary(PM_OP_RSQRT, with_number(PM_OP_ADD, variance, 1e-5));
  return add_bias(method, pm_build_binary(PM_OP_MUL, centred, pm_build_broadcast(scale, x->shape)), x->shape.rank - 1);
}

static pm_node *matrix(pm_method *method, pm_dtype dtype) {
  return test_input(method, dtype, MIXED_SHAPE(method, DYNAMIC(0), DYNAMIC(1)));
}

void build_views(pm_method *method, const void *user) {
  pm_dtype dtype = *(const pm_dtype *)user;
  pm_node *x = matrix(method, dtype);
  pm_node *row = test_input(method, dtype, MIXED_SHAPE(method, DYNAMIC(1)));
  pm_node *column = test_input(method, dtype, MIXED_SHAPE(method, DYNAMIC(0), 1));
  pm_node *outer = pm_build_binary(PM_OP_MAX, pm_build_broadcast(row, x->shape), pm_build_broadcast(column, x->shape));
  test_output(method, pm_build_binary(PM_OP_MUL, x, outer));
  test_output(method, pm_build_broadcast(column, x->shape));
  pm_node *transposed = pm_build_transpose(x, 0, 1);
  test_output(method, transposed);
  test_output(method, pm_build_binary(PM_OP_LT, pm_build_reshape(transposed, x->shape), x));
  test_output(method, pm_build_slice(x, 1, pm_index_offset(x->shape.at[1], -1), x->shape.at[1], -1));
  pm_tuple doubled = {2, {pm_index_scale(x->shape.at[0], 2), pm_index_scale(x->shape.at[1], 3)}};
  pm_tuple at = pm_shape_coords(&doubled);
  test_output(method,
              pm_build_view(x, doubled, (pm_tuple){2, {pm_index_div_by(at.at[0], 2), pm_index_div_by(at.at[1], 3)}}));
}

void build_guards(pm_method *method, const void *user) {
  pm_node *x = matrix(method, *(const pm_dtype *)user), *parts[] = {x, pm_build_unary(PM_OP_ABS, x), x};
  test_output(method, pm_build_concat(parts, 3, 0));
  test_output(method, pm_build_concat(parts, 3, 1));
  pm_tuple shape = {2, {pm_index_offset(x->shape.at[0], 3), pm_index_offset(x->shape.at[1], 5)}};
  pm_tuple at = pm_shape_coords(&shape);
  const pm_index *row = pm_index_offset(at.at[0], -1);
  const pm_index *columns[] = {pm_index_offset(at.at[1], -2), pm_index_sub(pm_index_scale(at.at[1], 3), at.at[0]),
                               pm_index_div_by(pm_index_sub(at.at[0], at.at[1]), 2)};
  for (int i = 0; i < PM_COUNT_OF(columns); i++)
    test_output(method, pm_build_pad(x, shape, (pm_tuple){2, {row, columns[i]}}, (pm_scalar){0}));
  test_output(method,
              pm_build_index(method->body, shape, pm_index_max(columns[2], pm_index_mod(columns[1], shape.at[0]))));
}

void build_gathers(pm_method *method, const void *user) {
  (void)user;
  pm_node *table = matrix(method, PM_FLOAT32);
  pm_tuple shape = MIXED_SHAPE(method, 7, DYNAMIC(1));
  test_origin(method, "aten.index.Tensor", "lookup");
  pm_node *rows = pm_build_broadcast(test_input(method, PM_INT32, TEST_SHAPE(method, 7, 1)), shape);
  pm_node *indices[] = {rows, test_input(method, PM_INT64, shape)};
  for (int i = 0; i < 2; i++) {
    pm_node *bound = pm_build_bound(indices[i], table->shape.at[0], true);
    test_output(method, pm_build_gather(table, (pm_tuple){2, {NULL, pm_index_coord(1, shape.at[1])}}, &bound, 1));
  }
}

void build_softmax(pm_method *method, const void *user) {
  uint32_t axes = *(const uint32_t *)user;
  pm_node *x = matrix(method, PM_FLOAT32), *maximum = pm_build_reduce(PM_OP_MAX, x, axes);
  pm_node *weights = pm_build_unary(PM_OP_EXP, pm_build_binary(PM_OP_SUB, x, pm_build_broadcast(maximum, x->shape)));
  pm_node *sum = pm_build_reduce(PM_OP_ADD, weights, axes);
  test_output(method, pm_build_binary(PM_OP_DIV, weights, pm_build_broadcast(sum, x->shape)));
  test_output(method, pm_build_unary(PM_OP_LOG, sum));
}

void build_pooling(pm_method *method, const void *user) {
  pm_node *x = test_input(method, PM_FLOAT32, MIXED_SHAPE(method, DYNAMIC(0), DYNAMIC(1), 19));
  if (*(const bool *)user) x = pm_build_permute(x, (int[]){2, 0, 1});
  pm_tuple shape = x->shape, coords = {0};
  for (int axis = 0; axis < 2; axis++) {
    shape.at[axis + 1] = pm_index_ceil_div_by(shape.at[axis + 1], 2);
    pm_tuple_push(&shape, pm_index_constant(shape.at[0]->pool, 3));
  }
  pm_tuple at = pm_shape_coords(&shape);
  pm_tuple_push(&coords, at.at[0]);
  for (int axis = 1; axis < 3; axis++)
    pm_tuple_push(&coords, pm_index_add(pm_index_scale(at.at[axis], 2), pm_index_offset(at.at[axis + 2], -1)));
  test_output(method, pm_build_reduce(PM_OP_MAX, pm_build_pad(x, shape, coords, (pm_scalar){.f = -INFINITY}), 3 << 3));
}

void build_reduction(pm_method *method, const void *user) {
  const reduction *r = user;
  pm_node *x = test_input(method, r->dtype, MIXED_SHAPE(method, DYNAMIC(0), 3, DYNAMIC(1)));
  test_output(method, pm_build_reduce(r->op, x, r->axes));
}

/* The input is channels-last, so each group's row is a reshape of a transpose. */
void build_group_scaling(pm_method *method, const void *user) {
  const grouping *g = user;
  pm_tuple shape = TEST_SHAPE(method, 2, 150, g->channels), grouped = TEST_SHAPE(method, 2, g->groups, 1);
  if (g->dynamic) shape.at[1] = test_symbol(method, 1, 9999, 150);
  grouped.at[2] = pm_index_scale(shape.at[1], g->channels / g->groups);
  pm_node *x = pm_build_reshape(pm_build_transpose(test_input(method, PM_FLOAT32, shape), 1, 2), grouped);
  pm_node *sum = pm_build_reduce(PM_OP_ADD, pm_build_unary(PM_OP_ABS, x), 1 << 2);
  pm_node *scaled = pm_build_binary(PM_OP_DIV, x, pm_build_broadcast(sum, grouped));
  test_output(method, scaled);
  test_output(method, pm_build_reduce(PM_OP_MAX, scaled, 1 << 2));
  test_output(method, pm_build_reduce(PM_OP_OR, with_number(PM_OP_LT, x, -0.9997), 1 << 2));
}

void output_after_epilogue(pm_method *method, pm_node *y, int column_axis, epilogue kind) {
  if (kind != NONE) y = add_bias(method, y, column_axis);
  if (kind == CLAMPED) y = with_number(PM_OP_MIN, with_number(PM_OP_MAX, y, -0.5), 2);
  if (kind == RESIDUAL)
    y = with_number(PM_OP_MAX, pm_build_binary(PM_OP_ADD, test_input(method, y->dtype, y->shape), y), 0);
  if (kind == GENERAL) {
    test_output(method, y);
    y = pm_build_binary(PM_OP_MUL, y, pm_build_unary(PM_OP_SIGMOID, y));
  }
  /* Outputs are row-major, so this is how a convolution gets to store channels last. */
  test_output(method,
              kind == TRANSPOSED ? pm_build_transpose(y, column_axis, column_axis == 1 ? y->shape.rank - 1 : 0) : y);
}

void build_linear(pm_method *method, const void *user) {
  const linear *l = user;
  pm_node *x = test_input(method, l->dtype, MIXED_SHAPE(method, DYNAMIC(0), l->k));
  pm_node *weights = pm_build_transpose(test_weights(method, l->dtype, TEST_SHAPE(method, l->n, l->k)), 0, 1);
  output_after_epilogue(method, pm_build_matmul(x, weights), 1, l->kind);
}

void build_siblings(pm_method *method, const void *user) {
  (void)user;
  static const int64_t COLUMNS[] = {70, 5, 300};
  pm_node *x = test_input(method, PM_FLOAT32, MIXED_SHAPE(method, DYNAMIC(0), 24));
  for (int i = 0; i < PM_COUNT_OF(COLUMNS); i++)
    output_after_epilogue(
        method, pm_build_matmul(x, test_weights(method, PM_FLOAT32, TEST_SHAPE(method, 24, COLUMNS[i]))), 1, i + 1);
}

void build_batched(pm_method *method, const void *user) {
  (void)user;
  pm_node *a = test_input(method, PM_FLOAT32, MIXED_SHAPE(method, 2, 3, DYNAMIC(0), DYNAMIC(1)));
  pm_node *b = test_input(method, PM_FLOAT32, MIXED_SHAPE(method, 2, 3, DYNAMIC(2), DYNAMIC(1)));
  pm_node *shared = test_input(method, PM_FLOAT32, MIXED_SHAPE(method, 3, DYNAMIC(1), DYNAMIC(2)));
  b = pm_build_transpose(b, 2, 3);
  test_output(method, pm_build_matmul(a, b));
  test_output(method, pm_build_unary(PM_OP_TANH, pm_build_matmul(a, pm_build_broadcast(shared, b->shape))));
}

void build_large_weights(pm_method *method, const void *user) {
  (void)user;
  pm_node *weights = with_number(PM_OP_MUL, test_weights(method, PM_FLOAT32, TEST_SHAPE(method, 9, 20)), 1e6);
  test_output(method, pm_build_matmul(test_input(method, PM_FLOAT32, TEST_SHAPE(method, 3, 9)), weights));
}

void build_normed_products(pm_method *method, const void *user) {
  const normed_products *n = user;
  pm_node *x = layer_norm(method, test_input(method, PM_FLOAT32, MIXED_SHAPE(method, n->rows, n->k)));
  for (int i = 0; i < n->count; i++) {
    pm_node *weights = test_weights(method, PM_FLOAT32, TEST_SHAPE(method, n->k, 37 - 13 * i));
    test_output(method, add_bias(method, pm_build_matmul(x, weights), 1));
  }
}

void build_convolution(pm_method *method, const void *user) {
  const convolution *c = user;
  int64_t input[] = {DYNAMIC(0), c->channels, 9, 6, 7}, weights[] = {c->outputs, c->channels / c->groups, 2, 2, 2};
  weights[c->rank + 1] = weights[2] = c->window;
  pm_conv_attributes attributes = {.groups = c->groups};
  for (int i = 0; i < c->rank; i++) {
    attributes.stride[i] = c->stride;
    attributes.dilation[i] = c->dilation;
    attributes.pad_before[i] = c->pad;
    attributes.pad_after[i] = c->pad + i % 2;
  }
  pm_tuple shape = mixed_shape(method, c->rank + 2, input), weight_shape = test_shape(method, c->rank + 2, weights);
  shape.at[c->rank + 1] = test_symbol(method, 7, 100, 10);
  pm_node *x = test_input(method, PM_FLOAT32, shape);
  pm_node *w = (c->input_weights ? test_input : test_weights)(method, PM_FLOAT32, weight_shape);
  output_after_epilogue(method, pm_build_conv(x, w, &attributes), 1, c->kind);
}

void build_attention(pm_method *method, const void *user) {
  const attention *a = user;
  pm_node *q = pm_build_transpose(test_input(method, PM_FLOAT32, MIXED_SHAPE(method, DYNAMIC(0), 2, a->depth)), 0, 1);
  pm_node *k = test_input(method, PM_FLOAT32, MIXED_SHAPE(method, 2, DYNAMIC(1), a->depth));
  pm_node *v = test_input(method, PM_FLOAT32, MIXED_SHAPE(method, 2, DYNAMIC(1), a->width));
  pm_tuple scores = MIXED_SHAPE(method, 2, DYNAMIC(0), DYNAMIC(1));
  pm_node *mask = NULL;
  if (a->mask == KEPT_KEYS) mask = test_input(method, PM_BOOL, MIXED_SHAPE(method, DYNAMIC(1)));
  if (a->mask == KEPT_PAIRS) mask = test_input(method, PM_BOOL, scores);
  if (a->mask == BIAS) {
    mask = test_input(method, PM_FLOAT32, MIXED_SHAPE(method, DYNAMIC(0), DYNAMIC(1)));
    mask = pm_build_select(with_number(PM_OP_LT, mask, 0), pm_build_fill_like(mask, -INFINITY), mask);
  }
  pm_node *y = pm_build_attention(q, k, v, mask ? pm_build_broadcast(mask, scores) : NULL, &a->attributes);
  output_after_epilogue(method, y, 2, a->attributes.causal ? GENERAL : NONE);
}
