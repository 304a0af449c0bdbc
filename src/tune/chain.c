#include "base/median.h"
#include "passes/passes.h"
#include "tune/tuner.h"

enum { LEAST_ROUNDS = 5, MOST_ROUNDS = 31 };
#define ENOUGH_TIME_FOR_A_CHAIN 10e6

static void check(pm_status status) {
  if (status != PM_OK) pm_raise_again(status);
}

static void release_tensor(void *tensor) { pm_tensor_release(tensor); }
static void release_model(void *model) { pm_model_release(model); }
static void release_context(void *context) { pm_context_release(context); }

/* Zeros would flatter a device that compresses its textures. */
float *pm_tune_random_floats(pm_arena *arena, int64_t count, float scale) {
  float *floats = pm_arena_data(arena, (size_t)count * sizeof *floats);
  uint32_t state = 1;
  for (int64_t i = 0; i < count; i++) {
    state = state * 1664525 + 1013904223;
    floats[i] = scale * ((float)state * 0x1p-31f - 1);
  }
  return floats;
}

static pm_tensor *create_tensor(pm_arena *arena, const pm_tuner *tuner, int rank, const int64_t *shape) {
  pm_tensor *tensor;
  check(pm_tensor_create(tuner->device, PM_ON_DEVICE, PM_FLOAT32, rank, shape, &tensor));
  pm_arena_defer(arena, release_tensor, tensor);
  return tensor;
}

pm_chain_ends pm_chain_ends_create(pm_arena *arena, const pm_tuner *tuner, int rank, const int64_t *shape) {
  pm_tensor *input = create_tensor(arena, tuner, rank, shape);
  size_t bytes = pm_tensor_bytes(input);
  pm_arena *scratch = pm_arena_child(arena);
  check(pm_tensor_write(input, pm_tune_random_floats(scratch, (int64_t)(bytes / sizeof(float)), 1), bytes));
  pm_arena_destroy(scratch);
  return (pm_chain_ends){input, create_tensor(arena, tuner, rank, shape)};
}

static void build_chain(pm_graph *graph, void *user) {
  const pm_chain_recipe *recipe = user;
  const pm_tensor *input = recipe->ends.input;
  pm_method *method = pm_graph_add_method(graph, "forward");
  pm_node *last = pm_build_parameter(method->body, PM_FLOAT32, pm_shape_of(graph->pool, input->rank, input->shape));
  pm_node *before_last = last;
  for (int i = 0; i < recipe->links; i++) {
    pm_node *next = recipe->link(last, before_last, recipe->user);
    before_last = last;
    last = next;
  }
  PM_PUSH(graph->arena, &method->input_names, "input");
  PM_PUSH(graph->arena, &method->body->results, last);
  PM_PUSH(graph->arena, &method->destinations, ((pm_destination){PM_TO_OUTPUT, 0, "output"}));
}

static double time_call(const pm_chain *chain) {
  pm_run_options options = {sizeof options, .outputs = &chain->ends.output, .output_count = 1, .cancel = chain->cancel};
  double start = pm_tune_now();
  check(pm_context_run(chain->context, &chain->ends.input, 1, &options));
  return pm_tune_now() - start;
}

const pm_chain *pm_chain_create(pm_arena *arena, const pm_tuner *tuner, const pm_chain_recipe *recipe) {
  /* A pass might find a shorter way to the result. */
  pm_text disabled = {.arena = arena};
  for (int i = 0; pm_pass_name(i); i++) pm_text_printf(&disabled, "%s,", pm_pass_name(i));
  pm_text_printf(&disabled, "%s", recipe->fused ? "sink_views" : "fusion");
  pm_model_options options = {.size = sizeof options,
                              .precision = recipe->precision,
                              .storage = recipe->storage,
                              .disable = disabled.data,
                              .cancel = tuner->cancel,
                              .require_gpu = true};
  pm_chain *chain = PM_NEW(arena, pm_chain);
  *chain = (pm_chain){.ends = recipe->ends, .cancel = tuner->cancel};
  check(pm_model_create(tuner->device, build_chain, (void *)recipe, &options, &chain->model));
  pm_arena_defer(arena, release_model, chain->model);
  check(pm_context_create(chain->model, &chain->context));
  pm_arena_defer(arena, release_context, chain->context);
  time_call(chain);
  return chain;
}

const pm_segment *pm_chain_segment(const pm_chain *chain) {
  return chain->model->methods.items[0].plan->segments.items[0]->segment;
}

void pm_chains_time(const pm_chain *const *chains, int count, pm_timing *out_timings) {
  PM_ASSERT(count <= PM_VK_MOST_TILES);
  double times[PM_VK_MOST_TILES][MOST_ROUNDS], end = pm_tune_now() + count * ENOUGH_TIME_FOR_A_CHAIN;
  int rounds = 0;
  for (; rounds < LEAST_ROUNDS || (rounds < MOST_ROUNDS && pm_tune_now() < end); rounds++) {
    for (int i = 0; i < count; i++) times[i][rounds] = time_call(chains[i]);
  }
  for (int i = 0; i < count; i++) {
    double median = pm_sort_for_median(times[i], rounds);
    out_timings[i] = (pm_timing){times[i][0], median};
  }
}
