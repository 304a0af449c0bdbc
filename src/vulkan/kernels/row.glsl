// One row for each team: its reductions in turn, and then its stores. Rows are read again from the cache.
// Spare teams repeat the last row, since the whole workgroup reduces together.

void main() {
  INDEX own_row = INDEX(GROUP) * TEAMS + TEAM_NUMBER, row = min(own_row, ROWS - 1);
  REDUCTIONS
  if (own_row >= ROWS) return;
  UNROLL_STEPS for (int turn = 0; turn < TURNS; turn++) store_elements(row, INDEX(turn) * TEAM + MEMBER);
  if (MEMBER == 0) store_results(row);
}
