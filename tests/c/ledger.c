#include "ledger.h"

#include <stdlib.h>

static void *allocate(void *user, size_t bytes) {
  ledger *book = user;
  if (++book->made == book->failing) return NULL;
  book->live++;
  book->bytes += bytes;
  return malloc(bytes);
}

static void release(void *user, void *memory) {
  ((ledger *)user)->live--;
  free(memory);
}

const pm_allocator *ledger_allocator(ledger *book) {
  book->allocator = (pm_allocator){allocate, release, book};
  return &book->allocator;
}

bool ledger_has_refused(const ledger *book) { return book->failing && book->made >= book->failing; }
