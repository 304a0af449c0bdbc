#include "base/json_writer.h"

#include <inttypes.h>
#include <string.h>

static void write_quoted(pm_text *json, const char *string) {
  pm_text_append(json, "\"", 1);
  for (const char *c = string; *c; c++) {
    if (*c == '"' || *c == '\\') pm_text_append(json, "\\", 1);
    if ((unsigned char)*c < ' ') {
      pm_text_printf(json, "\\u%04x", (unsigned)*c);
    } else {
      pm_text_append(json, c, 1);
    }
  }
  pm_text_append(json, "\"", 1);
}

static void begin_value(pm_text *json, const char *key) {
  if (json->length && !strchr("{[", json->data[json->length - 1])) pm_text_append(json, ",", 1);
  if (!key) return;
  write_quoted(json, key);
  pm_text_append(json, ":", 1);
}

void pm_json_open(pm_text *json, const char *key, char bracket) {
  begin_value(json, key);
  pm_text_append(json, &bracket, 1);
}

void pm_json_close(pm_text *json, char bracket) { pm_text_append(json, &bracket, 1); }

void pm_json_string(pm_text *json, const char *key, const char *string) {
  begin_value(json, key);
  if (string) {
    write_quoted(json, string);
  } else {
    pm_text_printf(json, "null");
  }
}

void pm_json_integer(pm_text *json, const char *key, int64_t integer) {
  begin_value(json, key);
  pm_text_printf(json, "%" PRId64, integer);
}

void pm_json_bool(pm_text *json, const char *key, bool truth) {
  begin_value(json, key);
  pm_text_printf(json, "%s", truth ? "true" : "false");
}
