// Weights as codes of BITS bits, with a scale for each QUANTIZED_GROUP of a row. Reads past the last row or column
// repeat it, and meet zeros of the other operand or give results that are dropped.

#define PER_WORD (32 / BITS)

int weight_row(int batch, int n) { return batch * WEIGHT_ROWS + min(n, WEIGHT_ROWS - 1); }

// A scale's word and its place in that. Unpacking waits for the load, so it comes as late as it can.
uvec2 fetch_scale(int row, int k) {
  int at = row * ROW_SCALES + min(natural_div(k, QUANTIZED_GROUP), ROW_SCALES - 1);
  return HALF_SCALES ? uvec2(SCALE_WORD(at >> 1), 16 * (at & 1)) : uvec2(SCALE_WORD(at), 0);
}
float fetched_scale(uvec2 fetched) { return HALF_SCALES ? unpackHalf2x16(fetched.x >> fetched.y).x : uintBitsToFloat(fetched.x); }
float load_scale(int row, int k) { return fetched_scale(fetch_scale(row, k)); }

uint load_codes(int row, int word) { return CODE_WORD(row * ROW_WORDS + min(word, ROW_WORDS - 1)); }

// Four neighbours, from the bytes or their low nibbles, each plus LIFT. They are put into mantissas, since GPUs convert
// integers slowly.
#define LIFT (BITS == 4 ? 24 : 384)
vec4 lifted(uint word) {
  if (BITS == 4) return uintBitsToFloat(uvec4(word << 19, word << 11, word << 3, word >> 5) & 0x00780000u | 0x41800000u);
  return uintBitsToFloat(uvec4(word << 15, word << 7, word >> 1, word >> 9) & 0x007f8000u ^ 0x43c00000u);
}

vec4 widen(uint word) { return lifted(word) - LIFT; }
// A half's products with these integers are exact, so nothing cancels.
vec4 widen(uint word, float scale) { return HALF_SCALES ? fma(lifted(word), vec4(scale), vec4(-LIFT * scale)) : widen(word) * scale; }

// Four codes of 16 bytes, for an integer dot product. Nibbles become 16 times their values.
#define SIGNED_BYTES_FACTOR (BITS == 4 ? 16 : 1)
int signed_bytes(uvec4 chunk, int vector) {
  if (BITS == 8) return int(chunk[vector % 4]);
  return int((vector % 2 == 0 ? chunk[vector / 2] << 4 : chunk[vector / 2]) & 0xf0f0f0f0u ^ 0x80808080u);
}

int bytes_of(ivec4 x) { return x.x & 255 | (x.y & 255) << 8 | (x.z & 255) << 16 | x.w << 24; }

vec4 load_b(int batch, int n, int k) {
  int row = weight_row(batch, n);
  return widen(BITS == 4 ? load_codes(row, k >> 1) >> 4 * (k & 1) : load_codes(row, k), load_scale(row, 4 * k));
}

// Eight weights are fetched as they are, and widened only when they are needed, so that the loads stay in flight.
uvec4 load_b_halves(int batch, int n, int k) {
  int row = weight_row(batch, n);
  uvec2 words = BITS == 4 ? uvec2(load_codes(row, k), 0) : uvec2(load_codes(row, 2 * k), load_codes(row, 2 * k + 1));
  return uvec4(words, fetch_scale(row, 8 * k));
}

uvec4 fetched_halves(uvec4 fetched) {
  float scale = fetched_scale(fetched.zw);
  return uvec4(pack_halves(widen(fetched.x, scale)), pack_halves(widen(BITS == 4 ? fetched.x >> 4 : fetched.y, scale)));
}
