/* Orders the nodes, keeps each result until its last use, and hands each node to the file for its primitive. */
#include "reference/reference.h"

#include <string.h>

#include "base/checked.h"
#include "base/table.h"
#include "reference/step.h"

typedef struct slot {
  const pm_node *node;
  const void *given;
  int input_count; /* those that it needs */
  int inputs_seen; /* while ordering */
  int uses_left;
  pm_dense value;
  pm_dense sums;     /* a 16-bit product's elements before they were rounded; `data` is NULL for other nodes */
  pm_arena *storage; /* NULL if the elements are not ours to free */
} slot;

typedef struct evaluation {
  pm_arena *arena;
  const pm_reference_call *call;
  pm_table slots;        /* by node, so that the cost does not depend on the region's size */
  PM_LIST(slot *) order; /* inputs first */
} evaluation;

static slot *slot_of(const evaluation *run, const pm_node *node) {
  return pm_table_find(&run->slots, (const void *)&node, sizeof(const pm_node *));
}

static slot *add_slot(evaluation *run, const pm_node *node) {
  slot *added = PM_NEW(run->arena, slot);
  added->node = node;
  added->given = run->call->given ? run->call->given(run->call->user, node) : NULL;
  added->input_count = added->given ? 0 : node->input_count;
  *pm_table_slot(&run->slots, (const void *)&node, sizeof(const pm_node *)) = added;
  return added;
}

/* Orders a new node after those of its ancestors that are new too. */
static slot *order_node(evaluation *run, const pm_node *node) {
  slot *root = add_slot(run, node);
  PM_LIST(slot *) path = {0};
  PM_PUSH(run->arena, &path, root);
  while (path.count > 0) {
    slot *last = path.items[path.count - 1];
    if (last->inputs_seen == last->input_count) {
      PM_PUSH(run->arena, &run->order, last);
      path.count--;
      continue;
    }
    const pm_node *input = last->node->inputs[last->inputs_seen++];
    slot *used = slot_of(run, input);
    if (!used) {
      used = add_slot(run, input);
      PM_PUSH(run->arena, &path, used);
    }
    used->uses_left++;
  }
  return root;
}

static size_t bytes_of(const pm_dense *tensor) {
  return pm_checked_bytes((uint64_t)tensor->count, pm_dtype_size(tensor->dtype));
}

static void compute(const pm_step *step) {
  const pm_node *node = step->node;
  switch (node->primitive) {
    case PM_FILL: pm_step_fill(step); break;
    case PM_INDEX: pm_step_index(step); break;
    case PM_MAP: pm_step_map(step); break;
    case PM_VIEW: pm_step_view(step); break;
    case PM_PAD: pm_step_read_at(step, &node->as.pad.coords); break;
    case PM_CONCAT: pm_step_concat(step); break;
    case PM_REDUCE: pm_step_reduce(step); break;
    case PM_BOUND: pm_step_bound(step); break;
    case PM_GATHER: pm_step_read_at(step, &node->as.gather.coords); break;
    case PM_SCATTER: pm_step_scatter(step); break;
    case PM_SCAN: pm_step_scan(step); break;
    case PM_SORT: pm_step_sort(step); break;
    case PM_DEQUANTIZE: pm_step_dequantize(step); break;
    case PM_MATMUL: pm_step_matmul(step); break;
    case PM_CONV: pm_step_conv(step); break;
    case PM_ATTENTION: pm_step_attention(step); break;
    default: pm_raise(PM_ERROR_INTERNAL, "the reference can't evaluate a %s node", pm_primitive_name(node->primitive));
  }
}

/* The node's elements, if a constant or a parameter holds them as they are. Otherwise NULL. */
static const void *borrowed_elements(const evaluation *run, const pm_step *step) {
  const pm_node *node = step->node;
  switch (node->primitive) {
    case PM_CONSTANT: return node->as.data;
    case PM_PARAMETER: PM_ASSERT(run->call->parameters); return run->call->parameters[node->as.number];
    case PM_VIEW: return slot_of(run, node->inputs[0])->storage ? NULL : pm_step_view_in_place(step);
    default: return NULL;
  }
}

static bool is_narrow_product(const pm_node *node) {
  return (node->primitive == PM_MATMUL || node->primitive == PM_CONV) && pm_dtype_is_float(node->dtype) &&
         pm_dtype_size(node->dtype) < sizeof(float);
}

static pm_dense compute_keeping_sums(const pm_step *step, pm_arena *storage) {
  pm_step wide = *step;
  wide.result.dtype = PM_FLOAT32;
  wide.result.data = wide.out = pm_arena_data(storage, bytes_of(&wide.result));
  compute(&wide);
  for (int64_t i = 0; i < step->result.count; i++) {
    pm_scalar_store(step->result.dtype, step->out, i, pm_scalar_load(PM_FLOAT32, wide.out, i));
  }
  return wide.result;
}

/* PyTorch rounds once in an op such as linear, after the bias. */
static pm_dense input_for(const pm_node *reader, const slot *input) {
  if (!input->sums.data || reader->primitive != PM_MAP || reader->origin != input->node->origin) return input->value;
  return reader->as.op == PM_OP_ADD || reader->as.op == PM_OP_CAST ? input->sums : input->value;
}

static void release_if_unused(slot *held) {
  if (held->uses_left > 0) return;
  pm_arena_destroy(held->storage);
  held->storage = NULL;
}

/* The elements go in `keep`, or if that is NULL in storage of the slot's own. */
static void evaluate_slot(evaluation *run, slot *current, pm_arena *keep) {
  const pm_node *node = current->node;
  const int64_t *symbols = run->call->symbols;
  pm_raise_if_cancelled(run->call->cancel);

  pm_dense *value = &current->value;
  *value = (pm_dense){.dtype = node->dtype, .rank = node->shape.rank, .count = pm_shape_count(&node->shape, symbols)};
  pm_tuple_evaluate(&node->shape, symbols, value->extents);

  pm_arena *scratch = pm_arena_child(run->arena);
  pm_dense *inputs = PM_NEW_ARRAY(scratch, pm_dense, current->input_count);
  for (int i = 0; i < current->input_count; i++) inputs[i] = input_for(node, slot_of(run, node->inputs[i]));
  pm_step step = {node, inputs, *value, NULL, symbols, run->call->cancel, scratch, run->call->exact_rows};

  if (value->count > 0) value->data = current->given ? current->given : borrowed_elements(run, &step);
  if (!value->data) {
    if (!keep) current->storage = pm_arena_child(run->arena);
    value->data = step.out = pm_arena_data(keep ? keep : current->storage, bytes_of(value));
    if (value->count > 0 && !keep && is_narrow_product(node)) {
      current->sums = compute_keeping_sums(&step, current->storage);
    } else if (value->count > 0) {
      compute(&step);
    }
  }
  pm_arena_destroy(scratch);
  if (run->call->evaluated) run->call->evaluated(run->call->user, node, value->data);

  for (int i = 0; i < current->input_count; i++) {
    slot *used = slot_of(run, node->inputs[i]);
    used->uses_left--;
    release_if_unused(used);
  }
  release_if_unused(current);
}

static evaluation start_evaluation(pm_arena *parent, const pm_reference_call *call) {
  pm_arena *arena = pm_arena_child(parent);
  return (evaluation){.arena = arena, .call = call, .slots = {.arena = arena}};
}

void pm_reference_run(pm_arena *scratch, const pm_region *region, const pm_reference_call *call) {
  evaluation run = start_evaluation(scratch, call);
  for (int i = 0; i < region->nodes.count; i++) order_node(&run, region->nodes.items[i]);
  for (int i = 0; i < region->results.count; i++) slot_of(&run, region->results.items[i])->uses_left++;
  for (int i = 0; i < run.order.count; i++) evaluate_slot(&run, run.order.items[i], NULL);
  for (int i = 0; i < region->results.count; i++) {
    const pm_dense *result = &slot_of(&run, region->results.items[i])->value;
    if (result->count > 0) memcpy(call->results[i], result->data, bytes_of(result));
  }
  pm_arena_destroy(run.arena);
}

const void *pm_reference_evaluate(pm_arena *arena, const pm_node *node) {
  return pm_reference_evaluate_in(arena, node, &(pm_reference_call){0});
}

const void *pm_reference_evaluate_in(pm_arena *arena, const pm_node *node, const pm_reference_call *call) {
  evaluation run = start_evaluation(arena, call);
  slot *root = order_node(&run, node);
  for (int i = 0; i < run.order.count; i++) {
    evaluate_slot(&run, run.order.items[i], run.order.items[i] == root ? arena : NULL);
  }
  const void *elements = root->value.data;
  pm_arena_destroy(run.arena);
  return elements;
}
