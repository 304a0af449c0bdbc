#include "aten/packed.h"

#include "aten/formula.h"
#include "base/file.h"
#include "graph/quantized.h"

typedef struct repacked {
  const void *codes, *scales;
  pm_dtype scale_dtype;
} repacked;

/* A matrix's elements, where they are stored. */
typedef struct stored {
  const pm_node *constant; /* NULL if they are computed */
  const pm_index *position;
} stored;

static stored find_stored(pm_node *matrix) {
  pm_tuple coords = matrix->primitive == PM_VIEW ? matrix->as.view.coords : pm_shape_coords(&matrix->shape);
  const pm_node *source = pm_node_viewed(matrix);
  if (source->primitive == PM_MAP && source->as.op == PM_OP_CAST && source->dtype == PM_FLOAT32) {
    source = source->inputs[0];
  }
  if (source->primitive != PM_CONSTANT || !pm_dtype_is_float(source->dtype)) return (stored){0};
  if (!pm_shape_is_static(&matrix->shape) || pm_tuple_has_symbols(&coords)) return (stored){0};
  return (stored){source, pm_shape_flatten(pm_pool_of(matrix), &source->shape, &coords)};
}

static const void *reorder_codes(pm_arena *arena, const pm_nibbles *nibbles) {
  const int64_t rows = nibbles->bytes->shape.at[0]->constant, pitch = nibbles->bytes->shape.at[1]->constant;
  const int64_t width = nibbles->depth->constant / 2;
  const int first = nibbles->high_first ? 4 : 0, second = 4 - first;
  uint8_t *codes = pm_arena_data(arena, (size_t)(rows * width)), *to = codes;
  for (int64_t row = 0; row < rows; row++) {
    const uint8_t *from = (const uint8_t *)nibbles->bytes->as.data + row * pitch;
    for (const uint8_t *end = from + width; from < end; from += 4) {
      for (int pair = 0; pair < 2; pair++) {
        *to++ = (uint8_t)((from[pair] >> first & 15) | (from[pair + 2] >> first & 15) << 4);
        *to++ = (uint8_t)((from[pair] >> second & 15) | (from[pair + 2] >> second & 15) << 4);
      }
    }
  }
  pm_file_release_pages(nibbles->bytes->as.data, (size_t)(rows * pitch));
  return codes;
}

/* False if the dtype would change a scale. */
static bool copy_scales(void *to, pm_dtype dtype, const pm_tuple *shape, stored from) {
  int64_t coords[PM_MAX_AXES] = {0}, count = 0;
  for (coords[0] = 0; coords[0] < shape->at[0]->constant; coords[0]++) {
    for (coords[1] = 0; coords[1] < shape->at[1]->constant; coords[1]++, count++) {
      int64_t position = pm_index_evaluate(from.position, NULL, coords);
      pm_scalar scale = pm_scalar_load(from.constant->dtype, from.constant->as.data, position);
      pm_scalar_store(dtype, to, count, scale);
      if (dtype == PM_FLOAT16 && pm_scalar_load(dtype, to, count).f != scale.f) return false;
    }
  }
  return true;
}

static void mark_repacked(pm_aten *aten, const pm_node *constant) {
  *pm_table_slot(&aten->repacked_constants, &(uintptr_t){(uintptr_t)constant}, sizeof(uintptr_t)) = aten;
}

bool pm_aten_was_repacked(const pm_aten *aten, const pm_node *constant) {
  return pm_table_find(&aten->repacked_constants, &(uintptr_t){(uintptr_t)constant}, sizeof(uintptr_t)) != NULL;
}

static const repacked *repack(pm_aten *aten, const pm_nibbles *nibbles, stored scales) {
  mark_repacked(aten, nibbles->bytes);
  mark_repacked(aten, scales.constant);
  const pm_tuple *shape = &nibbles->scales->shape;
  const int64_t numbers[] = {(intptr_t)nibbles->bytes->as.data,
                             nibbles->bytes->shape.at[1]->constant,
                             (intptr_t)scales.constant->as.data,
                             scales.constant->dtype,
                             shape->at[0]->constant,
                             shape->at[1]->constant,
                             nibbles->depth->constant,
                             nibbles->high_first};
  /* Graphs share the table but not their indices, so the scales' view counts by its text. */
  pm_text key = {.arena = aten->arena};
  pm_text_append(&key, (const char *)numbers, sizeof numbers);
  pm_text_printf(&key, "%s", pm_index_string(aten->arena, scales.position));
  void **slot = pm_table_slot(&aten->repacked, key.data, key.length);
  if (*slot) return *slot;
  pm_arena *arena = aten->weights ? aten->weights : aten->region->graph->arena;
  /* Where halves hold the scales, the second half of this is never touched. */
  void *copy = pm_arena_data(arena, (size_t)pm_shape_count(shape, NULL) * sizeof(float));
  repacked made = {reorder_codes(arena, nibbles), copy, PM_FLOAT16};
  if (!copy_scales(copy, made.scale_dtype, shape, scales)) {
    made.scale_dtype = PM_FLOAT32;
    copy_scales(copy, made.scale_dtype, shape, scales);
  }
  return *slot = pm_arena_copy(aten->arena, &made, sizeof made);
}

static pm_node *unpack_by_nodes(pm_aten *aten, const pm_nibbles *nibbles, pm_dtype dtype) {
  pm_call call = {aten, aten->region, aten->region->graph->pool};
  call = pm_call_with_node(&call, "bytes", nibbles->bytes);
  call = pm_call_with_node(&call, "scales", pm_build_cast(nibbles->scales, PM_FLOAT32));
  call = pm_call_with(&call, "depth", pm_aten_of_size(nibbles->depth));
  call = pm_call_with(&call, "high_first", pm_aten_of_bool(aten, nibbles->high_first));
  const char *formula =
      "shifts = to.dtype(high_first ? 4 - 4 * arange(2) : 4 * arange(2), uint8);"
      "pairs = to.dtype(bitwise_right_shift.Tensor(unsqueeze(bytes, -1), shifts) & 15, int8) - 8;"
      "codes = unflatten.int(narrow(flatten.using_ints(pairs, 1), 1, 0, depth), 1, [sym_size.int(scales, 1), -1]);"
      "flatten.using_ints(to.dtype(codes, float32) * unsqueeze(scales, -1), 1)";
  return pm_build_cast(pm_formula_node(&call, formula), dtype);
}

pm_node *pm_aten_weights_of_nibbles(pm_aten *aten, pm_nibbles nibbles, pm_dtype dtype) {
  pm_aten_require_rank(nibbles.bytes, 2, 2);
  pm_aten_require_rank(nibbles.scales, 2, 2);
  const pm_index *rows = nibbles.bytes->shape.at[0], *groups = nibbles.scales->shape.at[1];
  pm_aten_require_equal(aten->region, nibbles.scales->shape.at[0], rows);
  pm_aten_require_le(aten->region, nibbles.depth, pm_index_scale(nibbles.bytes->shape.at[1], 2));
  if (pm_dtype_size(nibbles.bytes->dtype) != 1) pm_raise(PM_ERROR_FORMAT, "4-bit weights must come in bytes");
  stored scales = find_stored(nibbles.scales);
  bool is_stored = nibbles.bytes->primitive == PM_CONSTANT && scales.constant && pm_index_is_constant(nibbles.depth);
  if (!is_stored || rows->constant < 1 || groups->constant < 1 || nibbles.depth->constant < 1 ||
      nibbles.depth->constant % (groups->constant * PM_NIBBLES_PER_WORD) != 0) {
    return unpack_by_nodes(aten, &nibbles, dtype);
  }
  const repacked *packed = repack(aten, &nibbles, scales);
  pm_tuple shape = {2, {rows, pm_index_div_by(nibbles.depth, 2)}};
  pm_node *codes = pm_build_constant(aten->region, PM_UINT8, shape, packed->codes);
  return pm_build_dequantize(
      codes, pm_build_constant(aten->region, packed->scale_dtype, nibbles.scales->shape, packed->scales), dtype);
}

pm_node *pm_aten_int8_linear(pm_node *x, pm_node *weights, pm_node *bias) {
  pm_aten_require_rank(x, 1, PM_MAX_AXES);
  pm_aten_require_rank(weights, 2, 2);
  pm_tuple shape = x->shape, rows = pm_shape_merge(pm_pool_of(x), &shape, 0, shape.rank - 1);
  pm_aten_require_equal(x->region, rows.at[1], weights->shape.at[1]);
  rows.at[1] = weights->shape.at[1];
  pm_node *y = pm_build_int8_matmul(pm_aten_reshape(x, rows), pm_build_transpose(weights, 0, 1));
  shape.at[shape.rank - 1] = weights->shape.at[0];
  return pm_aten_reshape(bias ? pm_aten_add(y, pm_build_cast(bias, y->dtype)) : y, shape);
}
