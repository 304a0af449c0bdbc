#include "passes/softmax.h"

#include <math.h>

pm_node *pm_claim(pm_claims *claims, pm_node *node) {
  for (int i = 0; i < claims->nodes.count; i++) {
    if (claims->nodes.items[i] == node) return node;
  }
  PM_PUSH(claims->arena, &claims->nodes, node);
  return node;
}

/* Enough for any real model, and it keeps the work at each node bounded. */
enum { MOST_WRAPPERS = 4 };

static pm_node *under_casts(pm_node *node, pm_claims *claims) {
  for (int i = 0; i < MOST_WRAPPERS && pm_node_is_float_cast(node); i++) node = pm_claim(claims, node)->inputs[0];
  return node;
}

static pm_node *under_nots(pm_node *node, pm_claims *claims, bool *negated) {
  for (int i = 0; i < MOST_WRAPPERS && pm_node_is_map(node, PM_OP_NOT); i++) {
    node = pm_claim(claims, node)->inputs[0];
    *negated = !*negated;
  }
  return node;
}

/* The column that `node` repeats along its last axis, or NULL. */
static pm_node *repeated_column(pm_node *node, pm_claims *claims) {
  if (node->primitive != PM_VIEW || node->shape.rank == 0) return NULL;
  pm_tuple column = node->shape;
  column.at[column.rank - 1] = pm_index_constant(node->region->graph->pool, 1);
  pm_tuple coords = pm_shape_coords(&column);
  bool repeats = pm_tuple_equal(&node->inputs[0]->shape, &column) && pm_tuple_equal(&node->as.view.coords, &coords);
  return repeats ? pm_claim(claims, node)->inputs[0] : NULL;
}

/* The rows that `column`, which may be NULL, reduces with `op`; or NULL. */
static pm_node *reduced_rows(pm_node *column, pm_scalar_op op, pm_claims *claims) {
  if (!column || column->primitive != PM_REDUCE || column->as.reduce.op != op) return NULL;
  return column->as.reduce.axes == 1U << (column->shape.rank - 1) ? pm_claim(claims, column)->inputs[0] : NULL;
}

/* The x of `x op reduce(x)`, or NULL. */
static pm_node *normalised_rows(pm_node *node, pm_scalar_op op, pm_scalar_op reduction, pm_claims *claims) {
  if (!pm_node_is_map(node, op)) return NULL;
  pm_node *rows = reduced_rows(repeated_column(node->inputs[1], claims), reduction, claims);
  return rows == pm_claim(claims, node)->inputs[0] ? rows : NULL;
}

static pm_node *plain_softmax_logits(pm_node *node, pm_claims *claims) {
  pm_node *exponentials = normalised_rows(node, PM_OP_DIV, PM_OP_ADD, claims);
  if (!exponentials || !pm_node_is_map(exponentials, PM_OP_EXP)) return NULL;
  return normalised_rows(pm_claim(claims, exponentials)->inputs[0], PM_OP_SUB, PM_OP_MAX, claims);
}

/* The x of `x == -inf`, or if `negated` of `x != -inf`; or NULL. */
static pm_node *compared_with_hidden(pm_node *test, bool negated, pm_claims *claims) {
  bool compares = pm_node_is_map(test, negated ? PM_OP_NE : PM_OP_EQ) && pm_node_is_fill_of(test->inputs[1], -INFINITY);
  return compares ? pm_claim(claims, test)->inputs[0] : NULL;
}

/* The x for which `condition` is all(x == -inf) or max(x) == -inf, however the negations are spread; or NULL. */
static pm_node *tested_for_hidden_rows(pm_node *condition, pm_claims *claims) {
  bool negated = false;
  pm_node *column = repeated_column(under_nots(condition, claims, &negated), claims);
  if (!column) return NULL;
  column = under_nots(column, claims, &negated);
  pm_node *test = reduced_rows(column, negated ? PM_OP_OR : PM_OP_AND, claims);
  if (!test) return reduced_rows(compared_with_hidden(column, negated, claims), PM_OP_MAX, claims);
  test = under_nots(test, claims, &negated);
  return compared_with_hidden(test, negated, claims);
}

bool pm_match_softmax(pm_node *node, pm_claims *claims, pm_softmax *out_softmax) {
  node = under_casts(node, claims);
  pm_node *tested = NULL;
  if (pm_node_is_map(node, PM_OP_SELECT)) {
    tested = tested_for_hidden_rows(node->inputs[0], claims);
    if (!tested || !pm_node_is_fill_of(node->inputs[1], 0)) return false;
    node = under_casts(pm_claim(claims, node)->inputs[2], claims);
  }
  pm_node *logits = plain_softmax_logits(node, claims);
  if (!logits) return false;
  *out_softmax = (pm_softmax){logits, tested != NULL};
  return !tested || under_casts(tested, claims) == under_casts(logits, claims);
}
