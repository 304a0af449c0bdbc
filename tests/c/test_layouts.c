/* Choosing representations by cost, on a GPU that is only planned for. */
#include "layout_graphs.h"
#include "plan/forms.h"
#include "plan/schedule.h"
#include "support.h"

enum { GRAPHS = 200, STEPS = 6, MOST_READERS = 8 };

static pm_plan_options *options_of(const pm_segment *segment) { return (pm_plan_options *)segment->options; }

/* ---- Trying everything ---- */

/* One value's tables, each at the layout that its kernel has. */
typedef struct value_uses {
  const pm_search_value *value;
  const double *write, *reads[MOST_READERS];
  int read_count;
} value_uses;

static void try_reads(const value_uses *uses, int written, int reader, unsigned made, double cost, double *least) {
  if (cost >= *least) return;
  if (reader == uses->read_count) *least = cost;
  for (int form = 0; reader < uses->read_count && form < uses->value->form_count; form++) {
    double copy = made >> form & 1 ? 0 : uses->value->copy_costs[written * uses->value->form_count + form];
    try_reads(uses, written, reader + 1, made | 1U << form, cost + copy + uses->reads[reader][form], least);
  }
}

static value_uses uses_of(const pm_search_problem *problem, int number) {
  value_uses uses = {&problem->values[number]};
  for (const pm_search_kernel *kernel = problem->kernels; kernel < problem->kernels + problem->kernel_count; kernel++) {
    int row = kernel->layout * uses.value->form_count;
    for (int i = 0; i < kernel->writes.count; i++) {
      if (kernel->writes.items[i].value == number) uses.write = kernel->writes.items[i].costs + row;
    }
    for (int i = 0; i < kernel->reads.count; i++) {
      if (kernel->reads.items[i].value == number) uses.reads[uses.read_count++] = kernel->reads.items[i].costs + row;
    }
  }
  return uses;
}

static double least_for_value(const pm_search_problem *problem, int number) {
  value_uses uses = uses_of(problem, number);
  double least = PM_ILLEGAL;
  for (int form = 0; form < (uses.write ? uses.value->form_count : 1); form++) {
    try_reads(&uses, form, 0, 1U << form, uses.write ? uses.write[form] : 0, &least);
  }
  return least;
}

/* Every layout of every kernel from `position` on. A value is priced once its last reader has one. */
static void try_layouts(const pm_choices *choices, int position, double cost, double *least) {
  const pm_search_problem *problem = &choices->problem;
  if (cost >= *least) return;
  if (position == problem->kernel_count) {
    *least = cost;
    return;
  }
  pm_search_kernel *kernel = &problem->kernels[position];
  for (kernel->layout = 0; kernel->layout < kernel->layout_count; kernel->layout++) {
    double added = kernel->costs[kernel->layout];
    for (int v = 0; v < problem->value_count; v++) {
      if (choices->segment->values.items[v]->last_kernel == position) added += least_for_value(problem, v);
    }
    try_layouts(choices, position + 1, cost + added, least);
  }
  kernel->layout = 0;
}

static double cost_of_the_choices(const pm_search_problem *problem) {
  double cost = 0;
  for (int v = 0; v < problem->value_count; v++) cost += least_for_value(problem, v);
  for (int k = 0; k < problem->kernel_count; k++) cost += problem->kernels[k].costs[problem->kernels[k].layout];
  return cost;
}

static void the_search_finds_what_trying_everything_finds(void **state) {
  (void)state;
  int equal = 0;
  double worst = 1;
  for (uint64_t seed = 0; seed < GRAPHS; seed++) {
    pm_arena *arena = pm_arena_create(NULL);
    pm_segment *segment = layout_graph(arena, layout_gpu(arena, seed), seed, STEPS, 0);
    PM_PUSH(arena, &options_of(segment)->disabled, "layouts");
    pm_segment_schedule(arena, segment);
    pm_choices choices = pm_list_choices(arena, segment);
    double found = pm_search(arena, &choices.problem), least = found * 1.001;
    assert_true(cost_of_the_choices(&choices.problem) <= found * (1 + 1e-9));
    try_layouts(&choices, 0, 0, &least);
    assert_true(least <= found * (1 + 1e-9));
    equal += found <= least * (1 + 1e-9);
    worst = fmax(worst, found / least);
    pm_arena_destroy(arena);
  }
  print_message("%d of %d graphs have the least cost, and the worst is %.2f%% over it\n", equal, GRAPHS,
                100 * (worst - 1));
  assert_true(equal >= 0.95 * GRAPHS && worst <= 1.05);
}

/* ---- What the plans look like ---- */

typedef struct census {
  int buffers, textures, transitions, shared_transitions;
} census;

static int readers_of(pm_arena *arena, const pm_segment *segment, const pm_value *value) {
  int readers = 0;
  for (int k = 0; k < segment->kernels.count; k++) {
    pm_value_list loaded = pm_kernel_loaded_values(arena, segment->kernels.items[k]);
    for (int i = 0; i < loaded.count; i++) readers += loaded.items[i] == value;
  }
  return readers;
}

static void assert_no_twin(const pm_segment *segment, int position) {
  const pm_store *own = segment->kernels.items[position]->parts.items[0].stores.items;
  for (int k = 0; k < position; k++) {
    const pm_store *other = segment->kernels.items[k]->parts.items[0].stores.items;
    if (!segment->kernels.items[k]->transition || other->expr != own->expr) continue;
    const pm_representation *a = &own->value->representation, *b = &other->value->representation;
    assert_true(a->order[3] != b->order[3] || pm_storage_kind_of(a) != pm_storage_kind_of(b));
  }
}

static census plan_graphs(pm_storage storage, void (*adjust)(pm_backend *gpu)) {
  census seen = {0};
  for (uint64_t seed = 0; seed < 20; seed++) {
    pm_arena *arena = pm_arena_create(NULL);
    pm_backend *gpu = layout_gpu(arena, seed);
    if (adjust) adjust(gpu);
    pm_segment *segment = layout_graph(arena, gpu, seed, 30, 0);
    options_of(segment)->storage = storage;
    pm_segment_schedule(arena, segment);
    for (int v = 0; v < segment->values.count; v++) {
      const pm_value *value = segment->values.items[v];
      if (value->role == PM_VALUE_TEMPORARY) ++*(value->representation.texture ? &seen.textures : &seen.buffers);
    }
    for (int k = 0; k < segment->kernels.count; k++) {
      if (!segment->kernels.items[k]->transition) continue;
      assert_no_twin(segment, k);
      seen.transitions++;
      seen.shared_transitions +=
          readers_of(arena, segment, segment->kernels.items[k]->parts.items[0].stores.items[0].value) > 1;
    }
    pm_arena_destroy(arena);
  }
  return seen;
}

static void leave_only_3d_textures(pm_backend *gpu) { gpu->textures.extent[PM_IN_TEXTURE_2D] = 16; }

static void leave_no_room_in_textures(pm_backend *gpu) {
  gpu->textures.extent[PM_IN_TEXTURE_2D] = gpu->textures.extent[PM_IN_TEXTURE_3D] = 16;
}

static void a_preference_holds_wherever_any_form_of_it_is_legal(void **state) {
  (void)state;
  assert_int_equal(plan_graphs(PM_STORAGE_BUFFER, NULL).textures, 0);
  assert_int_equal(plan_graphs(PM_STORAGE_TEXTURE, NULL).buffers, 0);
  assert_int_equal(plan_graphs(PM_STORAGE_TEXTURE, leave_only_3d_textures).buffers, 0);
  assert_int_equal(plan_graphs(PM_STORAGE_TEXTURE, leave_no_room_in_textures).textures, 0);
}

static void make_textures_cheap(pm_backend *gpu) {
  pm_costs *costs = (pm_costs *)gpu->costs;
  pm_storage_costs buffer = costs->of[PM_IN_BUFFER];
  costs->of[PM_IN_TEXTURE_2D] = (pm_storage_costs){buffer.read_byte / 99, buffer.write_byte / 99,
                                                   buffer.strided_read_byte / 99, buffer.access / 99};
}

static void make_dispatches_dear(pm_backend *gpu) { ((pm_costs *)gpu->costs)->dispatch = 1e9; }

static void auto_follows_the_costs(void **state) {
  (void)state;
  census mixed = plan_graphs(PM_STORAGE_AUTO, NULL);
  assert_true(mixed.buffers > 0 && mixed.textures > 0 && mixed.shared_transitions > 0);
  assert_int_equal(plan_graphs(PM_STORAGE_AUTO, make_textures_cheap).buffers, 0);
  assert_int_equal(plan_graphs(PM_STORAGE_AUTO, make_dispatches_dear).transitions, 0);
}

static void random_storage_draws_every_kind_of_choice(void **state) {
  (void)state;
  census drawn = plan_graphs(PM_STORAGE_RANDOM, NULL);
  assert_true(drawn.buffers > 0 && drawn.textures > 0 && drawn.transitions > 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_search_finds_what_trying_everything_finds),
      cmocka_unit_test(a_preference_holds_wherever_any_form_of_it_is_legal),
      cmocka_unit_test(auto_follows_the_costs),
      cmocka_unit_test(random_storage_draws_every_kind_of_choice),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
