/* Chooses which temporaries are textures. A texture keeps the value's order and packing, so no kernel changes. */
#include "base/checked.h"
#include "plan/stages.h"

/* What every Vulkan device allows in one kernel. */
enum { MAX_STORED_TEXTURES = 4, MAX_LOADED_TEXTURES = 16, TEXEL = 4 };

static int64_t largest_product(const pm_tuple *stored, int first, int end) {
  const pm_index *product = pm_index_constant(stored->at[0]->pool, 1);
  for (int i = first; i < end; i++) product = pm_index_mul(product, stored->at[i]);
  return product->max;
}

static bool suits_texels(const pm_representation *representation) {
  return (representation->dtype == PM_FLOAT32 || representation->dtype == PM_FLOAT16) && representation->pack == TEXEL;
}

/* Takes the squarest texture that fits at the largest sizes, if any does. */
static void make_texture(const pm_backend *backend, pm_value *value) {
  pm_representation *representation = &value->representation;
  pm_tuple stored = pm_value_stored_shape(value);
  int64_t best_extent = backend->max_texture_extent + 1;
  for (int row_axes = 0; row_axes < stored.rank; row_axes++) {
    int64_t height = largest_product(&stored, 0, row_axes),
            width = largest_product(&stored, row_axes, stored.rank) / TEXEL;
    if (height <= 0 || width <= 0 || pm_max(height, width) >= best_extent) continue;
    best_extent = pm_max(height, width);
    representation->texture = true;
    representation->row_axes = row_axes;
    representation->width = width;
    representation->height = height;
  }
}

static bool is_wanted(const pm_plan_options *options, const pm_value *value) {
  if (value->role != PM_VALUE_TEMPORARY) return false;
  if (options->storage == PM_STORAGE_RANDOM) return pm_hash(&value->id, sizeof value->id, options->storage_seed) & 1;
  return options->storage == PM_STORAGE_TEXTURE;
}

static void keep_at_most(pm_value_list values, int room) {
  for (int i = 0; i < values.count; i++) {
    pm_representation *representation = &values.items[i]->representation;
    if (representation->texture && room-- <= 0) representation->texture = false;
  }
}

void pm_choose_textures(pm_scheduler *scheduler) {
  pm_segment *segment = scheduler->segment;
  pm_arena *arena = scheduler->arena;
  if (!segment->backend->max_texture_extent) {
    if (segment->options->storage != PM_STORAGE_TEXTURE) return;
    PM_PUSH(arena, &segment->notes, pm_format(arena, "%s has no textures, so it uses buffers", segment->backend->name));
    return;
  }
  int misfits = 0;
  for (int v = 0; v < segment->values.count; v++) {
    pm_value *value = segment->values.items[v];
    if (!is_wanted(segment->options, value) || !suits_texels(&value->representation)) continue;
    make_texture(segment->backend, value);
    misfits += !value->representation.texture;
  }
  if (misfits && segment->options->storage == PM_STORAGE_TEXTURE) {
    PM_PUSH(arena, &segment->notes,
            "values that fit no texture at their largest sizes use buffers; a dynamic size needs a bound, such as "
            "Dim(max=...) gives");
  }
  for (int k = 0; k < segment->kernels.count; k++) {
    /* A scatter writes single elements, which would race on a texel. */
    bool scatters = segment->kernels.items[k]->kind == PM_KERNEL_SCATTER;
    bool refused = segment->options->storage >= PM_STORAGE_TEXTURE &&
                   segment->backend->refusal(segment->backend, arena, segment->kernels.items[k]);
    keep_at_most(pm_kernel_stored_values(arena, segment->kernels.items[k]),
                 scatters || refused ? 0 : MAX_STORED_TEXTURES);
    keep_at_most(pm_kernel_loaded_values(arena, segment->kernels.items[k]), MAX_LOADED_TEXTURES);
  }
}
