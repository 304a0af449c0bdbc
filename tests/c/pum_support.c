#include "pum_support.h"

#include <stdlib.h>

#include "formats/pum.h"
#include "scratch_folder.h"

pum_fixture pum;

/* Damaged sizes may ask for any amount. */
static void *allocate_modestly(void *user, size_t bytes) {
  (void)user;
  return bytes <= (size_t)16 << 20 ? malloc(bytes) : NULL;
}

static void release(void *user, void *memory) {
  (void)user;
  free(memory);
}

int pum_set_up(void **state) {
  (void)state;
  pum.arena = pm_arena_create(NULL);
  pum.path = temporary_file(pum.arena, "model.pum");
  pm_device_options options = {sizeof options, "cpu", .allocator = &(pm_allocator){allocate_modestly, release}};
  return pm_device_open(&options, &pum.cpu) != PM_OK;
}

int pum_tear_down(void **state) {
  (void)state;
  pm_device_release(pum.cpu);
  pm_arena_destroy(pum.arena);
  return 0;
}

void pum_save_unchecked(const test_case *test) {
  pm_graph *graph = pm_graph_create(pm_arena_child(pum.arena));
  test->build(pm_graph_add_method(graph, "forward"), test->user);
  pm_pum_blob_list blobs = pm_pum_encode(graph->arena, graph, NULL);
  pm_pum_save(graph->arena, pum.path, &blobs);
  pm_arena_destroy(graph->arena);
}
