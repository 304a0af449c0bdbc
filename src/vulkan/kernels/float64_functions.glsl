// The functions of C's math library on float64, which GLSL lacks, to a relative error below 1e-14.

const double PI = 3.14159265358979324lf;
// The first part has 32 bits, so its product with an exponent is exact.
const double LN2_HIGH = 0.69314718036912381649lf, LN2_LOW = 1.9082149292705878161e-10lf;

bvec4 sign_bit(dvec4 a) { return bvec4(is_negative(as_bits(a))); }
dvec4 with_sign(dvec4 magnitude, dvec4 a) { return mix(magnitude, -magnitude, sign_bit(a)); }
bvec4 is_finite(dvec4 a) { return lessThan(f64_exponent(as_bits(a)), ivec4(1024)); }
dvec4 keep_nan(dvec4 result, dvec4 a) { return mix(a, result, bvec4(f64_is_number(as_bits(a)))); }
dvec4 power_of_two(ivec4 n) { return as_double(long4(uvec4(0), n + 1023 << 20)); }
// The first 26 bits. The product of two such is exact, even where fma rounds twice.
dvec4 head(dvec4 a) {
  long4 bits = as_bits(a);
  return as_double(long4(bits.low & 0xf8000000u, bits.high));
}

// ---- Exponentials and logarithms ----

dvec4 expm1_near_zero(dvec4 a) {
  dvec4 series = dvec4(1);
  [[unroll]] for (int n = 14; n >= 2; n--) series = 1 + series * a * (1.0lf / n);
  return a * series;
}
// exp(a + rest), for a small rest.
dvec4 exp_of(dvec4 a, dvec4 rest) {
  dvec4 held = clamp(a, -800, 800), doublings = roundEven(held * 1.4426950408889634lf);
  precise dvec4 reduced = (held - doublings * LN2_HIGH) + (rest - doublings * LN2_LOW);
  ivec4 n = ivec4(doublings);
  precise dvec4 result = (1 + expm1_near_zero(reduced)) * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
  return keep_nan(result, a);
}
dvec4 exp_of(dvec4 a) { return exp_of(a, dvec4(0)); }
dvec4 expm1_of(dvec4 a) { return mix(exp_of(a) - 1, expm1_near_zero(a), lessThan(abs(a), dvec4(0.35))); }
dvec4 tanh_of(dvec4 a) {
  dvec4 grown = expm1_of(2 * min(abs(a), 20));
  return keep_nan(with_sign(quotient(grown, grown + 2), a), a);
}

// atanh(z) - z, for z up to 0.18.
dvec4 atanh_tail(dvec4 z) {
  dvec4 series = dvec4(0), square = z * z;
  [[unroll]] for (int n = 25; n >= 3; n -= 2) series = (1.0lf / n + series) * square;
  return z * series;
}
// The logarithm of a finite positive number, as a head and the rest. Powers need the extra bits.
dvec4 log_in_parts(dvec4 a, out dvec4 rest) {
  ivec4 lift = op_lt(f64_exponent(as_bits(a)), ivec4(-1022)) * 54;
  long4 bits = as_bits(a * power_of_two(lift));
  // This leaves a factor between the square roots of 1/2 and 2.
  ivec4 exponent = bits.high - 0x3fe6a09e >> 20;
  dvec4 n = dvec4(exponent - lift);
  precise dvec4 f = as_double(long4(bits.low, bits.high - (exponent << 20))) - 1, z = head(f / (2 + f));
  precise dvec4 z_rest = quotient((f - 2 * z) - z * head(f) - z * (f - head(f)), 2 + f);
  precise dvec4 small = 2 * (z_rest + atanh_tail(z + z_rest)) + n * LN2_LOW, first = head(n * LN2_HIGH + 2 * z + small);
  precise dvec4 second = (n * LN2_HIGH - first) + 2 * z + small;
  rest = second;
  return first;
}
dvec4 log_of(dvec4 a) {
  dvec4 rest, first = log_in_parts(a, rest);
  dvec4 result = mix(mix(a, first + rest, is_finite(a)), dvec4(-INFINITY), equal(a, dvec4(0)));
  return mix(dvec4(NAN), result, greaterThanEqual(a, dvec4(0)));
}
dvec4 log1p_of(dvec4 a) {
  dvec4 z = quotient(a, 2 + a);
  return mix(log_of(1 + a), quotient(a, 1 + a * 0.5) + 2 * atanh_tail(z), lessThan(abs(a), dvec4(0.29)));
}

dvec4 pow_of(dvec4 a, dvec4 b) {
  dvec4 rest, first = log_in_parts(abs(a), rest), rough = b * log_of(abs(a));
  precise dvec4 large = head(b) * first, small = (b - head(b)) * first + b * rest;
  bvec4 in_range = lessThan(abs(rough), dvec4(790));
  dvec4 magnitude = exp_of(mix(rough, large, in_range), mix(dvec4(0), small, in_range));
  magnitude = mix(magnitude, dvec4(1), equal(abs(a), dvec4(1)));
  bvec4 whole = equal(floor(b), b), odd = both(whole, notEqual(floor(b * 0.5) * 2, b));
  dvec4 result = mix(magnitude, -magnitude, both(odd, sign_bit(a)));
  result = mix(result, dvec4(NAN), both(not(whole), both(lessThan(a, dvec4(0)), is_finite(a))));
  return mix(result, dvec4(1), equal(b, dvec4(0)));
}

// The series of erf(x) * exp(x^2) has only positive terms, so nothing cancels. From 6 on, erf rounds to 1.
dvec4 erf_of(dvec4 a) {
  dvec4 x = min(abs(a), 6), square = x * x, series = dvec4(1);
  UNROLL_FOR_SPEED for (int n = 201; n > 1; n -= 20) {
    [[unroll]] for (int i = 0; i < 20; i += 2) series = 1 + series * square * (2.0lf / (n - i));
  }
  dvec4 magnitude = mix(dvec4(1), min(x * 1.1283791670955126lf * exp_of(-square) * series, 1), lessThan(x, dvec4(6)));
  return keep_nan(with_sign(magnitude, a), a);
}

// ---- Angles ----

// The bits of 2/pi, from 64 places before the point.
const uint TWO_OVER_PI[39] = {
    0u,          0u,          0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u,
    0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u, 0x06492eeau, 0x09d1921cu, 0xfe1deb1cu, 0xb129a73eu,
    0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u, 0x3991d639u, 0x835339f4u, 0x9c845f8bu, 0xbdf9283bu,
    0x1ff897ffu, 0xde05980fu, 0xef2f118bu, 0x5a0a6d1fu, 0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du,
    0x7527bac7u, 0xebe5f17bu, 0x3d0739f7u, 0x8a5292eau, 0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u};

uvec4 table_words(ivec4 i) { return uvec4(TWO_OVER_PI[i.x], TWO_OVER_PI[i.y], TWO_OVER_PI[i.z], TWO_OVER_PI[i.w]); }
uvec4 table_bits(ivec4 first) {
  return table_words(first >> 5) << (first & 31) | table_words((first >> 5) + 1) >> 1 >> 31 - (first & 31);
}
// Adds a * b to `word`, and leaves in `carry` what belongs to the next.
void multiply_add(uvec4 a, uvec4 b, inout uvec4 word, inout uvec4 carry) {
  uvec4 high, low, first, second;
  umulExtended(a, b, high, low);
  word = uaddCarry(uaddCarry(word, low, first), carry, second);
  carry = high + first + second;
}

// Payne and Hanek's method, for a of at least 1/2: the significand times the 192 bits of 2/pi that give neither whole
// turns nor negligible ones. The product counts quarter turns, with two bits before the point.
dvec4 reduce_angle(dvec4 a, out ivec4 quadrant) {
  long4 significand = f64_significand(as_bits(a));
  ivec4 first = max(f64_exponent(as_bits(a)), -1) + 10;
  uvec4 product[6], low_carry = uvec4(0), high_carry = uvec4(0), lower = uvec4(0);
  [[unroll]] for (int i = 5; i >= 0; i--) {
    uvec4 bits = table_bits(first + 32 * i);
    product[i] = uvec4(0);
    multiply_add(bits, significand.low, product[i], low_carry);
    multiply_add(lower, uvec4(significand.high), product[i], high_carry);
    lower = bits;
  }
  quadrant = ivec4(product[0] + 0x20000000u >> 30);
  precise dvec4 fraction = dvec4(ivec4(product[0] << 2) >> 2);
  [[unroll]] for (int i = 1; i < 5; i++) fraction = fraction * 4294967296.0lf + dvec4(product[i]);
  return fraction * power_of_two(ivec4(-159)) * PI;
}

// sin(a + quarter_turns * pi/2), for a that is not negative.
dvec4 turned_sine(dvec4 a, int quarter_turns) {
  ivec4 quadrant;
  bvec4 small = lessThan(a, dvec4(0.75));
  dvec4 r = mix(reduce_angle(a, quadrant), a, small), sine = dvec4(1), cosine = dvec4(1);
  quadrant = mix(quadrant, ivec4(0), small) + quarter_turns;
  [[unroll]] for (int n = 18; n >= 2; n -= 2) {
    sine = 1 - sine * (r * r) * (1.0lf / (n * (n + 1)));
    cosine = 1 - cosine * (r * r) * (1.0lf / (n * (n - 1)));
  }
  dvec4 result = mix(r * sine, cosine, bvec4(quadrant & 1));
  return mix(dvec4(NAN), mix(result, -result, bvec4(quadrant & 2)), is_finite(a));
}

dvec4 atan2_of(dvec4 y, dvec4 x) {
  dvec4 small = min(abs(y), abs(x)), large = max(abs(y), abs(x));
  dvec4 t = mix(mix(dvec4(1), quotient(small, large), is_finite(small)), dvec4(0), equal(large, dvec4(0)));
  bvec4 past_an_eighth = greaterThan(t, dvec4(0.41421356));
  t = mix(t, quotient(t - 1, t + 1), past_an_eighth);
  dvec4 series = dvec4(0);
  [[unroll]] for (int n = 43; n >= 1; n -= 2) series = 1.0lf / n - t * t * series;
  dvec4 angle = t * series + dvec4(past_an_eighth) * (PI / 4);
  angle = mix(angle, PI / 2 - angle, greaterThan(abs(y), abs(x)));
  return keep_nan(keep_nan(with_sign(mix(angle, PI - angle, sign_bit(x)), y), x), y);
}

// Long division in base 2, whose every step is exact.
dvec4 remainder_of(dvec4 a, dvec4 b) {
  bvec4 defined = both(is_finite(a), greaterThan(abs(b), dvec4(0)));
  dvec4 rest = mix(dvec4(0), abs(a), defined), divisor = mix(dvec4(1), abs(b), defined);
  for (int turn = 0; turn < 2100 && any(greaterThanEqual(rest, divisor)); turn++) {
    // This multiple is within a factor of 2 of the rest, or smaller where the divisor is subnormal.
    ivec4 gap = max(f64_exponent(as_bits(rest)) - max(f64_exponent(as_bits(divisor)), -1022), 0);
    precise dvec4 multiple = divisor * power_of_two(gap >> 1) * power_of_two(gap - (gap >> 1));
    for (int i = 0; i < 53 && any(lessThanEqual(multiple * 2, rest)); i++) {
      multiple = mix(multiple, multiple * 2, lessThanEqual(multiple * 2, rest));
    }
    multiple = mix(multiple, multiple * 0.5, greaterThan(multiple, rest));
    rest = mix(rest, rest - multiple, greaterThanEqual(rest, divisor));
  }
  return mix(dvec4(NAN), with_sign(rest, a), defined);
}

F64_UNARY(f64_exp, exp_of(a))
F64_UNARY(f64_expm1, expm1_of(a))
F64_UNARY(f64_log, log_of(a))
F64_UNARY(f64_log1p, log1p_of(a))
F64_UNARY(f64_sigmoid, quotient(dvec4(1), 1 + exp_of(-a)))
F64_UNARY(f64_tanh, tanh_of(a))
F64_UNARY(f64_erf, erf_of(a))
F64_UNARY(f64_sin, with_sign(turned_sine(abs(a), 0), a))
F64_UNARY(f64_cos, turned_sine(abs(a), 1))
F64_BINARY(f64_rem, remainder_of(a, b))
F64_BINARY(f64_pow, pow_of(a, b))
F64_BINARY(f64_atan2, atan2_of(a, b))
