#include "runtime/api.h"

#include <string.h>

#include "base/json_writer.h"

/* No version of a struct is this large, so a larger size was never set. */
enum { LARGEST_STRUCT = 4096 };

struct pm_report {
  pm_arena *arena;
  const char *json;
};

const char *pm_version(void) { return PM_VERSION; }

static pm_status check_struct_size(size_t size, const char *type_name) {
  if (size >= sizeof size && size <= LARGEST_STRUCT && size % sizeof(int) == 0) return PM_OK;
  return pm_fail(PM_ERROR_ARGUMENT, "%s.size is %zu: set it to sizeof(%s)", type_name, size, type_name);
}

pm_status pm_struct_read(void *ours, size_t our_size, const void *theirs, const char *type_name) {
  memset(ours, 0, our_size);
  if (!theirs) return PM_OK;
  size_t size = *(const size_t *)theirs;
  if (check_struct_size(size, type_name) != PM_OK) return PM_ERROR_ARGUMENT;
  for (size_t i = our_size; i < size; i++) {
    if (((const char *)theirs)[i] == 0) continue;
    return pm_fail(PM_ERROR_ARGUMENT, "%s sets an option that Pumice " PM_VERSION " lacks, at byte %zu", type_name, i);
  }
  memcpy(ours, theirs, size < our_size ? size : our_size);
  return PM_OK;
}

pm_status pm_struct_write(void *theirs, const void *ours, size_t our_size, const char *type_name) {
  size_t size = *(size_t *)theirs;
  if (check_struct_size(size, type_name) != PM_OK) return PM_ERROR_ARGUMENT;
  memset(theirs, 0, size);
  memcpy(theirs, ours, size < our_size ? size : our_size);
  *(size_t *)theirs = size;
  return PM_OK;
}

typedef struct handle_request {
  const pm_allocator *allocator;
  void *(*make)(pm_arena *arena, void *user);
  void *user;
  pm_arena *arena;
  void *handle;
} handle_request;

static void make_handle(void *user) {
  handle_request *request = user;
  request->arena = pm_arena_create(request->allocator);
  request->handle = request->make(request->arena, request->user);
}

void *pm_handle_create(const pm_allocator *allocator, void *(*make)(pm_arena *arena, void *user), void *user,
                       pm_status *out_status) {
  handle_request request = {allocator, make, user};
  *out_status = pm_try(make_handle, &request);
  if (*out_status != PM_OK) pm_arena_destroy(request.arena);
  return request.handle;
}

pm_status pm_allocator_check(const pm_allocator *allocator) {
  if (!allocator || (allocator->allocate && allocator->release)) return PM_OK;
  return pm_fail(PM_ERROR_ARGUMENT, "an allocator needs both `allocate` and `release`");
}

typedef struct report_request {
  void (*write)(pm_text *json, void *user);
  void *user;
} report_request;

static void *make_report(pm_arena *arena, void *user) {
  const report_request *request = user;
  pm_text json = {.arena = pm_arena_child(arena)};
  pm_json_open(&json, NULL, '{');
  request->write(&json, request->user);
  pm_json_close(&json, '}');
  pm_report *report = PM_NEW(arena, pm_report);
  *report = (pm_report){arena, pm_string_copy(arena, json.data)};
  pm_arena_destroy(json.arena);
  return report;
}

pm_status pm_report_create(const pm_allocator *allocator, void (*write)(pm_text *json, void *user), void *user,
                           pm_report **out_report) {
  pm_status status;
  *out_report = pm_handle_create(allocator, make_report, &(report_request){write, user}, &status);
  return status;
}

const char *pm_report_json(const pm_report *report) { return report ? report->json : NULL; }

void pm_report_release(pm_report *report) {
  if (report) pm_arena_destroy(report->arena);
}
