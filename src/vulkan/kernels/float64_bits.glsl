// float64 is held as its bits, in a long4. Its signs, comparisons and casts work on those, and need no optional type.

long4 f64_neg(long4 a) { return long4(a.low, a.high ^ (1 << 31)); }
long4 f64_abs(long4 a) { return long4(a.low, a.high & 0x7fffffff); }
ivec4 f64_is_number(long4 a) { return op_le(f64_abs(a), long_of(0u, 0x7ff00000)); }
// An int64 that is ordered as the float is. NaN is the largest, and the two zeros are equal.
long4 f64_ordered(long4 a) {
  return op_select(f64_is_number(a), op_select(is_negative(a), op_neg(f64_abs(a)), a), long_of(0u, 0x7ff80000));
}

ivec4 f64_eq(long4 a, long4 b) { return op_eq(f64_ordered(a), f64_ordered(b)) & f64_is_number(b); }
ivec4 f64_ne(long4 a, long4 b) { return 1 - f64_eq(a, b); }
ivec4 f64_lt(long4 a, long4 b) { return op_lt(f64_ordered(a), f64_ordered(b)) & f64_is_number(b); }
ivec4 f64_le(long4 a, long4 b) { return op_le(f64_ordered(a), f64_ordered(b)) & f64_is_number(b); }
long4 f64_min(long4 a, long4 b) { return op_select(f64_lt(a, b) | 1 - f64_is_number(a), a, b); }
long4 f64_max(long4 a, long4 b) { return op_select(f64_lt(b, a) | 1 - f64_is_number(a), a, b); }
long4 f64_select(ivec4 condition, long4 a, long4 b) { return op_select(condition, a, b); }

// A normal number's magnitude is its significand times 2^(exponent - 52).
ivec4 f64_exponent(long4 a) { return (a.high >> 20 & 0x7ff) - 1023; }
long4 f64_significand(long4 a) { return long4(a.low, a.high & 0xfffff | 0x100000); }

// An unsigned integer times 2^scale, rounded to nearest. That must be 0 or a normal number.
long4 f64_of_magnitude(long4 magnitude, ivec4 scale) {
  ivec4 top = mix(max(findMSB(magnitude.low), 0), findMSB(uvec4(magnitude.high)) + 32, bvec4(magnitude.high));
  long4 aligned = shift_left(magnitude, uvec4(63 - top)), kept = shift_right(aligned, uvec4(11));
  ivec4 rounds_up = ivec4(greaterThan((aligned.low & 0x7ffu) + (kept.low & 1u), uvec4(0x400)));
  kept.high = kept.high & 0xfffff | top + scale + 1023 << 20;
  return op_select(to_bool(magnitude), op_add(kept, to_long(rounds_up)), magnitude);
}

long4 to_f64(long4 a) {
  long4 magnitude = f64_of_magnitude(op_abs(a), ivec4(0));
  return op_select(is_negative(a), f64_neg(magnitude), magnitude);
}
long4 to_f64(ivec4 a) { return to_f64(to_long(a)); }
long4 to_f64(vec4 a) {
  ivec4 bits = floatBitsToInt(a), biased = bits >> 23 & 255, fraction = bits & 0x7fffff;
  long4 magnitude = f64_of_magnitude(to_long(fraction | min(biased, 1) << 23), max(biased, 1) - 150);
  magnitude.high |= op_eq(biased, ivec4(255)) * 0x7ff00000;
  return long4(magnitude.low, magnitude.high | bits & 1 << 31);
}

ivec4 f64_to_bool(long4 a) { return to_bool(f64_abs(a)); }
long4 f64_to_long(long4 a) {
  ivec4 exponent = f64_exponent(a);
  long4 magnitude = shift_right(f64_significand(a), uvec4(clamp(52 - exponent, 0, 63)));
  magnitude = shift_left(magnitude, uvec4(clamp(exponent - 52, 0, 63)));
  long4 result = op_select(is_negative(a), op_neg(magnitude), magnitude);
  return op_select(op_lt(exponent, ivec4(63)), result, long_of(0u, 1 << 31));
}
ivec4 f64_to_int(long4 a) { return to_int(f64_to_long(a)); }
vec4 f64_to_float(long4 a) {
  ivec4 exponent = f64_exponent(a);
  long4 significand = f64_significand(a);
  uvec4 dropped = uvec4(29 + clamp(-126 - exponent, 0, 26));
  // Just under half of the last place, and one more if that is odd, rounds ties to even.
  long4 half_place = shift_left(long_of(1u, 0), dropped - 1u);
  long4 bias = op_add(half_place, to_long(ivec4(shift_right(significand, dropped).low & 1u) - 1));
  uvec4 bits = shift_right(op_add(significand, bias), dropped).low + uvec4(clamp(exponent + 126, 0, 254) << 23);
  bits = mix(uvec4(0x7fc00000), min(bits, 0x7f800000u), bvec4(f64_is_number(a)));
  return uintBitsToFloat(bits | uvec4(a.high) & 0x80000000u);
}
