/* Nodes with the same primitive, type, attributes and inputs become one. */
#include "base/table.h"
#include "passes/pass.h"

typedef struct merging {
  pm_table seen;
  pm_text key;
} merging;

static void append(pm_text *key, const void *data, size_t bytes) {
  if (bytes > 0) pm_text_append(key, data, bytes);
}

static pm_node *merge(void *user, pm_node *node, const pm_node *original) {
  (void)original;
  merging *state = user;
  const int header[] = {node->primitive, node->dtype, node->shape.rank, node->origin->excluded};
  pm_text *key = &state->key;
  key->length = 0;
  append(key, header, sizeof header);
  append(key, &node->as, sizeof node->as);
  append(key, (const void *)node->shape.at, (size_t)node->shape.rank * sizeof(const pm_index *));
  append(key, (const void *)node->inputs, (size_t)node->input_count * sizeof(pm_node *));

  void **first = pm_table_slot(&state->seen, key->data, key->length);
  if (!*first) *first = node;
  return *first;
}

void pm_pass_merge_common(pm_region *region, pm_arena *scratch) {
  merging state = {.seen = {.arena = scratch}, .key = {.arena = scratch}};
  pm_region_rewrite(region, merge, &state);
}
