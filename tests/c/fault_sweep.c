#include "fault_sweep.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/checked.h"
#include "scratch_folder.h"

/* ---- The fault ---- */

static atomic_long until_fault = -1, blocks_held;

bool fault_strikes(void) { return atomic_load(&until_fault) >= 0 && atomic_fetch_sub(&until_fault, 1) == 0; }

void fault_arm(long spared) { until_fault = spared; }

bool fault_disarm(void) { return atomic_exchange(&until_fault, -1) < 0; }

static void *allocate(void *user, size_t bytes) {
  if (((const fault_kind *)user)->of_allocator && fault_strikes()) return NULL;
  blocks_held++;
  return malloc(bytes);
}

static void release(void *user, void *memory) {
  (void)user;
  blocks_held--;
  free(memory);
}

/* ---- A model's life ---- */

/* How much of it exists. */
typedef enum stage { NOTHING, DEVICE, MODEL, CONTEXT, RESULTS } stage;

typedef struct life {
  const fault_kind *kind;
  const fault_case *subject;
  pm_allocator allocator;
  pm_arena *arena;
  const char *cache, *folder, *input_file, *saved_file;
  pm_device *device;
  pm_model *model;
  pm_context *context;
  pm_bytes expected[2]; /* the first output of a small call, and of a large one after it */
} life;

static pm_status open_device(life *l) {
  pm_device_options options = {sizeof options, l->subject->device, l->subject->limits, l->cache, &l->allocator, 2};
  return pm_device_open(&options, &l->device);
}

static pm_status list_devices(life *l) {
  pm_report *report;
  pm_status status = pm_list_devices(&l->allocator, &report);
  pm_report_release(report);
  return status;
}

static pm_status load_model(life *l) {
  pm_model_options options = {sizeof options, .storage = l->subject->storage};
  return pm_model_load(l->device, l->subject->model, &options, &l->model);
}

static pm_status create_context(life *l) { return pm_context_create(l->model, &l->context); }

/* A large input is on the device, and makes the context grow if the model's sizes are dynamic. */
static pm_status make_input(const life *l, int number, bool large, pm_tensor **out_tensor) {
  pm_tensor_info info = {sizeof info};
  assert_ok(pm_model_input_info(l->model, NULL, number, &info));
  int64_t *shape = info.example_shape;
  for (int axis = 0; large && axis < info.rank; axis++) shape[axis] = pm_min(4 * shape[axis], info.max_shape[axis]);
  pm_status status =
      pm_tensor_create(l->device, large ? PM_ON_DEVICE : PM_ON_HOST, info.dtype, info.rank, shape, out_tensor);
  return status == PM_OK ? test_fill_tensor(*out_tensor, (uint64_t)number) : status;
}

static void check_result(life *l, bool large) {
  const pm_tensor *result = pm_context_output(l->context, 0);
  size_t bytes = pm_tensor_bytes(result);
  pm_bytes *expected = &l->expected[large];
  if (!expected->data) *expected = (pm_bytes){pm_arena_copy(l->arena, pm_tensor_data(result), bytes), bytes};
  assert_int_equal(bytes, expected->size);
  assert_memory_equal(pm_tensor_data(result), expected->data, bytes);
}

static pm_status call(life *l, bool large) {
  pm_method_info method = {sizeof method};
  pm_status status = pm_model_method_info(l->model, NULL, &method);
  pm_tensor *inputs[TEST_MAX_TENSORS] = {0};
  for (int i = 0; i < method.input_count && status == PM_OK; i++) status = make_input(l, i, large, &inputs[i]);
  if (status == PM_OK) status = pm_context_run(l->context, inputs, method.input_count, NULL);
  if (status == PM_OK) check_result(l, large);
  for (int i = 0; i < method.input_count; i++) pm_tensor_release(inputs[i]);
  return status;
}

/* The state that the second call starts from goes out and in again on the way. */
static pm_status run(life *l) {
  size_t bytes = pm_context_state_bytes(l->context);
  void *state = malloc(bytes);
  pm_status status = pm_context_reset(l->context);
  if (status == PM_OK) status = call(l, false);
  if (status == PM_OK) status = pm_context_save_state(l->context, state, bytes);
  if (status == PM_OK) status = pm_context_restore_state(l->context, state, bytes);
  if (status == PM_OK) status = call(l, true);
  free(state);
  return status;
}

static pm_status profile(life *l) {
  pm_status status = pm_context_start_profile(l->context, NULL);
  if (status != PM_OK) return status;
  status = pm_context_reset(l->context);
  if (status == PM_OK) status = call(l, false);
  pm_report *report;
  pm_status finished = pm_context_finish_profile(l->context, &report);
  pm_report_release(report);
  return status == PM_OK ? finished : status;
}

static pm_status explain(life *l) {
  pm_report *report;
  pm_status status = pm_context_explain_kernels(l->context, NULL, &report);
  pm_report_release(report);
  return status;
}

static pm_status save_output(life *l) { return pm_tensor_save_npy(pm_context_output(l->context, 0), l->saved_file); }

static pm_status load_input(life *l) {
  pm_tensor *tensor;
  pm_status status = pm_tensor_load_npy(l->device, l->input_file, &tensor);
  pm_tensor_release(tensor);
  return status;
}

static pm_status compile(life *l) {
  pm_compile_options options = {sizeof options, .threads = 2, .allocator = &l->allocator};
  return pm_compile(l->subject->model, l->saved_file, &options);
}

static void advance(life *l, stage wanted) {
  if (wanted >= DEVICE && !l->device) assert_ok(open_device(l));
  if (wanted >= MODEL && !l->model) assert_ok(load_model(l));
  if (wanted >= CONTEXT && !l->context) assert_ok(create_context(l));
  if (wanted >= RESULTS) assert_ok(run(l));
}

static void retreat(life *l, stage kept) {
  if (kept < CONTEXT) pm_context_release(l->context), l->context = NULL;
  if (kept < MODEL) pm_model_release(l->model), l->model = NULL;
  if (kept < DEVICE) pm_device_release(l->device), l->device = NULL;
}

/* ---- The sweep ---- */

typedef struct step {
  const char *name;
  pm_status (*take)(life *l);
  stage needs;
  bool changes_context, makes_handle, saves;
} step;

static const step STEPS[] = {
    {"list the devices", list_devices, NOTHING},
    {"compile", compile, NOTHING, .saves = true},
    {"open the device", open_device, NOTHING, .makes_handle = true},
    {"load an input", load_input, DEVICE},
    {"load the model", load_model, DEVICE, .makes_handle = true},
    {"create a context", create_context, MODEL, .makes_handle = true},
    {"run", run, CONTEXT, .changes_context = true},
    {"profile", profile, CONTEXT, .changes_context = true},
    {"explain", explain, RESULTS},
    {"save an output", save_output, RESULTS, .saves = true},
};

static const pm_bytes OLD_FILE = {(const uint8_t *)"old", 3};

static void assert_saved_file_is(const life *l, pm_bytes expected) {
  pm_arena *scratch = pm_arena_child(l->arena);
  pm_bytes found = pm_file_read(scratch, l->saved_file);
  assert_int_equal(found.size, expected.size);
  assert_memory_equal(found.data, expected.data, found.size);
  assert_int_equal(list_files(scratch, l->folder, "*").count, 1);
  pm_arena_destroy(scratch);
}

static long count_held(const life *l) { return blocks_held + (l->kind->count_held ? l->kind->count_held() : 0); }

static long sweep_step(life *l, const step *s) {
  stage kept = s->changes_context ? MODEL : s->needs;
  retreat(l, kept);
  advance(l, kept);
  if (s->saves) assert_ok(s->take(l));
  pm_bytes new_file = s->saves ? pm_file_read(l->arena, l->saved_file) : OLD_FILE;
  long held = count_held(l), spared = 0;
  pm_status status = PM_OK;
  for (bool struck = true; struck; spared++) {
    if (s->changes_context) advance(l, s->needs);
    if (s->saves && status == PM_OK) pm_file_replace_unflushed(l->arena, l->saved_file, &OLD_FILE, 1);
    if (s->take == load_model && l->kind->needs_a_cold_cache) remove_folder(l->cache);
    fault_arm(spared);
    status = s->take(l);
    struck = fault_disarm();
    if (!struck) assert_ok(status);
    if (status != PM_OK) l->kind->check_failure(status);
    if (struck && status == PM_OK && !l->kind->may_be_absorbed) fail_msg("%s hid fault %ld", s->name, spared);
    if (s->saves) assert_saved_file_is(l, status == PM_OK ? new_file : OLD_FILE);
    if (s->changes_context || (s->makes_handle && status == PM_OK)) advance(l, RESULTS);
    retreat(l, kept);
    if (count_held(l) != held) fail_msg("%s leaked %ld after fault %ld", s->name, count_held(l) - held, spared);
  }
  return spared - 1;
}

long fault_sweep(const fault_kind *kind, const fault_case *subject) {
  life l = {kind, subject, {allocate, release, (void *)kind}, pm_arena_create(NULL)};
  l.cache = temporary_folder(l.arena);
  l.folder = temporary_folder(l.arena);
  l.input_file = "examples/demo/digit.npy";
  l.saved_file = pm_format(l.arena, "%s/saved", l.folder);
  pm_folder_make(l.arena, l.folder);
  long held = count_held(&l), faults = 0;
  advance(&l, RESULTS);
  for (int i = 0; i < PM_COUNT_OF(STEPS); i++) faults += sweep_step(&l, &STEPS[i]);
  advance(&l, RESULTS);
  retreat(&l, NOTHING);
  assert_int_equal(count_held(&l), held);
  pm_arena_destroy(l.arena);
  print_message("%s on %s: %ld faults\n", subject->model, subject->device, faults);
  return faults;
}

long fault_sweep_models(const fault_kind *kind, fault_case subject, const char *usual) {
  pm_arena *arena = pm_arena_create(NULL);
  const char *chosen = getenv("PUMICE_TEST_MODELS");
  pm_string_list models = pm_split_commas(arena, chosen ? chosen : usual);
  long faults = 0;
  for (int i = 0; i < models.count; i++) {
    subject.model = models.items[i];
    faults += fault_sweep(kind, &subject);
  }
  pm_arena_destroy(arena);
  return faults;
}
