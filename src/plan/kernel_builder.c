#include "plan/kernel_builder.h"

#include "base/checked.h"

/* Where a node is read. The coordinates are in range wherever the guards hold. */
typedef struct site {
  pm_tuple coords;
  pm_guard_list guards;
} site;

static const pm_expr *element(pm_kernel_builder *self, const pm_node *node, const site *at);

static pm_expr_pool *exprs(pm_kernel_builder *self) { return &self->scheduler->exprs; }

static const pm_expr *whole(pm_kernel_builder *self, const pm_node *node) {
  return element(self, node, &(site){pm_shape_coords(&node->shape), {0}});
}

/* Back ends compute 16-bit floats in fp32, and round only in casts. */
static const pm_expr *rounded(pm_kernel_builder *self, const pm_expr *expr) {
  bool is_computed = expr->kind == PM_EXPR_ANCHOR || expr->kind == PM_EXPR_REDUCED ||
                     (expr->kind == PM_EXPR_OP && expr->op != PM_OP_CAST);
  if (!is_computed || !pm_dtype_is_float(expr->dtype) || pm_dtype_size(expr->dtype) >= sizeof(float)) return expr;
  return pm_expr_cast(exprs(self), pm_expr_cast(exprs(self), expr, PM_FLOAT32), expr->dtype);
}

/* PyTorch rounds each op's result, so fusing two ops must not skip that. */
static const pm_expr *input_element(pm_kernel_builder *self, const pm_node *reader, const pm_node *input,
                                    const site *at) {
  const pm_expr *expr = element(self, input, at);
  while (input->primitive == PM_VIEW) input = input->inputs[0];
  return input->origin == reader->origin ? expr : rounded(self, expr);
}

/* Adds 0 <= coord < extent, less what is already proved. Returns false if it never holds. */
static bool guard_range(pm_kernel_builder *self, pm_guard_list *guards, const pm_index *coord, const pm_index *extent) {
  const pm_index *zero = pm_index_constant(coord->pool, 0);
  const pm_index *conditions[] = {coord, pm_index_offset(pm_index_sub(extent, coord), -1)};
  for (int i = 0; i < 2; i++) {
    if (pm_index_proves_lt(conditions[i], zero)) return false;
    if (!pm_index_proves_le(zero, conditions[i])) PM_PUSH(self->known.arena, guards, conditions[i]);
  }
  return !pm_index_is(extent, 0);
}

/* Reads `source` only where `added` holds too. */
static const pm_expr *guarded_element(pm_kernel_builder *self, const pm_node *source, const pm_tuple *coords,
                                      const site *outer, pm_guard_list added) {
  site inner = {*coords, {0}};
  for (int i = 0; i < outer->guards.count; i++) PM_PUSH(self->known.arena, &inner.guards, outer->guards.items[i]);
  for (int i = 0; i < added.count; i++) PM_PUSH(self->known.arena, &inner.guards, added.items[i]);
  return rounded(self, element(self, source, &inner));
}

static const pm_expr *pad_element(pm_kernel_builder *self, const pm_node *node, const site *at) {
  const pm_node *source = node->inputs[0];
  const pm_expr *fill = pm_expr_scalar(exprs(self), node->dtype, node->as.pad.fill);
  pm_tuple coords = pm_tuple_substitute(&node->as.pad.coords, &at->coords);
  pm_guard_list inside = {0};
  for (int i = 0; i < coords.rank; i++) {
    if (!guard_range(self, &inside, coords.at[i], source->shape.at[i])) return fill;
  }
  const pm_expr *read = guarded_element(self, source, &coords, at, inside);
  bool load_gives_fill = read->kind == PM_EXPR_LOAD && node->as.pad.fill.i == 0;
  return load_gives_fill ? read : pm_expr_choose(exprs(self), inside, read, fill);
}

static const pm_expr *concat_element(pm_kernel_builder *self, const pm_node *node, const site *at) {
  int axis = node->as.axis;
  const pm_expr *result = NULL;
  pm_tuple coords = at->coords;
  for (int i = 0; i < node->input_count; i++) {
    const pm_node *part = node->inputs[i];
    pm_guard_list inside = {0};
    if (guard_range(self, &inside, coords.at[axis], part->shape.at[axis])) {
      const pm_expr *read = guarded_element(self, part, &coords, at, inside);
      result = result ? pm_expr_choose(exprs(self), inside, read, result) : read;
    }
    coords.at[axis] = pm_index_sub(coords.at[axis], part->shape.at[axis]);
  }
  return result ? result : pm_expr_scalar(exprs(self), node->dtype, (pm_scalar){0});
}

static const pm_expr *reduced_element(pm_kernel_builder *self, const pm_node *node) {
  pm_kernel *kernel = self->kernel;
  const site all = {pm_shape_coords(&node->inputs[0]->shape), {0}};
  pm_reduction reduction = {node->as.reduce.op, input_element(self, node, node->inputs[0], &all)};
  int number = 0;
  while (number < kernel->reductions.count && (kernel->reductions.items[number].op != reduction.op ||
                                               kernel->reductions.items[number].expr != reduction.expr)) {
    number++;
  }
  if (number == kernel->reductions.count) PM_PUSH(self->scheduler->arena, &kernel->reductions, reduction);
  pm_tuple coords = pm_shape_coords(&node->shape);
  pm_expr reduced = {.kind = PM_EXPR_REDUCED, .dtype = node->dtype, .number = number, .axes = pm_tuple_axes(&coords)};
  return pm_expr_make(exprs(self), &reduced);
}

/* The element that a GATHER reads or a SCATTER changes. Back ends turn both into addresses in the same way. */
static const pm_expr *indexed_element(pm_kernel_builder *self, const pm_node *node, pm_value *value, const site *at) {
  PM_ASSERT(value);
  bool writes = node->primitive == PM_SCATTER;
  pm_expr load = {
      PM_EXPR_LOAD, node->dtype, .value = value, .guards = at->guards,
      .coords = pm_tuple_substitute(writes ? &node->as.scatter.coords : &node->as.gather.coords, &at->coords)};
  for (int i = writes ? 2 : 1; i < node->input_count; i++)
    load.args[load.arg_count++] = element(self, node->inputs[i], at);
  return pm_expr_make(exprs(self), &load);
}

static const pm_expr *compute(pm_kernel_builder *self, const pm_node *node, const site *at) {
  pm_expr made = {.dtype = node->dtype};

  switch (node->primitive) {
    case PM_FILL: return pm_expr_scalar(exprs(self), node->dtype, node->as.scalar);
    case PM_PAD: return pad_element(self, node, at);
    case PM_CONCAT: return concat_element(self, node, at);
    case PM_REDUCE: return reduced_element(self, node);
    case PM_VIEW:
      return element(self, node->inputs[0],
                     &(site){pm_tuple_substitute(&node->as.view.coords, &at->coords), at->guards});
    case PM_INDEX:
      made.kind = PM_EXPR_INDEX;
      made.index = pm_index_substitute(node->as.index, &at->coords);
      break;
    case PM_MAP:
      if (node->as.op == PM_OP_CAST && node->dtype == node->inputs[0]->dtype)
        return input_element(self, node, node->inputs[0], at);
      made.kind = PM_EXPR_OP;
      made.op = node->as.op;
      break;
    case PM_BOUND:
      made = (pm_expr){PM_EXPR_BOUND, PM_INT64, .index = node->as.bound.extent, .guards = at->guards, .node = node};
      break;
    case PM_GATHER: return indexed_element(self, node, self->stored_value(self->user, node->inputs[0], true), at);
    default:
      PM_ASSERT(node == self->kernel->anchor);
      made.kind = PM_EXPR_ANCHOR;
      made.axes = pm_tuple_axes(&at->coords);
      return pm_expr_make(exprs(self), &made);
  }
  for (int i = 0; i < node->input_count; i++)
    made.args[made.arg_count++] = input_element(self, node, node->inputs[i], at);
  return pm_expr_make(exprs(self), &made);
}

static void note_computed(pm_kernel_builder *self, const pm_node *node) {
  void **seen = pm_table_slot(&self->known, &node->id, sizeof node->id);
  if (!*seen) PM_PUSH(self->scheduler->arena, &self->kernel->nodes, (pm_node *)node);
  *seen = self;
}

static const pm_expr *element(pm_kernel_builder *self, const pm_node *node, const site *at) {
  const void *key[PM_MAX_AXES + 2] = {node, at->guards.items};
  for (int i = 0; i < at->coords.rank; i++) key[i + 2] = at->coords.at[i];
  void **slot = pm_table_slot(&self->known, key, (size_t)(at->coords.rank + 2) * sizeof *key);
  if (*slot) return *slot;
  pm_value *value = self->stored_value(self->user, node, false);
  if (value) {
    pm_expr load = {PM_EXPR_LOAD, node->dtype, .value = value, .coords = at->coords, .guards = at->guards};
    return *slot = (void *)pm_expr_make(exprs(self), &load);
  }
  const pm_expr *computed = compute(self, node, at);
  note_computed(self, node);
  return *slot = (void *)computed;
}

static pm_operand operand_for(pm_kernel_builder *self, const pm_node *node, bool may_be_packed) {
  pm_operand operand = {.shape = node->shape, .dtype = node->dtype};
  if (may_be_packed && pm_node_is_weights(node)) {
    operand.constant = node;
  } else {
    operand.expr = rounded(self, whole(self, node));
  }
  return operand;
}

static int64_t last_place_read(const pm_node *sort) {
  const pm_region *region = sort->region;
  int64_t last = 0;
  for (int r = 0; r < region->results.count; r++) {
    if (region->results.items[r] == sort) return PM_UNBOUNDED;
  }
  for (int id = sort->id + 1; id < region->nodes.count; id++) {
    const pm_node *reader = region->nodes.items[id];
    for (int i = 0; i < reader->input_count; i++) {
      if (reader->inputs[i] != sort) continue;
      if (reader->primitive != PM_VIEW) return PM_UNBOUNDED;
      last = pm_max(last, reader->as.view.coords.at[sort->as.sort.axis]->max);
    }
  }
  return last;
}

void pm_kernel_begin(pm_kernel_builder *builder, const pm_group *group, const pm_node *first) {
  pm_arena *arena = builder->scheduler->arena;
  pm_kernel *kernel = builder->kernel = PM_NEW(arena, pm_kernel);
  builder->known = (pm_table){.arena = pm_arena_child(arena)};
  kernel->kind = group->kind;
  kernel->row_axes = group->row_axes;
  if (group->kind == PM_KERNEL_SORT) kernel->last_place = last_place_read(first);
  for (int i = 0; i < PM_MAX_AXES; i++) kernel->order[i] = i;
  pm_part part = {.domain = group->domain};
  if (pm_kernel_multiplies(kernel) || group->kind == PM_KERNEL_SCAN || group->kind == PM_KERNEL_SORT) {
    bool has_weights = group->kind == PM_KERNEL_MATMUL || group->kind == PM_KERNEL_CONV;
    kernel->anchor = first;
    note_computed(builder, first);
    kernel->operand_count = first->input_count - has_weights;
    for (int i = 0; i < kernel->operand_count; i++) kernel->operands[i] = operand_for(builder, first->inputs[i], false);
    if (has_weights) {
      part.weights = operand_for(builder, first->inputs[1], group->kind == PM_KERNEL_CONV || first->shape.rank == 2);
    }
  }
  kernel->parts.items = pm_arena_copy(arena, &part, sizeof part);
  kernel->parts.count = kernel->parts.capacity = 1;
}

/* Halves that a back end keeps in fp32 are rounded all the same, as they would be in memory of their own. */
static const pm_expr *as_stored(pm_kernel_builder *self, const pm_expr *expr, const pm_value *value) {
  return pm_dtype_size(value->representation.dtype) > pm_dtype_size(expr->dtype) ? rounded(self, expr) : expr;
}

void pm_kernel_store(pm_kernel_builder *builder, const pm_node *node, pm_value *value) {
  pm_kernel *kernel = builder->kernel;
  pm_store store = {value, .node = node};
  if (kernel->kind == PM_KERNEL_SCATTER) {
    note_computed(builder, node);
    kernel->combine = node->as.scatter.op;
    kernel->destination = indexed_element(builder, node, value, &(site){pm_shape_coords(&node->inputs[1]->shape), {0}});
    node = node->inputs[1];
  }
  store.expr = as_stored(builder, whole(builder, node), value);
  PM_PUSH(builder->scheduler->arena, &kernel->parts.items[0].stores, store);
}

pm_kernel *pm_kernel_finish(pm_kernel_builder *builder) {
  pm_arena_destroy(builder->known.arena);
  return builder->kernel;
}
