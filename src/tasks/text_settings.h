/* What generation needs to know of a model. An exported one says it, and for any other it is worked out. */
#ifndef PM_TASKS_TEXT_SETTINGS_H
#define PM_TASKS_TEXT_SETTINGS_H

#include "pumice_text.h"
#include "tasks/image_layout.h"
#include "tasks/text_model.h"

typedef struct pm_text_settings {
  const pm_tokenizer *tokenizer;   /* or NULL */
  json_object *chat;               /* or NULL */
  const pm_image_settings *images; /* or NULL */
  int capacity;
  PM_LIST(int32_t) stop_tokens;
  bool restarts; /* a call at position 0 needs no reset before it */
  /* The states that can't go back to an earlier position. Where the model doesn't say which, that is all of them. */
  PM_LIST(int) recurrent_states;
  bool recurrence_is_known;
  /* The state that holds a position, before the next call and after it, or -1. Once a call has passed that position, a
   * later one may begin there. */
  int bookmark;
} pm_text_settings;

/* `task` may be NULL. What the result points to lasts as long as the arena and the model. */
pm_text_settings pm_text_settings_read(pm_arena *arena, const pm_text_model *text_model, json_object *task,
                                       const pm_generator_options *options);
/* The number of the state that a setting names. */
int pm_text_settings_find_state(const pm_model *model, const char *setting, const char *name);

#endif
