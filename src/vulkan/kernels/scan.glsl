// One row for each team, which takes a step for each member in a turn. Partners exchange the totals of ever wider
// stretches, and the later of two combines the earlier's into its own results.
// Spare teams repeat the last row, since the whole workgroup exchanges together.

void main() {
  INDEX own_row = INDEX(GROUP) * TEAMS + TEAM_NUMBER, row = min(own_row, ROWS - 1);
  VALUE carry = IDENTITY;
  for (int turn = 0; turn < TURNS; turn++) {
    int step = turn * TEAM + MEMBER;
    VALUE own = element(row, step), total = own;
    [[unroll]] for (int distance = 1; distance < (ROW_HAS_LANES ? 4 : 1); distance *= 2) {
      VALUE other = swap_lanes(total, distance);
      own = op_select(LANES & distance, COMBINE(other, own), own);
      total = COMBINE(total, other);
    }
    [[unroll]] for (int distance = TEAM_STRIDE; distance < TEAM * TEAM_STRIDE; distance *= 2) {
      VALUE other = exchange(total, distance);
      own = op_select(ivec4(THREAD & distance), COMBINE(other, own), own);
      total = COMBINE(total, other);
    }
    if (own_row < ROWS) store(row, step, COMBINE(carry, own));
    carry = COMBINE(carry, total);
  }
}
