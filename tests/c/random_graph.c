#include "random_graph.h"

#include <math.h>
#include <stdio.h>

#include "base/checked.h"

enum { SMALL = 3, LARGEST_WHOLE_HALF = 2048, MOST_ELEMENTS = 8000, LARGEST_SYMBOL = 9, MOST_STEPS = 24 };

/* A node, with a bound on its magnitude that matters only for floats. */
typedef struct item {
  pm_node *node;
  int64_t bound;
} item;

typedef struct maker {
  pm_method *method;
  pm_index_pool *pool;
  uint64_t seed;
  item items[MOST_STEPS + 1];
  int count;
} maker;

/* ---- Choices ---- */

static int below(maker *m, int limit) { return (int)(test_random(&m->seed) % (uint64_t)limit); }
#define ONE_OF(m, ...) ((const int[]){__VA_ARGS__}[below(m, (int)(sizeof((int[]){__VA_ARGS__}) / sizeof(int)))])

static const pm_index *size(const maker *m, int64_t value) { return pm_index_constant(m->pool, value); }
static const pm_index *any_extent(maker *m) { return size(m, ONE_OF(m, 1, 2, 3, 4, 4, 5, 7, 8, 8, 12, 17)); }

static pm_dtype any_dtype(maker *m) {
  return below(m, 2) ? PM_FLOAT32
                     : ONE_OF(m, PM_BOOL, PM_UINT8, PM_INT8, PM_INT16, PM_INT32, PM_INT64, PM_FLOAT16, PM_FLOAT64);
}

/* Mostly the newest, so that chains form. */
static item any_item(maker *m) { return m->items[below(m, 3) ? m->count - 1 : below(m, m->count)]; }

static bool is_small(const maker *m, const pm_tuple *shape) {
  return shape->rank <= PM_MAX_RANK && pm_shape_elements(m->pool, shape)->max <= MOST_ELEMENTS;
}

/* ---- Operands ---- */

static void make_whole(pm_dtype dtype, void *data, int64_t count) {
  for (int64_t i = 0; pm_dtype_is_float(dtype) && i < count; i++) {
    pm_scalar_store(dtype, data, i, (pm_scalar){.f = round(pm_scalar_load(dtype, data, i).f * SMALL)});
  }
}

static pm_node *whole_weights(maker *m, pm_dtype dtype, pm_tuple shape) {
  pm_node *weights = test_weights(m->method, dtype, shape);
  make_whole(dtype, (void *)weights->as.data, pm_shape_count(&shape, NULL));
  return weights;
}

/* Keeps the low bits, since clamping would hide a wrong element. */
static item shrink(item x) {
  pm_node *low_bits = with_number(PM_OP_AND, pm_build_cast(x.node, PM_INT32), SMALL);
  return (item){pm_build_cast(low_bits, x.node->dtype), SMALL};
}

static item at_most(item x, int64_t bound) {
  return pm_dtype_is_float(x.node->dtype) && x.bound > bound ? shrink(x) : x;
}

static item convert(item x, pm_dtype dtype) {
  if (!pm_dtype_is_float(x.node->dtype)) {
    x = pm_dtype_is_float(dtype) && x.node->dtype != PM_BOOL ? shrink(x) : (item){x.node, 1};
  }
  return (item){pm_build_cast(x.node, dtype), x.bound};
}

static item as_float(item x) { return pm_dtype_is_float(x.node->dtype) ? x : convert(x, PM_FLOAT32); }

static item as_factor(maker *m, item x) { return below(m, 2) ? as_float(x) : x; }

/* A new input or constant that varies along some of the axes. */
static pm_node *new_source(maker *m, pm_dtype dtype, pm_tuple shape) {
  bool constant = below(m, 2) || m->method->body->parameters.count == TEST_MAX_TENSORS, full = below(m, 2);
  pm_tuple own = shape;
  for (int axis = 0; axis < own.rank; axis++) {
    if ((constant && !pm_index_is_constant(own.at[axis])) || (!full && below(m, 2))) own.at[axis] = size(m, 1);
  }
  return pm_build_broadcast(constant ? whole_weights(m, dtype, own) : test_input(m->method, dtype, own), shape);
}

/* Anything of this type: an earlier node, as it is or repeated to fit, a range, or something new. */
static item operand(maker *m, pm_dtype dtype, pm_tuple shape) {
  for (int i = 0; i < m->count; i++) {
    if (pm_tuple_equal(&m->items[i].node->shape, &shape) && below(m, 2)) return convert(m->items[i], dtype);
  }
  item x = any_item(m);
  pm_tuple coords = pm_shape_coords(&shape);
  const pm_index *position = pm_shape_flatten(m->pool, &shape, &coords);
  const pm_index *elements = pm_shape_elements(m->pool, &x.node->shape);
  int choice = below(m, 8);
  if (choice == 0) return convert((item){pm_build_index(m->method->body, shape, position)}, dtype);
  if (choice > 2 || elements->min <= 0) return (item){new_source(m, dtype, shape), SMALL};
  x.node = pm_build_view(x.node, shape, pm_shape_unflatten(&x.node->shape, pm_index_mod(position, elements)));
  return convert(x, dtype);
}

/* ---- Steps. Each gets an item of rank 1 or more, and gives it back if it doesn't suit. ---- */

static item combine(maker *m, item x, item y) {
  pm_scalar_op op;
  do {
    op = ONE_OF(m, PM_OP_ADD, PM_OP_ADD, PM_OP_ADD, PM_OP_SUB, PM_OP_SUB, PM_OP_MUL, PM_OP_MUL, PM_OP_MIN, PM_OP_MAX,
                PM_OP_XOR, PM_OP_OR, PM_OP_NE, PM_OP_LT);
    /* Most ops on one node twice would give a constant, which hides every fault before it. */
  } while (!pm_scalar_op_takes(op, x.node->dtype) ||
           (x.node == y.node && op != PM_OP_ADD && op != PM_OP_MUL && op != PM_OP_OR));
  x = at_most(x, op == PM_OP_MUL ? 64 : LARGEST_WHOLE_HALF / 2);
  y = at_most(y, op == PM_OP_MUL ? 32 : LARGEST_WHOLE_HALF / 2);
  int64_t bound = op == PM_OP_MUL ? x.bound * y.bound : x.bound + y.bound;
  return (item){pm_build_binary(op, x.node, y.node), pm_min(bound, LARGEST_WHOLE_HALF)};
}

static item binary(maker *m, item x) { return combine(m, x, operand(m, x.node->dtype, x.node->shape)); }
static item cast(maker *m, item x) { return convert(x, any_dtype(m)); }

/* A remainder is exact, and costly enough to be stored. */
static item unary(maker *m, item x) {
  if (x.node->dtype == PM_BOOL) return (item){pm_build_unary(PM_OP_NOT, x.node)};
  x.node = below(m, 2) ? with_number(PM_OP_REM, x.node, 7) : pm_build_unary(ONE_OF(m, PM_OP_NEG, PM_OP_ABS), x.node);
  return x;
}

static item choose(maker *m, item x) {
  item condition = operand(m, PM_BOOL, x.node->shape), y = operand(m, x.node->dtype, x.node->shape);
  return (item){pm_build_select(condition.node, x.node, y.node), pm_max(x.bound, y.bound)};
}

static item transpose(maker *m, item x) {
  int axis = below(m, x.node->shape.rank);
  return (item){pm_build_transpose(x.node, axis, below(m, x.node->shape.rank)), x.bound};
}

static item reshape(maker *m, item x) {
  const pm_tuple *old = &x.node->shape;
  pm_tuple shape = {0};
  for (int axis = 0; axis < old->rank && shape.rank < PM_MAX_RANK; axis++) {
    const pm_index *extent = old->at[axis];
    if (axis + 1 < old->rank && below(m, 2)) extent = pm_index_mul(extent, old->at[++axis]);
    int factor = ONE_OF(m, 2, 3, 4, 5);
    bool splits = old->rank <= PM_MAX_RANK / 2 && pm_index_proves_multiple(extent, factor);
    pm_tuple_push(&shape, splits ? pm_index_div_by(extent, factor) : extent);
    if (splits) pm_tuple_push(&shape, size(m, factor));
  }
  return (item){pm_build_reshape(x.node, shape), x.bound};
}

static item slice(maker *m, item x) {
  int axis = below(m, x.node->shape.rank), step = ONE_OF(m, 1, 1, 1, 2, 3, -1, -2);
  const pm_index *extent = x.node->shape.at[axis];
  int skipped = below(m, (int)pm_max(1, pm_min(extent->min, 5)));
  const pm_index *count = pm_index_ceil_div_by(pm_index_offset(extent, -skipped), step < 0 ? -step : step);
  const pm_index *start = step < 0 ? pm_index_offset(extent, -1 - skipped) : size(m, below(m, 2) ? skipped : 0);
  return (item){pm_build_slice(x.node, axis, start, count, step), x.bound};
}

/* Adds an axis, or repeats each element along one. */
static item stretch(maker *m, item x) {
  pm_tuple shape = x.node->shape;
  int axis = below(m, shape.rank), factor = below(m, 2) ? 1 : ONE_OF(m, 2, 3, 4);
  shape.at[axis] = pm_index_scale(shape.at[axis], factor);
  if (factor == 1) pm_tuple_push(&shape, any_extent(m));
  pm_tuple coords = pm_shape_coords(&shape);
  coords.at[axis] = pm_index_div_by(coords.at[axis], factor);
  coords.rank = x.node->shape.rank;
  return (item){pm_build_view(x.node, shape, coords), x.bound};
}

/* A margin, or sliding windows that overhang. */
static item pad(maker *m, item x) {
  pm_tuple shape = x.node->shape;
  int axis = below(m, shape.rank), before = ONE_OF(m, 0, 1, 2, 4), stride = ONE_OF(m, 1, 1, 2);
  shape.at[axis] = pm_index_ceil_div_by(pm_index_offset(shape.at[axis], before + below(m, 3)), stride);
  bool windows = below(m, 3) == 0;
  if (windows) pm_tuple_push(&shape, size(m, 3));
  pm_tuple coords = pm_shape_coords(&shape);
  coords.at[axis] = pm_index_offset(pm_index_scale(coords.at[axis], stride), -before);
  if (windows) coords.at[axis] = pm_index_add(coords.at[axis], coords.at[--coords.rank]);
  pm_scalar fill = pm_scalar_cast((pm_scalar){.i = below(m, 2)}, PM_INT64, x.node->dtype);
  return (item){pm_build_pad(x.node, shape, coords, fill), pm_max(1, x.bound)};
}

static item concat(maker *m, item x) {
  int axis = below(m, x.node->shape.rank), count = 2 + below(m, 2), place = below(m, count);
  pm_node *parts[3];
  for (int i = 0; i < count; i++) {
    pm_tuple shape = x.node->shape;
    if (below(m, 2)) shape.at[axis] = any_extent(m);
    item part = i == place ? x : operand(m, x.node->dtype, shape);
    parts[i] = part.node;
    x.bound = pm_max(x.bound, part.bound);
  }
  return (item){pm_build_concat(parts, count, axis), x.bound};
}

static item reduce(maker *m, item x) {
  const pm_tuple *shape = &x.node->shape;
  uint32_t axes = 1U << (below(m, 2) ? shape->rank - 1 : below(m, shape->rank));
  if (below(m, 4) == 0) axes |= 1U << below(m, shape->rank);
  int64_t least = 1, most = 1;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (!(axes >> axis & 1)) continue;
    least *= shape->at[axis]->min;
    most *= pm_max(1, shape->at[axis]->max);
  }
  if (x.node->dtype == PM_BOOL) return (item){pm_build_reduce(ONE_OF(m, PM_OP_AND, PM_OP_OR), x.node, axes)};
  if (least > 0 && below(m, 2)) return (item){pm_build_reduce(ONE_OF(m, PM_OP_MIN, PM_OP_MAX), x.node, axes), x.bound};
  if (most * SMALL > LARGEST_WHOLE_HALF) return x;
  x = at_most(x, LARGEST_WHOLE_HALF / most);
  return (item){pm_build_reduce(PM_OP_ADD, x.node, axes), pm_min(x.bound * most, LARGEST_WHOLE_HALF)};
}

/* The pattern of a norm or a softmax. */
static item normalise(maker *m, item x) {
  item statistic = reduce(m, x);
  statistic.node = pm_build_broadcast(statistic.node, x.node->shape);
  return combine(m, x, statistic);
}

static item scan(maker *m, item x) {
  int axis = below(m, x.node->shape.rank);
  int64_t most = pm_max(1, x.node->shape.at[axis]->max);
  if (x.node->dtype == PM_BOOL) return (item){pm_build_scan(ONE_OF(m, PM_OP_AND, PM_OP_OR), x.node, axis)};
  if (!pm_dtype_is_float(x.node->dtype) && below(m, 3) == 0)
    return (item){pm_build_scan(ONE_OF(m, PM_OP_MUL, PM_OP_AND, PM_OP_OR), x.node, axis)};
  if (below(m, 3) == 0 || most * SMALL > LARGEST_WHOLE_HALF)
    return (item){pm_build_scan(ONE_OF(m, PM_OP_MIN, PM_OP_MAX), x.node, axis), x.bound};
  x = at_most(x, LARGEST_WHOLE_HALF / most);
  return (item){pm_build_scan(PM_OP_ADD, x.node, axis), pm_min(x.bound * most, LARGEST_WHOLE_HALF)};
}

/* The positions, or the elements in their order. */
static item sort(maker *m, item x) {
  int axis = below(m, x.node->shape.rank);
  pm_node *order = pm_build_sort(x.node, axis, below(m, 2));
  if (below(m, 2)) return (item){order};
  pm_tuple coords = pm_shape_coords(&x.node->shape);
  coords.at[axis] = NULL;
  return (item){pm_build_gather(x.node, coords, &order, 1), x.bound};
}

/* Indices of this shape that may repeat and be negative. */
static pm_node *any_indices(maker *m, pm_tuple shape, const pm_index *extent) {
  pm_node *any = operand(m, ONE_OF(m, PM_INT32, PM_INT64), shape).node;
  pm_node *limit = pm_build_cast(pm_build_index(m->method->body, shape, extent), any->dtype);
  return pm_build_bound(pm_build_binary(PM_OP_REM, any, limit), extent, true);
}

static item gather(maker *m, item x) {
  pm_tuple shape = x.node->shape;
  int first = below(m, shape.rank), second = below(m, 3) ? first : below(m, shape.rank), count = 0;
  if (shape.at[first]->min <= 0 || shape.at[second]->min <= 0) return x;
  shape.at[first] = any_extent(m);
  pm_tuple coords = pm_shape_coords(&shape);
  pm_node *indices[2];
  for (int axis = 0; axis < shape.rank; axis++) {
    if (axis != first && axis != second) continue;
    indices[count++] = any_indices(m, shape, x.node->shape.at[axis]);
    coords.at[axis] = NULL;
  }
  return (item){pm_build_gather(x.node, coords, indices, count), x.bound};
}

/* A rotation by an amount that is data, so that no two writes meet. */
static pm_node *distinct_indices(maker *m, pm_tuple shape, int axis, const pm_index *extent) {
  pm_region *body = m->method->body;
  pm_node *shift = pm_build_broadcast(any_indices(m, (pm_tuple){1, {size(m, 1)}}, extent), shape);
  pm_node *sum = pm_build_binary(PM_OP_ADD, shift, pm_build_index(body, shape, pm_index_coord(axis, shape.at[axis])));
  return pm_build_bound(pm_build_binary(PM_OP_REM, sum, pm_build_index(body, shape, extent)), extent, false);
}

static item scatter(maker *m, item x) {
  pm_tuple shape = x.node->shape;
  int axis = below(m, shape.rank);
  const pm_index *extent = shape.at[axis];
  pm_scalar_op op = ONE_OF(m, PM_OP_REPLACE, PM_OP_REPLACE, PM_OP_ADD, PM_OP_ADD, PM_OP_MIN, PM_OP_MAX);
  if (extent->min <= 0) return x;
  if (op != PM_OP_REPLACE && x.node->dtype == PM_BOOL) op = PM_OP_OR;
  shape.at[axis] = op == PM_OP_REPLACE ? pm_index_ceil_div_by(extent, 2) : any_extent(m);
  pm_node *indices = op == PM_OP_REPLACE ? distinct_indices(m, shape, axis, extent) : any_indices(m, shape, extent);
  pm_tuple coords = pm_shape_coords(&shape);
  coords.at[axis] = NULL;
  x = at_most(x, LARGEST_WHOLE_HALF / 2);
  pm_node *updates = at_most(operand(m, x.node->dtype, shape), SMALL).node;
  return (item){pm_build_scatter(op, x.node, coords, updates, &indices, 1), pm_min(x.bound + 64, LARGEST_WHOLE_HALF)};
}

static item matmul(maker *m, item x) {
  pm_tuple shape = x.node->shape;
  const pm_index *depth = shape.at[shape.rank - 1];
  int64_t growth = pm_max(1, depth->max) * SMALL;
  if (shape.rank < 2 || growth * SMALL > LARGEST_WHOLE_HALF) return x;
  x = at_most(as_factor(m, x), LARGEST_WHOLE_HALF / growth);
  shape.at[shape.rank - 2] = depth;
  shape.at[shape.rank - 1] = any_extent(m);
  pm_node *right;
  if (pm_index_is_constant(depth) && below(m, 3)) {
    pm_node *weights = whole_weights(m, x.node->dtype, (pm_tuple){2, {shape.at[shape.rank - 1], depth}});
    right = pm_build_broadcast(pm_build_transpose(weights, 0, 1), shape);
  } else {
    right = at_most(operand(m, x.node->dtype, shape), SMALL).node;
  }
  return (item){pm_build_matmul(x.node, right), pm_min(x.bound * growth, LARGEST_WHOLE_HALF)};
}

static item siblings(maker *m, item x) {
  x = at_most(as_float(x), SMALL);
  test_output(m->method, matmul(m, x).node);
  return matmul(m, x);
}

static item conv(maker *m, item x) {
  pm_tuple shape = x.node->shape;
  if (shape.rank < 3 || shape.rank > 2 + PM_MAX_CONV_RANK || !pm_index_is_constant(shape.at[1])) return x;
  int64_t channels = shape.at[1]->constant;
  pm_conv_attributes conv = {.groups = ONE_OF(m, 1, 1, 2, (int)pm_max(1, channels))};
  if (channels == 0 || channels % conv.groups) return x;
  pm_tuple weights = {2, {size(m, conv.groups * ONE_OF(m, 1, 1, 3, 4, 8)), size(m, channels / conv.groups)}};
  int64_t growth = channels / conv.groups * SMALL;
  for (int i = 0; i < shape.rank - 2; i++) {
    int window = 1 + below(m, 3);
    conv.stride[i] = ONE_OF(m, 1, 1, 2);
    conv.dilation[i] = ONE_OF(m, 1, 1, 2);
    conv.pad_before[i] = below(m, 2);
    conv.pad_after[i] = pm_max(0, (window - 1) * conv.dilation[i] + 1 - shape.at[i + 2]->min - conv.pad_before[i]);
    pm_tuple_push(&weights, size(m, window));
    growth *= window;
  }
  if (growth * SMALL > LARGEST_WHOLE_HALF) return x;
  x = at_most(as_factor(m, x), LARGEST_WHOLE_HALF / growth);
  pm_dtype dtype = x.node->dtype;
  pm_node *w = below(m, 4) ? whole_weights(m, dtype, weights) : at_most(operand(m, dtype, weights), SMALL).node;
  return (item){pm_build_conv(x.node, w, &conv), pm_min(x.bound * growth, LARGEST_WHOLE_HALF)};
}

/* Nothing may follow it, as it is inexact. The offset keeps the result from cancelling to nearly 0. */
static void output_attention(maker *m, item x) {
  pm_tuple keys = x.node->shape, scores = keys;
  if (keys.rank < 2 || keys.at[keys.rank - 1]->max > 64) return;
  if (below(m, 2)) keys.at[keys.rank - 2] = any_extent(m);
  pm_tuple values = keys;
  values.at[keys.rank - 1] = any_extent(m);
  scores.at[keys.rank - 1] = keys.at[keys.rank - 2];
  if (!is_small(m, &scores) || !is_small(m, &keys)) return;
  pm_node *q = at_most(convert(x, PM_FLOAT32), SMALL).node, *k = at_most(operand(m, PM_FLOAT32, keys), SMALL).node;
  pm_node *v = at_most(operand(m, PM_FLOAT32, values), SMALL).node;
  pm_node *mask = below(m, 2) ? at_most(operand(m, ONE_OF(m, PM_BOOL, PM_FLOAT32), scores), SMALL).node : NULL;
  pm_node *y = pm_build_attention(q, k, v, mask, &(pm_attention_attributes){0.125, .causal = below(m, 2)});
  test_output(m->method, with_number(PM_OP_ADD, y, 2 * SMALL));
}

/* ---- The graph ---- */

/* Its symbols, if any, are what the calls vary. */
static item first_input(maker *m, int least_symbol) {
  pm_tuple shape = {0};
  for (int axis = 0, rank = ONE_OF(m, 1, 2, 2, 2, 3, 3, 4, 4, 5); axis < rank; axis++) {
    bool dynamic = pm_symbol_count(m->pool) < 2 && below(m, 4) == 0;
    const pm_index *extent = pm_shape_elements(m->pool, &shape)->max > 100 ? size(m, 2) : any_extent(m);
    pm_tuple_push(&shape, dynamic ? test_symbol(m->method, least_symbol, LARGEST_SYMBOL, 5) : extent);
  }
  return (item){test_input(m->method, any_dtype(m), shape), SMALL};
}

static int least_symbol(const random_graph *graph) { return graph->seed % 3 != 0; }

static void build(pm_method *method, const void *user) {
  static item (*const STEPS[])(maker *, item) = {binary,  binary,    binary,  unary,   cast,   choose,   transpose,
                                                 reshape, reshape,   slice,   stretch, pad,    concat,   transpose,
                                                 reduce,  normalise, gather,  matmul,  matmul, siblings, conv,
                                                 conv,    scatter,   scatter, scan,    scan,   sort};
  random_graph *graph = (random_graph *)user;
  maker m = {method, method->body->graph->pool, graph->seed, .count = 1};
  m.items[0] = first_input(&m, least_symbol(graph));
  for (int steps = 2 + below(&m, below(&m, 4) ? 10 : MOST_STEPS - 1); steps > 0; steps--) {
    item x = any_item(&m);
    x = STEPS[below(&m, PM_COUNT_OF(STEPS))](&m, x);
    if (is_small(&m, &x.node->shape)) m.items[m.count++] = x;
  }
  test_output(method, m.items[m.count - 1].node);
  for (int more = below(&m, 4); more > 0; more--) test_output(method, m.items[below(&m, m.count)].node);
  if (below(&m, 5) == 0 && graph->inexact) output_attention(&m, any_item(&m));
  pm_text text = {.arena = method->body->graph->arena};
  pm_region_print(&text, method->body);
  (void)snprintf(graph->listing, sizeof graph->listing, "%s", pm_text_string(&text));
}

static void make_inputs_whole(test_model *loaded) {
  for (int i = 0; i < loaded->input_count; i++) {
    pm_dtype dtype = pm_tensor_dtype(loaded->inputs[i]);
    make_whole(dtype, pm_tensor_data(loaded->inputs[i]),
               (int64_t)(pm_tensor_bytes(loaded->inputs[i]) / pm_dtype_size(dtype)));
  }
}

test_case random_graph_case(random_graph *graph) {
  int64_t least = least_symbol(graph);
  return (test_case){build, graph, .adjust_inputs = make_inputs_whole, .call_count = 4,
                     .calls = {{3, 4}, {least, 6}, {LARGEST_SYMBOL, LARGEST_SYMBOL}, {8, least}}};
}
