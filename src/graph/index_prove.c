/* What can be proved about an index: order, divisibility and strides. */
#include "graph/index_pool.h"

static const pm_index *bound_over_coords(const pm_index *index, bool upper);

static bool factors_are_natural(const pm_term *term) {
  for (int f = 0; f < term->factor_count; f++) {
    if (term->factors[f]->min < 0) return false;
  }
  return true;
}

/* Leaves the atom as it is when no bound is known. */
static const pm_index *bound_atom(pm_index_pool *pool, const pm_atom *atom, const pm_term *term, const void *user) {
  const pm_index *same = pm_index_of_atom(pool, atom);
  if (!atom->axes || (term->factor_count > 1 && !factors_are_natural(term))) return same;
  bool upper = *(const bool *)user == (term->coefficient > 0);
  if (atom->kind == PM_ATOM_COORD || atom->kind == PM_ATOM_MOD) {
    const pm_index *extent = atom->kind == PM_ATOM_COORD ? atom->a : atom->b;
    return upper ? pm_index_offset(extent, -1) : pm_index_constant(pool, 0);
  }
  if (!upper && atom->min >= 0) return pm_index_constant(pool, atom->min);
  const pm_index *a = bound_over_coords(atom->a, upper), *b = bound_over_coords(atom->b, upper);
  if (a->axes || b->axes) return same;
  if (atom->kind == PM_ATOM_DIV) return atom->b->axes ? same : pm_index_div(a, b);
  return atom->kind == PM_ATOM_MIN ? pm_index_min(a, b) : pm_index_max(a, b);
}

/* A bound in terms of symbols, which numbers alone can't give: a coordinate is below its own symbolic extent. */
static const pm_index *bound_over_coords(const pm_index *index, bool upper) {
  return index->axes ? pm_index_replace_atoms(index, bound_atom, &upper) : index;
}

static const pm_index *raise_to_minimum(pm_index_pool *pool, const pm_atom *atom, const pm_term *term,
                                        const void *user) {
  (void)term;
  (void)user;
  return pm_index_offset(pm_index_of_atom(pool, atom), atom->min);
}

/* With each atom written as its minimum plus a natural number, no coefficient is negative. This sees b*s - s >= 0. */
static bool grows_from_natural(const pm_index *index) {
  int64_t expansion = 0;
  for (int i = 0; i < index->term_count; i++) {
    if (!factors_are_natural(&index->terms[i])) return false;
    expansion += 1 << index->terms[i].factor_count;
  }
  if (index->term_count < 2 || expansion > 64) return false;
  const pm_index *shifted = pm_index_replace_atoms(index, raise_to_minimum, NULL);
  for (int i = 0; i < shifted->term_count; i++) {
    if (shifted->terms[i].coefficient < 0) return false;
  }
  return shifted->constant >= 0;
}

/* min(x, y) is at most either, and max(x, y) at least either. */
static bool holds_for_an_operand(const pm_index *index) {
  const pm_index *zero = pm_index_constant(index->pool, 0);
  for (int i = 0; i < index->term_count; i++) {
    const pm_term *term = &index->terms[i];
    const pm_atom *atom = term->factors[0];
    if (term->factor_count != 1 || atom->kind != (term->coefficient > 0 ? PM_ATOM_MAX : PM_ATOM_MIN)) continue;
    const pm_index *rest = pm_index_sub(index, pm_index_of_term(index->pool, *term));
    return pm_index_proves_le(zero, pm_index_add(rest, pm_index_scale(atom->a, term->coefficient))) ||
           pm_index_proves_le(zero, pm_index_add(rest, pm_index_scale(atom->b, term->coefficient)));
  }
  return false;
}

bool pm_index_proves_le(const pm_index *a, const pm_index *b) {
  if (a == b || (a->max <= b->min && a->max != PM_UNBOUNDED && b->min != PM_UNBOUNDED_BELOW)) return true;
  /* An open slice ends at INT64_MAX, and subtracting from that could overflow. */
  if (pm_index_is(b, INT64_MAX) || pm_index_is(a, INT64_MIN)) return true;
  if (pm_index_is(a, INT64_MAX) || pm_index_is(b, INT64_MIN)) return false;
  const pm_index *gap = pm_index_sub(b, a);
  if (gap->min >= 0 || gap->max < 0) return gap->min >= 0;
  const pm_index *least = bound_over_coords(gap, false);
  return least->min >= 0 || grows_from_natural(least) || (gap->work < 32 && holds_for_an_operand(gap));
}

bool pm_index_proves_lt(const pm_index *a, const pm_index *b) {
  return !pm_index_is(a, INT64_MAX) && pm_index_proves_le(pm_index_offset(a, 1), b);
}

static const pm_index *choose(pm_atom_kind kind, const pm_index *a, const pm_index *b) {
  if (pm_index_proves_le(a, b)) return kind == PM_ATOM_MIN ? a : b;
  if (pm_index_proves_le(b, a)) return kind == PM_ATOM_MIN ? b : a;
  return a->id < b->id ? pm_index_make_atom(a->pool, kind, 0, a, b) : pm_index_make_atom(a->pool, kind, 0, b, a);
}

const pm_index *pm_index_min(const pm_index *a, const pm_index *b) { return choose(PM_ATOM_MIN, a, b); }

const pm_index *pm_index_max(const pm_index *a, const pm_index *b) { return choose(PM_ATOM_MAX, a, b); }

bool pm_index_proves_multiple(const pm_index *index, int64_t divisor) {
  for (int i = 0; i < index->term_count; i++) {
    if (index->terms[i].coefficient % divisor != 0) return false;
  }
  return index->constant % divisor == 0;
}

const pm_index *pm_index_stride(const pm_index *index, int axis) {
  const pm_index *stride = pm_index_constant(index->pool, 0);
  for (int i = 0; i < index->term_count; i++) {
    const pm_term *term = &index->terms[i];
    pm_term rest = {term->coefficient, 0, {0}};
    uint32_t other_axes = 0;
    int uses = 0;
    for (int f = 0; f < term->factor_count; f++) {
      const pm_atom *atom = term->factors[f];
      if (atom->kind == PM_ATOM_COORD && atom->number == axis) {
        uses++;
      } else {
        other_axes |= atom->axes;
        rest.factors[rest.factor_count++] = atom;
      }
    }
    if (uses > 1 || (uses && other_axes) || (other_axes >> axis & 1)) return NULL;
    if (uses) stride = pm_index_add(stride, pm_index_of_term(index->pool, rest));
  }
  return stride;
}

bool pm_index_has_symbols(const pm_index *index) {
  for (int t = 0; t < index->term_count; t++) {
    for (int f = 0; f < index->terms[t].factor_count; f++) {
      const pm_atom *atom = index->terms[t].factors[f];
      if (atom->kind == PM_ATOM_SYMBOL || pm_index_has_symbols(atom->a)) return true;
      if (atom->kind != PM_ATOM_COORD && pm_index_has_symbols(atom->b)) return true;
    }
  }
  return false;
}
