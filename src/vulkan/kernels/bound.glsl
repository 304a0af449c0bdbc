// Checks indices. The first one out of range is recorded for the host, and all such become 0.

long4 bound(long4 index, INDEX extent, bool wraps, ivec4 wanted, int site) {
  long4 limit = to_long(INDEX4(extent));
  long4 position = op_select(ivec4(wraps) & is_negative(index), op_add(index, limit), index);
  ivec4 inside = below_unsigned(position, limit);
  for (int lane = 0; lane < 4; lane++) {
    if (wanted[lane] > inside[lane] && atomicCompSwap(fault.site, 0, site) == 0) fault.index = words_of(index, lane);
  }
  return op_select(inside, position, long_of(0u, 0));
}
