/* pumice explain */
#include <inttypes.h>
#include <stdio.h>

#include "commands.h"
#include "inputs.h"
#include "process.h"
#include "report.h"

static void print_bytes(const char *label, int64_t bytes) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
  double amount = (double)bytes;
  int unit = 0;
  for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++) amount /= 1024;
  printf("  %-13s%.*f %s\n", label, unit > 0, amount, units[unit]);
}

static void print_totals(json_object *plan) {
  printf("\n%s on %s, in %s\n", member_text(plan, "method"), member_text(plan, "device"),
         member_text(plan, "precision"));
  printf("  %-13s%" PRId64 "\n", "dispatches", member_integer(plan, "dispatches"));
  printf("  %-13s%" PRId64 "\n", "transitions", member_integer(plan, "transitions"));
  print_bytes("activations", member_integer(plan, "activation_bytes"));
  print_bytes("weights", member_integer(plan, "weight_bytes"));
}

static json_object *find_value(json_object *plan, json_object *id) {
  for (int i = 0; i < member_count(plan, "values"); i++) {
    json_object *value = member_item(plan, "values", i);
    if (json_object_equal(member(value, "id"), id)) return value;
  }
  return NULL;
}

static void print_kernel(json_object *plan, json_object *kernel, int number) {
  bool transition = json_object_get_boolean(member(kernel, "transition"));
  const char *module = member_text(kernel, "module");
  printf("%5d  %-13s%s%s", number, transition ? "transition" : member_text(kernel, "kind"), module,
         *module ? ": " : "");
  print_items(member(kernel, "ops"));
  putchar('\n');
  for (int i = 0; i < member_count(kernel, "stores"); i++) {
    json_object *value = find_value(plan, member_item(kernel, "stores", i));
    printf("%20s-> %s [", "", member_text(value, "dtype"));
    print_items(member(value, "shape"));
    printf("] in a %s, %s\n", member_text(value, "storage"), member_text(value, "layout"));
  }
}

static void print_segments(json_object *plan) {
  for (int s = 0; s < member_count(plan, "segments"); s++) {
    printf("Segment %d, on %s\n", s, member_text(member_item(plan, "segments", s), "device"));
    for (int k = 0; k < member_count(plan, "kernels"); k++) {
      json_object *kernel = member_item(plan, "kernels", k);
      if (member_integer(kernel, "segment") == s) print_kernel(plan, kernel, k);
    }
  }
}

static void print_nodes(json_object *plan, const char *key, const char *title) {
  if (member_count(plan, key) > 0) printf("\n%s\n", title);
  for (int i = 0; i < member_count(plan, key); i++) {
    json_object *node = member_item(plan, key, i);
    printf("  %s (%s): %s\n", member_text(node, "name"), member_text(node, "op"), member_text(node, "reason"));
    if (*member_text(node, "module")) printf("    in %s\n", member_text(node, "module"));
    if (*member_text(node, "source")) printf("    at %s\n", member_text(node, "source"));
  }
}

/* The kernels go first, so that the totals and the warnings are what stays on the screen. */
static void print_plan(json_object *plan) {
  print_segments(plan);
  print_totals(plan);
  print_nodes(plan, "cpu_nodes", "Kept off the GPU");
  print_nodes(plan, "reference_nodes", "Left to the slow reference evaluator");
  print_nodes(plan, "copied_writes", "Writes that copy their target");
  if (member_count(plan, "notes") > 0) puts("\nNotes");
  for (int i = 0; i < member_count(plan, "notes"); i++) {
    printf("  %s\n", json_object_get_string(member_item(plan, "notes", i)));
  }
}

void command_explain(const options *parsed) {
  job opened = job_open(parsed);
  /* Until there has been a call, the library explains the example's sizes. */
  if (parsed->operand_count > 2) {
    inputs_make_up(&opened);
    job_call(&opened, opened.inputs, NULL);
  }
  pm_report *report;
  check(pm_context_explain(opened.context, opened.method.name, &report));
  json_object *plan = report_parse(report);
  (parsed->json ? report_print_json : print_plan)(plan);
  json_object_put(plan);
  job_close(&opened);
}
