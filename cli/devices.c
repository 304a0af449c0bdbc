/* pumice devices */
#include <stdio.h>
#include <string.h>

#include "commands.h"
#include "process.h"
#include "report.h"

enum { LABEL_WIDTH = 12, LINE_WIDTH = 100 };

/* Prints one item of a row, wrapping under the row's label. `column` is 0 before the first item. */
static void print_wrapped(const char *label, const char *name, const char *value, int *column) {
  if (*column > 0) *column += printf(",");
  if (*column == 0 || *column + (int)(strlen(name) + strlen(value)) + 2 > LINE_WIDTH) {
    *column = printf("%s  %-*s", *column ? "\n" : "", LABEL_WIDTH - 3, *column ? "" : label);
  }
  *column += printf(" %s%s%s", name, *value ? " " : "", value);
}

static void print_features(json_object *device) {
  int column = 0;
  for (int i = 0; i < member_count(device, "features"); i++) {
    print_wrapped("features", json_object_get_string(member_item(device, "features", i)), "", &column);
  }
  if (column > 0) putchar('\n');
}

static void print_limits(json_object *limits) {
  if (!json_object_is_type(limits, json_type_object)) return;
  int column = 0;
  json_object_iter limit;
  json_object_object_foreachC(limits, limit) {
    print_wrapped("limits", limit.key, json_object_to_json_string_ext(limit.val, JSON_C_TO_STRING_PLAIN), &column);
  }
  if (column > 0) putchar('\n');
}

static void print_device(json_object *device, const char *default_name) {
  static const char *const plain_rows[] = {"kind", "driver", "family", "costs", "threads"};
  const char *name = member_text(device, "name");
  printf("%-*s%s%s\n", LABEL_WIDTH, name, member_text(device, "description"),
         strcmp(name, default_name) == 0 ? "  (default)" : "");
  for (int i = 0; i < COUNT_OF(plain_rows); i++) {
    const char *text = member_text(device, plain_rows[i]);
    if (*text && strcmp(text, name) != 0) printf("  %-*s%s\n", LABEL_WIDTH - 2, plain_rows[i], text);
  }
  print_features(device);
  print_limits(member(device, "limits"));
  for (int i = 0; i < member_count(device, "off"); i++) {
    json_object *off = member_item(device, "off", i);
    printf("  %-*s%s: %s\n", LABEL_WIDTH - 2, i ? "" : "off", member_text(off, "feature"), member_text(off, "reason"));
  }
}

static void print_devices(json_object *list) {
  for (int i = 0; i < member_count(list, "devices"); i++) {
    if (i > 0) putchar('\n');
    print_device(member_item(list, "devices", i), member_text(list, "default"));
  }
  const char *no_vulkan = member_text(list, "vulkan_unavailable");
  if (*no_vulkan) printf("\nVulkan is unavailable: %s\n", no_vulkan);
}

void command_devices(const options *parsed) {
  pm_report *report;
  pm_device_options where = {.size = sizeof where, .cache_dir = parsed->cache_dir};
  check(pm_describe_devices(&where, &report));
  json_object *list = report_parse(report);
  (parsed->json ? report_print_json : print_devices)(list);
  json_object_put(list);
}
