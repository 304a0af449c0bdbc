#include "tasks/text_settings.h"

#include <string.h>

#include "base/checked.h"
#include "base/file.h"
#include "base/text.h"
#include "tasks/metadata.h"

enum { LARGEST_CAPACITY = 1 << 24 };

/* Models pad their vocabularies, but only a little. With a tokenizer this small, most answers would have no text. */
static void refuse_small_tokenizer(const pm_tokenizer *tokenizer, int logit_count) {
  int32_t id_count = pm_tokenizer_id_count(tokenizer);
  if (id_count >= logit_count / 2) return;
  pm_raise(PM_ERROR_INPUT, "the tokenizer has %d tokens and the model %d, so it is another model's", id_count,
           logit_count);
}

/* ---- Stop tokens ---- */

static void add_stop_ids(pm_arena *arena, pm_text_settings *settings, json_object *owner, const char *key) {
  json_object *value = json_object_object_get(owner, key);
  if (json_object_is_type(value, json_type_int)) {
    PM_PUSH(arena, &settings->stop_tokens, json_object_get_int(value));
    return;
  }
  for (int i = 0; i < pm_task_count(owner, key); i++) {
    json_object *id = pm_task_item(owner, key, i, json_type_int);
    if (id) PM_PUSH(arena, &settings->stop_tokens, json_object_get_int(id));
  }
}

static int32_t find_token(const pm_text_settings *settings, const char *name) {
  return pm_tokenizer_find(settings->tokenizer, name, strlen(name));
}

/* NULL if there is no such file in the folder of `path`. */
static json_object *read_beside(pm_arena *arena, const char *path, const char *name) {
  const char *beside = pm_format(arena, "%.*s%s", (int)(pm_path_name(path) - path), path, name);
  return pm_path_exists(beside) ? pm_task_parse(arena, pm_file_read(arena, beside), beside) : NULL;
}

static void read_stops_beside(pm_arena *arena, pm_text_settings *settings, const char *path) {
  add_stop_ids(arena, settings, read_beside(arena, path, "generation_config.json"), "eos_token_id");
  if (settings->stop_tokens.count > 0) return;
  add_stop_ids(arena, settings, read_beside(arena, path, "config.json"), "eos_token_id");
  if (settings->stop_tokens.count > 0) return;
  json_object *config = read_beside(arena, path, "tokenizer_config.json");
  json_object *token = json_object_object_get(config, "eos_token");
  bool described = json_object_is_type(token, json_type_object);
  const char *name = described ? pm_task_text(token, "content") : pm_task_text(config, "eos_token");
  int32_t id = *name ? find_token(settings, name) : -1;
  if (id >= 0) PM_PUSH(arena, &settings->stop_tokens, id);
}

static void add_stated_stops(pm_arena *arena, pm_text_settings *settings, const pm_text_model *text_model) {
  static const char *const methods[] = {"get_eos_ids", "get_eos_id"};
  for (int i = 0; i < PM_COUNT_OF(methods); i++) {
    pm_integer_list ids = pm_metadata_integers(arena, text_model->model, text_model->context, methods[i]);
    for (int k = 0; k < ids.count; k++) {
      if (ids.items[k] < 0 || ids.items[k] >= text_model->logit_count) continue;
      PM_PUSH(arena, &settings->stop_tokens, (int32_t)ids.items[k]);
    }
  }
}

static void find_stop_tokens(pm_arena *arena, pm_text_settings *settings, const pm_text_model *text_model,
                             const char *tokenizer_path) {
  static const char *const usual[] = {"<|endoftext|>", "<|im_end|>", "<|end_of_text|>", "<|eot_id|>",
                                      "<|end|>",       "</s>",       "<eos>",           "<end_of_turn>"};
  if (tokenizer_path) read_stops_beside(arena, settings, tokenizer_path);
  add_stated_stops(arena, settings, text_model);
  if (settings->stop_tokens.count > 0 || !settings->tokenizer) return;
  for (int i = 0; i < PM_COUNT_OF(usual); i++) {
    int32_t id = find_token(settings, usual[i]);
    if (id >= 0 && pm_tokenizer_is_special(settings->tokenizer, id)) PM_PUSH(arena, &settings->stop_tokens, id);
  }
}

/* ---- State ---- */

static pm_tensor_info describe_state(const pm_model *model, int index) {
  pm_tensor_info info = {.size = sizeof info};
  pm_raise_unless_ok(pm_model_state_info(model, index, &info));
  return info;
}

/* Keys and values are [batch, heads, positions, size], or else have the positions before the heads. Layers with a
 * sliding window may have fewer positions than the rest. */
static int64_t guess_capacity(const pm_model *model) {
  int64_t capacity = 0;
  for (int i = 0; i < pm_model_state_count(model); i++) {
    pm_tensor_info state = describe_state(model, i);
    if (state.rank == 4) capacity = pm_max(capacity, pm_max(state.max_shape[1], state.max_shape[2]));
  }
  if (capacity > 0) return capacity;
  pm_raise(PM_ERROR_ARGUMENT, "the model's state doesn't show how many tokens it holds, so give its capacity");
}

/* ExecuTorch's own exporter has both methods, and its second is the most tokens for one call. */
static int64_t stated_capacity(const pm_text_model *text_model, json_object *task) {
  static const char *const methods[] = {"get_max_context_len", "get_max_seq_len"};
  int64_t stated = json_object_get_int64(pm_task_member(task, "capacity", json_type_int));
  for (int i = 0; i < PM_COUNT_OF(methods) && stated == 0; i++) {
    pm_integer_list lengths =
        pm_metadata_integers(text_model->arena, text_model->model, text_model->context, methods[i]);
    if (lengths.count == 1) stated = lengths.items[0];
  }
  return stated;
}

static int choose_capacity(const pm_model *model, int64_t stated, int asked) {
  if (stated > 0 && asked > stated) {
    pm_raise(PM_ERROR_ARGUMENT, "the model's cache holds %lld tokens, not %d", (long long)stated, asked);
  }
  int64_t capacity = asked ? asked : stated;
  if (capacity == 0) capacity = guess_capacity(model);
  if (capacity < 2 || capacity > LARGEST_CAPACITY) {
    pm_raise(asked ? PM_ERROR_ARGUMENT : PM_ERROR_FORMAT, "the capacity must be from 2 to %d tokens, not %lld",
             LARGEST_CAPACITY, (long long)capacity);
  }
  return (int)capacity;
}

int pm_text_settings_find_state(const pm_model *model, const char *setting, const char *name) {
  for (int i = 0; i < pm_model_state_count(model); i++) {
    if (strcmp(describe_state(model, i).name, name) == 0) return i;
  }
  pm_raise(PM_ERROR_FORMAT, "the setting '%s' names '%s', and the model has no such state", setting, name);
}

static void find_recurrent_states(pm_arena *arena, pm_text_settings *settings, const pm_model *model,
                                  json_object *task) {
  int named = pm_task_count(task, "recurrent_states");
  for (int i = 0; i < named; i++) {
    const char *name = pm_task_item_text(task, "recurrent_states", i);
    PM_PUSH(arena, &settings->recurrent_states, pm_text_settings_find_state(model, "recurrent_states", name));
  }
  settings->recurrence_is_known = named > 0 || pm_task_flag(task, "rewinds");
  if (settings->recurrence_is_known) return;
  for (int i = 0; i < pm_model_state_count(model); i++) PM_PUSH(arena, &settings->recurrent_states, i);
}

static int find_bookmark(const pm_text_settings *settings, const pm_model *model, json_object *task) {
  const char *name = pm_task_text(task, "bookmark");
  if (!*name) return -1;
  int bookmark = pm_text_settings_find_state(model, "bookmark", name);
  pm_tensor_info state = describe_state(model, bookmark);
  bool is_pair = state.dtype == PM_INT64 && state.rank == 1 && state.max_shape[0] == 2;
  for (int i = 0; is_pair && i < settings->recurrent_states.count; i++) {
    if (settings->recurrent_states.items[i] == bookmark) return bookmark;
  }
  pm_raise(PM_ERROR_FORMAT, "the bookmark '%s' must be a recurrent state of two int64", name);
}

pm_text_settings pm_text_settings_read(pm_arena *arena, const pm_text_model *text_model, json_object *task,
                                       const pm_generator_options *options) {
  const pm_model *model = text_model->model;
  pm_text_settings settings = {.chat = pm_task_member(task, "chat", json_type_object), .restarts = task != NULL};
  settings.images = pm_image_settings_read(arena, task);
  settings.capacity = choose_capacity(model, stated_capacity(text_model, task), options->capacity);
  settings.tokenizer = pm_owned_tokenizer(arena, model, options->tokenizer_path);
  bool exported_together = task && !options->tokenizer_path;
  if (settings.tokenizer && !exported_together) refuse_small_tokenizer(settings.tokenizer, text_model->logit_count);
  add_stop_ids(arena, &settings, task, "stop_tokens");
  if (!pm_task_member(task, "stop_tokens", json_type_array))
    find_stop_tokens(arena, &settings, text_model, options->tokenizer_path);
  find_recurrent_states(arena, &settings, model, task);
  settings.bookmark = find_bookmark(&settings, model, task);
  return settings;
}
