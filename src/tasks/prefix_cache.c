#include "tasks/prefix_cache.h"

#include <limits.h>
#include <string.h>

#include "base/checked.h"

/* A model that doesn't say which states are recurrent has its keys and values in every snapshot. Past this size they
 * get none, and the cache serves only prompts that continue it. */
enum { LARGEST_BLIND_SNAPSHOT = 4 << 20 };
/* A further mark splits a call in two, which costs more than computing a few tokens again. */
enum { LEAST_WORTH_A_SNAPSHOT = 16 };
/* So the snapshot after an image also serves for a question of up to this many tokens. */
enum { SHORT_QUESTION = 64 };

static size_t bytes_of_state(const pm_model *model, int index) {
  pm_tensor_info info = {.size = sizeof info};
  pm_raise_unless_ok(pm_model_state_info(model, index, &info));
  size_t bytes = pm_dtype_size(info.dtype);
  for (int axis = 0; axis < info.rank; axis++) bytes = pm_checked_bytes((uint64_t)info.max_shape[axis], bytes);
  return bytes;
}

pm_prefix_cache pm_prefix_cache_create(pm_text_model *model, const pm_text_settings *settings, bool with_snapshots) {
  pm_prefix_cache cache = {model, settings, PM_NEW_ARRAY(model->arena, int32_t, settings->capacity)};
  cache.state_bytes = PM_NEW_ARRAY(model->arena, size_t, settings->recurrent_states.count);
  for (int i = 0; i < settings->recurrent_states.count; i++) {
    cache.state_bytes[i] = bytes_of_state(model->model, settings->recurrent_states.items[i]);
    cache.snapshot_bytes += cache.state_bytes[i];
  }
  bool affordable = settings->recurrence_is_known || cache.snapshot_bytes <= LARGEST_BLIND_SNAPSHOT;
  if (with_snapshots && affordable && settings->recurrent_states.count > 0) cache.snapshot_count = PM_SNAPSHOTS;
  return cache;
}

static void transfer(pm_prefix_cache *cache, pm_snapshot *snapshot, bool saving) {
  pm_context *context = cache->model->context;
  char *data = snapshot->data;
  for (int i = 0; i < cache->settings->recurrent_states.count; i++) {
    int state = cache->settings->recurrent_states.items[i];
    size_t bytes = cache->state_bytes[i];
    pm_raise_unless_ok(saving ? pm_context_read_state(context, state, data, bytes)
                              : pm_context_write_state(context, state, data, bytes));
    data += bytes;
  }
  snapshot->last_use = ++cache->clock;
}

static void take_snapshot(pm_prefix_cache *cache, int length) {
  pm_snapshot *oldest = cache->snapshots;
  for (int i = 0; i < cache->snapshot_count; i++) {
    if (cache->snapshots[i].length == length) return;
    if (cache->snapshots[i].last_use < oldest->last_use) oldest = &cache->snapshots[i];
  }
  if (!oldest->data) oldest->data = pm_arena_data(cache->model->arena, cache->snapshot_bytes);
  transfer(cache, oldest, true);
  oldest->length = length;
}

/* Returns the length that the state went back to, which is at most `length`. */
static int go_back(pm_prefix_cache *cache, int length) {
  pm_snapshot *latest = NULL;
  for (pm_snapshot *snapshot = cache->snapshots; snapshot < cache->snapshots + cache->snapshot_count; snapshot++) {
    if (snapshot->length > length) *snapshot = (pm_snapshot){.data = snapshot->data};
    if (snapshot->length > (latest ? latest->length : 0)) latest = snapshot;
  }
  if (cache->bookmark > length) cache->bookmark = 0;
  if (length == cache->length || cache->settings->recurrent_states.count == 0) return length;
  if (cache->bookmark || !latest) return cache->bookmark;
  transfer(cache, latest, false);
  if (cache->settings->bookmark >= 0) cache->bookmark = latest->length;
  return latest->length;
}

void pm_prefix_cache_limit(pm_prefix_cache *cache, int position) {
  cache->comparable = (int)pm_min(cache->comparable, position);
}

static void choose_marks(pm_prefix_cache *cache, int count, int common, int lasting, int pictured) {
  /* Where two prompts parted, as after a system message, a third may part too. */
  cache->marks[0] = common - cache->length >= LEAST_WORTH_A_SNAPSHOT ? common : 0;
  cache->marks[1] = (int)pm_min(pictured, count - 1);
  bool served = pictured > cache->length && lasting - pictured <= SHORT_QUESTION;
  cache->marks[2] = served ? 0 : (int)pm_min(lasting, count - 1);
}

void pm_prefix_cache_seek(pm_prefix_cache *cache, const int32_t *prompt, int count, int lasting, int pictured) {
  int common = 0, most = (int)pm_min(pm_min(cache->length, cache->comparable), count - 1);
  while (common < most && cache->tokens[common] == prompt[common]) common++;
  cache->comparable = INT_MAX;
  cache->length = go_back(cache, common);
  if (cache->length == 0 && (cache->suspect || !cache->settings->restarts)) {
    pm_raise_unless_ok(pm_context_reset(cache->model->context));
    cache->suspect = false;
  }
  if (cache->snapshot_count) choose_marks(cache, count, common, lasting, pictured);
}

/* The first mark after `start` and up to `end`, or 0. */
static int next_mark(const pm_prefix_cache *cache, int start, int end) {
  int mark = 0;
  for (int i = 0; i < PM_COUNT_OF(cache->marks); i++) {
    if (cache->marks[i] > start && cache->marks[i] <= end) mark = end = cache->marks[i];
  }
  return mark;
}

/* The old one lives on in a snapshot. */
static void move_bookmark(pm_prefix_cache *cache, int length) {
  if (cache->bookmark) take_snapshot(cache, cache->bookmark);
  const int64_t move[] = {cache->bookmark, length};
  pm_raise_unless_ok(pm_context_write_state(cache->model->context, cache->settings->bookmark, move, sizeof move));
  cache->bookmark = length;
}

const float *pm_prefix_cache_advance(pm_prefix_cache *cache, const int32_t *sequence, int count) {
  int start = cache->length, end = (int)pm_min(count, start + cache->model->chunk), mark = next_mark(cache, start, end);
  bool by_bookmark = cache->settings->bookmark >= 0;
  if (mark && (!by_bookmark || next_mark(cache, mark, end))) end = mark;
  if (mark && by_bookmark) move_bookmark(cache, mark);
  PM_ASSERT(start < end && end <= cache->settings->capacity);
  const float *logits = pm_text_model_run(cache->model, sequence + start, end - start, start);
  memcpy(cache->tokens + start, sequence + start, (size_t)(end - start) * sizeof *sequence);
  cache->length = end;
  if (mark && !by_bookmark) take_snapshot(cache, mark);
  return logits;
}
