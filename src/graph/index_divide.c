/* Division and remainder. Their rules are what lets a chain of reshapes cancel. */
#include "base/checked.h"
#include "graph/index_pool.h"

/* dividend = quotient * divisor + remainder */
typedef struct division {
  const pm_index *quotient, *remainder;
} division;

static division divide(const pm_index *a, const pm_index *b);

static bool as_monomial(const pm_index *index, pm_term *out_term) {
  *out_term = index->term_count ? index->terms[0] : (pm_term){index->constant, 0, {0}};
  return index->term_count == 0 || (index->term_count == 1 && index->constant == 0);
}

static bool divide_terms(const pm_term *a, const pm_term *b, pm_term *out_quotient) {
  if (b->coefficient <= 0 || a->coefficient % b->coefficient != 0) return false;
  *out_quotient = (pm_term){a->coefficient / b->coefficient, 0, {0}};
  int matched = 0;
  for (int f = 0; f < a->factor_count; f++) {
    if (matched < b->factor_count && a->factors[f] == b->factors[matched]) {
      matched++;
    } else {
      out_quotient->factors[out_quotient->factor_count++] = a->factors[f];
    }
  }
  return matched == b->factor_count;
}

static pm_term common_divisor(const pm_term *a, const pm_term *positive) {
  pm_term common = {positive->coefficient, 0, {0}};
  for (int64_t rest = a->coefficient % common.coefficient; rest != 0;) {
    int64_t next = common.coefficient % rest;
    common.coefficient = rest < 0 ? -rest : rest;
    rest = next;
  }
  for (int i = 0, j = 0; i < a->factor_count && j < positive->factor_count;) {
    int order = a->factors[i]->id - positive->factors[j]->id;
    if (order == 0) common.factors[common.factor_count++] = a->factors[i];
    i += order <= 0;
    j += order >= 0;
  }
  return common;
}

/* Long division. The remainder is whatever is left, and need not be below the divisor. */
static division take_multiples(const pm_index *a, const pm_index *b) {
  pm_index_pool *pool = a->pool;
  division parts = {pm_index_constant(pool, 0), a};
  pm_term leading, multiple;
  as_monomial(b, &leading);
  for (int i = 0; i < parts.remainder->term_count; i++) {
    if (!divide_terms(&parts.remainder->terms[i], &leading, &multiple)) continue;
    const pm_index *taken = pm_index_of_term(pool, multiple);
    parts = (division){pm_index_add(parts.quotient, taken), pm_index_sub(parts.remainder, pm_index_mul(taken, b))};
    i--;
  }
  if (pm_index_is_constant(b)) {
    int64_t whole = pm_floor_div(parts.remainder->constant, b->constant);
    parts.quotient = pm_index_offset(parts.quotient, whole);
    parts.remainder = pm_index_offset(parts.remainder, pm_checked_mul(whole, -b->constant));
  }
  return parts;
}

/* Moves whole divisors between the parts until the remainder is provably in [0, b), if that can be done. */
static bool settle(division *parts, const pm_index *b) {
  const pm_index *rest = parts->remainder, *zero = pm_index_constant(b->pool, 0);
  int64_t whole = 0;
  if (pm_index_is_constant(b) && rest->min != PM_UNBOUNDED_BELOW) {
    whole = pm_floor_div(rest->min, b->constant);
  } else if (!pm_index_proves_le(zero, rest)) {
    whole = -1;
  }
  rest = pm_index_sub(rest, pm_index_scale(b, whole));
  if (!pm_index_proves_le(zero, rest) || !pm_index_proves_lt(rest, b)) return false;
  *parts = (division){pm_index_offset(parts->quotient, whole), rest};
  return true;
}

/* (g*x + y) / (g*c) is x / c, when 0 <= y < g. */
static bool cancel_common_factor(const pm_index *a, const pm_index *b, division *out_parts) {
  pm_term divisor, cofactor;
  if (!as_monomial(b, &divisor) || divisor.coefficient <= 0) return false;
  for (int i = 0; i < a->term_count; i++) {
    pm_term common = common_divisor(&a->terms[i], &divisor);
    const pm_index *factor = pm_index_of_term(a->pool, common);
    if (pm_index_is(factor, 1) || factor == b || !divide_terms(&divisor, &common, &cofactor)) continue;
    division inner = take_multiples(a, factor);
    if (!settle(&inner, factor)) continue;
    division outer = divide(inner.quotient, pm_index_of_term(a->pool, cofactor));
    *out_parts = (division){outer.quotient, pm_index_add(pm_index_mul(outer.remainder, factor), inner.remainder)};
    return true;
  }
  return false;
}

/* Nothing cancels. Nested divisions still get one spelling: (x/c)/b is x/(c*b), and (x%(c*b))/b is (x/b)%c. */
static division divide_opaquely(const pm_index *a, const pm_index *b) {
  const pm_atom *inner = pm_index_as_atom(a);
  if (inner && inner->kind == PM_ATOM_MOD) {
    division modulus = take_multiples(inner->b, b);
    if (pm_index_is(modulus.remainder, 0)) {
      division parts = divide(inner->a, b);
      return (division){pm_index_mod(parts.quotient, modulus.quotient), parts.remainder};
    }
  }
  const pm_index *remainder = pm_index_make_atom(a->pool, PM_ATOM_MOD, 0, a, b);
  if (inner && inner->kind == PM_ATOM_DIV) {
    return (division){pm_index_div(inner->a, pm_index_mul(inner->b, b)), remainder};
  }
  return (division){pm_index_make_atom(a->pool, PM_ATOM_DIV, 0, a, b), remainder};
}

static division divide_afresh(const pm_index *a, const pm_index *b) {
  division parts = take_multiples(a, b), rest;
  if (pm_index_is(parts.remainder, 0) || settle(&parts, b)) return parts;
  pm_term divisor;
  if (!as_monomial(b, &divisor)) return divide_opaquely(a, b);
  if (!cancel_common_factor(parts.remainder, b, &rest)) rest = divide_opaquely(parts.remainder, b);
  return (division){pm_index_add(parts.quotient, rest.quotient), rest.remainder};
}

static division divide(const pm_index *a, const pm_index *b) {
  pm_index_pool *pool = a->pool;
  if (pm_index_is(b, 0)) return (division){b, b};
  if (b->max <= 0) pm_raise(PM_ERROR_UNSUPPORTED, "a size is divided by a number that is not positive");
  const int key[] = {a->id, b->id};
  void **slot = pm_table_slot(&pool->divisions, key, sizeof key);
  if (!*slot) {
    division parts = divide_afresh(pm_index_simplify(a), b);
    *slot = pm_arena_copy(pool->arena, &parts, sizeof parts);
  }
  return *(division *)*slot;
}

const pm_index *pm_index_div(const pm_index *a, const pm_index *b) { return divide(a, b).quotient; }

const pm_index *pm_index_mod(const pm_index *a, const pm_index *b) { return divide(a, b).remainder; }

const pm_index *pm_index_div_by(const pm_index *a, int64_t b) { return pm_index_div(a, pm_index_constant(a->pool, b)); }

const pm_index *pm_index_ceil_div_by(const pm_index *a, int64_t b) {
  return pm_index_div_by(pm_index_offset(a, b - 1), b);
}

static int count_divisions(const pm_index *index) {
  int count = 0;
  for (int i = 0; i < index->term_count; i++) {
    /* A term that has lost its divisor's other factors, as in (s + 1)*(i/(s + 1)), counts once. */
    bool counted = false;
    for (int f = 0; f < index->terms[i].factor_count && !counted; f++) {
      const pm_atom *atom = index->terms[i].factors[f];
      counted = atom->kind == PM_ATOM_DIV || atom->kind == PM_ATOM_MOD;
    }
    count += counted;
  }
  return count;
}

/* x % b becomes x - b*(x/b): for the atom in `user`, or for all if that is NULL. */
static const pm_index *expand_remainder(pm_index_pool *pool, const pm_atom *atom, const pm_term *term,
                                        const void *user) {
  (void)term;
  if (atom->kind != PM_ATOM_MOD || (user && user != atom)) return pm_index_of_atom(pool, atom);
  return pm_index_sub(atom->a, pm_index_mul(atom->b, pm_index_div(atom->a, atom->b)));
}

/* The way back, where it shortens the polynomial. A remainder has a tight range, which x - b*(x/b) has not. */
static const pm_index *contract_remainders(const pm_index *index) {
  for (int i = 0; i < index->term_count; i++) {
    const pm_term *term = &index->terms[i];
    const pm_atom *atom = term->factors[0];
    if (term->factor_count != 1 || atom->kind != PM_ATOM_DIV || term->coefficient > 0) continue;
    if (!pm_index_is_constant(atom->b) || term->coefficient % atom->b->constant != 0) continue;
    const pm_index *expanded = pm_index_sub(atom->a, pm_index_mul(atom->b, pm_index_of_atom(index->pool, atom)));
    const pm_index *zero = pm_index_sub(expanded, pm_index_mod(atom->a, atom->b));
    const pm_index *shorter = pm_index_add(index, pm_index_scale(zero, term->coefficient / atom->b->constant));
    if (shorter->term_count < index->term_count) return contract_remainders(shorter);
  }
  return index;
}

const pm_index *pm_index_simplify(const pm_index *index) {
  int divisions = count_divisions(index);
  if (divisions < 2) return index;
  const pm_index *expanded = pm_index_replace_atoms(index, expand_remainder, NULL);
  for (int i = 0; i < index->term_count; i++) {
    for (int f = 0; f < index->terms[i].factor_count && count_divisions(expanded) >= divisions; f++) {
      const pm_atom *atom = index->terms[i].factors[f];
      if (atom->kind == PM_ATOM_MOD) expanded = pm_index_replace_atoms(index, expand_remainder, atom);
    }
  }
  if (count_divisions(expanded) >= divisions) return index;
  expanded = contract_remainders(expanded);
  return count_divisions(expanded) < divisions ? pm_index_simplify(expanded) : index;
}
