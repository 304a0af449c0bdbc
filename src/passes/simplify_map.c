/* Simplification of scalar maps. NaN, the infinities and the sign of zero all survive it. */
#include <math.h>

#include "passes/pass.h"

static pm_node *fold_fills(pm_node *map) {
  pm_scalar operands[3] = {{0}};
  for (int i = 0; i < map->input_count; i++) {
    if (map->inputs[i]->primitive != PM_FILL) return map;
    operands[i] = map->inputs[i]->as.scalar;
  }
  pm_scalar value = pm_scalar_apply(map->as.op, map->inputs[map->input_count - 1]->dtype, map->dtype, operands);
  return pm_build_fill(map->region, map->dtype, map->shape, value);
}

/* Whether `x op fill` is x, for every x. */
static bool is_neutral(pm_scalar_op op, const pm_node *fill) {
  if (fill->primitive != PM_FILL) return false;
  bool is_float = pm_dtype_is_float(fill->dtype), is_zero = pm_node_is_fill_of(fill, 0);
  switch (op) {
    /* -0 + 0 is 0, so among floats it is -0 that adds nothing. */
    case PM_OP_ADD: return is_zero && (!is_float || signbit(fill->as.scalar.f));
    case PM_OP_SUB: return is_zero && (!is_float || !signbit(fill->as.scalar.f));
    case PM_OP_MUL:
    case PM_OP_DIV:
    case PM_OP_POW: return pm_node_is_fill_of(fill, 1);
    case PM_OP_MIN:
    case PM_OP_MAX:
    case PM_OP_AND: return fill->as.scalar.i == pm_reduction_identity(op, fill->dtype).i;
    case PM_OP_OR:
    case PM_OP_XOR:
    case PM_OP_SHL:
    case PM_OP_SHR: return is_zero;
    case PM_OP_EQ: return fill->dtype == PM_BOOL && !is_zero;
    case PM_OP_NE: return fill->dtype == PM_BOOL && is_zero;
    default: return false;
  }
}

/* Whether `x op fill` is the fill, for every x. */
static bool absorbs(pm_scalar_op op, const pm_node *fill) {
  if (pm_dtype_is_float(fill->dtype)) return false;
  if (op == PM_OP_OR) return is_neutral(PM_OP_AND, fill);
  return (op == PM_OP_AND || op == PM_OP_MUL) && pm_node_is_fill_of(fill, 0);
}

static bool commutes(pm_scalar_op op) {
  return op == PM_OP_ADD || op == PM_OP_MUL || op == PM_OP_MIN || op == PM_OP_MAX || op == PM_OP_AND ||
         op == PM_OP_OR || op == PM_OP_XOR || op == PM_OP_EQ || op == PM_OP_NE;
}

/* Whether the node is made of indices, in a few steps, whose check would go with it. */
static bool checks_indices(const pm_node *node, int steps) {
  enum { MOST_FOLLOWED_INPUTS = 3 };
  if (node->primitive == PM_BOUND) return true;
  /* The limit on inputs bounds the search, since a concatenation may have thousands. */
  for (int i = 0; steps > 0 && i < node->input_count && i < MOST_FOLLOWED_INPUTS; i++) {
    if (pm_node_is_lazy_in(node, i) && checks_indices(node->inputs[i], steps - 1)) return true;
  }
  return false;
}

static bool may_drop(const pm_node *node) {
  enum { STEPS = 5 };
  return !checks_indices(node, STEPS);
}

static pm_node *simplify_binary(pm_node *map) {
  pm_scalar_op op = map->as.op;
  for (int side = commutes(op) ? 0 : 1; side < 2; side++) {
    pm_node *fill = map->inputs[side], *other = map->inputs[1 - side];
    if (is_neutral(op, fill)) return other;
    if (absorbs(op, fill) && may_drop(other)) return fill;
    if (op == PM_OP_EQ && is_neutral(PM_OP_NE, fill)) return pm_simplify_map(pm_build_unary(PM_OP_NOT, other));
  }
  return map;
}

static pm_node *simplify_select(pm_node *map) {
  pm_node *condition = map->inputs[0], *if_true = map->inputs[1], *if_false = map->inputs[2];
  if (if_true == if_false) return may_drop(condition) ? if_true : map;
  if (condition->primitive != PM_FILL) return map;
  int chosen = condition->as.scalar.i ? 1 : 2;
  return may_drop(map->inputs[3 - chosen]) ? map->inputs[chosen] : map;
}

static bool chooses_between_fills(const pm_node *node) {
  return pm_node_is_map(node, PM_OP_SELECT) && node->inputs[1]->primitive == PM_FILL &&
         node->inputs[2]->primitive == PM_FILL;
}

static pm_node *simplify_unary(pm_node *map) {
  const pm_node *inner = pm_node_viewed(map->inputs[0]);
  pm_scalar_op op = map->as.op;
  if (inner->origin->excluded) return map;
  if (op == PM_OP_CAST && chooses_between_fills(inner)) {
    pm_node *if_true = pm_simplify_map(pm_build_cast(inner->inputs[1], map->dtype));
    pm_node *if_false = pm_simplify_map(pm_build_cast(inner->inputs[2], map->dtype));
    return pm_node_with_viewed(map->inputs[0], pm_build_select(inner->inputs[0], if_true, if_false));
  }
  if (!pm_node_is_map(inner, op)) return map;
  /* Any dtype holds a bool. */
  bool undoes = op == PM_OP_NOT || op == PM_OP_NEG ||
                (op == PM_OP_CAST && map->dtype == PM_BOOL && inner->inputs[0]->dtype == PM_BOOL);
  return undoes ? pm_node_with_viewed(map->inputs[0], inner->inputs[0]) : map;
}

static pm_node *apply_identities(pm_node *map) {
  switch (map->input_count) {
    case 1: return simplify_unary(map);
    case 2: return simplify_binary(map);
    default: return simplify_select(map);
  }
}

/* A bit for each axis along which the node may vary. */
static uint32_t varying_axes(const pm_node *node) {
  switch (node->primitive) {
    case PM_FILL: return 0;
    case PM_INDEX: return node->as.index->axes;
    case PM_VIEW: return pm_tuple_axes(&node->as.view.coords);
    default: return UINT32_MAX;
  }
}

static pm_node *build_map_like(const pm_node *map, pm_node *const *inputs) {
  if (map->as.op == PM_OP_CAST) return pm_build_cast(inputs[0], map->dtype);
  if (map->as.op == PM_OP_SELECT) return pm_build_select(inputs[0], inputs[1], inputs[2]);
  return map->input_count == 1 ? pm_build_unary(map->as.op, inputs[0])
                               : pm_build_binary(map->as.op, inputs[0], inputs[1]);
}

/* Along an axis where no input varies, the map is computed once and then broadcast. */
static pm_node *move_before_broadcast(pm_node *map) {
  uint32_t varying = 0;
  for (int i = 0; i < map->input_count; i++) varying |= varying_axes(map->inputs[i]);
  pm_tuple narrow = map->shape;
  for (int axis = 0; axis < narrow.rank; axis++) {
    if (pm_index_is(narrow.at[axis], 0)) return map;
    if (!(varying >> axis & 1)) narrow.at[axis] = pm_index_constant(map->region->graph->pool, 1);
  }
  if (pm_tuple_equal(&narrow, &map->shape)) return map;

  pm_node *inputs[3] = {0};
  for (int i = 0; i < map->input_count; i++) {
    inputs[i] = pm_build_view(map->inputs[i], narrow, pm_shape_coords(&narrow));
  }
  pm_node *moved = build_map_like(map, inputs);
  if (moved->primitive == PM_MAP && !pm_node_touches_excluded(moved)) moved = apply_identities(moved);
  return pm_build_broadcast(moved, map->shape);
}

pm_node *pm_simplify_map(pm_node *map) {
  static pm_node *(*const RULES[])(pm_node *) = {fold_fills, apply_identities, pm_simplify_index_map,
                                                 move_before_broadcast};
  if (map->primitive != PM_MAP || pm_node_touches_excluded(map)) return map;
  for (int i = 0; i < PM_COUNT_OF(RULES); i++) {
    pm_node *simpler = RULES[i](map);
    if (simpler != map) return simpler;
  }
  return map;
}
