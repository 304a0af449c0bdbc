/* A kernel checks an index where it uses it. An index that nothing uses, since the result is dead or is cut down by a
 * view, is an error all the same. So such indices get a check of their own. */
#include "passes/pass.h"
#include "passes/passes.h"

/* How a node depends on the indices. Every index is met by reading it all along `axes`, anywhere along the others. */
typedef struct trace {
  bool reached;
  uint32_t axes;
} trace;

static trace start_trace(const pm_node *bound) {
  trace start = {.reached = true};
  for (int axis = 0; axis < bound->shape.rank; axis++) {
    if (!pm_index_is(bound->shape.at[axis], 1)) start.axes |= 1U << axis;
  }
  return start;
}

static trace through_view(const pm_node *view, trace source) {
  trace seen = {.reached = !pm_index_is(pm_shape_elements(view->region->graph->pool, &view->shape), 0)};
  for (int axis = 0; axis < view->inputs[0]->shape.rank; axis++) {
    if (!(source.axes >> axis & 1)) continue;
    const pm_index *coord = view->as.view.coords.at[axis];
    const pm_atom *atom = pm_index_as_atom(coord);
    bool kept = atom && atom->kind == PM_ATOM_COORD && !(seen.axes & coord->axes) &&
                view->shape.at[atom->number] == view->inputs[0]->shape.at[axis];
    seen.reached &= kept || view->as.view.invertible;
    seen.axes |= coord->axes;
  }
  return seen;
}

bool pm_node_is_lazy_in(const pm_node *node, int input) {
  switch (node->primitive) {
    case PM_MAP:
    case PM_BOUND:
    case PM_VIEW:
    case PM_PAD:
    case PM_CONCAT: return true;
    case PM_GATHER: return input > 0;
    default: return false;
  }
}

static trace follow(const pm_node *node, trace input) {
  switch (node->primitive) {
    case PM_VIEW: return through_view(node, input);
    case PM_PAD: return (trace){0}; /* it may crop */
    case PM_CONCAT: return (trace){true, input.axes | 1U << node->as.axis};
    default: return input;
  }
}

/* `live` and `traces` are by node id, and have `count` items. */
static bool is_wholly_read(const pm_node *bound, const bool *live, trace *traces, int count) {
  const pm_region *region = bound->region;
  traces[bound->id] = start_trace(bound);
  for (int id = bound->id + 1; id < count; id++) {
    const pm_node *node = region->nodes.items[id];
    traces[id] = (trace){0};
    for (int i = 0; live[id] && i < node->input_count; i++) {
      int input = node->inputs[i]->id;
      if (input < bound->id || !traces[input].reached) continue;
      if (!pm_node_is_lazy_in(node, i)) return true;
      if (!traces[id].reached) traces[id] = follow(node, traces[input]);
    }
  }
  for (int r = 0; r < region->results.count; r++) {
    int id = region->results.items[r]->id;
    if (id >= bound->id && traces[id].reached) return true;
  }
  return false;
}

/* A measure is never dead, and its sum reads every index. Nothing waits for it. */
static void add_check(pm_node *bound) {
  pm_index_pool *pool = bound->region->graph->pool;
  pm_symbol sum = {bound->origin->name, PM_UNBOUNDED_BELOW, PM_UNBOUNDED, 0, .measured = true};
  pm_build_measure(pm_build_reduce(PM_OP_ADD, bound, start_trace(bound).axes), pm_index_constant(pool, 0),
                   pm_index_new_symbol(pool, sum), true);
}

static void check_region(void *user, pm_region *region) {
  (void)user;
  pm_arena *scratch = pm_arena_child(region->graph->arena);
  const pm_origin *current = region->origin;
  int count = region->nodes.count;
  const bool *live = pm_region_find_live(scratch, region);
  trace *traces = PM_NEW_ARRAY(scratch, trace, count);
  for (int id = 0; id < count; id++) {
    pm_node *node = region->nodes.items[id];
    if (node->primitive != PM_BOUND || is_wholly_read(node, live, traces, count)) continue;
    region->origin = node->origin;
    if (pm_simplify_bound(node) == node) add_check(node);
  }
  region->origin = current;
  pm_arena_destroy(scratch);
}

void pm_check_unread_indices(pm_graph *graph) { pm_graph_visit_regions(graph, check_region, NULL); }
