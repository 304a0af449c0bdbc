#include "runtime/state.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/table.h"
#include "base/zeros.h"
#include "runtime/api.h"

static size_t bytes_of(const pm_state *state) {
  return pm_checked_bytes((uint64_t)pm_shape_count(&state->shape, NULL), pm_dtype_size(state->dtype));
}

/* The state that the slot holds, before the call, during it or after it, or -1. */
static int state_in(const pm_method *method, const pm_slot *slot) {
  while (slot->predecessor) slot = slot->predecessor;
  if (slot->role != PM_SLOT_RESULT) return slot->role == PM_SLOT_STATE ? slot->number : -1;
  const pm_destination *destination = &method->destinations.items[slot->number];
  return destination->kind == PM_TO_STATE ? destination->number : -1;
}

void pm_states_locate(pm_model *model) {
  bool *on_host = model->states_on_host = PM_NEW_ARRAY(model->arena, bool, model->graph->states.count);
  /* The first round finds the states, and the second tells all their slots. */
  for (int round = 0; round < 2; round++) {
    for (int m = 0; m < model->methods.count; m++) {
      const pm_loaded_method *method = &model->methods.items[m];
      for (int id = 0; id < method->plan->slots.count; id++) {
        pm_slot *slot = method->plan->slots.items[id];
        int state = state_in(method->source, slot);
        if (state >= 0) on_host[state] = slot->used_by_host = on_host[state] || slot->used_by_host;
      }
    }
  }
}

void pm_states_spoil(pm_context *context) {
  (void)snprintf(context->spoiled_by, sizeof context->spoiled_by, "%s", pm_error_message());
}

void pm_states_require_whole(const pm_context *context) {
  if (!*context->spoiled_by) return;
  pm_raise(PM_ERROR_STATE, "the state is partly written, so reset or restore it. An earlier call failed: %s",
           context->spoiled_by);
}

/* ---- Setting all of the state ---- */

typedef struct replacement {
  pm_context *context;
  const char *elements; /* of each state in turn, or NULL for the exported values */
} replacement;

static void zero_state(const pm_context *context, const pm_memory *memory) {
  if (memory->host) {
    pm_zeros_restore(context->arena, memory->host, memory->bytes);
    return;
  }
  const pm_backend *owner = pm_device_memory_owner(context->model->device);
  if (owner->clear) {
    owner->clear(owner, memory->device);
    return;
  }
  pm_arena *scratch = pm_arena_child(context->arena);
  pm_memory_write(context->model->device, memory, pm_zeros_allocate(scratch, memory->bytes));
  pm_arena_destroy(scratch);
}

static void write_states(void *user) {
  const replacement *job = user;
  const pm_model *model = job->context->model;
  const char *next = job->elements;
  for (int i = 0; i < model->graph->states.count; i++) {
    const pm_memory *memory = &job->context->states[i];
    const void *elements = next ? next : model->graph->states.items[i].initial;
    if (elements) {
      pm_memory_write(model->device, memory, elements);
    } else {
      zero_state(job->context, memory);
    }
    if (next) next += memory->bytes;
  }
  *job->context->spoiled_by = '\0';
}

static pm_status replace_states(pm_context *context, const void *elements) {
  pm_status status = pm_try(write_states, &(replacement){context, elements});
  if (status != PM_OK) pm_states_spoil(context);
  return status;
}

void pm_states_create(pm_context *context) {
  const pm_model *model = context->model;
  const pm_backend *owner = pm_device_memory_owner(model->device);
  int count = model->graph->states.count, on_device = 0;
  size_t *sizes = PM_NEW_ARRAY(context->arena, size_t, count);
  void **pieces = PM_NEW_ARRAY(context->arena, void *, count);
  context->states = PM_NEW_ARRAY(context->arena, pm_memory, count);
  for (int i = 0; i < count; i++) {
    size_t bytes = context->states[i].bytes = bytes_of(&model->graph->states.items[i]);
    if (owner && !model->states_on_host[i]) sizes[on_device++] = bytes ? bytes : 1;
  }
  if (on_device) owner->allocate(owner, context->arena, sizes, on_device, pieces);
  for (int i = 0; i < count; i++) {
    const pm_state *state = &model->graph->states.items[i];
    pm_memory *memory = &context->states[i];
    if (owner && !model->states_on_host[i]) {
      memory->device = *pieces++;
    } else {
      memory->host = pm_zeros_allocate(context->arena, memory->bytes);
    }
    if (state->initial) pm_memory_write(model->device, memory, state->initial);
  }
}

pm_status pm_context_reset(pm_context *context) {
  PM_REQUIRE(context);
  return replace_states(context, NULL);
}

/* ---- Saving and restoring ---- */

/* The elements of each state follow it, dense and in the graph's order. */
typedef struct saved_header {
  char magic[8];
  uint64_t fingerprint; /* of the states' names and types */
} saved_header;

static saved_header header_for(const pm_graph *graph) {
  saved_header header = {{'p', 'u', 'm', 's', 't', 'a', 't', '1'}, 0};
  for (int i = 0; i < graph->states.count; i++) {
    const pm_state *state = &graph->states.items[i];
    int64_t type[1 + PM_MAX_AXES] = {state->dtype};
    pm_tuple_evaluate(&state->shape, NULL, type + 1);
    header.fingerprint = pm_hash(state->name, strlen(state->name), header.fingerprint);
    header.fingerprint = pm_hash(type, (size_t)(1 + state->shape.rank) * sizeof *type, header.fingerprint);
  }
  return header;
}

size_t pm_context_state_bytes(const pm_context *context) {
  if (!context) return 0;
  size_t bytes = sizeof(saved_header);
  for (int i = 0; i < context->model->graph->states.count; i++) bytes += context->states[i].bytes;
  return bytes;
}

typedef struct saving {
  const pm_context *context;
  char *data;
} saving;

static void save_states(void *user) {
  const saving *job = user;
  const pm_model *model = job->context->model;
  pm_states_require_whole(job->context);
  saved_header header = header_for(model->graph);
  memcpy(job->data, &header, sizeof header);
  char *next = job->data + sizeof header;
  for (int i = 0; i < model->graph->states.count; i++) {
    pm_memory_read(model->device, &job->context->states[i], next);
    next += job->context->states[i].bytes;
  }
}

pm_status pm_context_save_state(const pm_context *context, void *data, size_t bytes) {
  PM_REQUIRE(context);
  PM_REQUIRE(data);
  if (bytes != pm_context_state_bytes(context)) {
    return pm_fail(PM_ERROR_ARGUMENT, "the state takes %zu bytes, not %zu", pm_context_state_bytes(context), bytes);
  }
  return pm_try(save_states, &(saving){context, data});
}

pm_status pm_context_restore_state(pm_context *context, const void *data, size_t bytes) {
  PM_REQUIRE(context);
  PM_REQUIRE(data);
  saved_header wanted = header_for(context->model->graph);
  if (bytes < sizeof wanted || memcmp(data, wanted.magic, sizeof wanted.magic) != 0) {
    return pm_fail(PM_ERROR_FORMAT, "these bytes are no saved state");
  }
  if (memcmp(data, &wanted, sizeof wanted) != 0) {
    return pm_fail(PM_ERROR_FORMAT,
                   "the state was saved from a model whose buffers have other names, dtypes or shapes");
  }
  if (bytes != pm_context_state_bytes(context)) {
    return pm_fail(PM_ERROR_FORMAT, "the saved state has %zu bytes, and should have %zu", bytes,
                   pm_context_state_bytes(context));
  }
  return replace_states(context, (const char *)data + sizeof wanted);
}
