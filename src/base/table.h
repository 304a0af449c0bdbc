/* A hash table from byte strings to pointers, in an arena. Keys are copied, so zero a struct's padding first. */
#ifndef PM_BASE_TABLE_H
#define PM_BASE_TABLE_H

#include "base/arena.h"

/* Start it as {.arena = arena}. */
typedef struct pm_table {
  pm_arena *arena;
  struct pm_table_entry **buckets;
  size_t count, bucket_count;
} pm_table;

/* NULL if the key is absent. */
void *pm_table_find(const pm_table *table, const void *key, size_t key_bytes);
/* The key's slot, added as NULL if it is new. Slots never move. */
void **pm_table_slot(pm_table *table, const void *key, size_t key_bytes);

/* Not cryptographic. */
uint64_t pm_hash(const void *data, size_t bytes, uint64_t seed);

#endif
