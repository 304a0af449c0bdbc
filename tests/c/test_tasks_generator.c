/* What only a C caller sees of generation: the callback, cancelling, and the allocator. */
#include <string.h>

#include "base/file.h"
#include "ledger.h"
#include "pumice_text.h"
#include "scratch_folder.h"
#include "support.h"

enum { LETTERS = 4, CAPACITY = 600 };

/* Follows each letter with the next, and the last with the first. Its state is the latest position. */
static void build_alphabet(pm_method *method, const void *user) {
  (void)user;
  static const int64_t start[1], letters_before[LETTERS] = {3, 0, 1, 2};
  pm_graph *graph = method->body->graph;
  pm_tuple one = TEST_SHAPE(method, 1), row = TEST_SHAPE(method, 1, LETTERS);
  PM_PUSH(graph->arena, &graph->states, ((pm_state){"position", PM_INT64, one, start}));
  pm_node *token = pm_build_broadcast(test_input(method, PM_INT64, TEST_SHAPE(method, 1, 1)), row);
  pm_node *position = test_input(method, PM_INT64, one);
  pm_node *follows = pm_build_binary(PM_OP_EQ, token, pm_build_constant(method->body, PM_INT64, row, letters_before));
  test_output(method, pm_build_cast(follows, PM_FLOAT32));
  test_result(method, pm_build_binary(PM_OP_MAX, position, pm_build_state(method->body, 0)),
              (pm_destination){PM_TO_STATE, 0, "position"});
}

static const char TOKENIZER[] =
    "{\"model\": {\"type\": \"BPE\", \"vocab\": {\"a\": 0, \"b\": 1, \"c\": 2, \"d\": 3}, \"merges\": []},"
    " \"decoder\": {\"type\": \"Fuse\"}}";

typedef struct fixture {
  pm_arena *arena;
  ledger book;
  const char *tokenizer_path;
  test_model loaded;
  pm_generator *generator;
  char heard[CAPACITY];
  int heard_tokens, wanted_tokens;
} fixture;

static pm_status create_generator(const fixture *f, pm_generator **out_generator) {
  pm_generator_options options = {sizeof options, f->tokenizer_path, .capacity = CAPACITY,
                                  .context = f->loaded.context};
  return pm_generator_create(f->loaded.model, &options, out_generator);
}

static int set_up(void **state) {
  pm_arena *arena = pm_arena_create(NULL);
  fixture *f = *state = PM_NEW(arena, fixture);
  *f = (fixture){arena, .tokenizer_path = temporary_file(arena, "tokenizer.json")};
  pm_file_replace_unflushed(arena, f->tokenizer_path, &(pm_bytes){(const uint8_t *)TOKENIZER, strlen(TOKENIZER)}, 1);
  pm_device *device;
  pm_device_options options = {sizeof options, "cpu", .allocator = ledger_allocator(&f->book), .threads = 1};
  assert_ok(pm_device_open(&options, &device));
  f->loaded = test_load(device, &(test_case){build_alphabet});
  assert_ok(create_generator(f, &f->generator));
  return 0;
}

static int tear_down(void **state) {
  fixture *f = *state;
  pm_device *device = f->loaded.device;
  pm_generator_release(f->generator);
  test_release(&f->loaded);
  pm_device_release(device);
  assert_int_equal(f->book.live, 0);
  pm_arena_destroy(f->arena);
  return 0;
}

static bool hear(void *user, int32_t token, const char *text, size_t bytes) {
  fixture *f = user;
  assert_int_equal(token, (2 + f->heard_tokens++) % LETTERS);
  assert_int_equal(strlen(text), bytes);
  memcpy(strchr(f->heard, '\0'), text, bytes + 1);
  return f->heard_tokens != f->wanted_tokens;
}

static pm_generation generate(fixture *f, pm_request request) {
  request.size = sizeof request;
  request.text = "ab";
  request.on_token = hear;
  request.user = f;
  *f->heard = '\0';
  f->heard_tokens = 0;
  pm_generation answer = {.size = sizeof answer};
  assert_fails(pm_generate(f->generator, &request, &answer), request.cancel.requested ? PM_ERROR_CANCELLED : PM_OK, "");
  assert_string_equal(answer.text, f->heard);
  assert_int_equal(answer.token_count, f->heard_tokens);
  return answer;
}

static void assert_answer(pm_generation answer, const char *text, pm_stop_reason reason) {
  assert_string_equal(answer.text, text);
  assert_int_equal(answer.stop_reason, reason);
}

static bool always(void *user) { return user; }

static void the_callback_hears_settled_text_and_can_cancel(void **state) {
  fixture *f = *state;
  const char *const stops[] = {"abd", "bcd"};
  assert_answer(generate(f, (pm_request){.stop_strings = stops, .stop_string_count = 2}), "cda", PM_STOP_STRING);
  pm_request request = {.stop_strings = stops, .stop_string_count = 1, .max_tokens = 4};
  assert_answer(generate(f, request), "cdab", PM_STOP_MAX_TOKENS);
  f->wanted_tokens = 4;
  request.max_tokens = 0;
  assert_answer(generate(f, request), "cd", PM_STOP_CANCELLED);
  assert_answer(generate(f, (pm_request){.cancel = {always, f}}), "", PM_STOP_CANCELLED);
  assert_int_equal(generate(f, request).reused_token_count, 1);
}

static long allocations_for(fixture *f, int max_tokens) {
  const char *stop = "abcdd";
  pm_sampling sampling = {sizeof sampling, 1.1, .temperature = 0.01, .top_k = 3, .top_p = 0.9};
  pm_request request = {sizeof request, "ab", .max_tokens = max_tokens, &sampling, &stop, 1};
  pm_generation answer = {.size = sizeof answer};
  assert_ok(pm_generator_start(f->generator, &request));
  while (answer.token_count < 2) assert_ok(pm_generator_step(f->generator, &answer));
  long before = f->book.made;
  while (answer.stop_reason == PM_STOP_NONE) assert_ok(pm_generator_step(f->generator, &answer));
  assert_int_equal(answer.text_bytes, max_tokens ? max_tokens : CAPACITY - 2);
  return f->book.made - before;
}

static void tokens_allocate_nothing(void **state) {
  assert_int_equal(allocations_for(*state, 0), 0);
  assert_int_equal(allocations_for(*state, 50), 0);
}

static void any_allocation_may_fail(void **state) {
  fixture *f = *state;
  pm_request request = {sizeof request, "ab", .max_tokens = 3};
  pm_status status = PM_ERROR_MEMORY;
  for (long count = 1; status != PM_OK; count++) {
    pm_generator *generator;
    f->book.failing = f->book.made + count;
    status = create_generator(f, &generator);
    if (status == PM_OK) status = pm_generate(generator, &request, NULL);
    assert_int_equal(status, ledger_has_refused(&f->book) ? PM_ERROR_MEMORY : PM_OK);
    assert_true(count > 1 || status != PM_OK);
    f->book.failing = 0;
    pm_generation answer = {.size = sizeof answer};
    if (generator) {
      assert_ok(pm_generate(generator, &request, &answer));
      assert_string_equal(answer.text, "cda");
    }
    pm_generator_release(generator);
  }
}

static void a_state_is_read_and_written_alone(void **state) {
  fixture *f = *state;
  pm_context *context = f->loaded.context;
  pm_tensor_info info = {.size = sizeof info};
  assert_ok(pm_model_state_info(f->loaded.model, 0, &info));
  assert_string_equal(info.name, "position");
  int64_t position;
  generate(f, (pm_request){.max_tokens = 5});
  assert_ok(pm_context_read_state(context, 0, &position, sizeof position));
  assert_int_equal(position, 5);
  assert_ok(pm_context_write_state(context, 0, &(int64_t){77}, sizeof position));
  assert_ok(pm_context_read_state(context, 0, &position, sizeof position));
  assert_int_equal(position, 77);
  assert_fails(pm_context_read_state(context, 1, &position, sizeof position), PM_ERROR_ARGUMENT, "no state 1");
  assert_fails(pm_context_write_state(context, 0, &position, 4), PM_ERROR_ARGUMENT, "has 8 bytes");
}

static void wrong_requests(void **state) {
  fixture *f = *state;
  pm_request request = {sizeof request};
  assert_fails(pm_generate(f->generator, &request, NULL), PM_ERROR_ARGUMENT, "one prompt");
  assert_fails(pm_generator_step(f->generator, NULL), PM_ERROR_ARGUMENT, "no generation");
  request = (pm_request){sizeof request, "a", .stop_strings = (const char *[]){"\x80"}, .stop_string_count = 1};
  assert_fails(pm_generate(f->generator, &request, NULL), PM_ERROR_ARGUMENT, "not UTF-8");
  assert_fails(pm_generate(NULL, &request, NULL), PM_ERROR_ARGUMENT, "NULL");
}

static void a_context_of_another_model_is_refused(void **state) {
  const fixture *f = *state;
  pm_device *device;
  assert_ok(pm_device_open(&(pm_device_options){sizeof(pm_device_options), "cpu", .threads = 1}, &device));
  test_model other = test_load(device, &(test_case){build_alphabet});
  assert_ptr_equal(pm_context_model(other.context), other.model);
  pm_generator *generator;
  pm_generator_options options = {sizeof options, .capacity = CAPACITY, .context = other.context};
  assert_fails(pm_generator_create(f->loaded.model, &options, &generator), PM_ERROR_ARGUMENT, "another model");
  test_release(&other);
  pm_device_release(device);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {TEST(the_callback_hears_settled_text_and_can_cancel),
                                     TEST(tokens_allocate_nothing),
                                     TEST(any_allocation_may_fail),
                                     TEST(a_state_is_read_and_written_alone),
                                     TEST(wrong_requests),
                                     TEST(a_context_of_another_model_is_refused)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
