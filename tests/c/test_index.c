/* The index algebra, against plain integer arithmetic. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/checked.h"
#include "base/table.h"
#include "graph/build.h"

enum { POINTS = 24, AXES = 3, SYMBOLS = 2 };

typedef struct world {
  pm_arena *arena;
  pm_graph *graph;
  const pm_index *symbols[SYMBOLS];
  pm_tuple shape;
  int64_t symbol_values[POINTS][SYMBOLS], coord_values[POINTS][AXES];
  uint64_t seed;
} world;

/* An expression, and what it must come to at each point. */
typedef struct sample {
  const pm_index *index;
  int64_t values[POINTS];
} sample;

static int64_t draw(world *w, int64_t count) {
  w->seed = pm_hash(&w->seed, sizeof w->seed, 1);
  return (int64_t)(w->seed % (uint64_t)count);
}

static world make_world(uint64_t seed) {
  world w = {.arena = pm_arena_create(NULL), .seed = seed};
  w.graph = pm_graph_create(w.arena);
  w.symbols[0] = pm_index_new_symbol(w.graph->pool, (pm_symbol){"b", 1, 6, 2});
  w.symbols[1] = pm_index_new_symbol(w.graph->pool, (pm_symbol){"s", 1, PM_UNBOUNDED, 5});
  w.shape = (pm_tuple){AXES, {w.symbols[0], pm_index_offset(w.symbols[1], 1), pm_index_constant(w.graph->pool, 4)}};
  for (int p = 0; p < POINTS; p++) {
    int64_t extents[AXES];
    for (int s = 0; s < SYMBOLS; s++) w.symbol_values[p][s] = 1 + draw(&w, 6);
    pm_tuple_evaluate(&w.shape, w.symbol_values[p], extents);
    for (int a = 0; a < AXES; a++) w.coord_values[p][a] = draw(&w, 3) ? draw(&w, extents[a]) : extents[a] - 1;
  }
  return w;
}

static sample leaf(const world *w, const pm_index *index) {
  sample made = {index, {0}};
  for (int p = 0; p < POINTS; p++) made.values[p] = pm_index_evaluate(index, w->symbol_values[p], w->coord_values[p]);
  return made;
}

static const pm_index *draw_positive(world *w) {
  const pm_index *constant = pm_index_constant(w->graph->pool, (int64_t[]){1, 2, 3, 4, 4, 8, 12}[draw(w, 7)]);
  return draw(w, 2) ? constant : pm_index_mul(constant, w->shape.at[draw(w, AXES)]);
}

static int64_t apply(int64_t op, int64_t a, int64_t b) {
  switch (op) {
    case 0: return a + b;
    case 1: return a - b;
    case 2: return pm_min(a, b);
    case 3: return pm_max(a, b);
    case 4: return a * b;
    case 5: return pm_floor_div(a, b);
    default: return a - b * pm_floor_div(a, b);
  }
}

static sample draw_sample(world *w, int depth) {
  static const pm_index *(*const BUILDERS[])(const pm_index *, const pm_index *) = {
      pm_index_add, pm_index_sub, pm_index_min, pm_index_max, pm_index_mul, pm_index_div, pm_index_mod};
  if (depth == 0) return leaf(w, draw(w, 4) ? pm_shape_coords(&w->shape).at[draw(w, AXES)] : draw_positive(w));
  int64_t op = (int64_t[]){0, 0, 0, 1, 2, 3, 4, 4, 5, 5, 6, 6}[draw(w, 12)];
  sample a = draw_sample(w, depth - 1), b = op >= 4 ? leaf(w, draw_positive(w)) : draw_sample(w, (int)draw(w, depth));
  sample made = {pm_index_simplify(BUILDERS[op](a.index, b.index)), {0}};
  for (int p = 0; p < POINTS; p++) made.values[p] = apply(op, a.values[p], b.values[p]);
  return made;
}

static void simplification_keeps_values_and_proofs_hold(void **state) {
  (void)state;
  for (uint64_t seed = 0; seed < 3000; seed++) {
    world w = make_world(seed);
    sample a = draw_sample(&w, 1 + (int)(seed % 5)), b = draw_sample(&w, 2);
    bool ordered = pm_index_proves_le(a.index, b.index);
    for (int p = 0; p < POINTS; p++) {
      assert_int_equal(pm_index_evaluate(a.index, w.symbol_values[p], w.coord_values[p]), a.values[p]);
      assert_true(a.index->min <= a.values[p] && a.values[p] <= a.index->max);
      assert_true(!ordered || a.values[p] <= b.values[p]);
    }
    pm_arena_destroy(w.arena);
  }
}

static void splitting_heads_and_joining_them_is_no_view(void **state) {
  (void)state;
  world w = make_world(0);
  pm_index_pool *pool = w.graph->pool;
  const pm_index *b = w.symbols[0], *heads = pm_index_constant(pool, 12), *width = pm_index_constant(pool, 64);
  const pm_index *lengths[] = {pm_index_constant(pool, 197), w.symbols[1], pm_index_offset(w.symbols[1], 1)};
  for (int i = 0; i < PM_COUNT_OF(lengths); i++) {
    const pm_index *s = lengths[i];
    pm_tuple flat = {2, {pm_index_mul(b, s), pm_index_constant(pool, 768)}};
    pm_node *x = pm_build_parameter(pm_region_create(w.graph), PM_FLOAT32, flat);
    pm_node *split = pm_build_transpose(pm_build_reshape(x, (pm_tuple){4, {b, s, heads, width}}), 1, 2);
    pm_node *batched = pm_build_reshape(split, (pm_tuple){3, {pm_index_mul(b, heads), s, width}});
    pm_node *again = pm_build_reshape(batched, split->shape);
    assert_true(pm_tuple_equal(&again->as.view.coords, &split->as.view.coords));
    assert_ptr_equal(pm_build_reshape(pm_build_transpose(again, 1, 2), flat), x);
  }
  pm_arena_destroy(w.arena);
}

static void flattening_undoes_unflattening(void **state) {
  (void)state;
  world w = make_world(0);
  pm_index_pool *pool = w.graph->pool;
  pm_tuple shapes[] = {pm_shape_of(pool, 5, (int64_t[]){3, 1, 4, 7, 8}),
                       w.shape,
                       {3, {w.symbols[0], pm_index_constant(pool, 12), w.symbols[1]}}};
  for (int i = 0; i < PM_COUNT_OF(shapes); i++) {
    const pm_index *position = pm_index_coord(0, pm_shape_elements(pool, &shapes[i]));
    pm_tuple coords = pm_shape_unflatten(&shapes[i], position);
    assert_string_equal(pm_index_string(w.arena, pm_shape_flatten(pool, &shapes[i], &coords)), "i0");
  }
  pm_arena_destroy(w.arena);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(simplification_keeps_values_and_proofs_hold),
      cmocka_unit_test(splitting_heads_and_joining_them_is_no_view),
      cmocka_unit_test(flattening_undoes_unflattening),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
