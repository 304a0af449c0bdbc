/* Tokenizers under the sanitizers: damaged images, and allocations that fail. Python's tests check the ids. */
#include "ledger.h"
#include "pumice_tokenizer.h"
#include "support.h"
#include "tasks/tokenizer/image.h"

static const char JSON_PATH[] = "tests/data/tokenizer.json", IMAGE_PATH[] = "tests/data/tokenizer-v1.image";
static const char UNIGRAM_PATH[] = "tests/data/tokenizer-v2.image";
static const char TEXT[] = "AB \xC3\xA9 ba <s>  a1??";

/* Encodes and decodes, and releases the tokenizer. `expected` may be NULL. */
static pm_status round_trip(pm_tokenizer *tokenizer, const char *expected) {
  pm_encoding *encoding = NULL;
  pm_decoder *decoder = NULL;
  const char *text = NULL;
  size_t bytes;
  pm_status status = pm_tokenizer_encode(tokenizer, TEXT, strlen(TEXT), NULL, &encoding);
  if (status == PM_OK) status = pm_decoder_create(tokenizer, NULL, &decoder);
  if (status == PM_OK) {
    status = pm_decoder_push(decoder, pm_encoding_ids(encoding), pm_encoding_count(encoding), true, &text, &bytes);
  }
  if (status == PM_OK && expected) assert_string_equal(text, expected);
  pm_decoder_release(decoder);
  pm_encoding_release(encoding);
  pm_tokenizer_release(tokenizer);
  return status;
}

static void any_allocation_may_fail(void **state) {
  (void)state;
  pm_status status = PM_ERROR_MEMORY;
  for (long failing = 1; status != PM_OK; failing++) {
    ledger book = {.failing = failing};
    pm_tokenizer_options options = {sizeof options, ledger_allocator(&book)};
    pm_tokenizer *tokenizer;
    status = pm_tokenizer_load(JSON_PATH, &options, &tokenizer);
    if (status == PM_OK) status = round_trip(tokenizer, "ab \xC3\xA9 ba <s>a1<unk>");
    assert_int_equal(status, ledger_has_refused(&book) ? PM_ERROR_MEMORY : PM_OK);
    assert_true(book.made > 0);
    assert_int_equal(book.live, 0);
  }
}

static void a_cut_or_changed_image_is_refused(void **state) {
  (void)state;
  pm_arena *arena = pm_arena_create(NULL);
  pm_bytes golden = pm_file_read(arena, IMAGE_PATH);
  for (size_t i = 0; i < golden.size; i++) {
    pm_tokenizer *tokenizer;
    assert_int_equal(pm_tokenizer_load_memory(pm_arena_copy(arena, golden.data, i), i, NULL, &tokenizer),
                     PM_ERROR_FORMAT);
    uint8_t *changed = pm_arena_copy(arena, golden.data, golden.size);
    changed[i] ^= 0x10;
    assert_int_not_equal(pm_tokenizer_load_memory(changed, golden.size, NULL, &tokenizer), PM_OK);
  }
  pm_arena_destroy(arena);
}

static void damage_under_a_right_checksum_is_harmless(void **state) {
  (void)state;
  pm_arena *arena = pm_arena_create(NULL);
  const pm_token_image goldens[] = {pm_token_image_open(pm_file_read(arena, IMAGE_PATH)),
                                    pm_token_image_open(pm_file_read(arena, UNIGRAM_PATH))};
  uint64_t seed = 1;
  int loaded = 0;
  for (int trial = 0; trial < 4000; trial++) {
    pm_token_image golden = goldens[trial % 2];
    if (!golden.sections[trial % PM_SECTION_COUNT].size) continue;
    pm_arena *scratch = pm_arena_child(arena);
    pm_text sections[PM_SECTION_COUNT];
    for (int i = 0; i < PM_SECTION_COUNT; i++) {
      sections[i] = (pm_text){scratch};
      pm_text_add(&sections[i], golden.sections[i]);
    }
    pm_text *damaged = &sections[trial % PM_SECTION_COUNT];
    size_t position = test_random(&seed) % damaged->length;
    ((uint8_t *)damaged->data)[position] ^= (uint8_t)(1U << test_random(&seed) % 8);
    pm_bytes image = pm_token_image_assemble(scratch, sections);
    pm_tokenizer *tokenizer;
    pm_status status = pm_tokenizer_load_memory(image.data, image.size, NULL, &tokenizer);
    loaded += status == PM_OK;
    if (status == PM_OK) status = round_trip(tokenizer, NULL);
    assert_true(status == PM_OK || status == PM_ERROR_FORMAT || status == PM_ERROR_UNSUPPORTED);
    pm_arena_destroy(scratch);
  }
  assert_true(loaded > 100);
  pm_arena_destroy(arena);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(any_allocation_may_fail),
      cmocka_unit_test(a_cut_or_changed_image_is_refused),
      cmocka_unit_test(damage_under_a_right_checksum_is_harmless),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
