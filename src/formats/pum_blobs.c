#include "formats/pum_blobs.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "A .pum file is little-endian, and is used in place"
#endif

enum { CHUNK_BYTES = 256 << 10, LANES = 8, ALIGNMENT = 64 };

static const uint8_t MAGIC[] = {0x89, 'P', 'U', 'M', '\r', '\n', 0x1a, '\n'};
static const uint8_t PADDING[ALIGNMENT];

/* The file is made of 64-bit words up to the end of the table, where each blob has its size and its checksum. */
enum { MAGIC_WORD, VERSION_WORD, CHECKSUM_WORD, SIZE_WORD, COUNT_WORD, HEADER_WORDS, WORDS_PER_BLOB = 2 };
#define WORD_BYTES sizeof(uint64_t)

void pm_pum_raise_damaged(const char *format, ...) {
  char detail[512];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(detail, sizeof detail, format, arguments);
  va_end(arguments);
  pm_raise(PM_ERROR_FORMAT, "the file is damaged: %s", detail);
}

static uint64_t word_at(const uint8_t *data, size_t index) {
  uint64_t word;
  memcpy(&word, data + index * WORD_BYTES, sizeof word);
  return word;
}

/* ---- Checksums ---- */

/* It is one to one in each argument, so a change within one word is never missed. */
static uint64_t mix(uint64_t state, uint64_t word) {
  static const uint64_t multiplier = 0x9e3779b97f4a7c15U;
  uint64_t product = (state ^ word) * multiplier;
  return (product ^ product >> 32) * multiplier;
}

static inline void mix_row(uint64_t *lanes, const uint8_t *row) {
#pragma GCC unroll 8
  for (size_t lane = 0; lane < LANES; lane++) lanes[lane] = mix(lanes[lane], word_at(row, lane));
}

static uint64_t hash_chunk(const uint8_t *data, size_t bytes, uint64_t number) {
  uint64_t lanes[LANES] = {1, 2, 3, 4, 5, 6, 7, 8};
  uint8_t last_row[sizeof lanes] = {0};
  size_t whole = bytes - bytes % sizeof lanes;
  for (size_t at = 0; at < whole; at += sizeof lanes) mix_row(lanes, data + at);
  memcpy(last_row, data + whole, bytes - whole);
  mix_row(lanes, last_row);
  uint64_t hash = mix(bytes, number << 32);
  for (int lane = 0; lane < LANES; lane++) hash = mix(hash, lanes[lane]);
  return hash;
}

typedef struct summation {
  pm_bytes bytes;
  _Atomic uint64_t sum;
} summation;

static void add_chunk(void *user, int64_t number, int worker) {
  (void)worker;
  summation *job = user;
  size_t start = (size_t)number * CHUNK_BYTES, rest = job->bytes.size - start;
  size_t bytes = rest < CHUNK_BYTES ? rest : CHUNK_BYTES;
  atomic_fetch_add(&job->sum, hash_chunk(job->bytes.data + start, bytes, (uint64_t)number));
}

static uint64_t sum_chunks(pm_bytes bytes, pm_thread_pool *pool) {
  summation job = {bytes, 0};
  int64_t count = pm_ceil_div((int64_t)bytes.size, CHUNK_BYTES);
  if (pool && count > 1) {
    pm_thread_pool_run(pool, count, add_chunk, &job);
  } else {
    for (int64_t number = 0; number < count; number++) add_chunk(&job, number, 0);
  }
  return job.sum;
}

uint64_t pm_pum_checksum(pm_bytes bytes, pm_thread_pool *pool) {
  uint64_t sum = sum_chunks(bytes, pool);
  pm_file_release_pages(bytes.data, bytes.size);
  return sum;
}

static size_t table_end(size_t blob_count) { return (HEADER_WORDS + WORDS_PER_BLOB * blob_count) * WORD_BYTES; }

static uint64_t table_checksum(const uint8_t *file, size_t blob_count) {
  size_t start = SIZE_WORD * WORD_BYTES;
  return pm_pum_checksum((pm_bytes){file + start, table_end(blob_count) - start}, NULL);
}

static size_t padding_after(uint64_t end) { return (size_t)(-end % ALIGNMENT); }

/* ---- Reading ---- */

bool pm_is_pum(pm_bytes file) { return file.size >= 4 && memcmp(file.data, MAGIC, 4) == 0; }

/* Returns the number of blobs. */
static size_t check_header(pm_bytes file) {
  if (file.size < table_end(0)) pm_raise(PM_ERROR_FORMAT, "the file is cut short: it has %zu bytes", file.size);
  if (memcmp(file.data, MAGIC, sizeof MAGIC) != 0) pm_pum_raise_damaged("it may have been copied as text");
  uint64_t version = word_at(file.data, VERSION_WORD), size = word_at(file.data, SIZE_WORD);
  if (version > PM_PUM_VERSION) {
    pm_raise(PM_ERROR_UNSUPPORTED,
             "the file has version %" PRIu64 " of the .pum format, and Pumice " PM_VERSION
             " reads up to version %d: use a newer Pumice, or compile the model again",
             version, PM_PUM_VERSION);
  }
  if (size != file.size) {
    pm_raise(PM_ERROR_FORMAT, "the file is %s: it has %zu bytes, and should have %" PRIu64,
             size > file.size ? "cut short" : "too long", file.size, size);
  }
  uint64_t count = word_at(file.data, COUNT_WORD), room = (file.size - table_end(0)) / (WORDS_PER_BLOB * WORD_BYTES);
  if (version == 0 || count == 0 || count > room ||
      table_checksum(file.data, (size_t)count) != word_at(file.data, CHECKSUM_WORD)) {
    pm_pum_raise_damaged("its header is wrong");
  }
  return (size_t)count;
}

pm_pum_blob_list pm_pum_open(pm_arena *arena, pm_bytes file, bool keep_pages, pm_thread_pool *pool,
                             const pm_cancel *cancel) {
  size_t count = check_header(file), end = table_end(count);
  pm_pum_blob_list blobs = {0};
  for (size_t i = 0; i < count; i++) {
    pm_raise_if_cancelled(cancel);
    const uint8_t *entry = file.data + table_end(i);
    uint64_t size = word_at(entry, 0);
    size_t start = end + padding_after(end);
    if (start > file.size || size > file.size - start) pm_pum_raise_damaged("blob %zu lies past its end", i);
    pm_pum_blob blob = {{file.data + start, (size_t)size}, word_at(entry, 1)};
    uint64_t checksum = keep_pages ? sum_chunks(blob.bytes, pool) : pm_pum_checksum(blob.bytes, pool);
    if (memcmp(file.data + end, PADDING, start - end) != 0 || checksum != blob.checksum) {
      pm_pum_raise_damaged("the checksum fails for bytes %zu to %zu", end, start + blob.bytes.size);
    }
    PM_PUSH(arena, &blobs, blob);
    end = start + blob.bytes.size;
  }
  if (end != file.size) pm_pum_raise_damaged("it goes on after its last blob");
  /* A fault brings in the neighbouring pages too. */
  if (!keep_pages) pm_file_release_pages(file.data, file.size);
  return blobs;
}

/* ---- Writing ---- */

pm_bytes_list pm_pum_lay_out(pm_arena *arena, const pm_pum_blob_list *blobs) {
  size_t count = (size_t)blobs->count;
  uint64_t *words = pm_arena_array(arena, table_end(count), 1), end = table_end(count);
  pm_bytes_list parts = {0};
  PM_PUSH(arena, &parts, ((pm_bytes){(const uint8_t *)words, table_end(count)}));
  for (size_t i = 0; i < count; i++) {
    const pm_pum_blob *blob = &blobs->items[i];
    words[HEADER_WORDS + WORDS_PER_BLOB * i] = blob->bytes.size;
    words[HEADER_WORDS + WORDS_PER_BLOB * i + 1] = blob->checksum;
    PM_PUSH(arena, &parts, ((pm_bytes){PADDING, padding_after(end)}));
    PM_PUSH(arena, &parts, blob->bytes);
    end += padding_after(end) + blob->bytes.size;
  }
  memcpy(&words[MAGIC_WORD], MAGIC, sizeof MAGIC);
  words[VERSION_WORD] = PM_PUM_VERSION;
  words[SIZE_WORD] = end;
  words[COUNT_WORD] = count;
  words[CHECKSUM_WORD] = table_checksum((const uint8_t *)words, count);
  return parts;
}

void pm_pum_save(pm_arena *arena, const char *path, const pm_pum_blob_list *blobs) {
  pm_bytes_list parts = pm_pum_lay_out(arena, blobs);
  pm_file_replace(arena, path, parts.items, parts.count);
}
