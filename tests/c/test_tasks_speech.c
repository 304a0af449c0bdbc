/* What only a C caller sees of transcription: the callback, cancelling and the allocator. */
#include <stdlib.h>
#include <string.h>

#include "ledger.h"
#include "pumice_speech.h"
#include "support.h"

enum { LOGITS = 16, WINDOW_FRAMES = 20, RATE = 1000, HOP = 10, SAMPLES = 3 * WINDOW_FRAMES * HOP };

static const char task[] =
    "{\"task\": \"speech-recognition\", \"capacity\": 16, \"sample_rate\": 1000, \"frame_length\": 20,"
    " \"hop_length\": 10, \"end_token\": 2, \"start_token\": 3, \"no_timestamps_token\": 4,"
    " \"languages\": [{\"code\": \"en\", \"name\": \"english\"}]}";
static const char tokenizer[] =
    "{\"model\": {\"type\": \"BPE\", \"vocab\": {\" a\": 0, \" b\\n\\nc\": 1}, \"merges\": []},"
    " \"decoder\": {\"type\": \"Fuse\"}}";

/* It says the same of every window: 0.00 s, " a", 0.06 s, 0.08 s, " b\n\nc", 0.16 s and the end. */
static void build_script(pm_method *method, const void *user) {
  (void)user;
  static const int64_t position_of[LOGITS] = {1, 4, 6, -1, -1, 0, -1, -1, 2, 3, -1, -1, -1, 5, -1, -1};
  static const float filters[HOP + 1] = {1, 1, 1};
  pm_graph *graph = method->body->graph;
  PM_PUSH(graph->arena, &graph->assets, ((pm_asset){"mel_filters", filters, sizeof filters}));
  PM_PUSH(graph->arena, &graph->assets, ((pm_asset){"task", task, strlen(task)}));
  PM_PUSH(graph->arena, &graph->assets, ((pm_asset){"tokenizer", tokenizer, strlen(tokenizer)}));

  pm_tuple features = TEST_SHAPE(method, 1, 1, WINDOW_FRAMES), row = TEST_SHAPE(method, LOGITS);
  PM_PUSH(graph->arena, &graph->states, ((pm_state){"heard", PM_FLOAT32, features, NULL}));
  method->name = "encode";
  test_result(method, test_input(method, PM_FLOAT32, features), (pm_destination){PM_TO_STATE, 0, "heard"});

  method = pm_graph_add_method(graph, "decode");
  test_input(method, PM_INT64, TEST_SHAPE(method, 1, 1));
  pm_node *position = pm_build_broadcast(test_input(method, PM_INT64, TEST_SHAPE(method, 1)), row);
  pm_node *due = pm_build_binary(PM_OP_EQ, position, pm_build_constant(method->body, PM_INT64, row, position_of));
  due = pm_build_cast(due, PM_FLOAT32);
  test_output(method, pm_build_binary(PM_OP_MUL, due, pm_build_fill_like(due, 100)));
}

typedef struct fixture {
  ledger book;
  test_model loaded;
  pm_transcriber *transcriber;
  float samples[SAMPLES];
  pm_speech_request request;
  int countdown;
} fixture;

static int set_up(void **state) {
  fixture *f = *state = calloc(1, sizeof *f);
  pm_device *device;
  pm_device_options options = {sizeof options, "cpu", .allocator = ledger_allocator(&f->book)};
  assert_ok(pm_device_open(&options, &device));
  f->loaded = test_load(device, &(test_case){.build = build_script});
  assert_ok(pm_transcriber_create(f->loaded.model, NULL, &f->transcriber));
  test_fill(f->samples, PM_FLOAT32, SAMPLES, 1, 0);
  f->request = (pm_speech_request){sizeof f->request, .samples = f->samples, .frame_count = SAMPLES, .user = f};
  return 0;
}

static int tear_down(void **state) {
  fixture *f = *state;
  pm_device *device = f->loaded.device;
  pm_transcriber_release(f->transcriber);
  test_release(&f->loaded);
  pm_device_release(device);
  assert_int_equal(f->book.live, 0);
  free(f);
  return 0;
}

static void assert_whole(const pm_transcript *transcript) {
  assert_true(transcript->finished);
  assert_string_equal(transcript->text, "a b\n\nc a b\n\nc a b\n\nc");
  assert_int_equal(transcript->segment_count, 6);
  assert_string_equal(transcript->segments[0]->srt, "1\n00:00:00,000 --> 00:00:00,060\na\n\n");
  assert_string_equal(transcript->segments[5]->srt, "6\n00:00:00,480 --> 00:00:00,560\nb\nc\n\n");
}

static bool wants_more(void *user, const pm_speech_segment *segment) {
  fixture *f = user;
  assert_int_equal(segment->token_count, 3);
  return --f->countdown > 0;
}

static void the_callback_can_cancel(void **state) {
  fixture *f = *state;
  pm_transcript transcript = {.size = sizeof transcript};
  f->request.on_segment = wants_more;
  f->countdown = 3;
  assert_ok(pm_transcribe(f->transcriber, &f->request, &transcript));
  assert_int_equal(f->countdown, 0);
  assert_false(transcript.finished);
  assert_float_equal(transcript.position, 0.4, 1e-6);
  f->countdown = 7;
  assert_ok(pm_transcribe(f->transcriber, &f->request, &transcript));
  assert_int_equal(f->countdown, 1);
  assert_whole(&transcript);
  assert_string_equal(pm_transcriber_language(f->transcriber, 0), transcript.language);
  assert_null(pm_transcriber_language(f->transcriber, 1));
}

static bool has_run_out(void *user) { return --((fixture *)user)->countdown < 0; }

static void cancelling_at_any_poll_leaves_it_usable(void **state) {
  fixture *f = *state;
  pm_transcript transcript = {.size = sizeof transcript};
  f->request.cancel = (pm_cancel){has_run_out, f};
  int polls = 0;
  for (; !transcript.finished; polls++) {
    f->countdown = polls;
    pm_status status = pm_transcribe(f->transcriber, &f->request, &transcript);
    assert_int_equal(status, f->countdown >= 0 ? PM_OK : PM_ERROR_CANCELLED);
    assert_int_equal(transcript.finished, f->countdown >= 0);
  }
  assert_true(polls > 3 * 7);
  assert_whole(&transcript);
}

static void any_allocation_may_fail(void **state) {
  fixture *f = *state;
  f->request.sample_rate = RATE + 1;
  pm_status status = PM_ERROR_MEMORY;
  for (long nth = 1; status != PM_OK; nth++) {
    pm_transcriber *transcriber;
    pm_transcript transcript = {.size = sizeof transcript};
    long live = f->book.live;
    f->book.failing = f->book.made + nth;
    status = pm_transcriber_create(f->loaded.model, NULL, &transcriber);
    if (status == PM_OK) status = pm_transcribe(transcriber, &f->request, &transcript);
    assert_true(nth > 1 || status != PM_OK);
    if (status == PM_OK) assert_whole(&transcript);
    if (status != PM_OK) assert_fails(status, PM_ERROR_MEMORY, "memory");
    pm_transcriber_release(transcriber);
    assert_int_equal(f->book.live, live);
  }
}

static void wrong_calls_are_refused(void **state) {
  fixture *f = *state;
  assert_fails(pm_transcriber_step(f->transcriber, NULL), PM_ERROR_ARGUMENT, "no transcription");
  f->request.channels = -1;
  assert_fails(pm_transcribe(f->transcriber, &f->request, NULL), PM_ERROR_ARGUMENT, "at least one channel");
  f->request.samples = NULL;
  assert_fails(pm_transcriber_start(f->transcriber, &f->request), PM_ERROR_ARGUMENT, "needs one recording");
  assert_fails(pm_transcriber_step(f->transcriber, NULL), PM_ERROR_ARGUMENT, "no transcription");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(the_callback_can_cancel, set_up, tear_down),
      cmocka_unit_test_setup_teardown(cancelling_at_any_poll_leaves_it_usable, set_up, tear_down),
      cmocka_unit_test_setup_teardown(any_allocation_may_fail, set_up, tear_down),
      cmocka_unit_test_setup_teardown(wrong_calls_are_refused, set_up, tear_down),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
