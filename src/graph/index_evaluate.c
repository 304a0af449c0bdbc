/* Indices as numbers and as text. */
#include <inttypes.h>

#include "base/checked.h"
#include "graph/index_pool.h"

typedef struct bindings {
  const int64_t *symbols, *coords;
  bool examples;
} bindings;

static int64_t evaluate(const pm_index *index, const bindings *bound);

static int64_t evaluate_atom(const pm_index_pool *pool, const pm_atom *atom, const bindings *bound) {
  if (atom->kind == PM_ATOM_COORD) return bound->coords ? bound->coords[atom->number] : 0;
  if (atom->kind == PM_ATOM_SYMBOL) {
    return bound->examples ? pool->symbols.items[atom->number].example : bound->symbols[atom->number];
  }
  int64_t a = evaluate(atom->a, bound), b = evaluate(atom->b, bound);
  if (atom->kind == PM_ATOM_MIN) return pm_min(a, b);
  if (atom->kind == PM_ATOM_MAX) return pm_max(a, b);
  if (b <= 0) return 0;
  return atom->kind == PM_ATOM_DIV ? pm_floor_div(a, b) : a % b + (a % b < 0 ? b : 0);
}

static int64_t evaluate(const pm_index *index, const bindings *bound) {
  uint64_t sum = (uint64_t)index->constant;
  for (int i = 0; i < index->term_count; i++) {
    const pm_term *term = &index->terms[i];
    uint64_t product = (uint64_t)term->coefficient;
    for (int f = 0; f < term->factor_count; f++)
      product *= (uint64_t)evaluate_atom(index->pool, term->factors[f], bound);
    sum += product;
  }
  return (int64_t)sum;
}

int64_t pm_index_evaluate(const pm_index *index, const int64_t *symbols, const int64_t *coords) {
  return evaluate(index, &(bindings){symbols, coords, false});
}

int64_t pm_index_example(const pm_index *index) { return evaluate(index, &(bindings){NULL, NULL, true}); }

int pm_index_last_measured(const pm_index *index) {
  int64_t last = -1;
  for (int t = 0; t < index->term_count; t++) {
    for (int f = 0; f < index->terms[t].factor_count; f++) {
      const pm_atom *atom = index->terms[t].factors[f];
      if (atom->kind == PM_ATOM_SYMBOL && index->pool->symbols.items[atom->number].measured)
        last = pm_max(last, atom->number);
      if (atom->b) last = pm_max(last, pm_max(pm_index_last_measured(atom->a), pm_index_last_measured(atom->b)));
    }
  }
  return (int)last;
}

static const char *operand_string(pm_arena *arena, const pm_index *index) {
  const pm_atom *atom = pm_index_as_atom(index);
  bool simple = pm_index_is_constant(index) || (atom && !atom->b);
  return pm_format(arena, simple ? "%s" : "(%s)", pm_index_string(arena, index));
}

static const char *atom_string(pm_arena *arena, const pm_index_pool *pool, const pm_atom *atom, bool alone) {
  if (atom->kind == PM_ATOM_SYMBOL) return pool->symbols.items[atom->number].name;
  if (atom->kind == PM_ATOM_COORD) return pm_format(arena, "i%d", atom->number);
  if (atom->kind == PM_ATOM_MIN || atom->kind == PM_ATOM_MAX) {
    return pm_format(arena, "%s(%s, %s)", atom->kind == PM_ATOM_MIN ? "min" : "max", pm_index_string(arena, atom->a),
                     pm_index_string(arena, atom->b));
  }
  return pm_format(arena, alone ? "%s%c%s" : "(%s%c%s)", operand_string(arena, atom->a),
                   atom->kind == PM_ATOM_DIV ? '/' : '%', operand_string(arena, atom->b));
}

/* Writes the sign as the join with what came before, and returns the magnitude. */
static uint64_t write_sign(pm_text *text, int64_t number) {
  if (text->length) pm_text_printf(text, number < 0 ? " - " : " + ");
  if (!text->length && number < 0) pm_text_printf(text, "-");
  return number < 0 ? -(uint64_t)number : (uint64_t)number;
}

const char *pm_index_string(pm_arena *arena, const pm_index *index) {
  pm_text text = {.arena = arena};
  for (int i = 0; i < index->term_count; i++) {
    const pm_term *term = &index->terms[i];
    uint64_t magnitude = write_sign(&text, term->coefficient);
    if (magnitude != 1) pm_text_printf(&text, "%" PRIu64 "*", magnitude);
    bool alone = term->coefficient == 1 && term->factor_count == 1;
    for (int f = 0; f < term->factor_count; f++) {
      pm_text_printf(&text, "%s%s", f ? "*" : "", atom_string(arena, index->pool, term->factors[f], alone));
    }
  }
  if (index->constant || !index->term_count) {
    uint64_t magnitude = write_sign(&text, index->constant);
    pm_text_printf(&text, "%" PRIu64, magnitude);
  }
  return text.data;
}
