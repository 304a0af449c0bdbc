/* Lays a program's constants out in a few large buffers, packs them, and uploads them. */
#include <stdatomic.h>
#include <string.h>

#include "base/checked.h"
#include "reference/reference.h"
#include "vulkan/program.h"

enum { BUFFER_BYTES = 1 << 28, BATCH_BYTES = 1 << 25, TASK_ELEMENTS = 1 << 16 };

typedef struct entry {
  const pm_vk_operand *operand;
  int buffer;
  int64_t offset, bytes;
} entry;

typedef struct layout {
  pm_arena *scratch;
  int64_t alignment;
  PM_LIST(entry *) entries; /* in the order of their places */
  PM_LIST(int64_t) buffer_bytes;
  pm_table placed; /* from a list of values to their entries */
} layout;

/* The constants that share a binding lie side by side. Returns their entries. */
static entry *place_together(layout *self, const pm_vk_operand *const *operands, int count) {
  const pm_value **values = PM_NEW_ARRAY(self->scratch, const pm_value *, count);
  for (int i = 0; i < count; i++) values[i] = operands[i]->value;
  void **placed = pm_table_slot(&self->placed, values, (size_t)count * sizeof(void *));
  if (*placed) return *placed;
  entry *entries = *placed = PM_NEW_ARRAY(self->scratch, entry, count);
  int64_t total = 0;
  for (int i = 0; i < count; i++) {
    entries[i] = (entry){operands[i], 0, total, pm_round_up(pm_max(1, values[i]->bytes->constant), 16)};
    total += pm_round_up(entries[i].bytes, self->alignment);
  }
  int last = self->buffer_bytes.count - 1;
  if (last < 0 || self->buffer_bytes.items[last] + total > BUFFER_BYTES) {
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

/* The entry of each operand that is a constant. */
static const entry **place_dispatch(layout *self, const pm_vk_dispatch *dispatch) {
  const entry **found = PM_NEW_ARRAY(self->scratch, const entry *, dispatch->operands.count);
  for (int binding = 0; binding < dispatch->shader.binding_count; binding++) {
    PM_LIST(const pm_vk_operand *) bound = {0};
    for (int i = 0; i < dispatch->operands.count; i++) {
      const pm_vk_operand *operand = &dispatch->operands.items[i];
      if (operand->binding == binding && operand->value->role == PM_VALUE_CONSTANT)
        PM_PUSH(self->scratch, &bound, operand);
    }
    const entry *entries = bound.count ? place_together(self, bound.items, bound.count) : NULL;
    for (int i = 0; i < bound.count; i++) found[bound.items[i] - dispatch->operands.items] = &entries[i];
  }
  for (int i = 0; i < dispatch->operands.count; i++) {
    const pm_vk_operand *operand = &dispatch->operands.items[i];
    if (operand->binding == PM_VK_NO_BINDING && operand->value->role == PM_VALUE_CONSTANT)
      found[i] = place_together(self, &operand, 1);
  }
  return found;
}

typedef struct packing {
  pm_vk_piece piece;
  int64_t count;
  pm_dtype to;
  const char *source;
  char *target;
  atomic_bool overflowed;
} packing;

static void pack_task(void *user, int64_t task, int worker) {
  (void)worker;
  packing *self = user;
  const pm_vk_piece *piece = &self->piece;
  int64_t from_size = (int64_t)pm_dtype_size(piece->node->dtype), to_size = (int64_t)pm_dtype_size(self->to);
  for (int64_t at = task * TASK_ELEMENTS, end = pm_min(at + TASK_ELEMENTS, self->count), length; at < end;
       at += length) {
    int64_t run = at / piece->run, within = at % piece->run;
    int64_t place = run / piece->row_runs * piece->row_pitch + run % piece->row_runs * piece->run_pitch + within;
    const void *source = self->source + at * from_size;
    void *target = self->target + (piece->first_element + place) * to_size;
    length = pm_min(end - at, piece->run - within);
    if (piece->node->dtype == self->to) {
      memcpy(target, source, (size_t)(length * to_size));
      continue;
    }
    if (!pm_floats_fit_half(source, length)) self->overflowed = true;
    for (int64_t i = 0; i < length; i++) ((uint16_t *)target)[i] = pm_float_to_half(((const float *)source)[i]);
  }
}

static void pack_piece(pm_arena *scratch, pm_thread_pool *pool, const pm_value *value, pm_vk_piece piece,
                       void *target) {
  pm_arena *evaluated = pm_arena_child(scratch);
  packing job = {piece,
                 pm_shape_count(&piece.node->shape, NULL),
                 value->representation.dtype,
                 pm_reference_evaluate(evaluated, piece.node),
                 target,
                 false};
  PM_ASSERT(job.to == piece.node->dtype || (job.to == PM_FLOAT16 && piece.node->dtype == PM_FLOAT32));
  pm_thread_pool_run(pool, pm_ceil_div(job.count, TASK_ELEMENTS), pack_task, &job);
  pm_arena_destroy(evaluated);
  if (job.overflowed) {
    pm_raise(PM_ERROR_UNSUPPORTED, "the weights of %s (node '%s') are too large for fp16; load the model in fp32",
             value->node->origin->op, value->node->origin->name);
  }
}

static void pack_operand(pm_arena *scratch, pm_thread_pool *pool, const pm_vk_operand *operand, char *target) {
  const pm_value *value = operand->value;
  for (int i = 0; i < operand->pieces.count; i++) pack_piece(scratch, pool, value, operand->pieces.items[i], target);
  if (operand->pieces.count) return;
  int64_t count = pm_shape_count(&value->shape, NULL);
  pack_piece(scratch, pool, value, (pm_vk_piece){value->node, 0, count, count, 1, count}, target);
}

/* Neighbours go up together, since each transfer waits for the device. Returns where the next batch starts. */
static int upload_batch(const layout *self, pm_thread_pool *pool, const pm_vk_program *program,
                        const pm_vk_buffer *const *buffers, int first) {
  entry *const *entries = self->entries.items;
  int64_t start = entries[first]->offset;
  int end = first + 1;
  while (end < self->entries.count && entries[end]->buffer == entries[first]->buffer &&
         entries[end]->offset + entries[end]->bytes - start <= BATCH_BYTES) {
    end++;
  }
  int64_t bytes = entries[end - 1]->offset + entries[end - 1]->bytes - start;
  pm_arena *batch = pm_arena_child(self->scratch);
  char *packed = PM_NEW_ARRAY(batch, char, bytes);
  for (int i = first; i < end; i++)
    pack_operand(batch, pool, entries[i]->operand, packed + (entries[i]->offset - start));
  pm_vk_buffer_write(batch, program->device, buffers[entries[first]->buffer], start, packed, bytes);
  pm_arena_destroy(batch);
  return end;
}

void pm_vk_upload_constants(pm_arena *arena, pm_thread_pool *pool, pm_vk_program *program) {
  pm_arena *scratch = pm_arena_child(arena);
  layout self = {.scratch = scratch, .alignment = pm_vk_alignment(&program->device->limits), .placed.arena = scratch};
  const entry ***found = PM_NEW_ARRAY(scratch, const entry **, program->step_count);
  for (int k = 0; k < program->step_count; k++) found[k] = place_dispatch(&self, &program->steps[k].dispatch);

  const pm_vk_buffer **buffers = PM_NEW_ARRAY(scratch, const pm_vk_buffer *, self.buffer_bytes.count);
  for (int i = 0; i < self.buffer_bytes.count; i++) {
    buffers[i] = pm_vk_buffer_create(arena, program->device, self.buffer_bytes.items[i], PM_VK_ON_DEVICE);
  }
  for (int next = 0; next < self.entries.count;) {
    pm_raise_if_cancelled(program->segment->options->cancel);
    next = upload_batch(&self, pool, program, buffers, next);
  }
  for (int k = 0; k < program->step_count; k++) {
    pm_vk_step *step = &program->steps[k];
    step->constants = PM_NEW_ARRAY(arena, pm_vk_range, step->dispatch.operands.count);
    for (int i = 0; i < step->dispatch.operands.count; i++) {
      const entry *place = found[k][i];
      if (place) step->constants[i] = (pm_vk_range){buffers[place->buffer], place->offset, place->bytes};
    }
  }
  pm_arena_destroy(scratch);
}
