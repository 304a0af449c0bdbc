#include "plan/texture_shape.h"

#include "base/checked.h"

/* Doubles, since a product of bounds may fit no integer. */
static double product(const double *extents, int first, int end) {
  double total = 1;
  for (int i = first; i < end; i++) total *= extents[i];
  return total;
}

static double larger(double a, double b) { return a > b ? a : b; }

bool pm_fit_texture(const pm_texture_limits *limits, pm_storage_kind kind, const pm_tuple *shape,
                    pm_representation *representation) {
  int rank = shape->rank;
  if (rank == 0 || (representation->dtype != PM_FLOAT32 && representation->dtype != PM_FLOAT16)) return false;
  double texels[PM_MAX_AXES];
  for (int i = 0; i < rank; i++) {
    int64_t most = shape->at[representation->order[i]]->max;
    if (most <= 0) return false;
    texels[i] = (double)(i == rank - 1 ? pm_ceil_div(most, PM_TEXEL) : most);
  }
  double limit = (double)limits->extent[kind], best = limit + 1;
  for (int layer_axes = 0; layer_axes < (kind == PM_IN_TEXTURE_3D ? rank : 1); layer_axes++) {
    for (int row_axes = layer_axes; row_axes < rank; row_axes++) {
      double depth = product(texels, 0, layer_axes), height = product(texels, layer_axes, row_axes);
      double width = product(texels, row_axes, rank), longest = larger(depth, larger(height, width));
      if (longest >= best || (kind == PM_IN_TEXTURE_3D && depth == 1)) continue;
      best = longest;
      representation->texture = true;
      representation->pack = PM_TEXEL;
      representation->layer_axes = layer_axes;
      representation->row_axes = row_axes;
      representation->width = (int64_t)width;
      representation->height = (int64_t)height;
      representation->depth = (int64_t)depth;
    }
  }
  return best <= limit;
}
