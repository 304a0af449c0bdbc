// The two products of attention.glsl in fp32 arithmetic. Keys and values go through shared memory in slabs of SLAB
// vectors along their rows.

#define SLAB (2 * TEAM)

shared vec4 slab[BLOCK_KEYS][SLAB + 1]; // odd, to spread the rows over the banks
shared vec4 of_queries[TEAMS][SLAB + 1]; // their own slab, and then their weights

// Keys are dealt by lane, so that neighbouring members read neighbouring rows.
int slab_row(int key) { return key % 4 * (BLOCK_KEYS / 4) + key / 4; }

void prepare(int batch, int first_query) {}
void finish() {}

void find_scores(int batch, int first_query, int first_key) {
  [[unroll]] for (int i = 0; i < OWN_SCORES; i++) scores[i] = vec4(0);
  [[dont_unroll]] for (int first = 0; first < DEPTH_VECTORS; first += SLAB) {
    int own = THREAD % SLAB, vector = min(first + own, DEPTH_VECTORS - 1);
    barrier();
    UNROLL_FOR_SPEED for (int row = 0; row < BLOCK_KEYS; row += WORKGROUP / SLAB) {
      slab[slab_row(row + THREAD / SLAB)][own] = load_k(batch, first_key + row + THREAD / SLAB, vector);
    }
    UNROLL_FOR_SPEED for (int row = 0; row < TEAMS; row += WORKGROUP / SLAB) {
      of_queries[row + THREAD / SLAB][own] = load_q(batch, first_query + row + THREAD / SLAB, vector);
    }
    barrier();
    UNROLL_FOR_SPEED for (int d = 0; d < SLAB; d++) {
      if (DEPTH_VECTORS % SLAB != 0 && first + d >= DEPTH_VECTORS) break;
      vec4 q = of_queries[TEAM_NUMBER][d];
      [[unroll]] for (int i = 0; i < OWN_SCORES; i++) {
        [[unroll]] for (int lane = 0; lane < 4; lane++) {
          vec4 k = slab[slab_row(4 * (i * TEAM + MEMBER) + lane)][d];
          scores[i][lane] = fma(q.w, k.w, fma(q.z, k.z, fma(q.y, k.y, fma(q.x, k.x, scores[i][lane]))));
        }
      }
    }
  }
}

void add_values(int batch, int first_key, int first_vector, float factor) {
  [[unroll]] for (int i = 0; i < OWN_RESULTS; i++) results[i] *= factor;
  [[unroll]] for (int first = 0; first < RESULT_VECTORS; first += SLAB) {
    int own = THREAD % SLAB, vector = first_vector + min(first + own, RESULT_VECTORS - 1);
    barrier();
    [[unroll]] for (int i = 0; i < OWN_SCORES; i++) of_queries[TEAM_NUMBER][i * TEAM + MEMBER] = scores[i];
    UNROLL_FOR_SPEED for (int row = 0; row < BLOCK_KEYS; row += WORKGROUP / SLAB) {
      slab[row + THREAD / SLAB][own] = load_v(batch, first_key + row + THREAD / SLAB, vector);
    }
    barrier();
    UNROLL_FOR_SPEED for (int four_keys = 0; four_keys < BLOCK_KEYS / 4; four_keys++) {
      vec4 weight = of_queries[TEAM_NUMBER][four_keys];
      [[unroll]] for (int lane = 0; lane < 4; lane++) {
        [[unroll]] for (int i = 0; i < OWN_RESULTS; i++) {
          if (i / (SLAB / TEAM) == first / SLAB) results[i] += weight[lane] * slab[4 * four_keys + lane][i * TEAM % SLAB + MEMBER];
        }
      }
    }
  }
}

void add_block(int batch, int first_query, int first_key, int first_vector) {
  find_scores(batch, first_query, first_key);
  add_values(batch, first_key, first_vector, weigh(batch, first_query + TEAM_NUMBER, first_key));
}
