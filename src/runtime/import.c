#include "runtime/import.h"

#include "base/checked.h"
#include "base/file_kind.h"
#include "base/zeros.h"
#include "formats/pt2.h"
#include "formats/pte.h"
#include "formats/pum.h"

typedef struct reading {
  pm_graph *graph;
  pm_import *import;
} reading;

static void read_model(void *user) {
  pm_graph *graph = ((reading *)user)->graph;
  pm_import *import = ((reading *)user)->import;
  if (import->is_pum) {
    pm_pum_blob_list blobs =
        pm_pum_open(graph->arena, import->bytes, import->keep_pages, import->pool, &import->cancel);
    import->reaches = pm_pum_decode(graph, &blobs, &import->cancel);
    return;
  }
#ifdef PM_WITH_IMPORTERS
  if (pm_is_pte(import->bytes)) {
    pm_pte_import(graph, import->bytes, import->path, &import->cancel);
  } else {
    pm_pt2_import(graph, import->bytes, &import->cancel);
  }
#else
  pm_refuse_wrong_download(import->bytes, "the file");
  pm_raise(PM_ERROR_UNSUPPORTED,
           "the file is no .pum, and this build of Pumice leaves the .pt2 and .pte readers out (PUMICE_IMPORTERS=OFF)");
#endif
}

/* In pieces, so that a large cache is never resident. */
static bool starts_as_zeros(const pm_state *state) {
  enum { PIECE_BYTES = 4 << 20 };
  size_t bytes = pm_checked_bytes((uint64_t)pm_shape_count(&state->shape, NULL), pm_dtype_size(state->dtype));
  for (size_t at = 0; state->initial && at < bytes; at += PIECE_BYTES) {
    const char *piece = (const char *)state->initial + at;
    size_t length = bytes - at < PIECE_BYTES ? bytes - at : PIECE_BYTES;
    if (!pm_is_all_zeros(piece, length)) return false;
    pm_file_release_pages(piece, length);
  }
  return true;
}

void pm_import_file(pm_graph *graph, pm_import *import) {
  if (!import->bytes.data) {
    import->bytes = import->path
                        ? pm_file_map(graph->arena, import->path)
                        : pm_file_map_descriptor(graph->arena, import->descriptor, import->offset, import->size);
  }
  import->is_pum = pm_is_pum(import->bytes);
  graph->is_being_read = true;
  pm_status status = pm_try(read_model, &(reading){graph, import});
  graph->is_being_read = false;
  if (status == PM_ERROR_FORMAT && import->path) pm_raise_within(status, "%s", import->path);
  if (status != PM_OK) pm_raise_again(status);
  for (int i = 0; i < graph->states.count; i++) {
    if (starts_as_zeros(&graph->states.items[i])) graph->states.items[i].initial = NULL;
  }
}

const pm_custom_op *pm_import_custom_ops(pm_graph *graph, const pm_custom_op *ops, int count) {
  if (count < 0 || (count > 0 && !ops)) pm_raise(PM_ERROR_ARGUMENT, "custom_ops doesn't hold %d ops", count);
  pm_custom_op *copies = PM_NEW_ARRAY(graph->arena, pm_custom_op, count);
  for (int i = 0; i < count; i++) {
    if (!ops[i].name) pm_raise(PM_ERROR_ARGUMENT, "custom op %d lacks its name", i);
    copies[i] = ops[i];
    copies[i].name = pm_string_copy(graph->arena, ops[i].name);
    PM_PUSH(graph->arena, &graph->custom_ops, copies[i].name);
  }
  return copies;
}
