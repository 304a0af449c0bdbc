/* The op table as a report. */
#include "aten/aten.h"
#include "base/json_writer.h"
#include "runtime/api.h"

static void write_names(pm_text *json, const char *key, bool derived) {
  pm_json_open(json, key, '[');
#ifdef PM_WITH_IMPORTERS
  pm_string_list names = pm_aten_op_names(json->arena, derived);
  for (int i = 0; i < names.count; i++) pm_json_string(json, NULL, names.items[i]);
#else
  (void)derived;
#endif
  pm_json_close(json, ']');
}

static void write_ops(pm_text *json, void *user) {
  (void)user;
  write_names(json, "ops", false);
  write_names(json, "derived", true);
}

pm_status pm_list_ops(const pm_allocator *allocator, pm_report **out_report) {
  PM_REQUIRE(out_report);
  *out_report = NULL;
  pm_status status = pm_allocator_check(allocator);
  return status == PM_OK ? pm_report_create(allocator, write_ops, NULL, out_report) : status;
}
