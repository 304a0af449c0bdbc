// Exact int64 from 32-bit words, so that no device needs the optional type.

struct long4 {
  uvec4 low;
  ivec4 high;
};

long4 long_of(uint low, int high) { return long4(uvec4(low), ivec4(high)); }
long4 decode_int64(uvec4 first, uvec4 second) { return long4(uvec4(first.xz, second.xz), ivec4(first.yw, second.yw)); }
uvec2 words_of(long4 a, int lane) { return uvec2(a.low[lane], a.high[lane]); }

long4 to_long(ivec4 a) { return long4(uvec4(a), a >> 31); }
ivec4 to_int(long4 a) { return ivec4(a.low); }
ivec4 to_bool(long4 a) { return ivec4(bvec4(a.low | uvec4(a.high))); }
ivec4 is_negative(long4 a) { return a.high >> 31 & 1; }

long4 op_select(ivec4 condition, long4 a, long4 b) {
  return long4(mix(b.low, a.low, bvec4(condition)), mix(b.high, a.high, bvec4(condition)));
}
long4 op_not(long4 a) { return long4(~a.low, ~a.high); }
long4 op_and(long4 a, long4 b) { return long4(a.low & b.low, a.high & b.high); }
long4 op_or(long4 a, long4 b) { return long4(a.low | b.low, a.high | b.high); }
long4 op_xor(long4 a, long4 b) { return long4(a.low ^ b.low, a.high ^ b.high); }
long4 op_add(long4 a, long4 b) { return long4(a.low + b.low, a.high + b.high + ivec4(lessThan(a.low + b.low, a.low))); }
long4 op_sub(long4 a, long4 b) { return long4(a.low - b.low, a.high - b.high - ivec4(lessThan(a.low, b.low))); }
long4 op_neg(long4 a) { return op_sub(long_of(0u, 0), a); }
long4 op_abs(long4 a) { return op_select(is_negative(a), op_neg(a), a); }
long4 op_mul(long4 a, long4 b) {
  uvec4 carry, low;
  umulExtended(a.low, b.low, carry, low);
  return long4(low, ivec4(carry) + ivec4(a.low) * b.high + a.high * ivec4(b.low));
}

ivec4 op_eq(long4 a, long4 b) { return ivec4(both(equal(a.low, b.low), equal(a.high, b.high))); }
ivec4 op_ne(long4 a, long4 b) { return 1 - op_eq(a, b); }
ivec4 op_lt(long4 a, long4 b) { return ivec4(mix(lessThan(a.high, b.high), lessThan(a.low, b.low), equal(a.high, b.high))); }
ivec4 op_le(long4 a, long4 b) { return 1 - op_lt(b, a); }
ivec4 below_unsigned(long4 a, long4 b) {
  return ivec4(mix(lessThan(uvec4(a.high), uvec4(b.high)), lessThan(a.low, b.low), equal(a.high, b.high)));
}
long4 op_min(long4 a, long4 b) { return op_select(op_lt(a, b), a, b); }
long4 op_max(long4 a, long4 b) { return op_select(op_lt(a, b), b, a); }

// Counts are in [0, 64). Two shifts stand for one by 32, which is undefined.
long4 shift_left(long4 a, uvec4 count) {
  uvec4 n = count & 31u;
  long4 near = long4(a.low << n, a.high << n | ivec4(a.low >> 1 >> (31u - n)));
  return op_select(ivec4(count & 32u), long4(uvec4(0), ivec4(near.low)), near);
}
long4 shift_right(long4 a, uvec4 count) {
  uvec4 n = count & 31u;
  long4 near = long4(a.low >> n | uvec4(a.high) << 1 << (31u - n), a.high >> n);
  return op_select(ivec4(count & 32u), to_long(near.high), near);
}
long4 op_shl(long4 a, long4 b) {
  return op_select(below_unsigned(b, long_of(64u, 0)), shift_left(a, b.low), long_of(0u, 0));
}
long4 op_shr(long4 a, long4 b) { return shift_right(a, mix(uvec4(63), b.low, bvec4(below_unsigned(b, long_of(64u, 0))))); }

// Of the magnitudes. A divisor of 0 gives zeros.
void divide_magnitudes(long4 a, long4 b, out long4 quotient, out long4 rest) {
  a = op_select(to_bool(b), op_abs(a), long_of(0u, 0));
  b = op_select(to_bool(b), op_abs(b), long_of(1u, 0));
  if ((a.high | b.high) == ivec4(0)) {
    quotient = long4(a.low / b.low, ivec4(0));
    rest = long4(a.low % b.low, ivec4(0));
    return;
  }
  quotient = a;
  rest = long_of(0u, 0);
  for (int bit = 0; bit < 64; bit++) {
    rest = op_or(op_add(rest, rest), to_long(is_negative(quotient)));
    ivec4 fits = 1 - below_unsigned(rest, b);
    rest = op_select(fits, op_sub(rest, b), rest);
    quotient = op_or(op_add(quotient, quotient), to_long(fits));
  }
}
long4 op_div(long4 a, long4 b) {
  long4 quotient, rest;
  divide_magnitudes(a, b, quotient, rest);
  return op_select(is_negative(a) ^ is_negative(b), op_neg(quotient), quotient);
}
long4 op_rem(long4 a, long4 b) {
  long4 quotient, rest;
  divide_magnitudes(a, b, quotient, rest);
  return op_select(is_negative(a), op_neg(rest), rest);
}
long4 op_pow(long4 a, long4 b) {
  long4 power = long_of(1u, 0), square = a;
  for (long4 bits = long4(b.low, b.high & 0x7fffffff); to_bool(bits) != ivec4(0); bits = shift_right(bits, uvec4(1))) {
    power = op_select(ivec4(bits.low & 1u), op_mul(power, square), power);
    square = op_mul(square, square);
  }
  return op_select(is_negative(b) & op_ne(op_abs(a), long_of(1u, 0)), long_of(0u, 0), power);
}

// The top 32 bits, with a last bit that stands for all the rest, round as the whole would.
vec4 to_float(long4 a) {
  long4 magnitude = op_abs(a);
  uvec4 dropped = uvec4(findMSB(uvec4(magnitude.high)) + 1);
  uvec4 top = shift_right(magnitude, dropped).low | uvec4(bvec4(shift_left(long4(magnitude.low, ivec4(0)), 32u - dropped).low));
  vec4 result = vec4(top) * uintBitsToFloat((127u + dropped) << 23);
  return mix(result, -result, bvec4(is_negative(a)));
}
long4 to_long(vec4 a) {
  vec4 high = floor(abs(a) / 4294967296.0);
  long4 magnitude = long4(uvec4(abs(a) - high * 4294967296.0), ivec4(high));
  long4 result = op_select(ivec4(sign_bit(a)), op_neg(magnitude), magnitude);
  return op_select(ivec4(lessThan(abs(a), vec4(9223372036854775808.0))), result, long_of(0u, 1 << 31));
}
