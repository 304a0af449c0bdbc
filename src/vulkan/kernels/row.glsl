// One row for each team: its reductions in turn, and then its stores. Rows are read again from the cache.

void main() {
  int row = GROUP * TEAMS + TEAM_NUMBER;
  REDUCTIONS
  UNROLL_STEPS for (int turn = 0; turn < TURNS; turn++) store_elements(row, turn * TEAM + MEMBER);
  if (MEMBER == 0) store_results(row);
}
