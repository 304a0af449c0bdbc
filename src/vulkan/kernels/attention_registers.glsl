// The two products of attention.glsl in fp32 arithmetic. Keys and values come through the cache.

shared vec4 weights[TEAMS][BLOCK_KEYS / 4 + 1];

void prepare(int batch, int first_query) {}

void find_scores(int batch, int first_query, int first_key) {
  [[unroll]] for (int i = 0; i < OWN_SCORES; i++) scores[i] = vec4(0);
  for (int d = 0; d < DEPTH_VECTORS; d++) {
    vec4 q = load_q(batch, first_query + TEAM_NUMBER, d);
    [[unroll]] for (int i = 0; i < OWN_SCORES; i++) {
      int key = first_key + 4 * (i * TEAM + MEMBER);
      [[unroll]] for (int lane = 0; lane < 4; lane++) scores[i][lane] += dot(q, load_k(batch, key + lane, d));
    }
  }
}

void add_values(int batch, int first_key, int first_vector) {
  barrier();
  [[unroll]] for (int i = 0; i < OWN_SCORES; i++) weights[TEAM_NUMBER][i * TEAM + MEMBER] = scores[i];
  barrier();
  for (int four_keys = 0; four_keys < BLOCK_KEYS / 4; four_keys++) {
    vec4 weight = weights[TEAM_NUMBER][four_keys];
    UNROLL_FOR_SPEED for (int lane = 0; lane < 4; lane++) {
      [[unroll]] for (int i = 0; i < OWN_RESULTS; i++) {
        results[i] += weight[lane] * load_v(batch, first_key + 4 * four_keys + lane, first_vector + i * TEAM + MEMBER);
      }
    }
  }
}
