/* An allocator that counts, and can refuse one allocation. Any thread may use it. */
#ifndef PM_TESTS_LEDGER_H
#define PM_TESTS_LEDGER_H

#include <stdatomic.h>

#include "pumice.h"

typedef struct ledger {
  atomic_long made, live; /* allocations; `made` includes the one that is refused */
  atomic_size_t bytes;    /* of all that were granted, live or not */
  long failing;           /* the number of the allocation to refuse, counted from 1; 0 is none */
  pm_allocator allocator;
} ledger;

/* It lasts as long as the ledger. */
const pm_allocator *ledger_allocator(ledger *book);
bool ledger_has_refused(const ledger *book);

#endif
