/* F.interpolate, one axis at a time. Positions and weights are nodes too, and fold to constants for static sizes. */
#include <math.h>

#include "aten/lowering.h"

enum { NEAREST, NEAREST_EXACT, LINEAR, CUBIC, LINEAR_ANTIALIASED, CUBIC_ANTIALIASED };

typedef struct resize {
  const pm_call *call;
  int axis;
  const pm_index *from, *to;
  double factor; /* 0 unless the call gives one */
  bool align_corners;
  pm_dtype dtype; /* of positions and weights */
} resize;

static pm_node *size_as_float(const resize *r, const pm_index *size) {
  return pm_aten_index_as(r->call->region, (pm_tuple){0}, size, r->dtype);
}

/* The distance in the input between neighbouring outputs. */
static pm_node *spacing(const resize *r) {
  if (r->align_corners) {
    const pm_index *gaps = pm_index_offset(r->to, -1), *one = pm_index_constant(gaps->pool, 1);
    pm_node *span = size_as_float(r, pm_index_mul(pm_index_offset(r->from, -1), pm_index_min(gaps, one)));
    return pm_aten_div(span, size_as_float(r, pm_index_max(gaps, one)));
  }
  if (r->factor > 0) return pm_build_fill(r->call->region, r->dtype, (pm_tuple){0}, (pm_scalar){.f = 1 / r->factor});
  pm_node *from = size_as_float(r, r->from);
  return pm_aten_div(from, size_as_float(r, r->to));
}

/* (i + offset) * spacing, for each output i. */
static pm_node *positions(const resize *r, double offset) {
  pm_node *i = pm_aten_index_as(r->call->region, (pm_tuple){1, {r->to}}, pm_index_coord(0, r->to), r->dtype);
  i = pm_aten_with(PM_OP_ADD, i, offset);
  return pm_aten_mul(i, spacing(r));
}

/* Reads at whole positions. Those outside the input read its edge. */
static pm_node *sample(const resize *r, pm_node *x, pm_node *at) {
  pm_node *index = pm_aten_with(PM_OP_MAX, pm_build_cast(at, PM_INT64), 0);
  index = pm_aten_binary(PM_OP_MIN, index, pm_build_index(x->region, (pm_tuple){0}, pm_index_offset(r->from, -1)));
  return pm_aten_take(x, r->axis, index);
}

static pm_node *nearest(const resize *r, pm_node *x) {
  /* Only for a power of two is PyTorch's float arithmetic sure to match a division. */
  const pm_index *ratio = pm_index_div(r->to, r->from);
  int64_t whole = pm_index_is_constant(ratio) && pm_index_mul(ratio, r->from) == r->to ? ratio->constant : 0;
  if (whole <= 0 || (whole & (whole - 1)) != 0 || (r->factor > 0 && r->factor != (double)whole)) {
    return sample(r, x, positions(r, r->call->variant == NEAREST_EXACT ? 0.5 : 0));
  }
  pm_tuple shape = x->shape;
  shape.at[r->axis] = r->to;
  pm_tuple coords = pm_shape_coords(&shape);
  coords.at[r->axis] = pm_index_div(coords.at[r->axis], ratio);
  return pm_build_view(x, shape, coords);
}

static int radius_of(int mode) { return mode == CUBIC || mode == CUBIC_ANTIALIASED ? 2 : 1; }

/* The weight of an input at this distance: a triangle, or Keys's cubic. */
static pm_node *filter(int mode, pm_node *distance) {
  pm_node *d = pm_aten_with(PM_OP_MIN, pm_build_unary(PM_OP_ABS, distance), radius_of(mode));
  if (radius_of(mode) == 1) return pm_aten_sub(pm_build_fill_like(d, 1), d);
  double a = mode == CUBIC ? -0.75 : -0.5;
  pm_node *inner = pm_aten_with(PM_OP_SUB, pm_aten_scale(d, a + 2), a + 3);
  inner = pm_aten_with(PM_OP_ADD, pm_aten_mul(pm_aten_mul(inner, d), d), 1);
  pm_node *outer = pm_aten_square(pm_aten_with(PM_OP_SUB, d, 2));
  outer = pm_aten_scale(pm_aten_mul(outer, pm_aten_with(PM_OP_SUB, d, 1)), a);
  return pm_build_select(pm_aten_with(PM_OP_LE, d, 1), inner, outer);
}

pm_node *pm_aten_interpolation_weight(pm_node *distance, bool cubic) {
  return filter(cubic ? CUBIC : LINEAR, distance);
}

static pm_node *interpolated(const resize *r, pm_node *x) {
  int mode = r->call->variant;
  if (r->from == r->to && (mode == LINEAR || r->factor == 0)) return x;
  pm_node *centre = r->align_corners ? positions(r, 0) : pm_aten_with(PM_OP_SUB, positions(r, 0.5), 0.5);
  pm_node *below = pm_build_unary(PM_OP_FLOOR, centre), *sum = NULL;
  for (int tap = 1 - radius_of(mode); tap <= radius_of(mode); tap++) {
    pm_node *at = pm_aten_with(PM_OP_ADD, below, tap);
    pm_node *weights = pm_aten_extend_rank(filter(mode, pm_aten_sub(centre, at)), x->shape.rank - r->axis);
    pm_node *term = pm_aten_mul(sample(r, x, at), weights);
    sum = sum ? pm_aten_add(sum, term) : term;
  }
  return sum;
}

/* At least the spacing, and at least 1. */
static const pm_index *spacing_bound(const resize *r) {
  if (r->factor > 0 && !r->align_corners) return pm_index_constant(r->to->pool, (int64_t)ceil(1 / r->factor));
  const pm_index *gaps = pm_index_clamp_below(pm_index_offset(r->to, -(int)r->align_corners), 1);
  return pm_index_offset(pm_index_div(pm_index_offset(r->from, -1), gaps), 1);
}

/* The filter widens with the spacing, and its weights inside the input sum to 1. */
static pm_node *antialiased(const resize *r, pm_node *x) {
  int mode = r->call->variant, radius = radius_of(mode);
  const pm_index *taps = pm_index_offset(pm_index_scale(spacing_bound(r), 2 * (int64_t)radius), 1);
  pm_node *width = pm_aten_with(PM_OP_MAX, spacing(r), 1), *centre = pm_aten_unsqueeze(positions(r, 0.5), 1);
  pm_node *first = pm_aten_with(PM_OP_ADD, pm_aten_sub(centre, pm_aten_scale(width, radius)), 0.5);
  first = pm_aten_with(PM_OP_MAX, pm_build_unary(PM_OP_FLOOR, first), 0);
  pm_node *at =
      pm_aten_add(first, pm_aten_index_as(x->region, (pm_tuple){1, {taps}}, pm_index_coord(0, taps), r->dtype));
  pm_node *weights = filter(mode, pm_aten_div(pm_aten_with(PM_OP_ADD, pm_aten_sub(at, centre), 0.5), width));
  weights = pm_aten_mul(weights, pm_build_cast(pm_aten_binary(PM_OP_LT, at, size_as_float(r, r->from)), r->dtype));
  weights = pm_aten_div(weights, pm_aten_reduce(PM_OP_ADD, weights, 2));
  weights = pm_aten_extend_rank(weights, x->shape.rank + 1 - r->axis);
  uint32_t tap_axis = 1U << (r->axis + 1);
  return pm_aten_drop_axes(pm_aten_reduce(PM_OP_ADD, pm_aten_mul(sample(r, x, at), weights), tap_axis), tap_axis);
}

static const pm_index *scaled_size(const pm_call *call, const pm_index *size, double factor) {
  if (pm_index_is_constant(size) && (double)size->constant * factor < INT32_MAX) {
    return pm_index_constant(call->pool, (int64_t)((double)size->constant * factor));
  }
  pm_aten_argument operands[] = {{.value = pm_aten_of_size(size)}, {.value = pm_aten_of_float(factor)}};
  pm_aten_argument product = {.value = pm_aten_apply(call->aten, "_operator.mul", operands, 2)};
  pm_aten_value floored = pm_aten_apply(call->aten, "math.floor", &product, 1);
  if (floored.node) pm_raise(PM_ERROR_UNSUPPORTED, "scaling a dynamic size by %g is not supported; pass size=", factor);
  return floored.index;
}

/* The .vec overloads take a list of factors. The others take one for each axis. */
static double factor_of(const pm_call *call, int position, int count) {
  static const char *const names[] = {"scales_d", "scales_h", "scales_w"};
  pm_aten_value list = pm_arg(call, "scale_factors"),
                value = pm_arg(call, count == 1 ? "scales" : names[3 - count + position]);
  if (list.kind == PM_ATEN_LIST) {
    if (list.count != count) pm_raise(PM_ERROR_FORMAT, "it needs %d scale factors", count);
    value = list.items[position];
  }
  if (value.kind == PM_ATEN_NONE) return 0;
  double factor = pm_value_float(value, "scale_factors");
  if (!(factor > 1.0 / INT32_MAX)) pm_raise(PM_ERROR_FORMAT, "a scale factor can't be %g", factor);
  return factor;
}

static pm_node *lower_resize(const pm_call *call) {
  pm_node *x = pm_arg_self(call);
  pm_dtype dtype = x->dtype;
  pm_aten_require_rank(x, 3, 5);
  int count = x->shape.rank - 2;
  pm_tuple sizes = pm_arg_sizes(call, "output_size");
  if (sizes.rank != 0 && sizes.rank != count) pm_raise(PM_ERROR_FORMAT, "output_size has the wrong length");
  if (call->variant >= LINEAR) {
    if (!pm_dtype_is_float(dtype)) pm_raise(PM_ERROR_UNSUPPORTED, "interpolating integers is not supported");
    x = pm_aten_widen(x);
  }
  for (int i = count - 1; i >= 0; i--) {
    resize r = {call, 2 + i, x->shape.at[2 + i], .factor = factor_of(call, i, count)};
    r.to = sizes.rank ? sizes.at[i] : scaled_size(call, r.from, r.factor);
    r.align_corners = pm_arg_flag(call, "align_corners");
    r.dtype = dtype == PM_FLOAT64 ? PM_FLOAT64 : PM_FLOAT32;
    pm_aten_require_le(call->region, pm_index_constant(call->pool, 1), pm_index_min(r.from, r.to));
    if (call->variant < LINEAR) {
      x = nearest(&r, x);
    } else {
      x = call->variant < LINEAR_ANTIALIASED ? interpolated(&r, x) : antialiased(&r, x);
    }
  }
  return pm_build_cast(x, dtype);
}

#define NEAREST_VEC "input, output_size, scale_factors"
#define SMOOTH_VEC "input, output_size, align_corners, scale_factors"
#define SIZED "self, output_size, "
#define ALIGNED SIZED "align_corners, "
#define SCALES_2D "scales_h=None, scales_w=None"
#define SCALES_3D "scales_d=None, " SCALES_2D

const pm_aten_op pm_resize_ops[] = {
    {"upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec", NEAREST_VEC, lower_resize, NEAREST},
    {"upsample_nearest1d", SIZED "scales=None", lower_resize, NEAREST},
    {"upsample_nearest2d", SIZED SCALES_2D, lower_resize, NEAREST},
    {"upsample_nearest3d", SIZED SCALES_3D, lower_resize, NEAREST},
    {"_upsample_nearest_exact1d.vec _upsample_nearest_exact2d.vec _upsample_nearest_exact3d.vec", NEAREST_VEC,
     lower_resize, NEAREST_EXACT},
    {"_upsample_nearest_exact1d", SIZED "scales=None", lower_resize, NEAREST_EXACT},
    {"_upsample_nearest_exact2d", SIZED SCALES_2D, lower_resize, NEAREST_EXACT},
    {"_upsample_nearest_exact3d", SIZED SCALES_3D, lower_resize, NEAREST_EXACT},
    {"upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec", SMOOTH_VEC, lower_resize, LINEAR},
    {"upsample_linear1d", ALIGNED "scales=None", lower_resize, LINEAR},
    {"upsample_bilinear2d", ALIGNED SCALES_2D, lower_resize, LINEAR},
    {"upsample_trilinear3d", ALIGNED SCALES_3D, lower_resize, LINEAR},
    {"upsample_bicubic2d.vec", SMOOTH_VEC, lower_resize, CUBIC},
    {"upsample_bicubic2d", ALIGNED SCALES_2D, lower_resize, CUBIC},
    {"_upsample_bilinear2d_aa.vec", SMOOTH_VEC, lower_resize, LINEAR_ANTIALIASED},
    {"_upsample_bilinear2d_aa", ALIGNED SCALES_2D, lower_resize, LINEAR_ANTIALIASED},
    {"_upsample_bicubic2d_aa.vec", SMOOTH_VEC, lower_resize, CUBIC_ANTIALIASED},
    {"_upsample_bicubic2d_aa", ALIGNED SCALES_2D, lower_resize, CUBIC_ANTIALIASED},
    {0},
};
