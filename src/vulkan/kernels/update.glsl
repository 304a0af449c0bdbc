// Changes one element of a scatter's target, while other invocations may change the same element or its word.
// TARGET(i) is word i.

#if ELEMENT_BITS == 64
// Each addition to the low word knows its own carry, so the sum is exact once the kernel ends.
void update(INDEX position, uvec2 addend) {
  uint before = atomicAdd(TARGET(2 * position), addend.x);
  atomicAdd(TARGET(2 * position + 1), addend.y + uint(before + addend.x < before));
}
#else
void update(INDEX position, uint bits) {
  const int PER_WORD = 32 / ELEMENT_BITS;
  INDEX word = position / PER_WORD;
  int shift = int(position % PER_WORD) * ELEMENT_BITS;
  uint mask = 0xffffffffu >> (32 - ELEMENT_BITS) << shift;
  for (uint seen = atomicOr(TARGET(word), 0u), expected = ~seen; seen != expected;) {
    expected = seen;
    seen = atomicCompSwap(TARGET(word), expected, expected & ~mask | combine(expected >> shift, bits) << shift & mask);
  }
}
#endif
