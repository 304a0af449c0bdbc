#include "sketch.h"

#include <math.h>

#include "reference/reference.h"

int sketch_set_up(void **state) {
  pm_arena *arena = pm_arena_create(NULL);
  sketch *s = PM_NEW(arena, sketch);
  s->arena = arena;
  sketch_restart(s);
  *state = s;
  return 0;
}

int sketch_tear_down(void **state) {
  pm_arena_destroy(((sketch *)*state)->arena);
  return 0;
}

void sketch_restart(sketch *s) {
  s->graph = pm_graph_create(s->arena);
  s->method = pm_graph_add_method(s->graph, "forward");
  s->region = s->method->body;
}

const pm_index *sketch_size(const sketch *s, int64_t value) { return pm_index_constant(s->graph->pool, value); }

static void *new_elements(sketch *s, pm_dtype dtype, int64_t count) {
  return pm_arena_data(s->arena, (size_t)count * pm_dtype_size(dtype));
}

pm_node *sketch_constant(sketch *s, pm_dtype dtype, pm_tuple shape, const double *values) {
  int64_t count = pm_shape_count(&shape, NULL);
  void *data = new_elements(s, dtype, count);
  for (int64_t i = 0; i < count; i++) {
    pm_scalar_store(dtype, data, i, pm_scalar_cast((pm_scalar){.f = values[i]}, PM_FLOAT64, dtype));
  }
  return pm_build_constant(s->region, dtype, shape, data);
}

sketch_values sketch_run(sketch *s) {
  const pm_node_list *inputs = &s->region->parameters, *outputs = &s->region->results;
  int64_t *symbols = PM_NEW_ARRAY(s->arena, int64_t, pm_symbol_count(s->graph->pool));
  for (int i = 0; i < pm_symbol_count(s->graph->pool); i++) symbols[i] = pm_symbol_at(s->graph->pool, i)->example;
  const void **parameters = PM_NEW_ARRAY(s->arena, const void *, inputs->count);
  void **results = PM_NEW_ARRAY(s->arena, void *, outputs->count);
  for (int i = 0; i < inputs->count; i++) {
    int64_t count = pm_shape_count(&inputs->items[i]->shape, symbols);
    void *elements = new_elements(s, inputs->items[i]->dtype, count);
    test_fill(elements, inputs->items[i]->dtype, count, (uint64_t)i, 0);
    parameters[i] = elements;
  }
  for (int i = 0; i < outputs->count; i++) {
    results[i] = new_elements(s, outputs->items[i]->dtype, pm_shape_count(&outputs->items[i]->shape, symbols));
  }
  pm_reference_run(s->arena, s->region, &(pm_reference_call){symbols, parameters, results});

  sketch_values values = {0};
  for (int i = 0; i < outputs->count; i++) {
    pm_dtype dtype = outputs->items[i]->dtype;
    for (int64_t k = 0; k < pm_shape_count(&outputs->items[i]->shape, symbols); k++) {
      PM_PUSH(s->arena, &values, pm_scalar_cast(pm_scalar_load(dtype, results[i], k), dtype, PM_FLOAT64).f);
    }
  }
  return values;
}

void sketch_assert_close(const double *actual, const double *expected, int count, double tolerance) {
  for (int i = 0; i < count; i++) {
    bool same = actual[i] == expected[i] || (isnan(actual[i]) && isnan(expected[i]));
    if (!same && !(fabs(actual[i] - expected[i]) <= tolerance)) {
      fail_msg("element %d is %.9g, not %.9g", i, actual[i], expected[i]);
    }
  }
}
