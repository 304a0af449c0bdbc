/* A GPU's updates arrive in any order, through 32-bit atomics. Where that won't do, they are sorted by destination, and
 * each run with one destination is combined in a fixed order. */
#include "base/checked.h"
#include "plan/expand.h"

/* How many partial results of a run each stage combines. */
enum { WINDOW = 16 };

/* The updates as [count, carried...]. Along a carried axis, such as the rows of index_add, no two updates meet. */
typedef struct update_list {
  pm_tuple shape;
  pm_tuple update_coords, first_coords; /* of the updates: in terms of `shape`, and with the carried ones at 0 */
  uint32_t carried;                     /* axes of the updates */
} update_list;

/* Where the updates go. */
typedef struct destinations {
  pm_tuple coords; /* in terms of the list's shape */
  pm_node *indices[PM_MAX_AXES];
  int count;
  pm_node *keys; /* equal for updates that meet, and never negative */
} destinations;

static uint32_t varying_axes(const pm_node *indices) {
  if (indices->primitive == PM_VIEW) return pm_tuple_axes(&indices->as.view.coords);
  if (indices->primitive == PM_INDEX) return indices->as.index->axes;
  return indices->primitive == PM_FILL ? 0 : ~0U;
}

static uint32_t carried_axes(const pm_node *node) {
  const pm_tuple *coords = &node->as.scatter.coords;
  uint32_t alone = 0, entangled = 0;
  for (int i = 2; i < node->input_count; i++) entangled |= varying_axes(node->inputs[i]);
  for (int i = 0; i < coords->rank; i++) {
    const pm_index *coord = coords->at[i];
    if (!coord || !coord->axes) continue;
    const pm_index *stride = pm_index_stride(coord, __builtin_ctz(coord->axes));
    bool steps = __builtin_popcount(coord->axes) == 1 && stride && (stride->min > 0 || stride->max < 0);
    *(steps ? &alone : &entangled) |= coord->axes;
  }
  return alone & ~entangled;
}

static update_list list_updates(const pm_node *node) {
  pm_index_pool *pool = node->region->graph->pool;
  const pm_tuple *shape = &node->inputs[1]->shape;
  update_list list = {.shape.rank = 1, .carried = carried_axes(node)};
  pm_tuple listed = {0};
  for (int axis = 0; axis < shape->rank; axis++) {
    pm_tuple_push(list.carried >> axis & 1 ? &list.shape : &listed, shape->at[axis]);
  }
  list.shape.at[0] = pm_shape_elements(pool, &listed);
  pm_tuple own = pm_shape_coords(&list.shape), listed_coords = pm_shape_unflatten(&listed, own.at[0]);
  for (int axis = 0, next_carried = 1, next_listed = 0; axis < shape->rank; axis++) {
    bool carried = list.carried >> axis & 1;
    pm_tuple_push(&list.update_coords, carried ? own.at[next_carried++] : listed_coords.at[next_listed++]);
    pm_tuple_push(&list.first_coords, carried ? pm_index_constant(pool, 0) : list.update_coords.at[axis]);
  }
  return list;
}

static bool has_atomic(pm_scalar_op op, pm_dtype dtype) {
  return op != PM_OP_REPLACE && (pm_dtype_size(dtype) <= 4 || (dtype == PM_INT64 && op == PM_OP_ADD));
}

bool pm_scatter_needs_order(const pm_segment *segment, const pm_node *node) {
  pm_scalar_op op = node->as.scatter.op;
  if (!segment->backend->gpu || node->inputs[1]->shape.rank > PM_MAX_AXES - 2) return false;
  if (op != PM_OP_REPLACE && !has_atomic(op, node->dtype)) return true;
  bool order_shows = op == PM_OP_REPLACE || pm_dtype_is_float(node->dtype);
  return segment->options->repeatable && order_shows && list_updates(node).shape.at[0]->max > 1;
}

static destinations find_destinations(const pm_node *node, const update_list *list) {
  pm_region *region = node->region;
  pm_tuple line = {1, {list->shape.at[0]}};
  const pm_index *stride = pm_index_constant(region->graph->pool, 1);
  destinations found = {.coords = node->as.scatter.coords,
                        .keys = pm_build_fill(region, PM_INT64, line, (pm_scalar){0})};
  for (int axis = 0, next = 2; axis < found.coords.rank; axis++) {
    const pm_index *coord = found.coords.at[axis];
    if (coord && !(coord->axes & ~list->carried)) {
      found.coords.at[axis] = pm_index_substitute(coord, &list->update_coords);
      continue;
    }
    pm_node *indices = coord ? pm_build_index(region, line, pm_index_substitute(coord, &list->first_coords))
                             : pm_build_view(node->inputs[next++], line, list->first_coords);
    found.coords.at[axis] = NULL;
    found.indices[found.count++] = indices;
    pm_node *offsets = pm_build_binary(PM_OP_MUL, indices, pm_build_index(region, line, stride));
    found.keys = pm_build_binary(PM_OP_ADD, found.keys, offsets);
    stride = pm_index_mul(stride, node->shape.at[axis]);
  }
  if (stride->max <= INT32_MAX) found.keys = pm_build_cast(found.keys, PM_INT32);
  return found;
}

/* `x` has the first axes of `shape`. */
static pm_node *spread(pm_node *x, pm_tuple shape) {
  pm_tuple coords = pm_shape_coords(&shape);
  coords.rank = x->shape.rank;
  return pm_build_view(x, shape, coords);
}

/* The items of a list at these places. */
static pm_node *take(pm_node *x, pm_node *places) {
  pm_tuple coords = pm_shape_coords(&x->shape);
  coords.at[0] = NULL;
  return pm_build_gather(x, coords, (pm_node *[]){spread(places, x->shape)}, 1);
}

/* A new first axis, along which each item is followed by those at multiples of `reach` after it. */
static pm_node *look_ahead(pm_node *x, const pm_index *width, int64_t reach, pm_scalar fill) {
  pm_tuple shape = pm_tuple_with(&x->shape, 0, width), own = pm_shape_coords(&shape), coords = {0};
  for (int axis = 1; axis < shape.rank; axis++) pm_tuple_push(&coords, own.at[axis]);
  coords.at[0] = pm_index_add(coords.at[0], pm_index_scale(own.at[0], reach));
  return pm_build_pad(x, shape, coords, fill);
}

/* Each item combined with the later ones of its run. */
static pm_node *combine_runs(pm_scalar_op op, pm_node *items, pm_node *keys) {
  const pm_index *count = items->shape.at[0];
  pm_scalar identity = pm_reduction_identity(op, items->dtype);
  for (int64_t reach = 1; reach < pm_min(count->max, PM_LONGEST_ROW); reach *= WINDOW) {
    const pm_index *width = pm_index_min(pm_index_ceil_div_by(count, reach), pm_index_constant(count->pool, WINDOW));
    pm_node *later_keys = look_ahead(keys, width, reach, (pm_scalar){.i = -1});
    pm_node *same_run = pm_build_binary(PM_OP_EQ, later_keys, pm_build_broadcast(keys, later_keys->shape));
    pm_node *later = look_ahead(items, width, reach, identity);
    pm_node *nothing = pm_build_fill(items->region, items->dtype, later->shape, identity);
    pm_node *terms = pm_build_select(spread(same_run, later->shape), later, nothing);
    items = pm_build_reshape(pm_build_reduce(op, terms, 1), items->shape);
  }
  return items;
}

static pm_node *starts_a_run(pm_node *keys) {
  pm_tuple previous = {1, {pm_index_offset(pm_index_coord(0, keys->shape.at[0]), -1)}};
  return pm_build_binary(PM_OP_NE, keys, pm_build_pad(keys, keys->shape, previous, (pm_scalar){.i = -1}));
}

static pm_node *first_of_each_run(const pm_segment *segment, pm_node *items, pm_node *starts) {
  pm_node *places = pm_build_index(starts->region, starts->shape, pm_index_coord(0, starts->shape.at[0]));
  places = pm_build_select(starts, places, pm_build_fill_like(places, 0));
  return take(items, pm_expand_node(segment, pm_build_scan(PM_OP_MAX, places, 0)));
}

/* The first update of each run brings the run's result, and the others change nothing, whenever they arrive. */
static pm_node *one_update_for_each_run(pm_scalar_op op, pm_node *items, pm_node *keys) {
  pm_node *results = pm_build_cast(combine_runs(op, pm_widen_halves(items), keys), items->dtype);
  pm_scalar identity = op == PM_OP_ADD ? (pm_scalar){.f = -0.0} : pm_reduction_identity(op, items->dtype);
  pm_node *nothing = pm_build_fill(items->region, items->dtype, items->shape, identity);
  return pm_build_select(spread(starts_a_run(keys), items->shape), results, nothing);
}

/* Without an atomic, all the updates of a run write the same new element. */
static pm_node *new_elements(const pm_segment *segment, const pm_node *node, const destinations *to, pm_node *items,
                             pm_node *keys) {
  pm_scalar_op op = node->as.scatter.op;
  pm_node *target = node->inputs[0], *starts = starts_a_run(keys);
  if (op != PM_OP_REPLACE) {
    pm_node *old = to->count ? pm_build_gather(target, to->coords, to->indices, to->count)
                             : pm_build_view(target, items->shape, to->coords);
    items = pm_build_select(spread(starts, items->shape), pm_build_binary(op, old, items), items);
    items = combine_runs(op, items, keys);
  }
  return first_of_each_run(segment, items, starts);
}

pm_node *pm_expand_scatter(const pm_segment *segment, pm_node *node) {
  pm_scalar_op op = node->as.scatter.op;
  update_list list = list_updates(node);
  destinations to = find_destinations(node, &list);
  pm_node *order = pm_expand_node(segment, pm_build_sort(to.keys, 0, false));
  /* Backwards, so that the last write starts its run, and wins as it does on the CPU. */
  const pm_index *count = list.shape.at[0];
  if (op == PM_OP_REPLACE) order = pm_build_slice(order, 0, pm_index_offset(count, -1), count, -1);
  for (int i = 0; i < to.count; i++) to.indices[i] = spread(take(to.indices[i], order), list.shape);
  pm_node *keys = take(to.keys, order);
  pm_node *items = take(pm_build_view(node->inputs[1], list.shape, list.update_coords), order);
  bool atomic = has_atomic(op, node->dtype);
  items = atomic ? one_update_for_each_run(op, items, keys) : new_elements(segment, node, &to, items, keys);
  return pm_build_scatter(atomic ? op : PM_OP_REPLACE, node->inputs[0], to.coords, items, to.indices, to.count);
}
