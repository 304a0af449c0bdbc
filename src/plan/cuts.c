#include "plan/cuts.h"

/* Inputs from `first` on are cut along `axis`, as the result is. */
static pm_cut cut_along(const pm_tuple *shape, int axis, int first) {
  pm_cut cut = {.extent = shape->at[axis], .result_axis = axis};
  for (int i = 0; i < PM_MAX_CUT_INPUTS; i++) cut.input_axes[i] = i < first ? PM_UNCUT : axis;
  return cut;
}

static int list_matmul_cuts(const pm_node *node, pm_cut *out_cuts) {
  int rank = node->shape.rank, rows = rank - 2, columns = rank - 1;
  for (int axis = 0; axis < rank; axis++) out_cuts[axis] = cut_along(&node->shape, axis, 0);
  out_cuts[rows].input_axes[1] = out_cuts[columns].input_axes[0] = PM_UNCUT;
  out_cuts[rank] = (pm_cut){node->inputs[0]->shape.at[columns], PM_UNCUT, {columns, rows}};
  return rank + 1;
}

static int list_conv_cuts(const pm_node *node, pm_cut *out_cuts) {
  int count = 0;
  for (int axis = 0; axis < node->shape.rank; axis++) {
    if (axis != 1) out_cuts[count++] = (pm_cut){node->shape.at[axis], axis, {axis, PM_UNCUT}};
  }
  if (node->as.conv.groups != 1) return count;
  out_cuts[count++] = (pm_cut){node->shape.at[1], 1, {PM_UNCUT, 0}};
  out_cuts[count++] = (pm_cut){node->inputs[0]->shape.at[1], PM_UNCUT, {1, 1}};
  return count;
}

static int list_attention_cuts(const pm_node *node, pm_cut *out_cuts) {
  int queries = node->shape.rank - 2;
  for (int axis = 0; axis <= queries; axis++) out_cuts[axis] = cut_along(&node->shape, axis, 0);
  out_cuts[queries].input_axes[1] = out_cuts[queries].input_axes[2] = PM_UNCUT;
  /* A causal piece would count its queries from 0. */
  return node->as.attention.causal ? queries : queries + 1;
}

/* Every axis of the shape but `kept`. The result is uncut along `combined`. */
static int list_plain_cuts(const pm_tuple *shape, int first_input, uint32_t kept, uint32_t combined, pm_cut *out_cuts) {
  int count = 0;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (kept >> axis & 1) continue;
    out_cuts[count] = cut_along(shape, axis, first_input);
    if (combined >> axis & 1) out_cuts[count].result_axis = PM_UNCUT;
    count++;
  }
  return count;
}

int pm_list_cuts(const pm_node *node, pm_cut out_cuts[PM_MAX_CUTS]) {
  switch (node->primitive) {
    case PM_MAP:
    case PM_BOUND: return list_plain_cuts(&node->shape, 0, 0, 0, out_cuts);
    case PM_PAD:
    case PM_GATHER: return list_plain_cuts(&node->shape, 1, 0, 0, out_cuts);
    case PM_SCATTER: return list_plain_cuts(&node->inputs[1]->shape, 1, 0, ~0U, out_cuts);
    case PM_REDUCE: return list_plain_cuts(&node->inputs[0]->shape, 0, 0, node->as.reduce.axes, out_cuts);
    case PM_SCAN: return list_plain_cuts(&node->shape, 0, 1U << node->as.scan.axis, 0, out_cuts);
    case PM_SORT: return list_plain_cuts(&node->shape, 0, 1U << node->as.sort.axis, 0, out_cuts);
    case PM_MATMUL: return list_matmul_cuts(node, out_cuts);
    case PM_CONV: return list_conv_cuts(node, out_cuts);
    case PM_ATTENTION: return list_attention_cuts(node, out_cuts);
    default: return 0;
  }
}

pm_tuple pm_stretch_coords(const pm_tuple *shape, int axis, const pm_index *start) {
  pm_tuple coords = pm_shape_coords(shape);
  coords.at[axis] = pm_index_add(coords.at[axis], start);
  return coords;
}

static bool cuts_space(const pm_node *node, const pm_cut *cut) {
  return node->primitive == PM_CONV && cut->result_axis >= 2;
}

/* All that the stretch's windows cover, with the padding. It is never shorter than a window less one. */
static pm_node *covered_input(const pm_node *conv, int axis, pm_stretch stretch) {
  const pm_conv_attributes *attributes = &conv->as.conv;
  int64_t stride = attributes->stride[axis - 2];
  const pm_index *reach =
      pm_index_scale(pm_index_offset(conv->inputs[1]->shape.at[axis], -1), attributes->dilation[axis - 2]);
  pm_tuple shape = conv->inputs[0]->shape;
  shape.at[axis] = pm_index_add(pm_index_scale(stretch.count, stride), reach);
  const pm_index *start = pm_index_offset(pm_index_scale(stretch.start, stride), -attributes->pad_before[axis - 2]);
  return pm_build_pad(conv->inputs[0], shape, pm_stretch_coords(&shape, axis, start), (pm_scalar){0});
}

pm_node *pm_cut_input(const pm_node *node, const pm_cut *cut, pm_stretch stretch, int input) {
  int axis = cut->input_axes[input];
  if (axis == PM_UNCUT) return node->inputs[input];
  if (cuts_space(node, cut)) return covered_input(node, axis, stretch);
  return pm_build_slice(node->inputs[input], axis, stretch.start, stretch.count, 1);
}

static pm_tuple moved_coords(const pm_tuple *coords, const pm_tuple *shape, int axis, const pm_index *start) {
  pm_tuple whole = pm_stretch_coords(shape, axis, start);
  return pm_tuple_substitute(coords, &whole);
}

pm_node *pm_cut_piece(const pm_node *node, const pm_cut *cut, pm_stretch stretch, pm_node *const *inputs) {
  if (node->primitive == PM_REDUCE) return pm_build_reduce(node->as.reduce.op, inputs[0], node->as.reduce.axes);
  pm_node model = *node;
  int axis = cut->result_axis;
  if (axis != PM_UNCUT) model.shape.at[axis] = stretch.count;
  if (cuts_space(node, cut)) model.as.conv.pad_before[axis - 2] = model.as.conv.pad_after[axis - 2] = 0;
  if (node->primitive == PM_PAD) {
    pm_tuple coords = moved_coords(&node->as.pad.coords, &model.shape, axis, stretch.start);
    return pm_build_pad(inputs[0], model.shape, coords, node->as.pad.fill);
  }
  if (node->primitive == PM_GATHER) {
    pm_tuple coords = moved_coords(&node->as.gather.coords, &model.shape, axis, stretch.start);
    return pm_build_gather(inputs[0], coords, inputs + 1, node->input_count - 1);
  }
  if (node->primitive == PM_SCATTER) {
    pm_tuple coords = moved_coords(&node->as.scatter.coords, &inputs[1]->shape, cut->input_axes[1], stretch.start);
    return pm_build_scatter(node->as.scatter.op, inputs[0], coords, inputs[1], inputs + 2, node->input_count - 2);
  }
  return pm_build_copy(node->region, &model, inputs);
}
