#include "scratch_folder.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "support.h"

pm_string_list list_files(pm_arena *arena, const char *folder, const char *pattern) {
  pm_string_list paths = {0};
  glob_t found = {0};
  glob(pm_format(arena, "%s/%s", folder, pattern), 0, NULL, &found);
  for (size_t i = 0; i < found.gl_pathc; i++) PM_PUSH(arena, &paths, pm_string_copy(arena, found.gl_pathv[i]));
  globfree(&found);
  return paths;
}

void remove_folder(const char *folder) {
  pm_arena *arena = pm_arena_create(NULL);
  pm_string_list paths = list_files(arena, folder, "*");
  for (int i = 0; i < paths.count; i++) remove(paths.items[i]);
  remove(folder);
  pm_arena_destroy(arena);
}

static void release_folder(void *folder) { remove_folder(folder); }

const char *temporary_folder(pm_arena *arena) {
  char *folder = (char *)pm_format(arena, "%s/pumice-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
  assert_non_null(mkdtemp(folder));
  pm_arena_defer(arena, release_folder, folder);
  remove(folder);
  return folder;
}

const char *temporary_file(pm_arena *arena, const char *name) {
  const char *folder = temporary_folder(arena);
  pm_folder_make(arena, folder);
  return pm_format(arena, "%s/%s", folder, name);
}
