/* Chooses which temporaries are textures. A texture keeps the value's order and packing, so no kernel changes. */
#include "base/checked.h"
#include "plan/stages.h"

/* What every Vulkan device allows in one kernel. */
enum { MAX_STORED_TEXTURES = 4, MAX_LOADED_TEXTURES = 16, TEXEL = 4 };

static bool suits_texels(const pm_representation *representation) {
  return (representation->dtype == PM_FLOAT32 || representation->dtype == PM_FLOAT16) && representation->pack == TEXEL;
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
  if (!segment->backend->textures.extent[PM_IN_TEXTURE_2D]) {
    if (segment->options->storage != PM_STORAGE_TEXTURE) return;
    PM_PUSH(arena, &segment->notes, pm_format(arena, "%s has no textures, so it uses buffers", segment->backend->name));
    return;
  }
  int misfits = 0;
  for (int v = 0; v < segment->values.count; v++) {
    pm_value *value = segment->values.items[v];
    if (!is_wanted(segment->options, value) || !suits_texels(&value->representation)) continue;
    pm_fit_texture(&segment->backend->textures, PM_IN_TEXTURE_2D, &value->shape, &value->representation);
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
