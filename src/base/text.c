#include "base/text.h"

#include <stdio.h>
#include <string.h>

static char *reserve(pm_text *text, size_t extra) {
  size_t needed = text->length + extra + 1;
  if (needed > text->capacity) {
    size_t capacity = text->length ? 2 * needed : needed;
    char *data = pm_arena_array(text->arena, capacity, 1);
    if (text->length) memcpy(data, text->data, text->length);
    text->data = data;
    text->capacity = capacity;
  }
  return text->data + text->length;
}

void pm_text_append(pm_text *text, const char *data, size_t length) {
  memcpy(reserve(text, length), data, length);
  text->length += length;
  text->data[text->length] = '\0';
}

void pm_text_vprintf(pm_text *text, const char *format, va_list arguments) {
  PM_ASSERT(format);
  /* Most pieces fit the room that is left, and are formatted only once. */
  size_t room = text->capacity - text->length;
  va_list attempt;
  va_copy(attempt, arguments);
  int length = vsnprintf(room ? text->data + text->length : NULL, room, format, attempt);
  va_end(attempt);
  PM_ASSERT(length >= 0);
  if ((size_t)length >= room) {
    if (room) text->data[text->length] = '\0';
    (void)vsnprintf(reserve(text, (size_t)length), (size_t)length + 1, format, arguments);
  }
  text->length += (size_t)length;
}

void pm_text_printf(pm_text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  pm_text_vprintf(text, format, arguments);
  va_end(arguments);
}

const char *pm_text_string(const pm_text *text) { return text->data ? text->data : ""; }

const char *pm_format(pm_arena *arena, const char *format, ...) {
  pm_text text = {.arena = arena};
  va_list arguments;
  va_start(arguments, format);
  pm_text_vprintf(&text, format, arguments);
  va_end(arguments);
  return text.data;
}

const char *pm_string_copy(pm_arena *arena, const char *string) {
  return pm_arena_copy(arena, string, strlen(string) + 1);
}

pm_string_list pm_split_commas(pm_arena *arena, const char *list) {
  pm_string_list items = {0};
  while (list && *(list += strspn(list, ", "))) {
    size_t length = strcspn(list, ", ");
    PM_PUSH(arena, &items, pm_format(arena, "%.*s", (int)length, list));
    list += length;
  }
  return items;
}

bool pm_string_list_has(const pm_string_list *list, const char *item) {
  for (int i = 0; i < list->count; i++) {
    if (strcmp(list->items[i], item) == 0) return true;
  }
  return false;
}

const void *pm_find_bytes(const void *data, size_t bytes, const void *pattern, size_t pattern_bytes) {
  if (pattern_bytes == 0) return data;
  if (pattern_bytes > bytes) return NULL;
  const char *at = data, *last = at + (bytes - pattern_bytes);
  for (; at <= last; at++) {
    at = memchr(at, *(const char *)pattern, (size_t)(last - at) + 1);
    if (!at || memcmp(at, pattern, pattern_bytes) == 0) return at;
  }
  return NULL;
}
