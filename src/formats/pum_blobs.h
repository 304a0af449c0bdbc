/* The outer layer of a .pum file: a header, a table, and aligned stretches of bytes with their checksums. */
#ifndef PM_FORMATS_PUM_BLOBS_H
#define PM_FORMATS_PUM_BLOBS_H

#include "base/file.h"
#include "base/thread_pool.h"

#define PM_PUM_VERSION 1

typedef struct pm_pum_blob {
  pm_bytes bytes;
  uint64_t checksum;
} pm_pum_blob;

typedef PM_LIST(pm_pum_blob) pm_pum_blob_list;
typedef PM_LIST(pm_bytes) pm_bytes_list;

/* Mapped pages don't stay resident. `pool` may be NULL, here and below. */
uint64_t pm_pum_checksum(pm_bytes bytes, pm_thread_pool *pool);

bool pm_is_pum(pm_bytes file);
/* Checks every byte of the file. The blobs point into it. Unless `keep_pages`, a mapped file's are let go. `cancel` may
 * be NULL. */
pm_pum_blob_list pm_pum_open(pm_arena *arena, pm_bytes file, bool keep_pages, pm_thread_pool *pool,
                             const pm_cancel *cancel);
/* The parts of the file, in order. */
pm_bytes_list pm_pum_lay_out(pm_arena *arena, const pm_pum_blob_list *blobs);
void pm_pum_save(pm_arena *arena, const char *path, const pm_pum_blob_list *blobs);

_Noreturn void pm_pum_raise_damaged(const char *format, ...) PM_PRINTF(1, 2);

#endif
