/* Lays a program's constants out in a few large allocations, and uploads those that the model hasn't yet. */
#include "base/checked.h"
#include "vulkan/content.h"
#include "vulkan/packing.h"
#include "vulkan/program.h"

/* Where the model's programs keep what they have made of these operands. */
static void **find_uploaded(pm_arena *scratch, const pm_vk_program *program, const pm_vk_operand *const *operands,
                            int count) {
  pm_text key = {.arena = scratch};
  pm_text_printf(&key, "%s", program->segment->backend->name);
  for (int i = 0; i < count; i++) pm_vk_describe_content(&key, operands[i]);
  return pm_table_slot(program->segment->options->packed_weights, key.data, key.length);
}

/* ---- Buffers ---- */

typedef struct entry {
  const pm_vk_operand *operand;
  int buffer; /* among those of the program that uploads it */
  int64_t offset, bytes;
  const pm_vk_buffer *home;
} entry;

typedef struct layout {
  pm_arena *scratch;
  const pm_vk_program *program;
  int64_t alignment;
  PM_LIST(entry *) entries; /* in the order of their places */
  PM_LIST(int64_t) buffer_bytes;
  pm_thread_pool *pool;
  pm_vk_staging staging; /* made when it is first needed */
} layout;

/* The constants that share a binding lie side by side. Returns their entries. */
static entry *place_together(layout *self, const pm_vk_operand *const *operands, int count) {
  void **placed = find_uploaded(self->scratch, self->program, operands, count);
  if (*placed) return *placed;
  entry *entries = *placed = PM_NEW_ARRAY(self->program->segment->options->packed_weights->arena, entry, count);
  int64_t total = 0;
  for (int i = 0; i < count; i++) {
    entries[i] = (entry){operands[i], 0, total, pm_round_up(pm_max(1, operands[i]->value->bytes->constant), 16)};
    total += pm_round_up(entries[i].bytes, self->alignment);
  }
  int last = self->buffer_bytes.count - 1;
  if (last < 0 || self->buffer_bytes.items[last] + total > PM_VK_SHARED_ALLOCATION_BYTES) {
    PM_PUSH(self->scratch, &self->buffer_bytes, 0);
    last++;
  }
  for (int i = 0; i < count; i++) {
    entries[i].buffer = last;
    entries[i].offset += self->buffer_bytes.items[last];
    PM_PUSH(self->scratch, &self->entries, &entries[i]);
  }
  self->buffer_bytes.items[last] += total;
  return entries;
}

static bool is_constant_in(const pm_vk_operand *operand, bool texture) {
  return operand->value->role == PM_VALUE_CONSTANT && operand->value->representation.texture == texture;
}

/* The entry of each operand that is a constant in a buffer. */
static const entry **place_dispatch(layout *self, const pm_vk_dispatch *dispatch) {
  const entry **found = PM_NEW_ARRAY(self->scratch, const entry *, dispatch->operands.count);
  for (int binding = 0; binding < dispatch->shader.binding_count; binding++) {
    PM_LIST(const pm_vk_operand *) bound = {0};
    for (int i = 0; i < dispatch->operands.count; i++) {
      const pm_vk_operand *operand = &dispatch->operands.items[i];
      if (operand->binding == binding && is_constant_in(operand, false)) PM_PUSH(self->scratch, &bound, operand);
    }
    const entry *entries = bound.count ? place_together(self, bound.items, bound.count) : NULL;
    for (int i = 0; i < bound.count; i++) found[bound.items[i] - dispatch->operands.items] = &entries[i];
  }
  for (int i = 0; i < dispatch->operands.count; i++) {
    const pm_vk_operand *operand = &dispatch->operands.items[i];
    if (operand->binding == PM_VK_NO_BINDING && is_constant_in(operand, false))
      found[i] = place_together(self, &operand, 1);
  }
  return found;
}

static void pack_entry(const layout *self, const entry *packed, char *target) {
  pm_arena *arena = pm_arena_child(self->scratch);
  pm_vk_pack_operand(arena, self->pool, self->program->segment->options->evaluate, packed->operand, target,
                     packed->bytes);
  pm_arena_destroy(arena);
}

/* For an entry that outgrows the staging buffer. */
static void upload_in_pieces(const layout *self, const entry *large) {
  const pm_value *value = large->operand->value;
  pm_arena *arena = pm_arena_child(self->scratch);
  const pm_vk_piece *piece = pm_vk_pieces_of(arena, large->operand).items;
  bool is_ready = large->bytes == value->bytes->constant && pm_vk_is_plain_copy(value, piece);
  char *packed = is_ready ? NULL : pm_arena_data(arena, (size_t)large->bytes);
  if (packed) pack_entry(self, large, packed);
  const char *source = packed ? packed : piece->node->as.data;
  for (int64_t done = 0, bytes; done < large->bytes; done += bytes) {
    bytes = pm_min(large->bytes - done, self->staging.buffer->bytes);
    pm_vk_copy_in_parallel(self->pool, self->staging.buffer->mapped, source + done, bytes);
    pm_vk_staging_send(&self->staging, large->home, large->offset + done, bytes);
  }
  pm_arena_destroy(arena);
}

/* Packing may write a few bytes at a time, which suits the cached memory that downloads get. */
static void require_staging(layout *self) {
  if (self->staging.buffer) return;
  int64_t largest = 0;
  for (int i = 0; i < self->buffer_bytes.count; i++) largest = pm_max(largest, self->buffer_bytes.items[i]);
  self->staging = pm_vk_staging_create(self->scratch, self->program->device, largest, PM_VK_FOR_DOWNLOAD);
}

/* Neighbours go up together, since each transfer waits for the device. Returns where the next batch starts. */
static int upload_batch(layout *self, int first) {
  entry *const *entries = self->entries.items;
  const pm_vk_buffer *home = entries[first]->home;
  int64_t start = entries[first]->offset, bytes = 0;
  if (home->mapped) {
    pack_entry(self, entries[first], (char *)home->mapped + start);
    return first + 1;
  }
  require_staging(self);
  const pm_vk_buffer *stage = self->staging.buffer;
  if (entries[first]->bytes > stage->bytes) {
    upload_in_pieces(self, entries[first]);
    return first + 1;
  }
  int end = first;
  for (; end < self->entries.count && entries[end]->home == home; end++) {
    int64_t place = entries[end]->offset - start;
    if (place + entries[end]->bytes > stage->bytes) break;
    pack_entry(self, entries[end], (char *)stage->mapped + place);
    bytes = place + entries[end]->bytes;
  }
  pm_vk_staging_send(&self->staging, home, start, bytes);
  return end;
}

static void upload_buffers(pm_arena *arena, pm_arena *scratch, pm_thread_pool *pool, pm_vk_program *program) {
  layout self = {
      .scratch = scratch, .program = program, .pool = pool, .alignment = pm_vk_alignment(&program->device->limits)};
  const entry ***found = PM_NEW_ARRAY(scratch, const entry **, program->step_count);
  for (int k = 0; k < program->step_count; k++) found[k] = place_dispatch(&self, &program->steps[k].dispatch);

  const pm_vk_buffer **buffers = PM_NEW_ARRAY(scratch, const pm_vk_buffer *, self.buffer_bytes.count);
  for (int i = 0; i < self.buffer_bytes.count; i++) {
    buffers[i] = pm_vk_buffer_create(arena, program->device, self.buffer_bytes.items[i], PM_VK_FOR_WEIGHTS);
  }
  for (int i = 0; i < self.entries.count; i++) self.entries.items[i]->home = buffers[self.entries.items[i]->buffer];
  for (int next = 0; next < self.entries.count;) {
    pm_raise_if_cancelled(program->segment->options->cancel);
    next = upload_batch(&self, next);
  }
  for (int k = 0; k < program->step_count; k++) {
    pm_vk_step *step = &program->steps[k];
    step->constants = PM_NEW_ARRAY(arena, pm_vk_range, step->dispatch.operands.count);
    for (int i = 0; i < step->dispatch.operands.count; i++) {
      const entry *place = found[k][i];
      if (place) step->constants[i] = (pm_vk_range){place->home, place->offset, place->bytes};
    }
  }
}

/* ---- Textures ---- */

typedef struct texture_entry {
  const pm_vk_operand *operand;
  pm_vk_texture *texture;
} texture_entry;

typedef PM_LIST(texture_entry) texture_list;

/* One for each content, however many steps read it. */
static texture_list create_textures(pm_arena *arena, pm_arena *scratch, pm_vk_program *program) {
  texture_list made = {0};

  for (int k = 0; k < program->step_count; k++) {
    pm_vk_step *step = &program->steps[k];
    step->textures = PM_NEW_ARRAY(arena, const pm_vk_texture *, step->dispatch.operands.count);
    for (int i = 0; i < step->dispatch.operands.count; i++) {
      const pm_vk_operand *operand = &step->dispatch.operands.items[i];
      if (!is_constant_in(operand, true)) continue;
      void **slot = find_uploaded(scratch, program, &operand, 1);
      if (!*slot) {
        *slot = pm_vk_texture_create(arena, program->device, &operand->value->representation, true);
        PM_PUSH(scratch, &made, ((texture_entry){operand, *slot}));
      }
      step->textures[i] = *slot;
    }
  }
  return made;
}

/* Gives one allocation to as many as fill it. Returns where the next starts. */
static int bind_textures(pm_arena *arena, const pm_vk_device *device, texture_list list, int first) {
  int64_t bytes = 0, most = pm_min(PM_VK_SHARED_ALLOCATION_BYTES, device->limits.allocation_bytes);
  uint32_t types = UINT32_MAX;
  int end = first;
  for (; end < list.count; end++) {
    pm_vk_texture *texture = list.items[end].texture;
    texture->offset = pm_round_up(bytes, (int64_t)texture->needs.alignment);
    if (end > first && texture->offset + texture->bytes > most) break;
    bytes = texture->offset + texture->bytes;
    types &= texture->needs.memoryTypeBits;
  }
  const pm_vk_memory *memory = pm_vk_texture_memory_create(arena, device, bytes, types);
  for (int i = first; i < end; i++)
    pm_vk_texture_bind(arena, device, list.items[i].texture, memory, list.items[i].texture->offset);
  return end;
}

/* Only the driver knows how texels lie, so they are staged on every device. */
static void upload_textures(pm_arena *arena, pm_arena *scratch, pm_thread_pool *pool, pm_vk_program *program) {
  texture_list list = create_textures(arena, scratch, program);
  if (!list.count) return;
  for (int next = 0; next < list.count;) next = bind_textures(arena, program->device, list, next);
  int64_t largest = 0;
  for (int i = 0; i < list.count; i++) largest = pm_max(largest, pm_vk_texel_bytes(list.items[i].texture));
  pm_vk_staging staging = pm_vk_staging_create(scratch, program->device, largest, PM_VK_FOR_UPLOAD);
  for (int i = 0; i < list.count; i++) {
    pm_raise_if_cancelled(program->segment->options->cancel);
    pm_arena *packing = pm_arena_child(scratch);
    int64_t bytes = pm_vk_texel_bytes(list.items[i].texture);
    char *texels = pm_arena_data(packing, (size_t)bytes);
    pm_vk_pack_operand(packing, pool, program->segment->options->evaluate, list.items[i].operand, texels, bytes);
    pm_vk_texture_write(&staging, list.items[i].texture, texels);
    pm_arena_destroy(packing);
  }
}

void pm_vk_upload_constants(pm_arena *arena, pm_thread_pool *pool, pm_vk_program *program) {
  pm_arena *scratch = pm_arena_child(arena);
  upload_buffers(arena, scratch, pool, program);
  upload_textures(arena, scratch, pool, program);
  pm_arena_destroy(scratch);
}
