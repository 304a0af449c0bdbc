/* Damaged .npy files. tests/python/test_npy.py checks sound ones against NumPy. */
#include <string.h>

#include "base/text.h"
#include "formats/npy.h"
#include "scratch_folder.h"
#include "support.h"

#define SOUND_HEADER "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n"

typedef struct fixture {
  pm_arena *arena;
  const char *path;
  pm_npy_array array;
} fixture;

static int set_up(void **state) {
  pm_arena *arena = pm_arena_create(NULL);
  fixture *f = *state = PM_NEW(arena, fixture);
  *f = (fixture){.arena = arena, .path = temporary_file(arena, "array.npy")};
  return 0;
}

static int tear_down(void **state) {
  fixture *f = *state;
  pm_arena_destroy(f->arena);
  return 0;
}

static void load_path(void *user) {
  fixture *f = user;
  f->array = pm_npy_load(f->arena, f->path);
}

static pm_status load(fixture *f, const char *data, size_t size) {
  pm_file_replace(f->arena, f->path, &(pm_bytes){(const uint8_t *)data, size}, 1);
  return pm_try(load_path, f);
}

/* The header, then 0 to 5 as big-endian int16. */
static pm_text make_file(fixture *f, int version, const char *header) {
  pm_text file = {.arena = f->arena};
  pm_text_append(&file, "\x93NUMPY", 6);
  pm_text_append(&file, (char[]){(char)version, 0, (char)strlen(header), 0, 0, 0}, version == 1 ? 4 : 6);
  pm_text_printf(&file, "%s", header);
  pm_text_append(&file, "\0\0\0\1\0\2\0\3\0\4\0\5", 12);
  return file;
}

static pm_status load_header(fixture *f, const char *header) {
  pm_text file = make_file(f, 1, header);
  return load(f, file.data, file.length);
}

static void reads_any_spelling_of_a_header(void **state) {
  static const char *const headers[] = {SOUND_HEADER, "{\"shape\":(2,3,),\"fortran_order\":True,\"descr\":\">i2\"}",
                                        " { 'descr' : '>i2' ,\n'fortran_order' : True , 'shape' : ( 2L , 3L ) }  "};
  fixture *f = *state;
  for (int i = 0; i < PM_COUNT_OF(headers); i++) {
    assert_ok(load_header(f, headers[i]));
    assert_int_equal(f->array.dtype, PM_INT16);
    assert_int_equal(f->array.rank, 2);
    assert_memory_equal(f->array.shape, ((int64_t[]){2, 3}), 2 * sizeof(int64_t));
    assert_memory_equal(f->array.data, ((int16_t[]){0, 2, 4, 1, 3, 5}), 6 * sizeof(int16_t));
  }
}

static void makes_every_true_byte_one(void **state) {
  fixture *f = *state;
  assert_ok(load_header(f, "{'descr': '|b1', 'fortran_order': False, 'shape': (8,)}"));
  assert_memory_equal(f->array.data, "\0\0\0\1\0\1\0\1", 8);
}

static void names_the_fault_of_a_header(void **state) {
  static const struct {
    const char *header, *words;
  } cases[] = {
      {"", "expected '{'"},
      {"{}", "the keys"},
      {"{'descr': '<i2', 'shape': (2,)}", "the keys"},
      {"{'other': 1}", "the keys"},
      {"{'descr", "a closing quote"},
      {"{'descr' '<i2'}", "expected ':'"},
      {"{'descr': 2}", "a string"},
      {"{'descr': '<i2' 'shape': ()}", "expected '}'"},
      {"{'fortran_order': 0}", "True or False"},
      {"{'shape': [2]}", "expected '('"},
      {"{'shape': (-1,)}", "a size"},
      {"{'shape': (2.5,)}", "expected ')'"},
      {"{'shape': (99999999999999999999,)}", "fits 64 bits"},
      {SOUND_HEADER "x", "only spaces"},
      {"{'descr': '<i2', 'fortran_order': False, 'shape': (4294967296, 4294967296)}", "does not fit 64 bits"},
      {"{'descr': '<i2', 'fortran_order': True, 'shape': (4294967296, 4294967296, 0)}", "does not fit 64 bits"},
      {"{'descr': '<i2', 'fortran_order': False, 'shape': (1000000000,)}", "2000000000 bytes of data, and it has 12"},
  };
  fixture *f = *state;
  for (int i = 0; i < PM_COUNT_OF(cases); i++) {
    assert_fails(load_header(f, cases[i].header), PM_ERROR_FORMAT, cases[i].words);
    assert_non_null(strstr(pm_error_message(), f->path));
  }
  assert_fails(load_header(f, "{'descr': ''}"), PM_ERROR_UNSUPPORTED, "has dtype ''");
  assert_fails(load_header(f, "{'shape': (1,1,1,1,1,1,1,1,1)}"), PM_ERROR_UNSUPPORTED, "more than 8 dimensions");
  pm_text future = make_file(f, 4, SOUND_HEADER);
  assert_fails(load(f, future.data, future.length), PM_ERROR_UNSUPPORTED, "version 4.0");
}

static void refuses_every_truncation(void **state) {
  fixture *f = *state;
  for (int version = 1; version <= 3; version++) {
    pm_text file = make_file(f, version, SOUND_HEADER);
    assert_ok(load(f, file.data, file.length));
    for (size_t size = 0; size < file.length; size++) {
      assert_fails(load(f, file.data, size), PM_ERROR_FORMAT, size ? "truncated" : "empty");
    }
  }
}

static void survives_damage_to_any_byte(void **state) {
  static const char replacements[] = "\0\1\x7f\x80\xff 019(),:'\"{}[<L";
  fixture *f = *state;
  for (int version = 1; version <= 2; version++) {
    pm_text file = make_file(f, version, SOUND_HEADER);
    for (size_t at = 0; at < file.length; at++) {
      char sound = file.data[at];
      for (size_t i = 0; i + 1 < sizeof replacements; i++) {
        file.data[at] = replacements[i];
        pm_status status = load(f, file.data, file.length);
        assert_true(status == PM_OK || status == PM_ERROR_FORMAT || status == PM_ERROR_UNSUPPORTED);
        size_t bytes = pm_dtype_size(f->array.dtype);
        for (int axis = 0; axis < f->array.rank; axis++) bytes *= (size_t)f->array.shape[axis];
        if (status == PM_OK) assert_in_range(bytes, 0, 13);
      }
      file.data[at] = sound;
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(reads_any_spelling_of_a_header), cmocka_unit_test(makes_every_true_byte_one),
      cmocka_unit_test(names_the_fault_of_a_header),    cmocka_unit_test(refuses_every_truncation),
      cmocka_unit_test(survives_damage_to_any_byte),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
