/* Which tokens a context's state holds, and how to go back to fewer. Keys and values go back by themselves, as later
 * positions are hidden until they are written again. Recurrent state goes back to a snapshot, or to the model's own
 * bookmark. */
#ifndef PM_TASKS_PREFIX_CACHE_H
#define PM_TASKS_PREFIX_CACHE_H

#include "tasks/text_model.h"
#include "tasks/text_settings.h"

enum { PM_SNAPSHOTS = 4 };

typedef struct pm_snapshot {
  int length; /* of the tokens that it follows; 0 if it is unused */
  uint64_t last_use;
  char *data;
} pm_snapshot;

typedef struct pm_prefix_cache {
  pm_text_model *model;
  const pm_text_settings *settings;
  int32_t *tokens;
  int length;
  int comparable; /* beyond this, equal ids may stand for different images */
  bool suspect;   /* a failure may have left anything in the state */

  size_t *state_bytes; /* of each recurrent state */
  size_t snapshot_bytes;
  pm_snapshot snapshots[PM_SNAPSHOTS];
  int snapshot_count;
  uint64_t clock;
  int marks[3]; /* the lengths that a later prompt is expected to go back to */
  int bookmark; /* a length that the state can continue from as it is; 0 for none */
} pm_prefix_cache;

pm_prefix_cache pm_prefix_cache_create(pm_text_model *model, const pm_text_settings *settings, bool with_snapshots);
/* Says that the next prompt's images differ from the last one's from this position on. */
void pm_prefix_cache_limit(pm_prefix_cache *cache, int position);
/* Goes back to as much of the prompt as can be kept, which is never all, as its logits are needed. The next prompt is
 * expected to share `lasting` tokens with this one, or else the `pictured` that end with its last image. */
void pm_prefix_cache_seek(pm_prefix_cache *cache, const int32_t *prompt, int count, int lasting, int pictured);
/* Runs the next one or more of the first `count` tokens of `sequence`, which begins with the cache's. Returns the
 * logits after them. */
const float *pm_prefix_cache_advance(pm_prefix_cache *cache, const int32_t *sequence, int count);

#endif
