// A product with few rows, which is bound by reading the weights. A team sums four columns of one row.
// With a prologue, each team first reduces the row for itself.

void main() {
  if (GROUP >= GROUPS) return;
  int row = GROUP % ROWS, columns = GROUP / ROWS * TEAMS + TEAM_NUMBER;
  int batch = row / M, m = row % M;
  REDUCTIONS
  vec4 sums = vec4(0);
  UNROLL_STEPS for (int turn = 0; turn < TURNS; turn++) {
    int k = turn * TEAM + MEMBER;
    vec4 a = load_a(batch, m, k);
    [[unroll]] for (int lane = 0; lane < 4; lane++) sums[lane] += dot(a, load_b(batch, 4 * columns + lane, k));
  }
  COMBINE_TEAM(sums, op_add)
  if (MEMBER == 0) store(batch, m, columns, sums);
}
