// Four elements at a time: floats are vec4, and bool and the integers of up to 32 bits are ivec4.
// GLSL leaves much undefined that C defines, so each op_ function spells out its edges.

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)
const ivec4 LANES = ivec4(0, 1, 2, 3);

int floor_div(int a, int b) { return a >= 0 ? int(uint(a) / uint(b)) : ~int(uint(~a) / uint(b)); }
int floor_mod(int a, int b) { return a - b * floor_div(a, b); }
int natural_div(int a, int b) { return int(uint(a) / uint(b)); }
int natural_mod(int a, int b) { return int(uint(a) % uint(b)); }

// In a kernel with cooperative matrices, NVIDIA's driver 580 can drop one of two comparisons that it joins. A factor of
// one that it can't know keeps them apart.
#ifdef MATRIX_M
ivec4 truth(bvec4 x) { return ivec4(x) * int(gl_NumWorkGroups.z); }
#else
ivec4 truth(bvec4 x) { return ivec4(x); }
#endif
bvec4 both(bvec4 a, bvec4 b) { return bvec4(truth(a) & truth(b)); }
bvec4 sign_bit(vec4 x) { return lessThan(floatBitsToInt(x), ivec4(0)); }
vec4 with_sign(vec4 magnitude, vec4 x) {
  return uintBitsToFloat(floatBitsToUint(magnitude) | (floatBitsToUint(x) & 0x80000000u));
}

// ---- Conversions ----

// With vectors wider than its processor's, lavapipe's roundEven takes ties away from zero. A sum with 2^23 has no room
// for a fraction, but it is no substitute on a GPU, whose sums Vulkan allows to truncate.
#ifdef EMULATED
vec4 round_even(vec4 x) {
  const float WHOLE = 8388608.0;
  precise vec4 size = abs(x), rounded = size + WHOLE - WHOLE;
  return with_sign(mix(size, rounded, lessThan(size, vec4(WHOLE))), x);
}
#else
vec4 round_even(vec4 x) { return roundEven(x); }
#endif

// Drivers may truncate when they pack halves, so the rounding is done first, by exact powers of two.
vec4 round_float16(vec4 x) {
  uvec4 exponent = clamp(floatBitsToUint(x) & 0x7f800000u, 0x38800000u, 0x47800000u);
  vec4 rounded = round_even(x * uintBitsToFloat(0x84000000u - exponent)) * uintBitsToFloat(exponent - 0x05000000u);
  return mix(rounded, with_sign(vec4(INFINITY), x), greaterThan(abs(rounded), vec4(65504)));
}
vec4 round_bfloat16(vec4 x) {
  uvec4 bits = floatBitsToUint(x);
  return mix(uintBitsToFloat((bits + 0x7fffu + (bits >> 16 & 1u)) & 0xffff0000u), vec4(NAN), isnan(x));
}
ivec4 round_uint8(ivec4 x) { return x & 255; }
ivec4 round_int8(ivec4 x) { return x << 24 >> 24; }
ivec4 round_int16(ivec4 x) { return x << 16 >> 16; }

vec4 to_float(vec4 x) { return x; }
vec4 to_float(ivec4 x) { return vec4(x); }
// As if through int64: the low 32 bits, which are 0 for whatever int64 can't hold.
ivec4 to_int(vec4 x) {
  vec4 magnitude = mix(vec4(0), abs(x), lessThan(abs(x), vec4(9223372036854775808.0)));
  ivec4 low = ivec4(uvec4(magnitude - floor(magnitude * (1 / 4294967296.0)) * 4294967296.0));
  return mix(low, -low, sign_bit(x));
}
ivec4 to_int(ivec4 x) { return x; }
ivec4 to_bool(vec4 x) { return truth(notEqual(floatBitsToUint(x) << 1, uvec4(0))); }
ivec4 to_bool(ivec4 x) { return truth(bvec4(x)); }

// ---- Memory. An element is in the low bits of its lane; what lies above is ignored. ----

uvec4 spread(uint word) { return uvec4(word) >> uvec4(0, 8, 16, 24); }
uvec4 spread(uvec2 words) { return words.xxyy >> uvec4(0, 16, 0, 16); }
uint join8(uvec4 bits) { return (bits.x & 255u) | (bits.y & 255u) << 8 | (bits.z & 255u) << 16 | bits.w << 24; }
uvec2 join16(uvec4 bits) { return (bits.xz & 0xffffu) | bits.yw << 16; }
vec4 unpack_halves(uvec2 words) { return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y)); }
uvec2 pack_halves(vec4 x) { return uvec2(packHalf2x16(x.xy), packHalf2x16(x.zw)); }

vec4 decode_float32(uvec4 bits) { return uintBitsToFloat(bits); }
vec4 decode_float16(uvec4 bits) { return unpack_halves(join16(bits)); }
vec4 decode_bfloat16(uvec4 bits) { return uintBitsToFloat(bits << 16); }
ivec4 decode_int32(uvec4 bits) { return ivec4(bits); }
ivec4 decode_int16(uvec4 bits) { return round_int16(ivec4(bits)); }
ivec4 decode_int8(uvec4 bits) { return round_int8(ivec4(bits)); }
ivec4 decode_uint8(uvec4 bits) { return round_uint8(ivec4(bits)); }
ivec4 decode_bool(uvec4 bits) { return to_bool(decode_uint8(bits)); }

// ---- Integers ----

ivec4 op_neg(ivec4 a) { return -a; }
ivec4 op_abs(ivec4 a) { return abs(a); }
ivec4 op_not(ivec4 a) { return ~a; }
ivec4 op_add(ivec4 a, ivec4 b) { return a + b; }
ivec4 op_sub(ivec4 a, ivec4 b) { return a - b; }
ivec4 op_mul(ivec4 a, ivec4 b) { return a * b; }
ivec4 op_div(ivec4 a, ivec4 b) { return ivec4(uvec4(abs(a)) / max(uvec4(abs(b)), 1u)) * sign(a) * sign(b); }
ivec4 op_rem(ivec4 a, ivec4 b) { return ivec4(uvec4(abs(a)) % max(uvec4(abs(b)), 1u)) * sign(a); }
ivec4 op_min(ivec4 a, ivec4 b) { return min(a, b); }
ivec4 op_max(ivec4 a, ivec4 b) { return max(a, b); }
ivec4 op_and(ivec4 a, ivec4 b) { return a & b; }
ivec4 op_or(ivec4 a, ivec4 b) { return a | b; }
ivec4 op_xor(ivec4 a, ivec4 b) { return a ^ b; }
ivec4 op_shl(ivec4 a, ivec4 b) { return mix(ivec4(0), a << (b & 31), lessThan(uvec4(b), uvec4(32))); }
ivec4 op_shr(ivec4 a, ivec4 b) { return a >> min(uvec4(b), 31u); }
ivec4 op_eq(ivec4 a, ivec4 b) { return truth(equal(a, b)); }
ivec4 op_ne(ivec4 a, ivec4 b) { return truth(notEqual(a, b)); }
ivec4 op_lt(ivec4 a, ivec4 b) { return truth(lessThan(a, b)); }
ivec4 op_le(ivec4 a, ivec4 b) { return truth(lessThanEqual(a, b)); }
ivec4 op_select(ivec4 condition, ivec4 a, ivec4 b) { return mix(b, a, bvec4(condition)); }
ivec4 op_pow(ivec4 a, ivec4 b) {
  ivec4 power = ivec4(1), square = a;
  for (uvec4 bits = uvec4(b); bits != uvec4(0); bits >>= 1, square *= square) {
    power = mix(power, power * square, bvec4(bits & 1u));
  }
  return mix(power, ivec4(0), both(lessThan(b, ivec4(0)), notEqual(abs(a), ivec4(1))));
}

// ---- Floats ----

vec4 op_neg(vec4 a) { return -a; }
vec4 op_abs(vec4 a) { return abs(a); }
vec4 op_floor(vec4 a) { return floor(a); }
vec4 op_ceil(vec4 a) { return ceil(a); }
vec4 op_trunc(vec4 a) { return trunc(a); }
vec4 op_round(vec4 a) { return round_even(a); }
vec4 op_add(vec4 a, vec4 b) { return a + b; }
vec4 op_sub(vec4 a, vec4 b) { return a - b; }
vec4 op_mul(vec4 a, vec4 b) { return a * b; }
vec4 if_finite(vec4 x, vec4 result) {
  return mix(result, vec4(NAN), equal(floatBitsToUint(x) & 0x7f800000u, uvec4(0x7f800000u)));
}
// A GPU multiplies by an inexact reciprocal. One correction makes 6 / 3 exactly 2, which floor and trunc depend on.
// The reciprocal of a divisor past 2^126 would be flushed to 0, so both operands shrink first.
vec4 op_div(vec4 a, vec4 b) {
  vec4 scale = mix(vec4(1), vec4(0.25), greaterThan(abs(b), vec4(8e37)));
  a *= scale;
  b *= scale;
  precise vec4 quotient = a / b;
  precise vec4 corrected = quotient + fma(-quotient, b, a) / b;
  return mix(quotient, corrected, both(lessThan(abs(corrected), vec4(INFINITY)), notEqual(quotient, vec4(0))));
}
vec4 op_min(vec4 a, vec4 b) { return mix(mix(min(a, b), b, isnan(b)), a, isnan(a)); }
vec4 op_max(vec4 a, vec4 b) { return mix(mix(max(a, b), b, isnan(b)), a, isnan(a)); }
ivec4 op_eq(vec4 a, vec4 b) { return truth(equal(a, b)); }
ivec4 op_ne(vec4 a, vec4 b) { return 1 - op_eq(a, b); }
ivec4 op_lt(vec4 a, vec4 b) { return truth(lessThan(a, b)); }
ivec4 op_le(vec4 a, vec4 b) { return truth(lessThanEqual(a, b)); }
vec4 op_select(ivec4 condition, vec4 a, vec4 b) { return mix(b, a, bvec4(condition)); }
