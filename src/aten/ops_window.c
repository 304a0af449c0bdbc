/* Ops over sliding windows: pooling, im2col and col2im. A row's variant is its number of spatial axes. */
#include "aten/lowering.h"

#define MAX_SPACE 3

/* A tensor seen as [leading..., out..., window...]. */
typedef struct windows {
  pm_tuple shape;
  pm_tuple coords;         /* of the input; outside it where a window has no element */
  uint32_t axes;           /* the window's */
  const pm_index *divisor; /* of an average */
} windows;

typedef struct sliding {
  int64_t size[MAX_SPACE], stride[MAX_SPACE], padding[MAX_SPACE], dilation[MAX_SPACE];
} sliding;

static sliding read_sliding(const pm_call *call) {
  sliding s = {.dilation = {1, 1, 1}};
  pm_arg_ints(call, "kernel_size", call->variant, 1, s.size);
  pm_arg_ints(call, pm_arg_sizes(call, "stride").rank ? "stride" : "kernel_size", call->variant, 1, s.stride);
  pm_arg_ints(call, "padding", call->variant, 0, s.padding);
  if (pm_arg_given(call, "dilation")) pm_arg_ints(call, "dilation", call->variant, 1, s.dilation);
  return s;
}

static const pm_index *window_count(const pm_call *call, const sliding *s, int i, const pm_index *extent) {
  const pm_index *room = pm_index_offset(extent, 2 * s->padding[i] - s->dilation[i] * (s->size[i] - 1) - 1);
  const pm_index *count = pm_index_offset(pm_index_div_by(room, s->stride[i]), 1);
  if (pm_arg_flag(call, "ceil_mode")) {
    /* The last window must start inside the input. */
    count = pm_index_min(pm_index_offset(pm_index_ceil_div_by(room, s->stride[i]), 1),
                         pm_index_ceil_div_by(pm_index_offset(extent, s->padding[i]), s->stride[i]));
  }
  pm_aten_require_le(call->region, pm_index_constant(call->pool, 1), count);
  return count;
}

static windows start_windows(const pm_call *call, const pm_node *x) {
  int rank = x->shape.rank;
  pm_aten_require_rank(x, call->variant + 1, call->variant + 2);
  return (windows){x->shape, pm_shape_coords(&x->shape), pm_axes_between(rank, rank + call->variant),
                   pm_index_constant(call->pool, 1)};
}

static windows sliding_windows(const pm_call *call, const pm_node *x) {
  windows w = start_windows(call, x);
  sliding s = read_sliding(call);
  for (int i = 0; i < call->variant; i++) {
    int axis = x->shape.rank - call->variant + i;
    const pm_index *extent = x->shape.at[axis], *size = pm_index_constant(call->pool, s.size[i]);
    w.shape.at[axis] = window_count(call, &s, i, extent);
    const pm_index *start =
        pm_index_offset(pm_index_scale(pm_index_coord(axis, w.shape.at[axis]), s.stride[i]), -s.padding[i]);
    w.coords.at[axis] = pm_index_add(start, pm_index_scale(pm_index_coord(w.shape.rank, size), s.dilation[i]));
    pm_tuple_push(&w.shape, size);

    int64_t counted = pm_arg_flag(call, "count_include_pad") ? s.padding[i] : 0;
    const pm_index *end = pm_index_min(pm_index_add(start, size), pm_index_offset(extent, counted));
    w.divisor = pm_index_mul(w.divisor, pm_index_sub(end, pm_index_clamp_below(start, -counted)));
  }
  return w;
}

static windows adaptive_windows(const pm_call *call, const pm_node *x) {
  windows w = start_windows(call, x);
  pm_tuple counts = pm_arg_sizes(call, "output_size");
  if (counts.rank != 1 && counts.rank != call->variant) pm_raise(PM_ERROR_FORMAT, "output_size has the wrong length");
  for (int i = 0; i < call->variant; i++) {
    int axis = x->shape.rank - call->variant + i;
    const pm_index *extent = x->shape.at[axis], *count = counts.at[counts.rank == 1 ? 0 : i];
    const pm_index *size = pm_index_div(extent, count), *scaled = pm_index_mul(pm_index_coord(axis, count), extent);
    const pm_index *start = pm_index_div(scaled, count), *length = size;
    if (pm_index_mul(size, count) != extent) {
      const pm_index *last = pm_index_div(pm_index_offset(pm_index_add(scaled, extent), -1), count);
      length = pm_index_offset(pm_index_sub(last, start), 1);
      size = pm_index_offset(size, 2);
    }
    const pm_index *tap = pm_index_coord(w.shape.rank, size);
    w.coords.at[axis] = pm_index_add(start, tap);
    if (length != size) {
      const pm_index *past_end = pm_index_less(length, pm_index_offset(tap, 1));
      w.coords.at[axis] = pm_index_add(w.coords.at[axis], pm_index_mul(past_end, extent));
    }
    w.shape.at[axis] = count;
    pm_tuple_push(&w.shape, size);
    w.divisor = pm_index_mul(w.divisor, length);
  }
  return w;
}

static windows windows_of(const pm_call *call, const pm_node *x) {
  return pm_arg_given(call, "output_size") ? adaptive_windows(call, x) : sliding_windows(call, x);
}

static pm_node *lower_average_pool(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  windows w = windows_of(call, x);
  if (pm_arg_given(call, "divisor_override")) w.divisor = pm_arg_size(call, "divisor_override");
  pm_node *sum = pm_build_reduce(PM_OP_ADD, pm_build_pad(pm_aten_widen(x), w.shape, w.coords, (pm_scalar){0}), w.axes);
  pm_node *mean = pm_aten_div(sum, pm_aten_index_as(call->region, sum->shape, w.divisor, sum->dtype));
  return pm_aten_drop_axes(pm_build_cast(mean, x->dtype), w.axes);
}

static pm_aten_value evaluate_max_pool_with_indices(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  windows w = windows_of(call, x);
  pm_node *taps = pm_build_pad(x, w.shape, w.coords, pm_reduction_identity(PM_OP_MAX, x->dtype));
  pm_node *top = pm_aten_reduce(PM_OP_MAX, taps, w.axes), *values = pm_aten_drop_axes(top, w.axes);

  int first = x->shape.rank - call->variant;
  pm_tuple coords = pm_shape_coords(&x->shape), space = pm_tuple_range(&x->shape, first, x->shape.rank);
  coords = pm_tuple_range(&coords, first, coords.rank);
  pm_node *positions = pm_build_index(call->region, x->shape, pm_shape_flatten(call->pool, &space, &coords));
  positions = pm_build_pad(positions, w.shape, w.coords, (pm_scalar){.i = INT64_MAX});
  pm_node *indices = pm_aten_drop_axes(pm_aten_first_position(taps, top, positions, w.axes), w.axes);
  return pm_call_results(call, (pm_node *[]){values, indices}, 2);
}

static pm_aten_value evaluate_max_pool(const pm_call *call) { return evaluate_max_pool_with_indices(call).items[0]; }

static pm_node *lower_im2col(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  windows w = sliding_windows(call, x);
  int first = x->shape.rank - 2, order[PM_MAX_AXES];
  for (int axis = 0; axis < w.shape.rank; axis++) order[axis] = axis < first ? axis : first + (axis - first + 2) % 4;
  pm_node *taps = pm_build_permute(pm_build_pad(x, w.shape, w.coords, (pm_scalar){0}), order);
  pm_tuple shape = pm_shape_merge(call->pool, &taps->shape, first + 2, first + 4);
  return pm_build_reshape(taps, pm_shape_merge(call->pool, &shape, first - 1, first + 2));
}

/* Each element sums the taps that fall on it, so nothing is written by index. */
static pm_node *lower_col2im(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  pm_aten_require_rank(x, 2, 3);
  sliding s = read_sliding(call);
  pm_tuple space = pm_arg_sizes(call, "output_size"), kernel = pm_shape_of(call->pool, 2, s.size);
  if (space.rank != 2) pm_raise(PM_ERROR_FORMAT, "output_size has the wrong length");
  int first = x->shape.rank - 1;
  pm_tuple leading = pm_tuple_range(&x->shape, 0, first), counts = {0};
  leading.at[first - 1] = pm_index_div_by(leading.at[first - 1], s.size[0] * s.size[1]);
  pm_tuple shape = pm_tuple_join(pm_tuple_join(leading, space), kernel), own = pm_shape_coords(&shape), coords = own;
  for (int i = 0; i < 2; i++) {
    pm_tuple_push(&counts, window_count(call, &s, i, space.at[i]));
    const pm_index *tap = own.at[first + 2 + i], *padded = pm_index_offset(own.at[first + i], s.padding[i]);
    const pm_index *beyond = pm_index_offset(counts.at[i], s.size[i] * s.dilation[i]);
    coords.at[first + i] = tap;
    coords.at[first + 2 + i] =
        pm_index_undo_stride(pm_index_sub(padded, pm_index_scale(tap, s.dilation[i])), s.stride[i], beyond);
  }
  pm_node *columns = pm_aten_reshape(x, pm_tuple_join(pm_tuple_join(leading, kernel), counts));
  uint32_t axes = pm_axes_between(first + 2, first + 4);
  return pm_aten_drop_axes(pm_aten_reduce(PM_OP_ADD, pm_build_pad(columns, shape, coords, (pm_scalar){0}), axes), axes);
}

#define MAX_POOL "self, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False"
#define AVERAGE_POOL "self, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True"

const pm_aten_op pm_window_ops[] = {
    {"max_pool1d", MAX_POOL, NULL, 1, evaluate_max_pool},
    {"max_pool2d", MAX_POOL, NULL, 2, evaluate_max_pool},
    {"max_pool3d", MAX_POOL, NULL, 3, evaluate_max_pool},
    {"max_pool1d_with_indices", MAX_POOL, NULL, 1, evaluate_max_pool_with_indices},
    {"max_pool2d_with_indices", MAX_POOL, NULL, 2, evaluate_max_pool_with_indices},
    {"max_pool3d_with_indices", MAX_POOL, NULL, 3, evaluate_max_pool_with_indices},
    {"adaptive_max_pool1d", "self, output_size", NULL, 1, evaluate_max_pool_with_indices},
    {"adaptive_max_pool2d", "self, output_size", NULL, 2, evaluate_max_pool_with_indices},
    {"adaptive_max_pool3d", "self, output_size", NULL, 3, evaluate_max_pool_with_indices},
    {"avg_pool1d", AVERAGE_POOL, lower_average_pool, 1},
    {"avg_pool2d", AVERAGE_POOL ", divisor_override=None", lower_average_pool, 2},
    {"avg_pool3d", AVERAGE_POOL ", divisor_override=None", lower_average_pool, 3},
    {"adaptive_avg_pool1d", "self, output_size", lower_average_pool, 1},
    {"adaptive_avg_pool2d _adaptive_avg_pool2d", "self, output_size", lower_average_pool, 2},
    {"adaptive_avg_pool3d _adaptive_avg_pool3d", "self, output_size", lower_average_pool, 3},
    {"im2col", "self, kernel_size, dilation, padding, stride", lower_im2col, 2},
    {"col2im", "self, output_size, kernel_size, dilation, padding, stride", lower_col2im, 2},
    {0},
};
