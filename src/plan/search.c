/* Dynamic programming along the kernels. A partial plan matters to the rest only through the forms of the values that
 * are still to be read, so plans that agree on those are merged. That is exact until more than a beam's width of them
 * remain, and then the most promising are kept. */
#include "plan/search.h"

#include <string.h>

enum {
  BEAM = 24,
  MOST_PLANS = BEAM * PM_MAX_LAYOUTS,
  MOST_OFFERS = MOST_PLANS * PM_MAX_FORMS,
  TABLE_SIZE = 8192, /* a power of two, well above MOST_OFFERS */
  LAYOUT_SLOT = 0,
};

/* What a slot holds for a value: a bit for each form that exists, and above those the form that was written. */
typedef uint32_t holding;

static holding written_as(int form) { return (holding)form << PM_MAX_FORMS | 1U << form; }
static int written_form(holding held) { return (int)(held >> PM_MAX_FORMS); }

typedef struct plan {
  double cost;
  double outlook; /* the cost, and a low guess at reading what is alive */
  uint64_t hash;  /* of the slots */
  holding changed;
  uint8_t parent, choice;
} plan;

/* For guessing what is still to come. The sums run from each reader to the last. */
typedef struct future {
  int slot, reader_count, readers_done;
  double *direct; /* at reader * form_count + form: reading only that form */
  double *ideal;  /* each reader has the form that it likes best */
} future;

typedef struct step {
  int *answer;
  const uint8_t *history; /* each surviving plan's parent and choice */
} step;

typedef struct searcher {
  pm_arena *arena;
  const pm_search_problem *problem;
  future *futures;
  int slot_count;
  holding *slots, *spare_slots; /* a row for each plan */
  plan plans[MOST_PLANS], offers[MOST_OFFERS];
  int plan_count, offer_count;
  struct {
    int step, offer;
  } table[TABLE_SIZE];
  PM_LIST(step) steps;
} searcher;

static double lesser(double a, double b) { return a < b ? a : b; }

/* ---- Looking ahead ---- */

static void add_reader(searcher *self, const pm_search_kernel *kernel, const pm_search_use *read, int position) {
  future *ahead = &self->futures[read->value];
  int forms = self->problem->values[read->value].form_count;
  double best = PM_ILLEGAL, *direct = ahead->direct + (ptrdiff_t)position * forms;
  for (int form = 0; form < forms; form++) {
    double cost = PM_ILLEGAL;
    for (int layout = 0; layout < kernel->layout_count; layout++)
      cost = lesser(cost, read->costs[layout * forms + form]);
    direct[form] = cost + direct[forms + form];
    best = lesser(best, cost);
  }
  ahead->ideal[position] = best + ahead->ideal[position + 1];
}

static void look_ahead(searcher *self) {
  const pm_search_problem *problem = self->problem;
  self->futures = PM_NEW_ARRAY(self->arena, future, problem->value_count);
  for (int k = 0; k < problem->kernel_count; k++) {
    for (int r = 0; r < problem->kernels[k].reads.count; r++)
      self->futures[problem->kernels[k].reads.items[r].value].reader_count++;
  }
  for (int v = 0; v < problem->value_count; v++) {
    future *ahead = &self->futures[v];
    ahead->direct = PM_NEW_ARRAY(self->arena, double, (ahead->reader_count + 1) * problem->values[v].form_count);
    ahead->ideal = PM_NEW_ARRAY(self->arena, double, ahead->reader_count + 1);
    ahead->readers_done = ahead->reader_count;
  }
  for (int k = problem->kernel_count - 1; k >= 0; k--) {
    const pm_search_kernel *kernel = &problem->kernels[k];
    for (int r = 0; r < kernel->reads.count; r++) {
      add_reader(self, kernel, &kernel->reads.items[r], --self->futures[kernel->reads.items[r].value].readers_done);
    }
  }
}

/* About the least that the readers from `reader` on can cost. */
static double guess(const searcher *self, int number, holding held, int reader) {
  const future *ahead = &self->futures[number];
  const pm_search_value *value = &self->problem->values[number];
  if (reader == ahead->reader_count) return 0;
  const double *copies = value->copy_costs + (ptrdiff_t)written_form(held) * value->form_count;
  double least = PM_ILLEGAL;
  for (int form = 0; form < value->form_count; form++) {
    least = lesser(least, held >> form & 1 ? ahead->direct[reader * value->form_count + form]
                                           : copies[form] + ahead->ideal[reader]);
  }
  return least;
}

/* Values share slots by lifetime, so that a plan's row stays short. */
static void assign_slots(searcher *self) {
  PM_LIST(int) free_slots = {0};
  self->slot_count = LAYOUT_SLOT + 1;
  for (int k = 0; k < self->problem->kernel_count; k++) {
    const pm_search_kernel *kernel = &self->problem->kernels[k];
    for (int u = 0; u < kernel->reads.count + kernel->writes.count; u++) {
      bool reads = u < kernel->reads.count;
      future *ahead =
          &self->futures[reads ? kernel->reads.items[u].value : kernel->writes.items[u - kernel->reads.count].value];
      if (ahead->slot == LAYOUT_SLOT)
        ahead->slot = free_slots.count ? free_slots.items[--free_slots.count] : self->slot_count++;
      ahead->readers_done += reads;
      if (ahead->readers_done < ahead->reader_count) continue;
      PM_PUSH(self->arena, &free_slots, ahead->slot);
      ahead->readers_done = 0;
    }
  }
}

/* ---- One decision ---- */

static holding *row_of(const searcher *self, int plan_number) {
  return self->slots + (ptrdiff_t)plan_number * self->slot_count;
}

static uint64_t hash_of(int slot, holding held) {
  uint64_t bits = ((uint64_t)slot << 32 | held) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 29) * 0xbf58476d1ce4e5b9U;
  return bits ^ bits >> 32;
}

/* Extends a plan by one choice, which costs `cost`, puts `held` in the slot, and changes the guess. */
static void offer(searcher *self, int parent, int choice, int slot, holding held, double cost, double change_of_guess) {
  const plan *from = &self->plans[parent];
  plan made = {from->cost + cost,
               from->outlook + cost + change_of_guess,
               from->hash ^ hash_of(slot, row_of(self, parent)[slot]) ^ hash_of(slot, held),
               held,
               (uint8_t)parent,
               (uint8_t)choice};
  uint64_t at = made.hash % TABLE_SIZE;
  for (; self->table[at].step == self->steps.count + 1; at = (at + 1) % TABLE_SIZE) {
    plan *rival = &self->offers[self->table[at].offer];
    if (rival->hash != made.hash) continue;
    if (made.cost < rival->cost) *rival = made;
    return;
  }
  self->table[at].step = self->steps.count + 1;
  self->table[at].offer = self->offer_count;
  self->offers[self->offer_count++] = made;
}

/* Quickselect: the `wanted` with the best outlook end up first. */
static void move_best_first(plan *plans, int count, int wanted) {
  for (int low = 0, high = count - 1; low < high;) {
    double pivot = plans[(low + high) / 2].outlook;
    int left = low, right = high;
    while (left <= right) {
      while (plans[left].outlook < pivot) left++;
      while (plans[right].outlook > pivot) right--;
      if (left > right) break;
      plan moved = plans[left];
      plans[left++] = plans[right];
      plans[right--] = moved;
    }
    if (wanted <= right) {
      high = right;
    } else {
      low = wanted >= left ? left : high;
    }
  }
}

static void keep_offers(searcher *self, int slot, int width, int *answer) {
  PM_ASSERT(self->offer_count > 0);
  if (self->offer_count > width) move_best_first(self->offers, self->offer_count, width);
  self->plan_count = self->offer_count < width ? self->offer_count : width;
  uint8_t *history = PM_NEW_ARRAY(self->arena, uint8_t, 2 * self->plan_count), *next = history;
  holding *rows = self->spare_slots;
  for (int p = 0; p < self->plan_count; p++) {
    const plan *kept = &self->offers[p];
    holding *row = rows + (ptrdiff_t)p * self->slot_count;
    memcpy(row, row_of(self, kept->parent), (size_t)self->slot_count * sizeof *row);
    row[slot] = kept->changed;
    self->plans[p] = *kept;
    *next++ = kept->parent;
    *next++ = kept->choice;
  }
  self->spare_slots = self->slots;
  self->slots = rows;
  self->offer_count = 0;
  step taken = {NULL, history};
  taken.answer = answer;
  PM_PUSH(self->arena, &self->steps, taken);
}

/* ---- A kernel's decisions ---- */

static void offer_reads(searcher *self, int p, const pm_search_use *read) {
  const future *ahead = &self->futures[read->value];
  const pm_search_value *value = &self->problem->values[read->value];
  const holding *row = row_of(self, p);
  holding held = row[ahead->slot] ? row[ahead->slot] : written_as(0);
  const double *costs = read->costs + (ptrdiff_t)row[LAYOUT_SLOT] * value->form_count;
  const double *copies = value->copy_costs + (ptrdiff_t)written_form(held) * value->form_count;
  int best = written_form(held), next = ahead->readers_done + 1;
  for (int form = 0; form < value->form_count; form++) {
    if ((held >> form & 1) && costs[form] < costs[best]) best = form;
  }
  double before = guess(self, read->value, held, ahead->readers_done);
  bool last = next == ahead->reader_count;
  /* A copy that doesn't help this reader can wait for one that it does help. */
  for (int form = 0; form < value->form_count; form++) {
    if (form != best && (costs[form] >= costs[best] || copies[form] == PM_ILLEGAL)) continue;
    holding after = held | 1U << form;
    offer(self, p, form, ahead->slot, last ? 0 : after, costs[form] + (form == best ? 0 : copies[form]),
          guess(self, read->value, after, next) - before);
  }
}

static void decide_write(searcher *self, pm_search_use *write, int width) {
  const future *ahead = &self->futures[write->value];
  int forms = self->problem->values[write->value].form_count;
  for (int form = 0; form < forms; form++) {
    double to_come = guess(self, write->value, written_as(form), 0);
    for (int p = 0; p < self->plan_count; p++) {
      double cost = write->costs[(int)row_of(self, p)[LAYOUT_SLOT] * forms + form];
      if (cost != PM_ILLEGAL)
        offer(self, p, form, ahead->slot, ahead->reader_count ? written_as(form) : 0, cost, to_come);
    }
  }
  keep_offers(self, ahead->slot, width, &write->form);
}

static void decide_kernel(searcher *self, pm_search_kernel *kernel) {
  /* The beam widens until the kernel is through, since only then is a layout's cost known. */
  int width = BEAM * kernel->layout_count;
  for (int p = 0; p < self->plan_count; p++) {
    for (int layout = 0; layout < kernel->layout_count; layout++)
      offer(self, p, layout, LAYOUT_SLOT, (holding)layout, kernel->costs[layout], 0);
  }
  keep_offers(self, LAYOUT_SLOT, width, &kernel->layout);
  for (int r = 0; r < kernel->reads.count; r++) {
    pm_search_use *read = &kernel->reads.items[r];
    for (int p = 0; p < self->plan_count; p++) offer_reads(self, p, read);
    keep_offers(self, self->futures[read->value].slot, width, &read->form);
    self->futures[read->value].readers_done++;
  }
  for (int w = 0; w < kernel->writes.count; w++) decide_write(self, &kernel->writes.items[w], width);
  for (int p = 0; p < self->plan_count; p++) offer(self, p, 0, LAYOUT_SLOT, 0, 0, 0);
  keep_offers(self, LAYOUT_SLOT, BEAM, NULL);
}

double pm_search(pm_arena *scratch, pm_search_problem *problem) {
  scratch = pm_arena_child(scratch);
  searcher *self = PM_NEW(scratch, searcher);
  self->arena = scratch;
  self->problem = problem;
  self->plan_count = 1;
  look_ahead(self);
  assign_slots(self);
  self->slots = PM_NEW_ARRAY(scratch, holding, MOST_PLANS * self->slot_count);
  self->spare_slots = PM_NEW_ARRAY(scratch, holding, MOST_PLANS * self->slot_count);
  for (int k = 0; k < problem->kernel_count; k++) decide_kernel(self, &problem->kernels[k]);

  /* Every slot is empty again, so one plan is left. */
  double cost = self->plans[0].cost;
  for (int s = self->steps.count - 1, p = 0; s >= 0; s--) {
    const uint8_t *made = self->steps.items[s].history + (ptrdiff_t)2 * p;
    if (self->steps.items[s].answer) *self->steps.items[s].answer = made[1];
    p = made[0];
  }
  pm_arena_destroy(scratch);
  return cost;
}
