// A team is TEAM invocations, TEAM_STRIDE apart, that reduce together. The whole workgroup must take part at once.

#define MEMBER (THREAD / TEAM_STRIDE % TEAM)
#define TEAMS (WORKGROUP / TEAM)
#define TEAM_NUMBER (TEAM_STRIDE == 1 ? THREAD / TEAM : THREAD % TEAM_STRIDE)

#if TEAM > 1 && TEAM * TEAM_STRIDE > SUBGROUP
shared uvec4 exchanged[WORKGROUP];
#endif

// The value of the invocation whose number differs in the bit `distance`.
uvec4 exchange(uvec4 bits, int distance) {
#if SUBGROUP > 0
  if (distance < SUBGROUP) return subgroupShuffleXor(bits, uint(distance));
#endif
#if TEAM > 1 && TEAM * TEAM_STRIDE > SUBGROUP
  barrier();
  exchanged[THREAD] = bits;
  barrier();
  bits = exchanged[THREAD ^ distance];
#endif
  return bits;
}
vec4 exchange(vec4 x, int distance) { return uintBitsToFloat(exchange(floatBitsToUint(x), distance)); }
ivec4 exchange(ivec4 x, int distance) { return ivec4(exchange(uvec4(x), distance)); }

vec4 swap_lanes(vec4 x, int distance) { return distance == 1 ? x.yxwz : x.zwxy; }
ivec4 swap_lanes(ivec4 x, int distance) { return distance == 1 ? x.yxwz : x.zwxy; }

#ifdef USES_INT64
long4 exchange(long4 x, int distance) { return long4(exchange(x.low, distance), exchange(x.high, distance)); }
long4 swap_lanes(long4 x, int distance) {
  return long4(uvec4(swap_lanes(ivec4(x.low), distance)), swap_lanes(x.high, distance));
}
#endif

#define COMBINE_LANES(total, combine) \
  [[unroll]] for (int distance = 1; distance < 4; distance *= 2) total = combine(total, swap_lanes(total, distance));
#define COMBINE_TEAM(total, combine)                                                       \
  [[unroll]] for (int distance = TEAM_STRIDE; distance < TEAM * TEAM_STRIDE; distance *= 2) \
    total = combine(total, exchange(total, distance));

// Leaves the reduction of `row` in `total`, for every member. `element` gives the identity past the end of the row.
#define REDUCE(total, combine, identity, element)                                                         \
  total = identity;                                                                                       \
  UNROLL_STEPS for (int turn = 0; turn < TURNS; turn++) total = combine(total, element(row, INDEX(turn) * TEAM + MEMBER)); \
  if (ROW_HAS_LANES) {                                                                                    \
    COMBINE_LANES(total, combine)                                                                         \
  }                                                                                                       \
  COMBINE_TEAM(total, combine)
