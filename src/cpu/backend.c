/* TEMPORARY PLACEHOLDER, to be overwritten by the CPU back end: it passes everything to the reference. */
#include "base/json_writer.h"
#include "cpu/cpu.h"
#include "runtime/reference_backend.h"

const pm_backend *pm_cpu_open(pm_arena *arena, pm_thread_pool *pool) {
  (void)pool;
  pm_backend *backend = pm_arena_copy(arena, &pm_reference_backend, sizeof *backend);
  backend->name = "cpu";
  backend->description = "placeholder that passes to the reference";
  return backend;
}

void pm_cpu_describe(pm_text *json) { pm_json_string(json, "description", "placeholder that passes to the reference"); }
