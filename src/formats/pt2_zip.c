#include "formats/pt2_zip.h"

#include <minizip/unzip.h>
#include <string.h>

#include "base/checked.h"
#include "base/table.h"

#define MAX_NAME_BYTES 65536
#define MAX_DEFLATE_RATIO 1032
#define ENCRYPTED_FLAG 1

typedef struct entry {
  unz64_file_pos place;
  unz_file_info64 info;
  pm_bytes contents; /* once read */
  pm_arena *copies;
} entry;

struct pm_zip {
  pm_arena *arena;
  pm_bytes file;
  uint64_t position;
  unzFile handle;
  pm_table entries;
  pm_table by_checksum; /* entries that were read */
  pm_string_list names;
};

/* ---- The file in memory, as minizip's stream ---- */

static voidpf stream_open(voidpf zip, const void *name, int mode) {
  (void)name;
  (void)mode;
  return zip;
}

static uLong stream_read(voidpf opaque, voidpf stream, void *buffer, uLong size) {
  (void)opaque;
  pm_zip *zip = stream;
  uint64_t left = zip->file.size - zip->position;
  if (size > left) size = (uLong)left;
  memcpy(buffer, zip->file.data + zip->position, size);
  zip->position += size;
  return size;
}

static ZPOS64_T stream_tell(voidpf opaque, voidpf stream) {
  (void)opaque;
  return ((pm_zip *)stream)->position;
}

static long stream_seek(voidpf opaque, voidpf stream, ZPOS64_T offset, int origin) {
  (void)opaque;
  pm_zip *zip = stream;
  uint64_t from = origin == ZLIB_FILEFUNC_SEEK_CUR ? zip->position : 0;
  if (origin == ZLIB_FILEFUNC_SEEK_END) from = zip->file.size;
  if (offset > zip->file.size - from) return -1;
  zip->position = from + offset;
  return 0;
}

static int stream_succeed(voidpf opaque, voidpf stream) {
  (void)opaque;
  (void)stream;
  return 0;
}

/* ---- The directory ---- */

static void close_handle(void *handle) { (void)unzClose(handle); }

static void add_current_entry(pm_zip *zip, char *name) {
  entry *item = PM_NEW(zip->arena, entry);
  if (unzGetCurrentFileInfo64(zip->handle, &item->info, name, MAX_NAME_BYTES, NULL, 0, NULL, 0) != UNZ_OK ||
      unzGetFilePos64(zip->handle, &item->place) != UNZ_OK) {
    pm_raise(PM_ERROR_FORMAT, "the archive is damaged: its zip directory can't be read");
  }
  *pm_table_slot(&zip->entries, name, strlen(name)) = item;
  PM_PUSH(zip->arena, &zip->names, pm_string_copy(zip->arena, name));
}

pm_zip *pm_zip_open(pm_arena *arena, pm_bytes file) {
  pm_zip *zip = PM_NEW(arena, pm_zip);
  *zip = (pm_zip){.arena = arena, .file = file, .entries = {.arena = arena}, .by_checksum = {.arena = arena}};
  zlib_filefunc64_def stream = {stream_open, stream_read,    NULL,           stream_tell,
                                stream_seek, stream_succeed, stream_succeed, zip};
  zip->handle = unzOpen2_64("", &stream);
  if (!zip->handle) {
    pm_raise(PM_ERROR_FORMAT, "the archive is truncated or damaged: its %zu bytes hold no zip directory", file.size);
  }
  pm_arena_defer(arena, close_handle, zip->handle);
  char *name = PM_NEW_ARRAY(arena, char, MAX_NAME_BYTES);
  unz_global_info64 global = {0};
  (void)unzGetGlobalInfo64(zip->handle, &global);
  for (uint64_t i = 0; i < global.number_entry; i++) {
    if ((i ? unzGoToNextFile(zip->handle) : unzGoToFirstFile(zip->handle)) != UNZ_OK) {
      pm_raise(PM_ERROR_FORMAT, "the archive is damaged: its zip directory can't be read");
    }
    add_current_entry(zip, name);
  }
  return zip;
}

const pm_string_list *pm_zip_names(const pm_zip *zip) { return &zip->names; }

bool pm_zip_has(const pm_zip *zip, const char *name) {
  return pm_table_find(&zip->entries, name, strlen(name)) != NULL;
}

/* ---- Contents ---- */

static _Noreturn void raise_damaged(const char *name, const char *fault) {
  pm_raise(PM_ERROR_FORMAT, "the archive is damaged: '%s' %s", name, fault);
}

static pm_bytes inflate_current(pm_zip *zip, const char *name, uint64_t size, pm_arena *copies) {
  uint8_t *data = pm_arena_data(copies, pm_checked_bytes(size, 1));
  for (uint64_t done = 0; done < size;) {
    int count = unzReadCurrentFile(zip->handle, data + done, (unsigned)pm_min((int64_t)(size - done), 1 << 30));
    if (count <= 0) raise_damaged(name, "can't be decompressed");
    done += (uint64_t)count;
  }
  return (pm_bytes){data, (size_t)size};
}

static pm_bytes extract(pm_zip *zip, const char *name, const entry *item, pm_arena *copies) {
  const unz_file_info64 *info = &item->info;
  bool stored = info->compression_method == 0;
  if ((info->flag & ENCRYPTED_FLAG) || (!stored && info->compression_method != Z_DEFLATED)) {
    pm_raise(PM_ERROR_UNSUPPORTED, "'%s' is encrypted, or compressed by a method other than deflate", name);
  }
  if (unzGoToFilePos64(zip->handle, &item->place) != UNZ_OK || unzOpenCurrentFile(zip->handle) != UNZ_OK) {
    raise_damaged(name, "has a bad header");
  }
  uint64_t offset = unzGetCurrentFileZStreamPos64(zip->handle), size = info->uncompressed_size;
  if (offset > zip->file.size || info->compressed_size > zip->file.size - offset) {
    raise_damaged(name, "runs past the end of the file");
  }
  if (stored ? size != info->compressed_size : size / MAX_DEFLATE_RATIO > info->compressed_size) {
    raise_damaged(name, "has an impossible size");
  }
  pm_bytes contents =
      stored ? (pm_bytes){zip->file.data + offset, (size_t)size} : inflate_current(zip, name, size, copies);
  (void)unzCloseCurrentFile(zip->handle);
  /* torch.serialization.set_crc32_options(False) leaves checksums at zero. */
  if (info->crc != 0 && crc32_z(0, contents.data, contents.size) != info->crc)
    raise_damaged(name, "fails its checksum");
  return contents;
}

/* Programs in one archive each bring a copy of the weights that they share. */
static pm_bytes first_equal(pm_zip *zip, entry *item) {
  uint64_t key[] = {item->info.crc, item->contents.size, (uintptr_t)item->copies};
  void **slot = pm_table_slot(&zip->by_checksum, key, sizeof key);
  if (!*slot) *slot = item;
  const entry *first = *slot;
  bool equal = first == item || memcmp(first->contents.data, item->contents.data, item->contents.size) == 0;
  return equal ? first->contents : item->contents;
}

pm_bytes pm_zip_read(pm_zip *zip, const char *name, size_t alignment, pm_arena *copies) {
  entry *item = pm_table_find(&zip->entries, name, strlen(name));
  if (!item) raise_damaged(name, "is missing");
  if (item->copies != copies) {
    item->contents = extract(zip, name, item, copies);
    item->copies = copies;
    item->contents = first_equal(zip, item);
  }
  if ((uintptr_t)item->contents.data % alignment != 0) {
    item->contents.data = memcpy(pm_arena_data(copies, item->contents.size), item->contents.data, item->contents.size);
  }
  return item->contents;
}
