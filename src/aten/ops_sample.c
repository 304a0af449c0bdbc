/* F.grid_sample, in two or three dimensions. A result is a weighted sum of reads, one for each corner of a cell. */
#include "aten/formula.h"

enum { LINEAR, NEAREST, CUBIC };
enum { ZEROS, BORDER, REFLECTION };
#define MAX_SPACE 3
#define MAX_TAPS 4

typedef struct sampler {
  pm_node *x;
  int64_t mode, padding;
  bool align_corners;
  int tap_count;
  /* For each spatial axis and each tap along it, as [n, 1, out...]. */
  struct tap {
    pm_node *index, *weight, *inside;
  } taps[MAX_SPACE][MAX_TAPS];
} sampler;

/* PyTorch rounds each step on a position to the input's dtype. For halves, that can move it to another cell. */
static pm_node *rounded(const sampler *s, pm_node *x) { return pm_build_cast(pm_build_cast(x, s->x->dtype), x->dtype); }

static pm_node *plus(const sampler *s, pm_node *x, double constant) {
  return rounded(s, pm_aten_with(PM_OP_ADD, x, constant));
}

static pm_node *times(const sampler *s, pm_node *a, pm_node *b) { return rounded(s, pm_aten_mul(a, b)); }

/* Keys's cubic for one of the four taps, by PyTorch's steps, whose rounding shows in halves. */
static pm_node *cubic_weight(const sampler *s, pm_node *offset, int tap) {
  const double a = -0.75;
  pm_node *d = rounded(s, pm_build_unary(PM_OP_ABS, offset));
  if (tap == 1 || tap == 2) {
    pm_node *slope = plus(s, rounded(s, pm_aten_scale(d, a + 2)), -a - 3);
    return plus(s, times(s, times(s, slope, d), d), 1);
  }
  pm_node *slope = plus(s, rounded(s, pm_aten_scale(d, a)), -5 * a);
  return plus(s, times(s, plus(s, times(s, slope, d), 8 * a), d), -4 * a);
}

/* Folds positions into the range from `low` to `low + span`. */
static pm_node *reflected(const sampler *s, pm_node *at, double low, pm_node *span) {
  pm_node *distance = pm_build_unary(PM_OP_ABS, plus(s, at, -low));
  pm_node *period = pm_aten_with(PM_OP_MAX, pm_aten_scale(span, 2), 1);
  pm_node *phase = pm_aten_binary(PM_OP_REM, distance, period);
  return plus(s, pm_aten_binary(PM_OP_MIN, phase, pm_aten_sub(period, phase)), low);
}

/* NaN becomes 0. */
static pm_node *clamped(pm_node *at, pm_node *last) {
  pm_node *zero = pm_build_fill_like(at, 0);
  return pm_aten_binary(PM_OP_MIN, pm_build_select(pm_aten_binary(PM_OP_LT, zero, at), at, zero), last);
}

static pm_node *padded(const sampler *s, pm_node *at, pm_node *last) {
  if (s->padding == REFLECTION) {
    at = s->align_corners ? reflected(s, at, 0, last) : reflected(s, at, -0.5, pm_aten_with(PM_OP_ADD, last, 1));
  }
  return s->padding == ZEROS ? at : clamped(at, last);
}

/* `unit` runs from -1 to 1 across the input. */
static void place_taps(sampler *s, int space_axis, pm_node *unit) {
  const pm_index *extent = s->x->shape.at[2 + space_axis];
  pm_aten_require_le(unit->region, pm_index_constant(extent->pool, 1), extent);
  pm_node *last = pm_aten_index_as(unit->region, (pm_tuple){0}, pm_index_offset(extent, -1), unit->dtype);
  pm_node *half = pm_aten_scale(s->align_corners ? last : pm_aten_with(PM_OP_ADD, last, 1), 0.5);
  pm_node *centre = times(s, plus(s, unit, 1), half);
  if (!s->align_corners) centre = plus(s, centre, -0.5);
  if (s->mode != CUBIC) centre = padded(s, centre, last);
  pm_node *anchor = pm_build_unary(s->mode == NEAREST ? PM_OP_ROUND : PM_OP_FLOOR, centre);
  for (int i = 0; i < s->tap_count; i++) {
    struct tap *tap = &s->taps[space_axis][i];
    pm_node *at = pm_aten_with(PM_OP_ADD, anchor, s->mode == CUBIC ? i - 1 : i);
    tap->weight = s->mode == NEAREST ? pm_build_fill_like(at, 1)
                                     : pm_aten_interpolation_weight(pm_aten_sub(centre, at), s->mode == CUBIC);
    if (s->mode == CUBIC && unit->dtype != s->x->dtype) tap->weight = cubic_weight(s, pm_aten_sub(centre, at), i);
    if (s->mode == CUBIC) at = padded(s, at, last);
    pm_node *safe = clamped(at, last);
    tap->inside = pm_aten_binary(PM_OP_EQ, at, safe);
    /* A float may round a large extent up. */
    tap->index = pm_aten_binary(PM_OP_MIN, pm_build_cast(safe, PM_INT64),
                                pm_build_index(unit->region, (pm_tuple){0}, pm_index_offset(extent, -1)));
  }
}

/* The digits of `corner` choose a tap on each axis. */
static pm_node *weighted_corner(const sampler *s, pm_tuple shape, int corner) {
  pm_tuple coords = pm_shape_coords(&shape);
  pm_node *indices[MAX_SPACE], *weight = NULL, *inside = NULL;
  for (int axis = 0; axis < shape.rank - 2; axis++, corner /= s->tap_count) {
    const struct tap *tap = &s->taps[axis][corner % s->tap_count];
    coords.at[2 + axis] = NULL;
    indices[axis] = pm_aten_expand(tap->index, shape);
    weight = weight ? pm_aten_mul(weight, tap->weight) : tap->weight;
    inside = inside ? pm_aten_binary(PM_OP_AND, inside, tap->inside) : tap->inside;
  }
  pm_node *value = pm_aten_widen(pm_build_gather(s->x, coords, indices, shape.rank - 2));
  return pm_aten_mul(pm_aten_select(inside, value, pm_build_fill_like(value, 0)), weight);
}

static pm_node *lower_grid_sampler(const pm_call *call) {
  sampler s = {pm_arg_self(call), pm_arg_int(call, "interpolation_mode"), pm_arg_int(call, "padding_mode"),
               pm_arg_flag(call, "align_corners")};
  if (s.mode < LINEAR || s.mode > CUBIC || s.padding < ZEROS || s.padding > REFLECTION) {
    pm_raise(PM_ERROR_UNSUPPORTED, "this interpolation or padding mode is not supported");
  }
  s.tap_count = (int[]){[LINEAR] = 2, [NEAREST] = 1, [CUBIC] = MAX_TAPS}[s.mode];
  pm_aten_require_rank(s.x, 4, 2 + MAX_SPACE);
  int space = s.x->shape.rank - 2, corner_count = 1;
  pm_node *grid = pm_arg_as(call, "grid", pm_aten_math_dtype(s.x->dtype));
  pm_aten_require_rank(grid, space + 2, space + 2);
  pm_aten_require_equal(call->region, grid->shape.at[0], s.x->shape.at[0]);
  pm_aten_require_equal(call->region, pm_extent_from_end(grid, 1), pm_index_constant(call->pool, space));
  for (int axis = 0; axis < space; axis++, corner_count *= s.tap_count) {
    /* The grid lists x first, which is the last axis. */
    const pm_index *component = pm_index_constant(call->pool, space - 1 - axis);
    pm_node *unit = pm_build_slice(grid, space + 1, component, pm_index_constant(call->pool, 1), 1);
    place_taps(&s, axis, pm_aten_unsqueeze(pm_aten_drop_axes(unit, 1U << (space + 1)), 1));
  }
  pm_tuple shape = pm_tuple_join(pm_tuple_range(&s.x->shape, 0, 2), pm_tuple_range(&grid->shape, 1, space + 1));
  pm_node *sum = weighted_corner(&s, shape, 0);
  for (int corner = 1; corner < corner_count; corner++) sum = pm_aten_add(sum, weighted_corner(&s, shape, corner));
  return pm_build_cast(sum, s.x->dtype);
}

/* Each point is theta's last column, plus its other columns times the point's own x, y and z. */
static pm_node *lower_affine_grid(const pm_call *call) {
  pm_node *theta = pm_aten_widen(pm_arg_self(call));
  pm_tuple size = pm_arg_sizes(call, "size");
  if (size.rank != 4 && size.rank != 5) pm_raise(PM_ERROR_FORMAT, "'size' should have 4 or 5 items");
  pm_aten_require_rank(theta, 3, 3);
  int space = size.rank - 2;
  pm_aten_require_equal(call->region, theta->shape.at[2], pm_index_constant(call->pool, space + 1));
  for (int axis = 0; axis < space; axis++) theta = pm_aten_unsqueeze(theta, 1);
  pm_call step = pm_call_with_node(call, "theta", theta);
  pm_node *grid = pm_formula_node(&step, "select.int(theta, -1, -1)");
  for (int i = 0; i < space; i++) {
    step = pm_call_with(&step, "column", pm_aten_of_int(call->aten, i));
    step = pm_call_with(&step, "count", pm_aten_of_size(size.at[size.rank - 1 - i]));
    pm_node *line = pm_formula_node(&step,
                                    "from_centre = type_as(2 * arange(count) + 1 - count, theta);"
                                    "from_centre / (align_corners & count > 1 ? count - 1 : count)");
    pm_node *column = pm_formula_node(&step, "select.int(theta, -1, column)");
    grid = pm_aten_add(grid, pm_aten_mul(pm_aten_extend_rank(line, i + 2), column));
  }
  return pm_build_cast(grid, pm_arg_self(call)->dtype);
}

const pm_aten_op pm_sample_ops[] = {
    {"affine_grid_generator", "theta, size, align_corners", lower_affine_grid},
    {"grid_sampler grid_sampler_2d grid_sampler_3d", "input, grid, interpolation_mode, padding_mode, align_corners",
     lower_grid_sampler},
    {0},
};
