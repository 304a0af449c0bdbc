/* Finds each member of pm_costs from the differences between four chains over a cube. */
#include <math.h>

#include "tune/tuner.h"
#include "vulkan/costs.h"

enum { SHORT_CHAIN = 4, ADDED_LINKS = 12, ADDED_TINY_LINKS = 64, TINY_SIDE = 4, NEIGHBOURS = 8, MOST_TRIES = 5 };
enum { COPY, TWO_READS, ACROSS, CACHED, PROBES };

static pm_node *add(pm_node *a, pm_node *b) { return pm_build_binary(PM_OP_ADD, a, b); }

static pm_node *read_one(pm_node *last, pm_node *before_last, const void *user) {
  (void)before_last;
  (void)user;
  return add(last, last);
}

static pm_node *read_two(pm_node *last, pm_node *before_last, const void *user) {
  (void)user;
  return add(last, before_last);
}

/* Every axis moves, so that one of the two reads is strided in any layout. */
static pm_node *read_across(pm_node *last, pm_node *before_last, const void *user) {
  (void)before_last;
  (void)user;
  return add(last, pm_build_permute(last, (const int[]){1, 2, 0}));
}

static pm_node *read_neighbours(pm_node *last, pm_node *before_last, const void *user) {
  (void)before_last;
  (void)user;
  pm_node *sum = last;
  for (int i = 1; i <= NEIGHBOURS; i++) {
    pm_tuple coords = pm_shape_coords(&last->shape);
    const pm_index *rows = last->shape.at[1];
    coords.at[1] = pm_index_mod(pm_index_add(coords.at[1], pm_index_constant(rows->pool, i)), rows);
    sum = add(sum, pm_build_view(last, last->shape, coords));
  }
  return sum;
}

/* ---- Timing one link ---- */

/* The difference between these two leaves out the time of the call and of the chain's ends. */
typedef struct chain_pair {
  const pm_chain *shorter, *longer;
} chain_pair;

static bool keeps_all_in(const pm_segment *segment, pm_storage_kind kind) {
  for (int i = 0; i < segment->values.count; i++) {
    const pm_value *value = segment->values.items[i];
    if (value->role == PM_VALUE_TEMPORARY && pm_storage_kind_of(&value->representation) != kind) return false;
  }
  return true;
}

/* NULLs if the back end can't keep the links in this kind of storage. */
static chain_pair create_pair(pm_arena *arena, pm_tuner *tuner, pm_storage_kind kind, pm_chain_recipe recipe,
                              int added_links) {
  const pm_texture_limits offered = *tuner->textures;
  if (kind != PM_IN_BUFFER && !offered.extent[kind]) return (chain_pair){0};
  /* The cube then fits only the kind of texture that is wanted. */
  tuner->textures->extent[kind == PM_IN_TEXTURE_3D ? PM_IN_TEXTURE_2D : PM_IN_TEXTURE_3D] = 1;
  recipe.storage = kind == PM_IN_BUFFER ? PM_STORAGE_BUFFER : PM_STORAGE_TEXTURE;
  recipe.links = SHORT_CHAIN;
  chain_pair pair = {pm_chain_create(arena, tuner, &recipe)};
  recipe.links += added_links;
  pair.longer = pm_chain_create(arena, tuner, &recipe);
  *tuner->textures = offered;
  int added_kernels = pm_chain_segment(pair.longer)->kernels.count - pm_chain_segment(pair.shorter)->kernels.count;
  return added_kernels == added_links && keeps_all_in(pm_chain_segment(pair.longer), kind) ? pair : (chain_pair){0};
}

/* Finds each chain's fastest call. Returns whether a second series of calls came close to each of those. */
static bool time_steadily(const pm_tuner *tuner, const pm_chain *const *chains, int count, double *out_fastest) {
  double runner_up[2 * PM_STORAGE_KINDS];
  for (int i = 0; i < count; i++) out_fastest[i] = runner_up[i] = INFINITY;
  bool steady = false;
  for (int attempt = 0; attempt < MOST_TRIES && !steady; attempt++) {
    pm_timing timings[2 * PM_STORAGE_KINDS];
    pm_chains_time(chains, count, timings);
    steady = true;
    for (int i = 0; i < count; i++) {
      runner_up[i] = fmin(runner_up[i], fmax(out_fastest[i], timings[i].fastest));
      out_fastest[i] = fmin(out_fastest[i], timings[i].fastest);
      steady &= runner_up[i] <= tuner->most_disagreement * out_fastest[i];
    }
  }
  return steady;
}

/* Times a link in buffers, and in the wanted kinds of texture side by side with them. The rest get 0, and so do all
 * textures if the timing is unsteady: noise must not change which storage is preferred. */
static void time_link(pm_tuner *tuner, pm_chain_recipe recipe, int added_links, const bool wanted[PM_STORAGE_KINDS],
                      double out_times[PM_STORAGE_KINDS]) {
  pm_arena *scratch = pm_arena_child(tuner->arena);
  const pm_chain *chains[2 * PM_STORAGE_KINDS];
  int count = 0, places[PM_STORAGE_KINDS];
  for (pm_storage_kind kind = 0; kind < PM_STORAGE_KINDS; kind++) {
    bool tries = kind == PM_IN_BUFFER || (wanted[kind] && pm_tuner_has_time(tuner, 0));
    chain_pair pair = tries ? create_pair(scratch, tuner, kind, recipe, added_links) : (chain_pair){0};
    places[kind] = pair.longer ? count : -1;
    if (!pair.longer) continue;
    chains[count++] = pair.shorter;
    chains[count++] = pair.longer;
  }
  PM_ASSERT(places[PM_IN_BUFFER] == 0);
  double fastest[2 * PM_STORAGE_KINDS];
  bool steady = time_steadily(tuner, chains, count, fastest);
  tuner->was_noisy |= !steady && count > 2;
  for (pm_storage_kind kind = 0; kind < PM_STORAGE_KINDS; kind++) {
    out_times[kind] = 0;
    if (places[kind] < 0 || (kind != PM_IN_BUFFER && !steady)) continue;
    double shorter = fastest[places[kind]], longer = fastest[places[kind] + 1];
    out_times[kind] = fmax(longer - shorter, longer / 4) / added_links;
  }
  pm_arena_destroy(scratch);
}

/* ---- Costs ---- */

static pm_chain_ends create_cube(pm_arena *arena, const pm_tuner *tuner, int64_t side) {
  return pm_chain_ends_create(arena, tuner, 3, (int64_t[]){side, side, side});
}

static double time_copy(pm_tuner *tuner, int64_t side, int added_links) {
  pm_arena *scratch = pm_arena_child(tuner->arena);
  pm_chain_recipe recipe = {read_one, .ends = create_cube(scratch, tuner, side)};
  double times[PM_STORAGE_KINDS];
  time_link(tuner, recipe, added_links, (const bool[PM_STORAGE_KINDS]){0}, times);
  pm_arena_destroy(scratch);
  return times[PM_IN_BUFFER];
}

/* The smallest cube whose copy takes much longer than a dispatch, or else the largest that a texture holds. The sides
 * are no powers of two, at which strided reads would collide in the caches. */
static int64_t choose_side(pm_tuner *tuner) {
  static const int64_t SIDES[] = {24, 48, 96, 160, 224};
  const double enough_dispatches = 6;
  int i = 0;
  while (i + 1 < PM_COUNT_OF(SIDES) && SIDES[i + 1] * SIDES[i + 1] / PM_TEXEL <= tuner->limits->texture_extent &&
         time_copy(tuner, SIDES[i], ADDED_LINKS) < enough_dispatches * tuner->profile.costs.dispatch) {
    i++;
  }
  return SIDES[i];
}

static double clamp(double value, double least, double most) { return fmin(fmax(value, least), most); }

static double without_accesses(double cost, double accesses) { return fmax(cost - accesses, cost / 4); }

/* Differences magnify noise, so each is held to what is plausible beside the plain copy. The planner counts an access
 * for each vector, or for each lane if they lie apart, on top of the bytes. */
static pm_storage_costs solve(const double per_byte[PROBES]) {
  const double vector_bytes = PM_TEXEL * sizeof(float);
  double copy = per_byte[COPY], read = clamp(per_byte[TWO_READS] - copy, 0.25 * copy, 0.75 * copy);
  double strided = fmax(per_byte[ACROSS] - copy, read), access = fmax(per_byte[CACHED] - copy, read) / NEIGHBOURS;
  pm_storage_costs costs = {.read_byte = without_accesses(read, access),
                            .write_byte = without_accesses(copy - read, access),
                            .strided_read_byte = without_accesses(strided, PM_TEXEL * access),
                            .access = access * vector_bytes};
  costs.strided_read_byte = fmax(costs.strided_read_byte, costs.read_byte);
  for (int i = 0; i < PM_VK_COST_MEMBERS; i++) {
    double *cost = pm_vk_cost_member(&costs, i);
    *cost = clamp(*cost, PM_VK_LEAST_COST, PM_VK_MOST_COST);
  }
  return costs;
}

void pm_tune_costs(pm_tuner *tuner) {
  pm_costs *costs = &tuner->profile.costs;
  costs->dispatch = clamp(time_copy(tuner, TINY_SIDE, ADDED_TINY_LINKS), PM_VK_LEAST_COST, PM_VK_MOST_COST);
  pm_arena *scratch = pm_arena_child(tuner->arena);
  pm_chain_ends cube = create_cube(scratch, tuner, choose_side(tuner));
  const pm_chain_recipe recipes[PROBES] = {[COPY] = {read_one, .ends = cube},
                                           [TWO_READS] = {read_two, .ends = cube},
                                           [ACROSS] = {read_across, .ends = cube},
                                           [CACHED] = {read_neighbours, .fused = true, .ends = cube}};
  bool complete[PM_STORAGE_KINDS] = {true, true, true};
  double bytes = (double)pm_tensor_bytes(cube.input), per_byte[PM_STORAGE_KINDS][PROBES];
  for (int probe = 0; probe < PROBES; probe++) {
    double times[PM_STORAGE_KINDS];
    time_link(tuner, recipes[probe], ADDED_LINKS, complete, times);
    for (int kind = 0; kind < PM_STORAGE_KINDS; kind++) {
      complete[kind] = times[kind] > 0;
      per_byte[kind][probe] = fmax(times[kind] - costs->dispatch, times[kind] / 4) / bytes;
    }
  }
  for (int kind = 0; kind < PM_STORAGE_KINDS; kind++) {
    if (complete[kind]) costs->of[kind] = solve(per_byte[kind]);
  }
  pm_arena_destroy(scratch);
}
