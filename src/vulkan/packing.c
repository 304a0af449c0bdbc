#include "vulkan/packing.h"

#include <stdatomic.h>
#include <string.h>

#include "base/checked.h"
#include "graph/build.h"

enum { TASK_ELEMENTS = 1 << 16, TASK_BYTES = 1 << 18 };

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

static void pack_piece(pm_arena *scratch, pm_thread_pool *pool, pm_evaluator *evaluate, const pm_value *value,
                       pm_vk_piece piece, void *target) {
  pm_arena *evaluated = pm_arena_child(scratch);
  packing job = {piece,
                 pm_shape_count(&piece.node->shape, NULL),
                 value->representation.dtype,
                 evaluate(evaluated, piece.node),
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

typedef struct copying {
  char *target;
  const char *source;
  int64_t bytes;
} copying;

static void copy_task(void *user, int64_t task, int worker) {
  (void)worker;
  const copying *self = user;
  int64_t start = task * TASK_BYTES;
  memcpy(self->target + start, self->source + start, (size_t)pm_min(TASK_BYTES, self->bytes - start));
}

void pm_vk_copy_in_parallel(pm_thread_pool *pool, void *target, const void *source, int64_t bytes) {
  pm_thread_pool_run(pool, pm_ceil_div(bytes, TASK_BYTES), copy_task, &(copying){target, source, bytes});
}

bool pm_vk_is_plain_copy(const pm_value *value, const pm_vk_piece *piece) {
  const pm_node *node = piece->node;
  return node->primitive == PM_CONSTANT && node->dtype == value->representation.dtype &&
         value->bytes->constant == pm_shape_count(&node->shape, NULL) * (int64_t)pm_dtype_size(node->dtype);
}

pm_vk_piece_list pm_vk_pieces_of(pm_arena *arena, const pm_vk_operand *operand) {
  for (int i = 0; i < operand->pieces.count; i++) {
    pm_vk_piece *piece = &operand->pieces.items[i];
    if (!piece->shape) continue;
    piece->node = pm_build_permute(pm_build_reshape((pm_node *)piece->node, *piece->shape), piece->order);
    piece->shape = NULL;
  }
  if (operand->pieces.count) return operand->pieces;
  const pm_value *value = operand->value;
  int rank = value->shape.rank, pack = value->representation.pack;
  for (int i = 0; i < rank; i++) PM_ASSERT(value->representation.order[i] == i);
  int64_t run = rank && pack > 1 ? value->shape.at[rank - 1]->constant : pm_shape_count(&value->shape, NULL);
  int64_t pitch = pm_round_up(run, pack);
  pm_vk_piece_list pieces = {0};
  PM_PUSH(arena, &pieces, ((pm_vk_piece){value->node, 0, run, pitch, 1, pitch}));
  return pieces;
}

void pm_vk_pack_operand(pm_arena *scratch, pm_thread_pool *pool, pm_evaluator *evaluate, const pm_vk_operand *operand,
                        char *target, int64_t bytes) {
  const pm_value *value = operand->value;
  pm_vk_piece_list pieces = pm_vk_pieces_of(scratch, operand);
  int64_t filled = 0;
  for (int i = 0; i < pieces.count; i++)
    filled += pm_shape_count(&pieces.items[i].node->shape, NULL) * (int64_t)pm_dtype_size(value->representation.dtype);
  int64_t first_gap = filled == value->bytes->constant ? filled : 0;
  memset(target + first_gap, 0, (size_t)(bytes - first_gap));
  for (int i = 0; i < pieces.count; i++) pack_piece(scratch, pool, evaluate, value, pieces.items[i], target);
}
