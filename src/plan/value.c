#include "plan/value.h"

#include "base/checked.h"
#include "graph/reach.h"

static pm_index_pool *pool_of(const pm_value *value) { return value->node->region->graph->pool; }

pm_representation pm_dense_representation(pm_dtype dtype, int rank) {
  pm_representation dense = {.dtype = dtype, .pack = 1};
  for (int i = 0; i < rank; i++) dense.order[i] = i;
  return dense;
}

pm_tuple pm_value_stored_shape(const pm_value *value) {
  const pm_representation *representation = &value->representation;
  pm_tuple stored = {.rank = value->shape.rank};
  for (int i = 0; i < stored.rank; i++) stored.at[i] = value->shape.at[representation->order[i]];
  if (stored.rank) {
    const pm_index **innermost = &stored.at[stored.rank - 1];
    *innermost = pm_index_scale(pm_index_ceil_div_by(*innermost, representation->pack), representation->pack);
  }
  return stored;
}

const pm_index *pm_value_offset(const pm_value *value, const pm_tuple *coords) {
  pm_tuple stored = pm_value_stored_shape(value), ordered = {.rank = stored.rank};
  for (int i = 0; i < stored.rank; i++) ordered.at[i] = coords->at[value->representation.order[i]];
  return pm_shape_flatten(pool_of(value), &stored, &ordered);
}

const pm_index *pm_value_stride(const pm_value *value, int axis) {
  pm_tuple step = {.rank = value->shape.rank};
  step.at[axis] = pm_index_constant(pool_of(value), 1);
  return pm_value_offset(value, &step);
}

void pm_value_represent(pm_value *value, pm_representation representation) {
  value->representation = representation;
  pm_tuple stored = pm_value_stored_shape(value);
  const pm_index *elements = pm_shape_elements(pool_of(value), &stored);
  if (!stored.rank) elements = pm_index_scale(elements, representation.pack);
  value->bytes = pm_index_scale(elements, (int64_t)pm_dtype_size(representation.dtype));
}

int64_t pm_value_bytes(const pm_value *value, const int64_t *symbols) {
  if (pm_index_overflows(value->bytes, &(pm_tuple){0}, symbols))
    pm_raise(PM_ERROR_UNSUPPORTED, "a size does not fit 64 bits");
  return pm_max(pm_index_evaluate(value->bytes, symbols, NULL), 0);
}
