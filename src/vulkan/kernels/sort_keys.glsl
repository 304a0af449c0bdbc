// Unsigned keys that are ordered as the elements are. NaN is the largest, and the two zeros are equal.

uint key_of(ivec4 x) { return uint(x.x) ^ 0x80000000u; }
uint key_of(vec4 x) {
  uint bits = floatBitsToUint(x.x), magnitude = bits & 0x7fffffffu;
  if (magnitude > 0x7f800000u) return 0xffffffffu;
  return bits == magnitude ? 0x80000000u + magnitude : 0x80000000u - magnitude;
}
uvec2 key_of(long4 x) { return words_of(x, 0) ^ uvec2(0, 0x80000000u); }

bool below(uint a, uint b) { return a < b; }
bool below(uvec2 a, uvec2 b) { return a.y < b.y || (a.y == b.y && a.x < b.x); }

KEY key_at(int line, int position) {
  KEY key = key_of(ORDERED(element(line, position)));
  return DESCENDING ? ~key : key;
}

// Positions settle ties, which makes the sort stable.
bool precedes(KEY a, int a_position, KEY b, int b_position) { return a == b ? a_position < b_position : below(a, b); }

void store_position(int line, int place, int position) { store(line, place, to_long(ivec4(position))); }
