// Merges every MERGED sorted runs of RUN elements into one. Each invocation finds one element's new place: it counts,
// by bisection, what precedes it in the other runs.

int position_at(int line, int place) { return to_int(earlier(line, place)).x; }

int count_preceding(int line, int first, KEY key, int position) {
  int low = 0, high = min(RUN, LENGTH - first);
  while (low < high) {
    int middle = (low + high) >> 1, other = position_at(line, first + middle);
    if (precedes(key_at(line, other), other, key, position)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

void main() {
  INDEX item = INDEX(GROUP) * WORKGROUP + THREAD;
  int line = int(item / max(LENGTH, 1)), place = int(item - INDEX(line) * LENGTH);
  if (line >= LINES) return;
  int position = position_at(line, place), own_run = place / RUN, first_run = own_run / MERGED * MERGED;
  KEY key = key_at(line, position);
  int new_place = first_run * RUN + place % RUN;
  for (int run = first_run; run < min(first_run + MERGED, (LENGTH - 1) / RUN + 1); run++) {
    if (run != own_run) new_place += count_preceding(line, run * RUN, key, position);
  }
  store_position(line, new_place, position);
}
