/* The JSON of a .pt2 archive, with every access checked. What is missing or of the wrong type raises
 * PM_ERROR_FORMAT. NULL stands for JSON's null. */
#ifndef PM_FORMATS_PT2_JSON_H
#define PM_FORMATS_PT2_JSON_H

#include <json-c/json.h>

#include "base/file.h"

/* The document lasts as long as `arena`. `name` is for messages. */
json_object *pm_pt2_parse(pm_arena *arena, pm_bytes text, const char *name);

/* NULL if `object` has no such member, or is no object. */
json_object *pm_pt2_find(json_object *object, const char *key);
json_object *pm_pt2_member(json_object *object, const char *key, json_type type);
json_object *pm_pt2_expect(json_object *value, json_type type);
const char *pm_pt2_string(json_object *object, const char *key);
int64_t pm_pt2_integer(json_object *object, const char *key);

/* The length of an array, or 0 for NULL. */
int pm_pt2_length(json_object *array);
json_object *pm_pt2_item(json_object *array, int position);

/* The schema writes a union as an object with one member. */
typedef struct pm_pt2_union {
  const char *tag;
  json_object *value;
} pm_pt2_union;

pm_pt2_union pm_pt2_open_union(json_object *object);

/* Raises PM_ERROR_UNSUPPORTED for a dtype that Pumice lacks. */
pm_dtype pm_pt2_dtype(int64_t code);
/* A size as it was in the export's example. False if it depends on data. */
bool pm_pt2_example_size(json_object *size, int64_t *out_value);
/* Raises PM_ERROR_UNSUPPORTED for a sparse layout. */
void pm_pt2_require_strided(int64_t layout);

#endif
