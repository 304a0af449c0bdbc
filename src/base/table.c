#include "base/table.h"

#include <string.h>

typedef struct pm_table_entry {
  struct pm_table_entry *next;
  void *value;
  uint64_t hash;
  size_t key_bytes;
  char key[];
} entry;

static uint64_t mix(uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9U;
  value = (value ^ value >> 27) * 0x94d049bb133111ebU;
  return value ^ value >> 31;
}

uint64_t pm_hash(const void *data, size_t bytes, uint64_t seed) {
  const char *cursor = data;
  uint64_t hash = mix(seed + 0x9e3779b97f4a7c15U + bytes), word;
  for (; bytes >= sizeof word; bytes -= sizeof word, cursor += sizeof word) {
    memcpy(&word, cursor, sizeof word);
    hash = mix(hash ^ word);
  }
  word = 0;
  if (bytes) memcpy(&word, cursor, bytes);
  return mix(hash ^ word);
}

/* Quicker than pm_hash, whose results are kept in files. */
static uint64_t hash_key(const char *key, size_t bytes) {
  uint64_t hash = bytes, word = 0;
  for (; bytes >= sizeof word; bytes -= sizeof word, key += sizeof word) {
    memcpy(&word, key, sizeof word);
    hash = ((hash << 29 | hash >> 35) ^ word) * 0x9e3779b97f4a7c15U;
  }
  word = 0;
  for (size_t i = 0; i < bytes; i++) word = word << 8 | (uint8_t)key[i];
  return mix(mix(hash) ^ word);
}

static entry *lookup(const pm_table *table, const void *key, size_t key_bytes, uint64_t hash) {
  if (!table->bucket_count) return NULL;
  for (entry *candidate = table->buckets[hash & (table->bucket_count - 1)]; candidate; candidate = candidate->next) {
    bool alike = candidate->hash == hash && candidate->key_bytes == key_bytes;
    if (alike && (!key_bytes || memcmp(candidate->key, key, key_bytes) == 0)) return candidate;
  }
  return NULL;
}

static void link_entry(entry **buckets, size_t bucket_count, entry *added) {
  entry **bucket = &buckets[added->hash & (bucket_count - 1)];
  added->next = *bucket;
  *bucket = added;
}

static void grow(pm_table *table) {
  size_t bucket_count = table->bucket_count ? 4 * table->bucket_count : 16;
  entry **buckets = PM_NEW_ARRAY(table->arena, entry *, bucket_count);
  for (size_t i = 0; i < table->bucket_count; i++) {
    for (entry *moved = table->buckets[i], *next; moved; moved = next) {
      next = moved->next;
      link_entry(buckets, bucket_count, moved);
    }
  }
  table->buckets = buckets;
  table->bucket_count = bucket_count;
}

void *pm_table_find(const pm_table *table, const void *key, size_t key_bytes) {
  entry *found = lookup(table, key, key_bytes, hash_key(key, key_bytes));
  return found ? found->value : NULL;
}

void **pm_table_slot(pm_table *table, const void *key, size_t key_bytes) {
  uint64_t hash = hash_key(key, key_bytes);
  entry *found = lookup(table, key, key_bytes, hash);
  if (found) return &found->value;
  if (table->count >= table->bucket_count) grow(table);
  entry *added = pm_arena_array(table->arena, 1, sizeof(entry) + key_bytes);
  added->hash = hash;
  added->key_bytes = key_bytes;
  if (key_bytes) memcpy(added->key, key, key_bytes);
  link_entry(table->buckets, table->bucket_count, added);
  table->count++;
  return &added->value;
}
