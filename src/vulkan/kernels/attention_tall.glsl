// The two products of attention.glsl on cooperative matrices, for many queries. Each subgroup has one matrix of them,
// and keeps those and their results in registers. All share the keys and values, which are fetched a block ahead.
// Every loop over matrices must unroll, so none holds a barrier. NVIDIA's driver would else keep them in memory.
// A matrix's layout is opaque, so scores reach their owners through shared memory. Most blocks are spared that: any
// number near a row's maximum serves as well as the maximum, so they are weighed in their matrices by the last one.

#define KEY_DEPTH (DEPTH_VECTORS / 2)
#define VALUE_DEPTH (RESULT_VECTORS / 2)
#define KEY_PITCH (KEY_DEPTH + 1)
#define VALUE_PITCH (VALUE_DEPTH + 1)
#define START_VALUES (BLOCK_KEYS * KEY_PITCH)
#define START_SCORES (START_VALUES + BLOCK_KEYS * VALUE_PITCH)
#define RESULTS_PITCH (RESULT_VECTORS + 2)
#define SCORES_PITCH (BLOCK_KEYS / 4 + 2)
#define OWN_ROW (int(gl_SubgroupID) * MATRIX_M)
#define OWN_SCORES_START (START_SCORES + OWN_ROW * SCORES_PITCH)
#define LOG2_E 1.44269504
#define MOST_WEIGHT_BITS 8 // far inside the range of a half
#define LARGEST_PEAK 512 // beyond it, the two ways of weighing round a score too differently

// lavapipe takes a subgroup's barrier for the workgroup's, so subgroups on different paths would fall out of step.
#ifdef EMULATED
#define SHARE_IN_SUBGROUP subgroupMemoryBarrierShared()
#else
#define SHARE_IN_SUBGROUP \
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease)
#endif

// A block of keys, one of values, and the scores, which become weights. Before those it holds the queries, and after
// them the results.
shared uvec4 blocks[max(START_SCORES + TEAMS * SCORES_PITCH, TEAMS * max(KEY_PITCH, RESULTS_PITCH))];
shared float factors[TEAMS], peaks[TEAMS];

uvec4 next_keys[(BLOCK_KEYS * KEY_DEPTH + WORKGROUP - 1) / WORKGROUP];
uvec4 next_values[(BLOCK_KEYS * VALUE_DEPTH + WORKGROUP - 1) / WORKGROUP];
Left queries[8 * KEY_DEPTH / MATRIX_K];
Sums sums[BLOCK_KEYS / MATRIX_N], gathered[8 * VALUE_DEPTH / MATRIX_N];
Sums peak_bits, totals; // each row's peak times LOG2_E, and what `total` lacks

#define FETCH(next, load, depth, first_key)                                                \
  [[unroll]] for (int i = 0; i < next.length(); i++) {                                     \
    int at = i * WORKGROUP + THREAD;                                                       \
    if (at < BLOCK_KEYS * depth) next[i] = load(batch, first_key + at / depth, at % depth); \
  }
#define SHARE(next, start, depth)                                                                              \
  [[unroll]] for (int i = 0; i < next.length(); i++) {                                                         \
    int at = i * WORKGROUP + THREAD;                                                                           \
    if (at < BLOCK_KEYS * depth) blocks[start + row_of_key(at / depth) * (depth + 1) + at % depth] = next[i];  \
  }

// A member writes two of its vectors of weights side by side, and the keys and values follow that order.
int row_of_key(int key) {
  uint vector = uint(key) / 4, turn = vector / TEAM;
  return int(8 * (turn / 2 * TEAM + vector % TEAM) + turn % 2 * 4) + (key & 3);
}

void fetch(int batch, int first_key) {
  FETCH(next_keys, load_k_halves, KEY_DEPTH, first_key)
  FETCH(next_values, load_v_halves, VALUE_DEPTH, first_key)
}

void prepare(int batch, int first_query) {
  if (KEYS > 0) fetch(batch, 0);
  UNROLL_FOR_SPEED for (int first = 0; first < TEAMS * KEY_DEPTH; first += WORKGROUP) {
    int row = (first + THREAD) / KEY_DEPTH, column = (first + THREAD) % KEY_DEPTH;
    if (row < TEAMS) blocks[row * KEY_PITCH + column] = load_q_halves(batch, first_query + row, column);
  }
  barrier();
  [[unroll]] for (int d = 0; d < queries.length(); d++) {
    coopMatLoad(queries[d], blocks, OWN_ROW * KEY_PITCH + d * MATRIX_K / 8, KEY_PITCH, BY_ROWS);
  }
  [[unroll]] for (int j = 0; j < gathered.length(); j++) gathered[j] = Sums(0);
  peak_bits = Sums(-INFINITY);
  totals = Sums(0);
  barrier();
}

#if IN_PLACE
// Returns false, and changes nothing, if the block has a score that is hidden, NaN or far above the peak.
bool weigh_in_place(int first_key) {
  uint suits = uint(first_key + BLOCK_KEYS <= own_keys && abs(peak) <= LARGEST_PEAK);
  Sums weights[sums.length()];
  [[unroll]] for (int j = 0; j < sums.length(); j++) {
    weights[j] = sums[j] * (SCALE.x * LOG2_E) - peak_bits;
    [[unroll]] for (int e = 0; e < totals.length(); e++) suits &= uint(weights[j][e] <= MOST_WEIGHT_BITS);
  }
  if (subgroupAnd(suits) == 0) return false;
  [[unroll]] for (int j = 0; j < sums.length(); j++) {
    [[unroll]] for (int e = 0; e < totals.length(); e++) weights[j][e] = exp2(weights[j][e]);
    totals = totals + weights[j];
    coopMatStore(Halves(weights[j]), blocks, OWN_SCORES_START + j * MATRIX_N / 8, SCORES_PITCH, BY_ROWS);
  }
  return true;
}
#else
bool weigh_in_place(int first_key) { return false; }
#endif

void weigh_by_teams(int batch, int query, int first_key) {
  int row = START_SCORES + TEAM_NUMBER * SCORES_PITCH;
  [[unroll]] for (int j = 0; j < sums.length(); j++) {
    coopMatStore(sums[j], blocks, OWN_SCORES_START + j * MATRIX_N / 4, SCORES_PITCH, BY_ROWS);
  }
  SHARE_IN_SUBGROUP;
  [[unroll]] for (int i = 0; i < OWN_SCORES; i++) {
    scores[i] = uintBitsToFloat(blocks[row + row_of_key(4 * (i * TEAM + MEMBER)) / 4]);
  }
  float factor = weigh(batch, query, first_key);
  if (MEMBER == 0) {
    factors[TEAM_NUMBER] = factor;
    peaks[TEAM_NUMBER] = peak * LOG2_E;
  }
  SHARE_IN_SUBGROUP;
  [[unroll]] for (int i = 0; i < OWN_SCORES / 2; i++) {
    blocks[row + i * TEAM + MEMBER] = uvec4(pack_halves(scores[2 * i]), pack_halves(scores[2 * i + 1]));
  }
  Sums by_row; // a stride of 0 makes every column the same
  coopMatLoad(by_row, factors, OWN_ROW, 0, BY_COLUMNS);
  [[unroll]] for (int j = 0; j < gathered.length(); j++) gathered[j] = gathered[j] * by_row;
  if (IN_PLACE == 0) return;
  totals = totals * by_row;
  coopMatLoad(peak_bits, peaks, OWN_ROW, 0, BY_COLUMNS);
}

void add_block(int batch, int first_query, int first_key, int first_vector) {
  SHARE(next_keys, 0, KEY_DEPTH)
  SHARE(next_values, START_VALUES, VALUE_DEPTH)
  barrier();
  if (first_key + BLOCK_KEYS < group_keys) fetch(batch, first_key + BLOCK_KEYS);
  [[unroll]] for (int j = 0; j < sums.length(); j++) sums[j] = Sums(0);
  [[unroll]] for (int d = 0; d < queries.length(); d++) {
    [[unroll]] for (int j = 0; j < sums.length(); j++) {
      Right k;
      coopMatLoad(k, blocks, j * MATRIX_N * KEY_PITCH + d * MATRIX_K / 8, KEY_PITCH, BY_COLUMNS);
      sums[j] = coopMatMulAdd(queries[d], k, sums[j]);
    }
  }
  if (!weigh_in_place(first_key)) weigh_by_teams(batch, first_query + TEAM_NUMBER, first_key);
  SHARE_IN_SUBGROUP;
  [[unroll]] for (int key = 0; key < BLOCK_KEYS; key += MATRIX_K) {
    Left p;
    coopMatLoad(p, blocks, OWN_SCORES_START + key / 8, SCORES_PITCH, BY_ROWS);
    [[unroll]] for (int j = 0; j < gathered.length(); j++) {
      Right v;
      coopMatLoad(v, blocks, START_VALUES + key * VALUE_PITCH + j * MATRIX_N / 8, VALUE_PITCH, BY_ROWS);
      gathered[j] = coopMatMulAdd(p, v, gathered[j]);
    }
  }
  barrier();
}

void finish() {
  if (IN_PLACE != 0) {
    coopMatStore(totals, blocks, OWN_SCORES_START, SCORES_PITCH, BY_ROWS);
    SHARE_IN_SUBGROUP;
    for (int vector = MEMBER; vector < MATRIX_N / 4; vector += TEAM) {
      total += uintBitsToFloat(blocks[START_SCORES + TEAM_NUMBER * SCORES_PITCH + vector]);
    }
  }
  barrier();
  [[unroll]] for (int j = 0; j < gathered.length(); j++) {
    coopMatStore(gathered[j], blocks, OWN_ROW * RESULTS_PITCH + j * MATRIX_N / 4, RESULTS_PITCH, BY_ROWS);
  }
  barrier();
  [[unroll]] for (int i = 0; i < OWN_RESULTS; i++) {
    results[i] = uintBitsToFloat(blocks[TEAM_NUMBER * RESULTS_PITCH + min(i * TEAM + MEMBER, RESULT_VECTORS - 1)]);
  }
}
