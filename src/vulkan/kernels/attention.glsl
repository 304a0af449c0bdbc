// Attention that never stores the scores. A workgroup takes TEAMS queries, one for each team, through the keys in blocks.
// It keeps a running maximum and sum, and rescales what it has gathered whenever the maximum grows.
// A member owns every TEAM-th vector of its query's scores, and of its result.

#define OWN_SCORES (BLOCK_KEYS / 4 / TEAM)
#define OWN_RESULTS ((RESULT_VECTORS + TEAM - 1) / TEAM)

vec4 scores[OWN_SCORES], results[OWN_RESULTS], total = vec4(0);
float peak = -INFINITY;
// How many keys this query may see, and the most that any query of the workgroup may.
int own_keys, group_keys;

#ifdef LIMITED
shared int keys_of_teams[TEAMS];
#endif

void count_keys(int batch, int first_query) {
  own_keys = CAUSAL ? min(KEYS, first_query + TEAM_NUMBER + 1) : KEYS;
  group_keys = CAUSAL ? min(KEYS, first_query + TEAMS) : KEYS;
#ifdef LIMITED
  own_keys = min(own_keys, load_last_key(batch, first_query + TEAM_NUMBER, 0).x + 1);
  if (MEMBER == 0) keys_of_teams[TEAM_NUMBER] = own_keys;
  barrier();
  group_keys = 0;
  [[unroll]] for (int team = 0; team < TEAMS; team++) group_keys = max(group_keys, keys_of_teams[team]);
#endif
}

// These come from attention_registers.glsl, attention_matrices.glsl or attention_tall.glsl. `add_block` finds a block's
// scores, weighs them, and adds its values. `results` and `total` are complete after `finish`.
void prepare(int batch, int first_query);
void add_block(int batch, int first_query, int first_key, int first_vector);
void finish();

// Masks the scores and turns them into weights. Returns the factor for what was gathered before.
float weigh(int batch, int query, int first_key) {
  vec4 largest = vec4(peak);
  UNROLL_FOR_SPEED for (int i = 0; i < OWN_SCORES; i++) {
    scores[i] = scores[i] * SCALE + load_bias(batch, query, first_key / 4 + i * TEAM + MEMBER);
  }
  if (first_key + BLOCK_KEYS > own_keys) {
    [[unroll]] for (int i = 0; i < OWN_SCORES; i++) {
      bvec4 seen = lessThan(4 * i * TEAM + LANES, ivec4(own_keys - first_key - 4 * MEMBER));
      scores[i] = mix(vec4(-INFINITY), scores[i], seen);
    }
  }
  [[unroll]] for (int i = 0; i < OWN_SCORES; i++) largest = max(largest, scores[i]);
  COMBINE_LANES(largest, max)
  COMBINE_TEAM(largest, max)
  float base = largest.x == -INFINITY ? 0 : largest.x, factor = exp(peak - base);
  peak = largest.x;
  total *= factor;
  [[unroll]] for (int i = 0; i < OWN_SCORES; i++) {
    scores[i] = op_exp(scores[i] - base);
    total += scores[i];
  }
  return factor;
}

void main() {
  if (GROUP >= GROUPS) return;
  int first_query = GROUP % QUERY_TILES * TEAMS, query = first_query + TEAM_NUMBER;
  int first_vector = GROUP / QUERY_TILES % RESULT_TILES * RESULT_VECTORS, batch = GROUP / (QUERY_TILES * RESULT_TILES);
  [[unroll]] for (int i = 0; i < OWN_RESULTS; i++) results[i] = vec4(0);

  count_keys(batch, first_query);
  prepare(batch, first_query);
  [[dont_unroll]] for (int first_key = 0; first_key < group_keys; first_key += BLOCK_KEYS) {
    add_block(batch, first_query, first_key, first_vector);
  }
  finish();

  COMBINE_LANES(total, op_add)
  COMBINE_TEAM(total, op_add)
  UNROLL_FOR_SPEED for (int i = 0; i < OWN_RESULTS; i++) {
    vec4 result = total.x == 0 ? vec4(KEYS > 0 ? HIDDEN_ROW : 0) : results[i] / total.x;
    if (i * TEAM + MEMBER < RESULT_VECTORS) store(batch, query, first_vector + i * TEAM + MEMBER, result);
  }
}
