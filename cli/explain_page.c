/* The plan as a page: cli/page/page.html, with each {{NAME}} replaced by that file, and {{report}} by the JSON. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "explain.h"
#include "process.h"

static const char *find_file(const char *name) {
  for (const page_file *file = page_files; file->name; file++) {
    if (strcmp(file->name, name) == 0) return file->text;
  }
  fail("the page needs %s, which this build lacks", name);
}

/* These characters occur only inside strings, where an escape means the same. With them gone, no name from the model
 * can end the element that holds the report, or look like markup or a line break to any other reader. */
static void write_report(FILE *page, json_object *plan) {
  static const char *const escapes[][2] = {
      {"<", "\\u003c"}, {">", "\\u003e"}, {"&", "\\u0026"}, {"\xe2\x80\xa8", "\\u2028"}, {"\xe2\x80\xa9", "\\u2029"}};
  const char *json = json_object_to_json_string_ext(plan, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
  if (!json) fail("out of memory");
  while (*json) {
    int found = 0;
    while (found < COUNT_OF(escapes) && strncmp(json, escapes[found][0], strlen(escapes[found][0])) != 0) found++;
    if (found < COUNT_OF(escapes)) {
      fputs(escapes[found][1], page);
      json += strlen(escapes[found][0]);
    } else {
      fputc(*json++, page);
    }
  }
}

char *explain_make_page(json_object *plan) {
  char *text;
  size_t length;
  FILE *page = open_memstream(&text, &length);
  if (!page) fail("out of memory");
  const char *rest = find_file("page.html");
  for (const char *mark = strstr(rest, "{{"); mark; mark = strstr(rest, "{{")) {
    fwrite(rest, 1, (size_t)(mark - rest), page);
    char *name = format_string("%.*s", (int)strcspn(mark + 2, "}"), mark + 2);
    if (strcmp(name, "report") == 0) {
      write_report(page, plan);
    } else {
      fputs(find_file(name), page);
    }
    rest = mark + strlen("{{}}") + strlen(name);
    free(name);
  }
  fputs(rest, page);
  if (ferror(page) || fclose(page) != 0) fail("out of memory");
  return text;
}
