// Sorts runs of WIDTH elements in shared memory, as many as fit in BLOCK slots. A line has RUNS of them.
// It is a bitonic network whose comparisons all point one way, so those past the end of a run can be left out.

#define TURNS (BLOCK / WORKGROUP)

shared KEY keys[BLOCK];
shared int positions[BLOCK];

// Of the slot that this invocation has in each turn.
int places[TURNS], lengths[TURNS];

void compare_partners(int mask) {
  barrier();
  [[unroll]] for (int turn = 0; turn < TURNS; turn++) {
    int partner = places[turn] ^ mask, low = turn * WORKGROUP + THREAD, high = low + partner - places[turn];
    if (partner < places[turn] || partner >= lengths[turn]) continue;
    KEY low_key = keys[low], high_key = keys[high];
    int low_position = positions[low], high_position = positions[high];
    if (precedes(low_key, low_position, high_key, high_position)) continue;
    keys[low] = high_key;
    keys[high] = low_key;
    positions[low] = high_position;
    positions[high] = low_position;
  }
}

// False for a slot that no run has.
bool locate(int slot, out int line, out int first) {
  int run = GROUP * (BLOCK / WIDTH) + slot / WIDTH;
  line = run / RUNS;
  first = run % RUNS * WIDTH;
  return slot / WIDTH < BLOCK / WIDTH && line < LINES;
}

void main() {
  int line, first;
  [[unroll]] for (int turn = 0; turn < TURNS; turn++) {
    int slot = turn * WORKGROUP + THREAD;
    places[turn] = slot % WIDTH;
    lengths[turn] = locate(slot, line, first) ? min(WIDTH, LENGTH - first) : 0;
    if (places[turn] >= lengths[turn]) continue;
    positions[slot] = first + places[turn];
    keys[slot] = key_at(line, first + places[turn]);
  }
  [[dont_unroll]] for (int sorted = 1; sorted < WIDTH; sorted *= 2) {
    [[dont_unroll]] for (int distance = sorted; distance > 0; distance /= 2) {
      compare_partners(distance == sorted ? 2 * sorted - 1 : distance);
    }
  }
  barrier();
  [[unroll]] for (int turn = 0; turn < TURNS; turn++) {
    int slot = turn * WORKGROUP + THREAD;
    locate(slot, line, first);
    if (places[turn] < lengths[turn]) store_position(line, first + places[turn], positions[slot]);
  }
}
