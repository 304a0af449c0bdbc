/* Softmax and log-softmax along every axis, from every representation to every other. */
#include <string.h>

#include "plan/forms.h"
#include "plan/stages.h"
#include "support.h"

enum { RANK = 3, FORMS = RANK * PM_STORAGE_KINDS };

static int input_form, output_form;
static const void *(*compile_as_it_is)(const pm_backend *backend, pm_arena *arena, pm_segment *segment);

static void build_softmaxes(pm_method *method, const void *axis) {
  pm_node *x = test_input(method, PM_FLOAT32, TEST_SHAPE(method, 5, 6, 7));
  uint32_t axes = 1U << *(const int *)axis;
  pm_node *shifted = pm_build_binary(PM_OP_SUB, x, pm_build_broadcast(pm_build_reduce(PM_OP_MAX, x, axes), x->shape));
  pm_node *powers = pm_build_unary(PM_OP_EXP, shifted);
  pm_node *total = pm_build_broadcast(pm_build_reduce(PM_OP_ADD, powers, axes), x->shape);
  test_output(method, pm_build_binary(PM_OP_DIV, powers, total));
  test_output(method, pm_build_binary(PM_OP_SUB, shifted, pm_build_unary(PM_OP_LOG, total)));
}

static pm_value *temporary_in(pm_scheduler *scheduler, const pm_value *like, int form) {
  pm_value *value = pm_value_create(scheduler, PM_VALUE_TEMPORARY, like->node, like->shape);
  pm_representation representation = value->representation;
  representation.pack = PM_TEXEL;
  pm_move_innermost(representation.order, RANK, form % RANK);
  pm_storage_kind kind = (pm_storage_kind)(form / RANK);
  if (kind != PM_IN_BUFFER)
    assert_true(pm_fit_texture(&scheduler->segment->backend->textures, kind, &like->shape, &representation));
  pm_value_represent(value, representation);
  return value;
}

/* Leaves NaN in the padding lanes, which 0/0 gives where the load finds no element. */
static void add_copy(pm_scheduler *scheduler, pm_value *from, pm_value *to) {
  pm_kernel *copy = pm_map_kernel_create(scheduler, to, pm_expr_load(&scheduler->exprs, from));
  if (from->role == PM_VALUE_INPUT) {
    pm_store *store = copy->parts.items[0].stores.items;
    pm_expr step = {PM_EXPR_OP, PM_FLOAT32, 2, {store->expr, store->expr}, PM_OP_MUL};
    step.args[0] = pm_expr_make(&scheduler->exprs, &step);
    step.op = PM_OP_DIV;
    store->expr = pm_expr_make(&scheduler->exprs, &step);
  }
  memcpy(copy->order, to->representation.order, sizeof to->representation.order[0] * RANK);
  PM_PUSH(scheduler->arena, &scheduler->segment->kernels, copy);
}

/* Puts copies around the segment's one kernel, so that it reads and writes the forms in hand. */
static const void *compile_between_copies(const pm_backend *backend, pm_arena *arena, pm_segment *segment) {
  pm_scheduler scheduler = {arena, segment, {.arena = arena}};
  assert_int_equal(segment->kernels.count, 1);
  pm_kernel *row = segment->kernels.items[--segment->kernels.count];
  pm_value *input = pm_kernel_loaded_values(arena, row).items[0], *read = temporary_in(&scheduler, input, input_form);
  add_copy(&scheduler, input, read);
  pm_kernel_redirect(&scheduler.exprs, row, input, read);
  PM_PUSH(arena, &segment->kernels, row);
  for (int i = 0; i < row->parts.items[0].stores.count; i++) {
    pm_store *store = &row->parts.items[0].stores.items[i];
    pm_value *written = temporary_in(&scheduler, store->value, output_form);
    add_copy(&scheduler, written, store->value);
    store->value = written;
    memcpy(row->order, written->representation.order, sizeof row->order[0] * RANK);
  }
  pm_segment_list_values(arena, segment);
  pm_segment_verify(arena, segment);
  return compile_as_it_is(backend, arena, segment);
}

static void softmax_takes_any_pair_of_representations(void **state) {
  (void)state;
  pm_device *device = test_open_device("vulkan", NULL);
  pm_backend *gpu = (pm_backend *)device->chain.items[0];
  compile_as_it_is = gpu->compile;
  gpu->compile = compile_between_copies;
  int forms = gpu->textures.extent[PM_IN_TEXTURE_3D] ? FORMS : FORMS - RANK;
  for (int axis = 0; axis < RANK; axis++) {
    for (int pair = 0; pair < forms * forms; pair++) {
      input_form = pair / forms;
      output_form = pair % forms;
      bool half = (pair + axis) % 2;
      test_case test = {build_softmaxes, &axis, {.disable = "layouts"}, half ? 2e-3 : 1e-5};
      test.options.precision = half ? PM_PRECISION_FP16 : PM_PRECISION_FP32;
      assert_matches_reference(device, &test);
    }
  }
  pm_device_release(device);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(softmax_takes_any_pair_of_representations)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
