// The two products of attention.glsl on cooperative matrices. A matrix's layout is opaque, so its sums reach their
// owners through shared memory. Keys and values take turns in one buffer, and are fetched a step ahead.

#define SUBGROUPS (WORKGROUP / SUBGROUP)
#define KEY_DEPTH (DEPTH_VECTORS / 2)
#define VALUE_DEPTH (RESULT_VECTORS / 2)
#define KEY_PITCH (KEY_DEPTH + 1)
#define VALUE_PITCH (VALUE_DEPTH + 1)
#define SUMS_PITCH (max(BLOCK_KEYS / 4, RESULT_VECTORS) + 1)
#define WEIGHTS_PITCH (BLOCK_KEYS / 4 + 2)
#define QUERY_MATRICES (TEAMS / MATRIX_M)

shared uvec4 queries[TEAMS * KEY_PITCH];
shared uvec4 block[BLOCK_KEYS * max(KEY_PITCH, VALUE_PITCH)];
shared vec4 sums[TEAMS * SUMS_PITCH];
shared uvec2 weights[TEAMS * WEIGHTS_PITCH];

uvec4 next_keys[BLOCK_KEYS * KEY_DEPTH / WORKGROUP], next_values[BLOCK_KEYS * VALUE_DEPTH / WORKGROUP];

void fetch_keys(int batch, int first_key) {
  [[unroll]] for (int i = 0; i < next_keys.length(); i++) {
    int at = i * WORKGROUP + THREAD;
    next_keys[i] = load_k_halves(batch, first_key + at / KEY_DEPTH, at % KEY_DEPTH);
  }
}

void prepare(int batch, int first_query) {
  if (KEYS > 0) fetch_keys(batch, 0);
  for (int at = THREAD; at < TEAMS * KEY_DEPTH; at += WORKGROUP) {
    queries[at / KEY_DEPTH * KEY_PITCH + at % KEY_DEPTH] = load_q_halves(batch, first_query + at / KEY_DEPTH, at % KEY_DEPTH);
  }
}

void find_scores(int batch, int first_query, int first_key) {
  [[unroll]] for (int i = 0; i < next_values.length(); i++) {
    int at = i * WORKGROUP + THREAD;
    next_values[i] = load_v_halves(batch, first_key + at / VALUE_DEPTH, at % VALUE_DEPTH);
  }
  [[unroll]] for (int i = 0; i < next_keys.length(); i++) {
    int at = i * WORKGROUP + THREAD;
    block[at / KEY_DEPTH * KEY_PITCH + at % KEY_DEPTH] = next_keys[i];
  }
  barrier();
  if (first_key + BLOCK_KEYS < group_keys) fetch_keys(batch, first_key + BLOCK_KEYS);
  for (int task = int(gl_SubgroupID); task < QUERY_MATRICES * (BLOCK_KEYS / MATRIX_N); task += SUBGROUPS) {
    int row = task % QUERY_MATRICES * MATRIX_M, key = task / QUERY_MATRICES * MATRIX_N;
    Sums sum = Sums(0);
    [[unroll]] for (int d = 0; d < KEY_DEPTH; d += MATRIX_K / 8) {
      Left q;
      Right k;
      coopMatLoad(q, queries, row * KEY_PITCH + d, KEY_PITCH, BY_ROWS);
      coopMatLoad(k, block, key * KEY_PITCH + d, KEY_PITCH, BY_COLUMNS);
      sum = coopMatMulAdd(q, k, sum);
    }
    coopMatStore(sum, sums, row * SUMS_PITCH + key / 4, SUMS_PITCH, BY_ROWS);
  }
  barrier();
  [[unroll]] for (int i = 0; i < OWN_SCORES; i++) scores[i] = sums[TEAM_NUMBER * SUMS_PITCH + i * TEAM + MEMBER];
}

void add_values(int batch, int first_key, int first_vector, float factor) {
  [[unroll]] for (int i = 0; i < OWN_SCORES; i++) {
    weights[TEAM_NUMBER * WEIGHTS_PITCH + i * TEAM + MEMBER] = pack_halves(scores[i]);
  }
  [[unroll]] for (int i = 0; i < next_values.length(); i++) {
    int at = i * WORKGROUP + THREAD;
    block[at / VALUE_DEPTH * VALUE_PITCH + at % VALUE_DEPTH] = next_values[i];
  }
  barrier();
  for (int task = int(gl_SubgroupID); task < QUERY_MATRICES * (4 * RESULT_VECTORS / MATRIX_N); task += SUBGROUPS) {
    int row = task % QUERY_MATRICES * MATRIX_M, column = task / QUERY_MATRICES * MATRIX_N;
    Sums sum = Sums(0);
    [[unroll]] for (int key = 0; key < BLOCK_KEYS; key += MATRIX_K) {
      Left p;
      Right v;
      coopMatLoad(p, weights, row * WEIGHTS_PITCH + key / 4, WEIGHTS_PITCH, BY_ROWS);
      coopMatLoad(v, block, key * VALUE_PITCH + column / 8, VALUE_PITCH, BY_ROWS);
      sum = coopMatMulAdd(p, v, sum);
    }
    coopMatStore(sum, sums, row * SUMS_PITCH + column / 4, SUMS_PITCH, BY_ROWS);
  }
  barrier();
  [[unroll]] for (int i = 0; i < OWN_RESULTS; i++) {
    results[i] = results[i] * factor + sums[TEAM_NUMBER * SUMS_PITCH + min(i * TEAM + MEMBER, RESULT_VECTORS - 1)];
  }
}

void add_block(int batch, int first_query, int first_key, int first_vector) {
  find_scores(batch, first_query, first_key);
  add_values(batch, first_key, first_vector, weigh(batch, first_query + TEAM_NUMBER, first_key));
}

void finish() {}
