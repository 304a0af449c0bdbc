// 64-bit coordinates, for a kernel that reaches its buffers by address.

// Most coordinates still fit 32 bits, and GPUs emulate a wider division.
int64_t natural_div(int64_t a, int64_t b) {
  if (uint64_t(a | b) >> 32 == 0) return int64_t(uint(a) / uint(b));
  return int64_t(uint64_t(a) / uint64_t(b));
}
int64_t natural_mod(int64_t a, int64_t b) { return a - b * natural_div(a, b); }
int64_t floor_div(int64_t a, int64_t b) { return a >= 0 ? natural_div(a, b) : ~natural_div(~a, b); }
int64_t floor_mod(int64_t a, int64_t b) { return a - b * floor_div(a, b); }

#ifdef USES_INT64
long4 to_long(i64vec4 a) { return long4(uvec4(a), ivec4(a >> 32)); }
int64_t coordinate_of(long4 a, int lane) { return int64_t(a.high[lane]) << 32 | int64_t(a.low[lane]); }
#endif
