/* Times every legal tile on a grid of products, from the least work to the most. */
#include <math.h>

#include "base/json_writer.h"
#include "tune/tuner.h"
#include "vulkan/costs.h"

/* Each is four times the last, so that with a factor of two each way they cover all sizes between. */
static const struct {
  int rows, width;
} GRID[] = {{32, 128},  {128, 128}, {512, 128},  {32, 512},   {2048, 128}, {128, 512},  {8192, 128},
            {512, 512}, {32, 2048}, {2048, 512}, {128, 2048}, {8192, 512}, {512, 2048}, {2048, 2048}};

enum { LEAST_LINKS = 2, MOST_LINKS = 24 };
#define WANTED_CHAIN_TIME 2e6
#define LONGEST_PRODUCT 30e6
#define CLEARLY_FASTER 0.92

/* What the last product of a kind took, to foresee the next. */
typedef struct pace {
  double per_term, for_all_tiles;
} pace;

typedef struct contest {
  pm_vk_tile_win product;
  pm_vk_tile_set tiles;
  int usual, chosen, links;
  pm_timing timings[PM_VK_MOST_TILES];
} contest;

static double count_terms(const pm_vk_tile_win *product) {
  return (double)product->rows * product->width * product->width;
}

static pm_node *multiply(pm_node *last, pm_node *before_last, const void *weights) {
  if (last != before_last) return pm_build_matmul(last, last->inputs[1]);
  pm_tuple square = {2, {last->shape.at[1], last->shape.at[1]}};
  return pm_build_matmul(last, pm_build_constant(last->region, PM_FLOAT32, square, weights));
}

/* The fastest of many is likely to have been lucky, so it must win again, with its median against the other's best. */
static bool wins_again(const pm_chain *challenger, const pm_chain *usual) {
  pm_timing timings[2];
  pm_chains_time((const pm_chain *[]){challenger, usual}, 2, timings);
  return timings[0].median < CLEARLY_FASTER * timings[1].fastest;
}

/* Returns false if the time ran out. */
static bool hold_contest(pm_arena *arena, pm_tuner *tuner, contest *c) {
  int64_t width = c->product.width;
  /* Weights of this size keep the values from growing or fading along the chain. */
  pm_chain_recipe recipe = {.link = multiply,
                            .user = pm_tune_random_floats(arena, width * width, sqrtf(3.0f / (float)width)),
                            .links = c->links,
                            .fused = true,
                            .precision = c->product.matrices ? PM_PRECISION_FP16 : PM_PRECISION_FP32,
                            .storage = PM_STORAGE_BUFFER,
                            .ends = pm_chain_ends_create(arena, tuner, 2, (int64_t[]){c->product.rows, width})};
  const pm_chain *chains[PM_VK_MOST_TILES];
  for (int i = 0; i < c->tiles.count; i++) {
    if (!pm_tuner_has_time(tuner, 0)) return false;
    tuner->profile.trial = &c->tiles.items[i];
    chains[i] = pm_chain_create(arena, tuner, &recipe);
    tuner->profile.trial = NULL;
  }
  pm_chains_time(chains, c->tiles.count, c->timings);
  int best = c->usual;
  for (int i = 0; i < c->tiles.count; i++) {
    if (c->timings[i].median < c->timings[best].median) best = i;
  }
  bool leads = c->timings[best].median < CLEARLY_FASTER * c->timings[c->usual].median;
  c->chosen = leads && wins_again(chains[best], chains[c->usual]) ? best : c->usual;
  return true;
}

static void write_contest(pm_text *json, const contest *c) {
  pm_json_open(json, NULL, '{');
  pm_json_string(json, "kernel", c->product.matrices ? "matrices" : "registers");
  pm_json_integer(json, "rows", c->product.rows);
  pm_json_integer(json, "width", c->product.width);
  pm_json_integer(json, "default", c->usual);
  pm_json_integer(json, "chosen", c->chosen);
  pm_json_open(json, "tiles", '[');
  for (int i = 0; i < c->tiles.count; i++) {
    const pm_vk_tile *tile = &c->tiles.items[i];
    const char *split = pm_format(json->arena, "/%dx%dx%d", tile->split_m, tile->split_n, tile->split_k);
    pm_json_open(json, NULL, '{');
    pm_json_string(json, "tile",
                   pm_format(json->arena, "%dx%dx%d%s", tile->m, tile->n, tile->k, c->product.matrices ? split : ""));
    pm_vk_write_nanoseconds(json, "nanoseconds", c->timings[i].median / c->links);
    pm_json_close(json, '}');
  }
  pm_json_close(json, ']');
  pm_json_close(json, '}');
}

static void tune_product(pm_tuner *tuner, pm_vk_tile_win product, pace *last, pm_text *json) {
  contest c = {product, pm_vk_legal_tiles(tuner->limits, product.matrices)};
  double foreseen = tuner->profile.costs.dispatch + last->per_term * count_terms(&product);
  if (c.tiles.count < 2 || foreseen > LONGEST_PRODUCT || !pm_tuner_has_time(tuner, last->for_all_tiles)) return;
  c.links = (int)fmin(fmax(WANTED_CHAIN_TIME / foreseen, LEAST_LINKS), MOST_LINKS);
  c.usual = pm_vk_estimate_best_tile(tuner->limits, product.matrices, &c.tiles,
                                     (pm_vk_product_size){1, product.rows, product.width, product.width});
  double start = pm_tune_now();
  pm_arena *scratch = pm_arena_child(tuner->arena);
  bool finished = hold_contest(scratch, tuner, &c);
  pm_arena_destroy(scratch);
  if (!finished) return;
  *last = (pace){c.timings[c.usual].fastest / c.links / count_terms(&product), pm_tune_now() - start};
  write_contest(json, &c);
  product.winner = c.tiles.items[c.chosen];
  if (c.chosen != c.usual) PM_PUSH(tuner->arena, &tuner->profile.wins, product);
}

void pm_tune_tiles(pm_tuner *tuner, pm_text *json) {
  /* Until a product has been timed, each of its terms is taken to cost what reading a byte does. */
  const pace guess = {tuner->profile.costs.of[PM_IN_BUFFER].read_byte};
  pace of_registers = guess, of_matrices = guess;
  for (int i = 0; i < PM_COUNT_OF(GRID); i++) {
    tune_product(tuner, (pm_vk_tile_win){false, GRID[i].rows, GRID[i].width}, &of_registers, json);
    tune_product(tuner, (pm_vk_tile_win){true, GRID[i].rows, GRID[i].width}, &of_matrices, json);
  }
}
