/* Elementary functions of vectors. Each is within 2e-7 of the true value, relative to it, wherever that is a normal
 * float, and follows C for zeros, infinities and NaN. The polynomials are minimax fits on the ranges given. */
#ifndef PM_CPU_KERNELS_FUNCTIONS_H
#define PM_CPU_KERNELS_FUNCTIONS_H

#include "cpu/kernels/vector.h"

/* ln 2 in two parts. The first has few bits, so that its products with exponents are exact. */
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)
/* Adding this and taking it away again rounds a small number to an integer. */
#define INTEGER_SHIFTER 0x1.8p23F

/* The highest power comes first. */
#define POLYNOMIAL(x, coefficients) horner(x, coefficients, PM_COUNT_OF(coefficients))

INLINE vec horner(vec x, const float *coefficients, int count) {
  vec sum = vec_splat(coefficients[0]);
  UNROLL for (int i = 1; i < count; i++) sum = vec_fma(sum, x, vec_splat(coefficients[i]));
  return sum;
}

/* Splits e^x into the result, which is near 1, and a power of two. */
INLINE vec exp_fraction(vec x, vec *out_exponent) {
  /* e^r, for |r| up to ln 2 / 2 */
  static const float SERIES[] = {0.00138145592F, 0.0083687352F, 0.041668389F, 0.166665211F, 0.49999994F, 1, 1};
  vec whole = vec_fma(x, vec_splat(1.44269504F), vec_splat(INTEGER_SHIFTER)) - INTEGER_SHIFTER;
  vec r = vec_fma(whole, vec_splat(-LN2_LOW), vec_fma(whole, vec_splat(-LN2_HIGH), x));
  *out_exponent = whole;
  return POLYNOMIAL(r, SERIES);
}

/* These two give x * 2^exponent, for a whole exponent: that of a normal float, or up to twice as large. */
#if LANES == 16
INLINE vec scale_moderately(vec x, vec exponent) { return _mm512_scalef_ps(x, exponent); }
INLINE vec scale_widely(vec x, vec exponent) { return _mm512_scalef_ps(x, exponent); }
#else
INLINE vec scale_moderately(vec x, vec exponent) { return x * (vec)((uvec)(exponent + (INTEGER_SHIFTER + 127)) << 23); }
INLINE vec scale_widely(vec x, vec exponent) {
  vec half = vec_fma(exponent, vec_splat(0.5F), vec_splat(INTEGER_SHIFTER)) - INTEGER_SHIFTER;
  return scale_moderately(scale_moderately(x, half), exponent - half);
}
#endif

/* For |x| up to 87, and NaN. */
INLINE vec vec_exp_moderate(vec x) {
  vec exponent, fraction = exp_fraction(x, &exponent);
  return scale_moderately(fraction, exponent);
}

/* For x up to 87. It gives 0 in place of subnormal results, which many processors multiply slowly. */
INLINE vec vec_exp_flushed(vec x) {
  ivec kept = ~(x < -87.0F);
  return (vec)((ivec)vec_exp_moderate((vec)((ivec)x & kept)) & kept);
}

/* For x up to 89. Results that would underflow to 0 aren't computed, since that too is slow. */
INLINE vec exp_down_to_zero(vec x) {
  ivec kept = ~(x < -104.0F);
  vec exponent, fraction = exp_fraction((vec)((ivec)x & kept), &exponent);
  return (vec)((ivec)scale_widely(fraction, exponent) & kept);
}

INLINE vec vec_exp(vec x) { return exp_down_to_zero(vec_min(vec_splat(89.0F), x)); }

INLINE vec vec_sigmoid(vec x) {
  vec small = exp_down_to_zero(-vec_abs(x));
  return vec_select(x < 0.0F, small, vec_splat(1.0F)) / (small + 1.0F);
}

INLINE vec vec_tanh(vec x) {
  /* (tanh(a) / a - 1) / a^2 in terms of a^2, for a up to 0.625 */
  static const float NEAR[] = {-0.0057170447F, 0.0206505861F, -0.0537434965F, 0.133314908F, -0.333332837F};
  vec a = vec_min(vec_splat(10.0F), vec_abs(x)), square = a * a;
  vec near = vec_fma(POLYNOMIAL(square, NEAR) * square, a, a);
  vec far = 1.0F - 2.0F / (vec_exp_moderate(a + a) + 1.0F);
  return vec_with_sign_of(vec_select(a > 0.625F, far, near), x);
}

INLINE vec vec_erf(vec x) {
  /* erf(a) / a - 1 in terms of a^2, for a up to 1 */
  static const float NEAR[] = {7.85386073e-05F, -0.000801019371F, 0.00518832775F, -0.0268538129F,
                               0.112835854F,    -0.37612626F,     0.128379166F};
  /* log(1 - erf(a)) in terms of a - 1, for a from 1 to 4 */
  static const float FAR[] = {0.000186379257F, -0.00182938343F, 0.00989546068F, -0.0415034965F,
                              -0.843117595F,   -2.6389668F,     -1.84960556F};
  vec a = vec_min(vec_splat(4.0F), vec_abs(x));
  vec near = vec_fma(POLYNOMIAL(a * a, NEAR), a, a);
  vec far = 1.0F - vec_exp_moderate(POLYNOMIAL(a - 1.0F, FAR));
  return vec_with_sign_of(vec_select(a > 1.0F, far, near), x);
}

INLINE vec vec_log(vec x) {
  /* (2 atanh(s) - 2 s) / s^3 in terms of s^2, for |s| up to 0.1716 */
  static const float TAIL[] = {0.298721522F, 0.399775267F, 0.666667759F};
  ivec subnormal = x < 0x1p-126F;
  uvec bits = (uvec)vec_select(subnormal, x * 0x1p23F, x);
  ivec exponent = (ivec)(bits - (uvec)vec_splat(0.70710678F)) >> 23;
  vec f = (vec)(bits - ((uvec)exponent << 23)) - 1.0F;
  vec whole = __builtin_convertvector(exponent - (subnormal & 23), vec);
  /* log(1 + f) = 2 atanh(s), and 2 s = f - s f */
  vec s = f / (f + 2.0F), square = s * s;
  vec fraction = vec_fma(s, vec_fma(POLYNOMIAL(square, TAIL), square, -f), f);
  vec result = vec_fma(whole, vec_splat(LN2_HIGH), vec_fma(whole, vec_splat(LN2_LOW), fraction));
  result = vec_select(x < INFINITY, result, x);
  return vec_select(x <= 0.0F, vec_select(x < 0.0F, vec_splat(NAN), vec_splat(-INFINITY)), result);
}

/* Ties go to even. */
INLINE vec vec_round(vec x) {
  vec a = vec_abs(x);
  return vec_with_sign_of(vec_select(a < 0x1p23F, (a + 0x1p23F) - 0x1p23F, a), x);
}

INLINE vec vec_floor(vec x) {
  vec nearest = vec_round(x);
  return vec_select(nearest > x, nearest - 1.0F, nearest);
}

INLINE vec vec_round_to_bfloat(vec x) {
  uvec bits = (uvec)x;
  return vec_select(vec_is_nan(x), x, (vec)((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000U));
}

#endif
