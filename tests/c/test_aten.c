/* The op table as an importer uses it. The lowerings are compared with PyTorch in tests/python. */
#include <string.h>

#include "aten/aten.h"
#include "support.h"

static int open_table(void **state) {
  pm_arena *arena = pm_arena_create(NULL);
  pm_aten *aten = pm_aten_create(arena);
  aten->region = pm_graph_add_method(pm_graph_create(arena), "forward")->body;
  *state = aten;
  return 0;
}

static int close_table(void **state) {
  pm_arena_destroy(((pm_aten *)*state)->arena);
  return 0;
}

static pm_aten_value matrix(pm_aten *aten) {
  pm_tuple shape = pm_shape_of(aten->region->graph->pool, 2, (int64_t[]){2, 3});
  return pm_aten_of_node(aten, pm_build_parameter(aten->region, PM_FLOAT32, shape));
}

static void names_are_sorted_and_bring_their_derived_forms(void **state) {
  pm_aten *aten = *state;
  pm_string_list names = pm_aten_op_names(aten->arena, false);
  for (int i = 0; i < names.count; i++) {
    assert_true(pm_aten_supports(aten, names.items[i]));
    assert_true(i == 0 || strcmp(names.items[i - 1], names.items[i]) < 0);
  }
  assert_true(pm_string_list_has(&names, "aten.relu.default"));
  assert_true(pm_string_list_has(&names, "_operator.mul"));
  assert_false(pm_string_list_has(&names, "aten.relu_.default"));
  assert_true(pm_aten_supports(aten, "aten.relu_.default"));
  assert_true(pm_aten_supports(aten, "aten.__iand__.Tensor"));
  assert_true(pm_aten_supports(aten, "aten.slice_copy.Tensor"));
  assert_false(pm_aten_supports(aten, "aten.relu_copy.default"));
}

static void arguments_bind_by_position_and_by_name(void **state) {
  pm_aten *aten = *state;
  pm_aten_argument arguments[] = {
      {.value = matrix(aten)}, {.value = pm_aten_of_int(aten, -1)}, {"keepdim", pm_aten_of_bool(aten, true)}};
  const pm_tuple *shape = pm_aten_shape(pm_aten_apply(aten, "aten.amax.default", arguments, 3).tensor);
  assert_string_equal(pm_tuple_string(aten->arena, shape), "[2, 1]");
  shape = pm_aten_shape(pm_aten_apply(aten, "aten.amax.default", arguments, 2).tensor);
  assert_string_equal(pm_tuple_string(aten->arena, shape), "[2]");
}

static void pass_an_unknown_argument(void *aten) {
  pm_aten_argument arguments[] = {{.value = matrix(aten)}, {"leak", pm_aten_of_float(0.1)}};
  pm_aten_apply(aten, "aten.relu.default", arguments, 2);
}

static void leave_out_an_argument(void *aten) {
  pm_aten_apply(aten, "aten.add.Tensor", &(pm_aten_argument){.value = matrix(aten)}, 1);
}

static void wrong_arguments_are_named(void **state) {
  assert_fails(pm_try(pass_an_unknown_argument, *state), PM_ERROR_UNSUPPORTED, "'leak'");
  assert_fails(pm_try(leave_out_an_argument, *state), PM_ERROR_FORMAT, "'other' is missing");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(names_are_sorted_and_bring_their_derived_forms),
      cmocka_unit_test(arguments_bind_by_position_and_by_name),
      cmocka_unit_test(wrong_arguments_are_named),
  };
  return cmocka_run_group_tests(tests, open_table, close_table);
}
