// A block of quantized_vector.glsl in integer dot products. A chunk's inputs become 16-bit multiples of one step, which
// is finer than a half near their largest. Their high and low bytes are multiplied apart.

#define LARGEST_INPUT 32512.0 // whose high byte is 127

shared ivec2 inputs[BLOCK_CHUNKS][PER_WORD + 2]; // the last two keep the chunks aligned, and off each other's banks
shared float steps[BLOCK_CHUNKS];

void share_input(int at, vec4 a) {
  // By their bits, infinity and NaN are the largest, and so reach the result through the step.
  uvec4 sizes = floatBitsToUint(a) & 0x7fffffffu;
  uint size = max(max(sizes.x, sizes.y), max(sizes.z, max(sizes.w, floatBitsToUint(1e-30))));
  [[unroll]] for (int distance = 1; distance < PER_WORD; distance *= 2) size = max(size, subgroupShuffleXor(size, distance));
  float largest = uintBitsToFloat(size);
  // Adding 1.5 * 2^23 leaves the rounded integer in the mantissa.
  ivec4 low = floatBitsToInt(fma(a, vec4(LARGEST_INPUT / largest), vec4(12582912))), high = low + 128 >> 8;
  if (at >= BLOCK_VECTORS) return;
  inputs[at / PER_WORD][at % PER_WORD] = ivec2(bytes_of(high), bytes_of(low));
  if (at % PER_WORD == 0) steps[at / PER_WORD] = largest * (1 / LARGEST_INPUT / SIGNED_BYTES_FACTOR);
}

vec4 multiply_chunks(int load) {
  ivec4 high = ivec4(0), low = ivec4(0);
  UNROLL_FOR_SPEED for (int vector = 0; vector < PER_WORD; vector++) {
    ivec2 a = inputs[load * TEAM + MEMBER][vector];
    [[unroll]] for (int i = 0; i < OWN_COLUMNS; i++) {
      int b = signed_bytes(codes[i][load], vector);
      high[i] += dotPacked4x8EXT(a.x, b);
      low[i] += dotPacked4x8EXT(a.y, b);
    }
  }
  vec4 sums = vec4(0);
  [[unroll]] for (int i = 0; i < OWN_COLUMNS; i++) sums[i] = float(256 * high[i] + low[i]) * scales[i][load][0];
  return sums * steps[load * TEAM + MEMBER];
}
