/* What the files of the index algebra share. */
#ifndef PM_GRAPH_INDEX_POOL_H
#define PM_GRAPH_INDEX_POOL_H

#include "base/table.h"
#include "graph/index.h"

struct pm_index_pool {
  pm_arena *arena;
  PM_LIST(pm_symbol) symbols;
  pm_table atoms, polynomials, divisions;
};

/* Interns the atom as it is, with no simplification. */
const pm_index *pm_index_make_atom(pm_index_pool *pool, pm_atom_kind kind, int number, const pm_index *a,
                                   const pm_index *b);
/* The factors must be in the order of their ids. There may be none. */
const pm_index *pm_index_of_term(pm_index_pool *pool, pm_term term);

/* Builds the polynomial again, with each atom replaced. `term` is the one that the atom is a factor of. */
typedef const pm_index *(*pm_atom_replacer)(pm_index_pool *pool, const pm_atom *atom, const pm_term *term,
                                            const void *user);
const pm_index *pm_index_replace_atoms(const pm_index *index, pm_atom_replacer replace, const void *user);

#endif
