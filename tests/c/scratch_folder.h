/* Folders that last as long as an arena. */
#ifndef PM_TESTS_SCRATCH_FOLDER_H
#define PM_TESTS_SCRATCH_FOLDER_H

#include "base/text.h"

/* A path at which there is nothing yet. It may come to hold files, but no folders. */
const char *temporary_folder(pm_arena *arena);
/* A path for a file, in a temporary folder that exists. */
const char *temporary_file(pm_arena *arena, const char *name);
pm_string_list list_files(pm_arena *arena, const char *folder, const char *pattern);
/* Removes the folder with its files. */
void remove_folder(const char *folder);

#endif
