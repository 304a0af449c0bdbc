#include "vulkan/disk_cache.h"

#include <inttypes.h>
#include <string.h>

#include "base/table.h"
#include "base/text.h"

/* A file is a checksum and then the contents. */
typedef struct file_access {
  pm_arena *arena;
  const pm_cache_entry *entry;
  pm_bytes bytes;
} file_access;

void pm_cache_key_add(pm_cache_key *key, const void *data, size_t bytes) {
  key->high = pm_hash(data, bytes, key->high);
  key->low = pm_hash(data, bytes, ~key->low);
}

static const char *path_of(const file_access *file) {
  const pm_cache_entry *entry = file->entry;
  return pm_format(file->arena, "%s/%016" PRIx64 "%016" PRIx64 ".%s", entry->folder, entry->key.high, entry->key.low,
                   entry->suffix);
}

/* It covers the key too, so that a sound file under another's name is refused. */
static uint64_t checksum_of(const pm_cache_entry *entry, pm_bytes contents) {
  return pm_hash(contents.data, contents.size, pm_hash(&entry->key, sizeof entry->key, entry->version));
}

static void read_file(void *user) {
  file_access *file = user;
  file->bytes = pm_file_read(file->arena, path_of(file));
}

static void write_file(void *user) {
  const file_access *file = user;
  uint64_t checksum = checksum_of(file->entry, file->bytes);
  pm_bytes parts[] = {{(const uint8_t *)&checksum, sizeof checksum}, file->bytes};
  pm_folder_make(file->arena, file->entry->folder);
  pm_file_replace(file->arena, path_of(file), parts, PM_COUNT_OF(parts));
}

static void attempt(void (*operation)(void *user), file_access *file) {
  if (!file->entry->folder || !*file->entry->folder) return;
  pm_status status = pm_try(operation, file);
  if (status != PM_OK && status != PM_ERROR_FILE) pm_raise_again(status);
}

pm_bytes pm_cache_read(pm_arena *arena, const pm_cache_entry *entry) {
  file_access file = {arena, entry};
  attempt(read_file, &file);
  uint64_t checksum;
  if (file.bytes.size <= sizeof checksum) return (pm_bytes){0};
  memcpy(&checksum, file.bytes.data, sizeof checksum);
  pm_bytes contents = {file.bytes.data + sizeof checksum, file.bytes.size - sizeof checksum};
  return checksum == checksum_of(entry, contents) ? contents : (pm_bytes){0};
}

void pm_cache_write(pm_arena *arena, const pm_cache_entry *entry, pm_bytes contents) {
  attempt(write_file, &(file_access){arena, entry, contents});
}
