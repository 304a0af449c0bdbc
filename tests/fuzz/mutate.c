#include "mutate.h"

#include <string.h>

#include "base/table.h"
#include "formats/pte.h"
#include "formats/pum_blobs.h"
#include "tasks/tokenizer/image.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

size_t fuzz_below(fuzz_mutation *m, size_t limit) {
  m->random = pm_hash("", 0, m->random);
  return limit ? m->random % limit : 0;
}

int64_t fuzz_mutate_integer(fuzz_mutation *m, int64_t old) {
  static const int bits[] = {8, 10, 16, 20, 24, 30, 31, 31, 32, 40, 55, 62, 62, 63, 63, 63};
  uint64_t nudge = fuzz_below(m, 3) - 1, edge = (uint64_t)1 << bits[fuzz_below(m, PM_COUNT_OF(bits))];
  switch (fuzz_below(m, 8)) {
    case 0: return (int64_t)nudge;
    case 1:
    case 2: return (int64_t)((uint64_t)old + (nudge ? nudge : (uint64_t)old));
    case 3: return (int64_t)fuzz_below(m, 18) - 4;
    case 4: return (int64_t)fuzz_below(m, 130);
    default: return (int64_t)((fuzz_below(m, 4) ? edge : -edge) + nudge);
  }
}

static uint8_t *copy_of(fuzz_mutation *m, pm_bytes bytes, size_t spare) {
  uint8_t *copy = PM_NEW_ARRAY(m->arena, uint8_t, bytes.size + spare);
  return bytes.size ? memcpy(copy, bytes.data, bytes.size) : copy;
}

pm_bytes fuzz_mutate_bytes(fuzz_mutation *m, pm_bytes bytes) {
  enum { GROWTH = 64 };
  uint8_t *copy = copy_of(m, bytes, GROWTH);
  return (pm_bytes){copy, LLVMFuzzerMutate(copy, bytes.size, bytes.size + GROWTH)};
}

/* Tables and flatbuffers are made of aligned integers, which can't move. Small ones are seldom weights or text. */
static pm_bytes mutate_word(fuzz_mutation *m, pm_bytes bytes) {
  static const size_t widths[] = {1, 2, 4, 4, 4, 4, 8, 8};
  size_t width = widths[fuzz_below(m, PM_COUNT_OF(widths))], at = 0;
  size_t count = bytes.size / width;
  if (count == 0) return fuzz_mutate_bytes(m, bytes);
  int64_t word = -1;
  for (int tries = 0; tries < 8 && (word <= 0 || word > (width < 4 ? 16 : 512)); tries++) {
    at = fuzz_below(m, count) * width;
    word = 0;
    memcpy(&word, bytes.data + at, width);
    if (word == 0 && fuzz_below(m, 4) == 0) break;
  }
  word = fuzz_mutate_integer(m, word);
  uint8_t *copy = copy_of(m, bytes, 0);
  memcpy(copy + at, &word, width);
  return (pm_bytes){copy, bytes.size};
}

/* ---- .pt2 ---- */

static int entry_named(const fuzz_entry_list *entries, const char *part) {
  for (int i = 0; i < entries->count; i++) {
    if (strstr(entries->items[i].name, part)) return i;
  }
  return 0;
}

static pm_bytes mutate_pt2(fuzz_mutation *m, pm_bytes file) {
  fuzz_entry_list entries = fuzz_unzip(m->arena, file), donors = fuzz_unzip(m->arena, m->donor);
  if (!entries.count) return fuzz_mutate_bytes(m, file);
  int place = fuzz_below(m, 8) ? entry_named(&entries, "models/") : (int)fuzz_below(m, (size_t)entries.count);
  fuzz_entry *entry = &entries.items[place];
  m->donor = donors.count ? donors.items[entry_named(&donors, entry->name)].contents : (pm_bytes){0};
  entry->contents = (strstr(entry->name, ".json") ? fuzz_mutate_json : mutate_word)(m, entry->contents);
  return fuzz_zip(m->arena, entries.items, entries.count);
}

/* ---- .pum ---- */

/* Changes one LEB128 number, or now and then any bytes. */
static pm_bytes mutate_description(fuzz_mutation *m, pm_bytes bytes) {
  if (!bytes.size || fuzz_below(m, 16) == 0) return fuzz_mutate_bytes(m, bytes);
  size_t start = 0, end;
  for (int tries = 0; tries < 4 && (!tries || bytes.data[start] >= '.'); tries++) start = fuzz_below(m, bytes.size);
  while (start && bytes.data[start - 1] & 0x80) start--;
  uint64_t number = 0;
  for (end = start; end < bytes.size && (end == start || bytes.data[end - 1] & 0x80); end++) {
    number |= (uint64_t)(bytes.data[end] & 0x7f) << 7 * (end - start) % 64;
  }
  pm_text out = {.arena = m->arena};
  pm_text_append(&out, (const char *)bytes.data, start);
  number = (uint64_t)fuzz_mutate_integer(m, (int64_t)number);
  do {
    pm_text_append(&out, &(char){(char)(number > 0x7f ? number | 0x80 : number)}, 1);
  } while (number >>= 7);
  pm_text_append(&out, (const char *)bytes.data + end, bytes.size - end);
  return fuzz_bytes_of(&out);
}

static pm_bytes mutate_pum(fuzz_mutation *m, pm_bytes file) {
  pm_pum_blob_list blobs = pm_pum_open(m->arena, file, false, NULL, NULL);
  pm_pum_blob *blob = &blobs.items[fuzz_below(m, 8) ? 0 : fuzz_below(m, (size_t)blobs.count)];
  blob->bytes = (blob == blobs.items ? mutate_description : mutate_word)(m, blob->bytes);
  blob->checksum = pm_pum_checksum(blob->bytes, NULL);
  pm_text out = {.arena = m->arena};
  pm_bytes_list parts = pm_pum_lay_out(m->arena, &blobs);
  for (int i = 0; i < parts.count; i++) pm_text_append(&out, (const char *)parts.items[i].data, parts.items[i].size);
  return fuzz_bytes_of(&out);
}

/* ---- A tokenizer's image ---- */

static pm_bytes mutate_token_image(fuzz_mutation *m, pm_bytes file) {
  pm_token_image image = pm_token_image_open(file);
  size_t chosen = fuzz_below(m, 4) ? fuzz_below(m, PM_SECTION_COUNT) : PM_SECTION_SETTINGS;
  m->donor = (pm_bytes){0};
  pm_bytes *section = &image.sections[chosen];
  if (chosen == PM_SECTION_SETTINGS) {
    *section = fuzz_mutate_json(m, *section);
  } else {
    *section = (fuzz_below(m, 4) ? mutate_word : fuzz_mutate_bytes)(m, *section);
  }
  pm_text sections[PM_SECTION_COUNT];
  for (int i = 0; i < PM_SECTION_COUNT; i++) {
    sections[i] = (pm_text){.arena = m->arena};
    pm_text_add(&sections[i], image.sections[i]);
  }
  return pm_token_image_assemble(m->arena, sections);
}

/* ---- Any file ---- */

typedef struct attempt {
  fuzz_mutation *m;
  pm_bytes file;
} attempt;

static void mutate_by_format(void *user) {
  attempt *a = user;
  pm_bytes (*mutate)(fuzz_mutation *, pm_bytes) = fuzz_mutate_bytes;
  if (pm_bytes_start_with(a->file, pm_bytes_of("PK"))) mutate = mutate_pt2;
  if (pm_bytes_start_with(a->file, pm_bytes_of("{"))) mutate = fuzz_mutate_json;
  if (pm_is_pte(a->file)) mutate = mutate_word;
  if (pm_is_pum(a->file)) mutate = mutate_pum;
  if (pm_is_token_image(a->file)) mutate = mutate_token_image;
  a->file = mutate(a->m, a->file);
}

/* The wrapping is a parser too, so some mutations ignore it. Its damage makes the others raise. */
pm_bytes fuzz_mutate_file(fuzz_mutation *m, pm_bytes file) {
  attempt a = {m, file};
  return fuzz_below(m, 24) && pm_try(mutate_by_format, &a) == PM_OK ? a.file : fuzz_mutate_bytes(m, file);
}
