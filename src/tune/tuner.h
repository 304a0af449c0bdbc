/* Measures a GPU by timing chains of equal kernels, which are loaded and run as any model is. Failures raise. */
#ifndef PM_TUNE_TUNER_H
#define PM_TUNE_TUNER_H

#include "graph/build.h"
#include "runtime/model.h"
#include "vulkan/profile.h"

/* The device is the tuner's alone, so its limits may change between loads. */
typedef struct pm_tuner {
  pm_arena *arena;
  pm_device *device;
  const pm_vk_limits *limits;
  pm_texture_limits *textures;
  pm_vk_profile profile; /* the results; the limits point to it */
  double deadline;
  double most_disagreement; /* the ratio between two timings of a chain, past which they are noise */
  bool ran_out_of_time, was_noisy;
  pm_cancel cancel;
} pm_tuner;

/* Nanoseconds on a monotonic clock, as all times here are. */
double pm_tune_now(void);
/* Whether work that takes this long would end in time. If not, the report says so. */
bool pm_tuner_has_time(pm_tuner *tuner, double needed);

/* ---- Chains ---- */

/* A chain's input, which is random, and its output. Both are float32, and on the device. */
typedef struct pm_chain_ends {
  pm_tensor *input, *output;
} pm_chain_ends;

typedef struct pm_chain_recipe {
  /* Makes the next link, of the same shape, from the last two. */
  pm_node *(*link)(pm_node *last, pm_node *before_last, const void *user);
  const void *user;
  int links;
  bool fused; /* otherwise each primitive is a kernel */
  pm_storage storage;
  pm_precision precision;
  pm_chain_ends ends;
} pm_chain_recipe;

typedef struct pm_chain {
  pm_model *model;
  pm_context *context;
  pm_chain_ends ends;
  pm_cancel cancel;
} pm_chain;

typedef struct pm_timing {
  double fastest, median;
} pm_timing;

/* Evenly spread between -scale and scale. */
float *pm_tune_random_floats(pm_arena *arena, int64_t count, float scale);
pm_chain_ends pm_chain_ends_create(pm_arena *arena, const pm_tuner *tuner, int rank, const int64_t *shape);
/* It has run once, and lasts as long as the arena. */
const pm_chain *pm_chain_create(pm_arena *arena, const pm_tuner *tuner, const pm_chain_recipe *recipe);
const pm_segment *pm_chain_segment(const pm_chain *chain);
/* Runs up to PM_VK_MOST_TILES chains in turns, so that a change of clock speed or load falls on all alike. */
void pm_chains_time(const pm_chain *const *chains, int count, pm_timing *out_timings);

/* ---- Measurements ---- */

void pm_tune_costs(pm_tuner *tuner);
/* Adds an object for each product that was timed to an open JSON array. */
void pm_tune_tiles(pm_tuner *tuner, pm_text *json);

#endif
