/* A segment's values and kernels: making them, listing them, and checking them. */
#include "plan/stages.h"

pm_value *pm_value_create(pm_scheduler *scheduler, pm_value_role role, const pm_node *node, pm_tuple shape) {
  const pm_segment *segment = scheduler->segment;
  pm_value *value = PM_NEW(scheduler->arena, pm_value);
  *value = (pm_value){.id = -1, .role = role, .dtype = node->dtype, .shape = shape, .node = node};
  pm_dtype stored = node->dtype;
  if (role == PM_VALUE_TEMPORARY) {
    stored = segment->backend->stored_dtype(segment->backend, stored, segment->options->half_precision);
  }
  pm_value_represent(value, pm_dense_representation(stored, shape.rank));
  return value;
}

pm_kernel *pm_map_kernel_create(pm_scheduler *scheduler, pm_value *value, const pm_expr *expr) {
  pm_kernel *kernel = PM_NEW(scheduler->arena, pm_kernel);
  pm_part part = {.domain = value->shape};
  PM_PUSH(scheduler->arena, &part.stores, ((pm_store){value, expr}));
  PM_PUSH(scheduler->arena, &kernel->parts, part);
  kernel->kind = PM_KERNEL_MAP;
  for (int i = 0; i < PM_MAX_AXES; i++) kernel->order[i] = i;
  return kernel;
}

int pm_kernel_computed_operands(pm_kernel *kernel, pm_operand *out_operands[PM_MAX_OPERANDS]) {
  int count = 0;
  for (int i = 0; i < kernel->operand_count; i++) out_operands[count++] = &kernel->operands[i];
  if (kernel->parts.items[0].weights.expr) out_operands[count++] = &kernel->parts.items[0].weights;
  return count;
}

void pm_kernel_redirect(pm_expr_pool *pool, pm_kernel *kernel, const pm_value *from, pm_value *to) {
  pm_operand *operands[PM_MAX_OPERANDS];
  for (int i = 0, count = pm_kernel_computed_operands(kernel, operands); i < count; i++) {
    operands[i]->expr = pm_expr_redirect(pool, operands[i]->expr, from, to);
  }
  for (int i = 0; i < kernel->reductions.count; i++) {
    kernel->reductions.items[i].expr = pm_expr_redirect(pool, kernel->reductions.items[i].expr, from, to);
  }
  if (kernel->destination) kernel->destination = pm_expr_redirect(pool, kernel->destination, from, to);
  for (int p = 0; p < kernel->parts.count; p++) {
    pm_store *stores = kernel->parts.items[p].stores.items;
    for (int i = 0; i < kernel->parts.items[p].stores.count; i++)
      stores[i].expr = pm_expr_redirect(pool, stores[i].expr, from, to);
  }
}

bool pm_store_is_legal(const pm_backend *backend, const pm_kernel *kernel, const pm_value *value) {
  const pm_representation *representation = &value->representation;
  int rank = value->shape.rank;
  bool whole_words = pm_dtype_size(representation->dtype) >= sizeof(uint32_t) && !representation->texture;
  if (backend->pack == 1 || whole_words || rank == 0) return true;
  /* Each vector must start on a vector's boundary, and be followed by more of its row, by padding or by nothing. */
  int axis = kernel->order[rank - 1];
  bool contiguous = pm_index_is(pm_value_stride(value, axis), 1), aligned = true;
  for (int other = 0; other < rank; other++) {
    if (other == axis || pm_index_is(value->shape.at[other], 1)) continue;
    aligned &= pm_index_proves_multiple(pm_value_stride(value, other), backend->pack);
  }
  return contiguous && aligned;
}

static void note_use(pm_arena *arena, pm_segment *segment, pm_value *value, int position, bool stored) {
  bool listed = value->id >= 0 && value->id < segment->values.count && segment->values.items[value->id] == value;
  if (!listed) {
    value->id = segment->values.count;
    value->first_kernel = stored ? position : -1;
    PM_PUSH(arena, &segment->values, value);
  }
  value->last_kernel = value->role == PM_VALUE_OUTPUT || value->is_also_output ? segment->kernels.count : position;
}

void pm_segment_list_values(pm_arena *arena, pm_segment *segment) {
  pm_arena *scratch = pm_arena_child(arena);
  segment->values.count = 0;
  for (int k = 0; k < segment->kernels.count; k++) {
    pm_value_list loaded = pm_kernel_loaded_values(scratch, segment->kernels.items[k]);
    pm_value_list stored = pm_kernel_stored_values(scratch, segment->kernels.items[k]);
    for (int i = 0; i < loaded.count; i++) note_use(arena, segment, loaded.items[i], k, false);
    for (int i = 0; i < stored.count; i++) note_use(arena, segment, stored.items[i], k, true);
  }
  pm_arena_destroy(scratch);
}

static void verify_kernel(pm_arena *scratch, const pm_segment *segment, int position) {
  const pm_backend *backend = segment->backend;
  pm_kernel *kernel = segment->kernels.items[position];
  pm_value_list loaded = pm_kernel_loaded_values(scratch, kernel), stored = pm_kernel_stored_values(scratch, kernel);
  for (int i = 0; i < loaded.count; i++) {
    const pm_value *value = loaded.items[i];
    PM_ASSERT(value->role != PM_VALUE_OUTPUT && value->first_kernel < position && position <= value->last_kernel);
    PM_ASSERT((value->role == PM_VALUE_TEMPORARY) == (value->first_kernel >= 0));
  }
  if (kernel->kind == PM_KERNEL_SCATTER) {
    PM_ASSERT(stored.count == 1 && stored.items[0] == kernel->destination->value &&
              !stored.items[0]->representation.texture);
    return;
  }
  for (int i = 0; i < stored.count; i++) {
    PM_ASSERT(stored.items[i]->first_kernel == position && pm_store_is_legal(backend, kernel, stored.items[i]));
  }
  pm_operand *operands[PM_MAX_OPERANDS];
  for (int i = 0, count = pm_kernel_computed_operands(kernel, operands); i < count; i++) {
    PM_ASSERT(!backend->operand_fits || backend->operand_fits(backend, kernel, operands[i]));
  }
}

void pm_segment_verify(pm_arena *scratch, const pm_segment *segment) {
  scratch = pm_arena_child(scratch);
  for (int k = 0; k < segment->kernels.count; k++) verify_kernel(scratch, segment, k);
  int outputs = 0;
  for (int v = 0; v < segment->values.count; v++) {
    outputs += segment->values.items[v]->role == PM_VALUE_OUTPUT || segment->values.items[v]->is_also_output;
  }
  PM_ASSERT(outputs == segment->region->results.count);
  pm_arena_destroy(scratch);
}
