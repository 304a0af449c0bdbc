#include "cpu/tiling.h"

void pm_cpu_tiling_add(pm_cpu_tiling *tiling, pm_cpu_group group, int axis) {
  pm_cpu_axes *axes = &tiling->groups[group];
  if (!pm_index_is(tiling->domain.at[axis], 1)) axes->at[axes->count++] = axis;
}

const pm_index *pm_cpu_axes_extent(const pm_cpu_tiling *tiling, const pm_cpu_axes *axes) {
  const pm_index *extent = pm_index_constant(tiling->pool, 1);
  for (int i = 0; i < axes->count; i++) extent = pm_index_mul(extent, tiling->domain.at[axes->at[i]]);
  return extent;
}

const pm_index *pm_cpu_axes_stride(const pm_cpu_tiling *tiling, const pm_cpu_axes *axes, const pm_index *index) {
  const pm_index *stride = pm_index_constant(tiling->pool, 0);
  for (int i = 0; i < axes->count; i++) {
    const pm_index *inner = pm_index_stride(index, axes->at[i]);
    if (!inner || (i > 0 && stride != pm_index_mul(inner, tiling->domain.at[axes->at[i]]))) return NULL;
    stride = inner;
  }
  return stride;
}

const pm_index *pm_cpu_split_linear(const pm_cpu_tiling *tiling, const pm_index *index, pm_cpu_linear *out_linear) {
  const pm_index *zero = pm_index_constant(tiling->pool, 0);
  pm_tuple origin = {.rank = tiling->domain.rank};
  for (int group = 0; group < PM_CPU_GROUPS; group++) {
    const pm_cpu_axes *axes = &tiling->groups[group];
    const pm_index *stride = pm_cpu_axes_stride(tiling, axes, index);
    out_linear->strides[group] = stride ? stride : zero;
    for (int i = 0; stride && i < axes->count; i++) origin.at[axes->at[i]] = zero;
  }
  const pm_index *rest = pm_index_substitute(index, &origin);
  out_linear->base = rest->axes ? zero : rest;
  return rest->axes ? rest : NULL;
}

const pm_index *pm_cpu_store_offset(const pm_store *store) {
  pm_tuple coords = pm_shape_coords(&store->value->shape);
  return pm_value_offset(store->value, &coords);
}

bool pm_cpu_find_strides(const pm_index *offset, const pm_tuple *shape, pm_cpu_strided *out_strided) {
  pm_tuple origin = {0};
  *out_strided = (pm_cpu_strided){.shape = *shape};
  for (int axis = 0; axis < shape->rank; axis++) {
    const pm_index *stride = pm_index_stride(offset, axis);
    if (!stride) return false;
    pm_tuple_push(&out_strided->strides, stride);
    pm_tuple_push(&origin, pm_index_constant(offset->pool, 0));
  }
  out_strided->base = pm_index_substitute(offset, &origin);
  return true;
}

bool pm_cpu_operand_strides(const pm_operand *operand, pm_cpu_strided *out_strided) {
  const pm_index *offset = pm_operand_offset(operand);
  if (!offset || !pm_cpu_find_strides(offset, &operand->shape, out_strided)) return false;
  out_strided->value = operand->expr->value;
  return out_strided->value->representation.dtype == PM_FLOAT32;
}

int64_t pm_cpu_strided_offset(const pm_cpu_strided *strided, const pm_cpu_axes *axes, int64_t position,
                              const int64_t *symbols) {
  int64_t offset = 0;
  for (int i = axes->count - 1; i >= 0 && position; i--) {
    int64_t extent = pm_cpu_size(strided->shape.at[axes->at[i]], symbols);
    offset = pm_cpu_advance(offset, position % extent, pm_cpu_size(strided->strides.at[axes->at[i]], symbols));
    position /= extent;
  }
  return offset;
}
