/* .pum files: round trips, each way of loading, and files that are damaged. PUMICE_TEST_MUTATIONS=N tries
 * more random damage than usual. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "formats/pum.h"
#include "formats/pum_fields.h"
#include "pum_support.h"
#include "random_graph.h"

#define GOLDEN "tests/data/version1.pum"

enum { VERSION_AT = 8, CHECKSUM_AT = 16, SIZE_AT = 24, COUNT_AT = 32, TABLE_AT = 40 };

static const char *write_zeros(void *user, const pm_custom_call *call) {
  (void)user;
  for (int i = 0; i < call->output_count; i++) {
    memset(pm_tensor_data(call->outputs[i]), 0, pm_tensor_bytes(call->outputs[i]));
  }
  return NULL;
}

static const pm_model_options WITH_CUSTOM_OP = {
    sizeof WITH_CUSTOM_OP, .custom_ops = &(pm_custom_op){"pumice_golden.twice", write_zeros}, .custom_op_count = 1};

/* ---- Round trips ---- */

static void every_primitive_has_a_name(void **state) {
  (void)state;
#define CHECK(id, unused) \
  assert_int_equal(pm_pum_primitive_named(pm_pum_primitive_of(PM_##id)->name)->primitive, PM_##id);
  PM_PRIMITIVES(CHECK)
#undef CHECK
}

static void assert_some_file_holds(const char *name) {
  static const char *const files[] = {GOLDEN, "tests/data/version1_decoder.pum", "tests/data/version1_checks.pum"};
  const char *whole = pm_format(pum.arena, "%c%s", 0, name);
  for (int i = 0; i < PM_COUNT_OF(files); i++) {
    pm_bytes file = pm_file_read(pum.arena, files[i]);
    if (memmem(file.data, file.size, whole, strlen(name) + 2)) return;
  }
  fail_msg("no file in tests/data uses '%s', so nothing would notice a change to it", name);
}

static void every_name_is_in_a_kept_file(void **state) {
  (void)state;
#define LIST(id, unused) PM_##id,
  static const pm_primitive primitives[] = {PM_PRIMITIVES(LIST)};
#undef LIST
  for (int i = 0; i < PM_COUNT_OF(primitives); i++) {
    const pm_pum_primitive *form = pm_pum_primitive_of(primitives[i]);
    assert_some_file_holds(form->name);
    for (const pm_pum_field *field = form->fields; field->name; field++) assert_some_file_holds(field->name);
  }
  for (int op = 0; op < PM_SCALAR_OP_COUNT; op++) assert_some_file_holds(pm_scalar_op_describe((pm_scalar_op)op)->name);
}

static void random_graphs_survive_compiling(void **state) {
  (void)state;
  static random_graph graph;
  pm_device *reference = test_open_device("reference", NULL);
  for (graph.seed = 0; graph.seed < 150; graph.seed++) {
    test_case test = random_graph_case(&graph);
    pum_save_unchecked(&test);
    assert_ok(pm_compile(pum.path, pum.path, &(pm_compile_options){sizeof(pm_compile_options), .threads = 1}));
    test_model models[] = {test_load_file(pum.cpu, pum.path), test_load(reference, &test)};
    for (int call = 0; call < test.call_count; call++) {
      for (int m = 0; m < 2; m++) {
        test_make_inputs(&models[m], test.calls[call], (uint64_t)call, test.integer_limit);
        if (test.adjust_inputs) test.adjust_inputs(&models[m]);
        assert_ok(test_run(&models[m]));
      }
      for (int i = 0; i < models[1].model->methods.items[0].output_count; i++) {
        const pm_tensor *expected = pm_context_output(models[1].context, i);
        assert_true(test_relative_error(pm_context_output(models[0].context, i), expected) == 0);
      }
    }
    for (int m = 0; m < 2; m++) test_release(&models[m]);
  }
  pm_device_release(reference);
}

static void check_golden_and_release(pm_model *model) {
  size_t bytes;
  const char *task = pm_model_asset(model, "task", &bytes);
  assert_int_equal(bytes, strlen("{\"task\": \"none\"}"));
  assert_memory_equal(task, "{\"task\": \"none\"}", bytes);
  assert_int_equal((uintptr_t)task % 64, 0);
  assert_non_null(pm_model_asset(model, "empty", NULL));
  assert_null(pm_model_asset(model, "other", &bytes));
  assert_int_equal(bytes, 0);
  test_model loaded = {pum.cpu, model};
  assert_ok(pm_context_create(model, &loaded.context));
  test_make_inputs(&loaded, NULL, 0, 8);
  assert_ok(test_run(&loaded));
  test_release(&loaded);
}

static void loads_from_any_offset(void **state) {
  (void)state;
  pm_bytes golden = pm_file_read(pum.arena, GOLDEN);
  pm_model *model;
  char *odd = (char *)pm_arena_data(pum.arena, golden.size + 1) + 1;
  assert_ok(pm_model_load_memory(pum.cpu, memcpy(odd, golden.data, golden.size), golden.size, &WITH_CUSTOM_OP, &model));
  assert_memory_equal(odd, golden.data, golden.size);
  check_golden_and_release(model);

  pm_file_replace(pum.arena, pum.path, (pm_bytes[]){{golden.data, 4100}, golden, golden}, 3);
  int descriptor = open(pum.path, O_RDONLY);
  assert_ok(pm_model_load_descriptor(pum.cpu, descriptor, 4100, golden.size, &WITH_CUSTOM_OP, &model));
  close(descriptor);
  check_golden_and_release(model);
}

static bool after_some_polls(void *user) { return --*(int *)user < 0; }

static void a_cancelled_compile_writes_nothing(void **state) {
  (void)state;
  pm_file_replace(pum.arena, pum.path, NULL, 0);
  int polls;
  pm_compile_options options = {sizeof options, .custom_ops = WITH_CUSTOM_OP.custom_ops, .custom_op_count = 1,
                                .threads = 1, .cancel = {after_some_polls, &polls}};
  for (int allowed = 0;; allowed++) {
    polls = allowed;
    pm_status status = pm_compile(GOLDEN, pum.path, &options);
    assert_int_equal(status, polls < 0 ? PM_ERROR_CANCELLED : PM_OK);
    assert_int_equal(pm_file_read(pum.arena, pum.path).size > 0, status == PM_OK);
    if (status != PM_OK) continue;
    assert_true(allowed > 10);
    return;
  }
}

/* ---- Damage ---- */

static uint64_t *word_at(uint8_t *file, size_t offset) { return (uint64_t *)(file + offset); }

static pm_status try_load(const uint8_t *file, size_t bytes) {
  pm_model *model;
  pm_status status = pm_model_load_memory(pum.cpu, file, bytes, &WITH_CUSTOM_OP, &model);
  pm_model_release(model);
  return status;
}

static void any_changed_or_missing_byte_is_refused(void **state) {
  (void)state;
  pm_bytes golden = pm_file_read(pum.arena, GOLDEN);
  uint8_t *file = pm_arena_copy(pum.arena, golden.data, golden.size);
  for (size_t at = 0; at < golden.size; at++) {
    file[at] ^= (uint8_t)(1 << at % 8);
    assert_int_not_equal(try_load(file, golden.size), PM_OK);
    file[at] = golden.data[at];
    if (at >= 4) assert_fails(try_load(file, at), PM_ERROR_FORMAT, "cut short");
  }
  *word_at(file, VERSION_AT) = PM_PUM_VERSION + 1;
  assert_fails(try_load(file, golden.size), PM_ERROR_UNSUPPORTED, "use a newer Pumice");
}

static size_t table_end(uint8_t *file) { return TABLE_AT + 16 * (size_t)*word_at(file, COUNT_AT); }

static uint8_t *description_of(uint8_t *file) { return file + (table_end(file) + 63) / 64 * 64; }

static void repair_checksums(uint8_t *file) {
  *word_at(file, TABLE_AT + 8) = pm_pum_checksum((pm_bytes){description_of(file), *word_at(file, TABLE_AT)}, NULL);
  *word_at(file, CHECKSUM_AT) = pm_pum_checksum((pm_bytes){file + SIZE_AT, table_end(file) - SIZE_AT}, NULL);
}

static void names_from_a_later_version_are_reported(void **state) {
  (void)state;
  pm_bytes golden = pm_file_read(pum.arena, GOLDEN);
  static const char *const cases[][2] = {{"scatter", "primitive 'Scatter'"},
                                         {"descending", "sort attribute 'Descending'"},
                                         {"bfloat16", "dtype 'Bfloat16'"},
                                         {"replace", "scalar op 'Replace'"}};
  for (int i = 0; i < PM_COUNT_OF(cases); i++) {
    uint8_t *file = pm_arena_copy(pum.arena, golden.data, golden.size);
    const char *whole = pm_format(pum.arena, "%c%s", 0, cases[i][0]);
    uint8_t *name = memmem(file, golden.size, whole, strlen(cases[i][0]) + 2);
    assert_non_null(name);
    name[1] ^= 'a' ^ 'A';
    repair_checksums(file);
    assert_fails(try_load(file, golden.size), PM_ERROR_UNSUPPORTED, cases[i][1]);
  }
}

static bool has_small_inputs(const pm_model *model) {
  const pm_node_list *inputs = &model->methods.items[0].source->body->parameters;
  for (int i = 0; i < inputs->count; i++) {
    for (int axis = 0; axis < inputs->items[i]->shape.rank; axis++) {
      int64_t extent = pm_index_example(inputs->items[i]->shape.at[axis]);
      if (extent < 0 || extent > 64) return false;
    }
  }
  return true;
}

/* A change may leave another valid model, which must then run or fail cleanly. The sanitizers are the judge. */
static void random_damage_under_good_checksums_is_safe(void **state) {
  (void)state;
  pm_bytes golden = pm_file_read(pum.arena, GOLDEN);
  uint8_t *file = pm_arena_copy(pum.arena, golden.data, golden.size);
  const char *chosen = getenv("PUMICE_TEST_MUTATIONS");
  uint64_t count = chosen ? strtoull(chosen, NULL, 10) : 1000, refused = 0, ran = 0;
  for (uint64_t trial = 0; trial < count; trial++) {
    uint64_t seed = trial;
    memcpy(file, golden.data, golden.size);
    for (uint64_t changes = 1 + trial % 2; changes > 0; changes--) {
      uint8_t *byte = description_of(file) + test_random(&seed) % *word_at(file, TABLE_AT);
      *byte = (uint8_t)(trial % 3 ? *byte + test_random(&seed) % 7 - 3 : test_random(&seed));
    }
    repair_checksums(file);
    test_model loaded = {pum.cpu};
    pm_status status = pm_model_load_memory(pum.cpu, file, golden.size, &WITH_CUSTOM_OP, &loaded.model);
    refused += status != PM_OK;
    if (status == PM_OK && has_small_inputs(loaded.model) &&
        pm_context_create(loaded.model, &loaded.context) == PM_OK) {
      test_make_inputs(&loaded, NULL, trial, 8);
      ran += test_run(&loaded) == PM_OK;
    }
    test_release(&loaded);
  }
  assert_true(refused > count / 4 && ran > count / 20);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_primitive_has_a_name),
      cmocka_unit_test(every_name_is_in_a_kept_file),
      cmocka_unit_test(random_graphs_survive_compiling),
      cmocka_unit_test(loads_from_any_offset),
      cmocka_unit_test(a_cancelled_compile_writes_nothing),
      cmocka_unit_test(any_changed_or_missing_byte_is_refused),
      cmocka_unit_test(names_from_a_later_version_are_reported),
      cmocka_unit_test(random_damage_under_good_checksums_is_safe),
  };
  return cmocka_run_group_tests(tests, pum_set_up, pum_tear_down);
}
