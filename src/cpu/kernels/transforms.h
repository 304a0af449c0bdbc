/* The transforms of Winograd's convolution, which cpu/winograd.c explains. Each lane is a channel. */
#ifndef PM_CPU_KERNELS_TRANSFORMS_H
#define PM_CPU_KERNELS_TRANSFORMS_H

#include "cpu/kernels/vector.h"

#define NEAR_POINT PM_CPU_WINOGRAD_NEAR_POINT
#define FAR_POINT PM_CPU_WINOGRAD_FAR_POINT

INLINE vec add_scaled(vec sum, float scale, vec x) { return vec_fma(vec_splat(scale), x, sum); }

/* Takes size + 2 pixels to as many points. A point's weights are the coefficients of the polynomial whose roots are the
 * other points. */
INLINE void pixels_to_points(int size, const vec *d, vec *points) {
  if (size == 2) {
    points[0] = d[2] - d[0];
    points[1] = d[2] + d[1];
    points[2] = d[2] - d[1];
    points[3] = d[3] - d[1];
    return;
  }
  const float near2 = NEAR_POINT * NEAR_POINT, far2 = FAR_POINT * FAR_POINT;
  vec near_even = add_scaled(d[4], -far2, d[2]), near_odd = add_scaled(d[3], -far2, d[1]);
  vec far_even = add_scaled(d[4], -near2, d[2]), far_odd = add_scaled(d[3], -near2, d[1]);
  points[0] = add_scaled(add_scaled(d[4], -(near2 + far2), d[2]), near2 * far2, d[0]);
  points[1] = add_scaled(near_even, NEAR_POINT, near_odd);
  points[2] = add_scaled(near_even, -NEAR_POINT, near_odd);
  points[3] = add_scaled(far_even, FAR_POINT, far_odd);
  points[4] = add_scaled(far_even, -FAR_POINT, far_odd);
  points[5] = add_scaled(add_scaled(d[5], -(near2 + far2), d[3]), near2 * far2, d[1]);
}

/* Takes size + 2 points to `size` pixels. Pixel i weighs each point by its i-th power. */
INLINE void points_to_pixels(int size, const vec *m, vec *pixels) {
  vec near_even = m[1] + m[2], near_odd = m[1] - m[2];
  if (size == 2) {
    pixels[0] = m[0] + near_even;
    pixels[1] = near_odd + m[3];
    return;
  }
  const float near2 = NEAR_POINT * NEAR_POINT, far2 = FAR_POINT * FAR_POINT;
  vec far_even = m[3] + m[4], far_odd = m[3] - m[4];
  pixels[0] = m[0] + near_even + far_even;
  pixels[1] = add_scaled(near_odd * NEAR_POINT, FAR_POINT, far_odd);
  pixels[2] = add_scaled(near_even * near2, far2, far_even);
  pixels[3] = add_scaled(add_scaled(m[5], near2 * NEAR_POINT, near_odd), far2 * FAR_POINT, far_odd);
}

INLINE void transform_input_tile(const pm_cpu_input_transform *transform, int size) {
  const pm_cpu_input_transform t = *transform;
  for (int64_t channel = 0; channel < t.channels; channel += LANES) {
    int64_t lanes = t.channels - channel < LANES ? t.channels - channel : LANES;
    vec rows[6][6], line[6], points[6];
    for (int64_t y = 0; y < size + 2; y++) {
      const float *const *pixels = t.pixels + y * (size + 2) * t.pixel_stride;
      UNROLL for (int x = 0; x < size + 2; x++) line[x] = vec_load_first(pixels[x * t.pixel_stride] + channel, lanes);
      pixels_to_points(size, line, rows[y]);
    }
    for (int x = 0; x < size + 2; x++) {
      UNROLL for (int y = 0; y < size + 2; y++) line[y] = rows[y][x];
      pixels_to_points(size, line, points);
      UNROLL for (int y = 0; y < size + 2; y++) {
        vec_store(t.points + (y * (size + 2) + x) * t.point_stride + channel, points[y]);
      }
    }
  }
}

INLINE void transform_output_tile(const pm_cpu_output_transform *transform, int size) {
  const pm_cpu_output_transform t = *transform;
  for (int64_t channel = 0; channel < t.channels; channel += LANES) {
    vec rows[6][4], line[6], pixels[4];
    for (int y = 0; y < size + 2; y++) {
      UNROLL for (int x = 0; x < size + 2; x++) {
        line[x] = vec_load(t.points + (y * (size + 2) + x) * t.point_stride + channel);
      }
      points_to_pixels(size, line, rows[y]);
    }
    for (int x = 0; x < size; x++) {
      UNROLL for (int y = 0; y < size + 2; y++) line[y] = rows[y][x];
      points_to_pixels(size, line, pixels);
      UNROLL for (int y = 0; y < size; y++)
          vec_store(t.pixels + y * t.line_stride + x * t.channels + channel, pixels[y]);
    }
  }
}

static void transform_input(const pm_cpu_input_transform *transform) {
  if (transform->size == 2)
    transform_input_tile(transform, 2);
  else
    transform_input_tile(transform, 4);
}

static void transform_output(const pm_cpu_output_transform *transform) {
  if (transform->size == 2)
    transform_output_tile(transform, 2);
  else
    transform_output_tile(transform, 4);
}

#endif
