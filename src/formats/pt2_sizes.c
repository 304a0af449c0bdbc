/* A program's symbols, with their ranges and examples, and its guards. */
#include <string.h>

#include "aten/measure.h"
#include "base/checked.h"
#include "formats/pt2_program.h"

/* PyTorch traces as if no dynamic size were 0 or 1, and records a minimum of 2. It doesn't hold calls to that. */
#define ASSUMED_MINIMUM 2

static const char *expression_of(json_object *size) {
  json_object *expression = pm_pt2_find(size, "as_expr");
  return expression ? pm_pt2_string(expression, "expr_str") : NULL;
}

static void set_symbol(pm_pt2_program *program, const char *name, const pm_index *index) {
  pm_aten_value value = pm_aten_of_size(index);
  *pm_table_slot(&program->symbols, name, strlen(name)) =
      pm_arena_copy(program->archive->scratch, &value, sizeof value);
}

/* The one symbol of the expression that is not yet declared. NULL if there are none, or several. */
static const char *new_symbol_in(pm_pt2_program *program, const char *expression) {
  static const char opening[] = "Symbol('";
  const char *found = NULL;
  for (const char *at = strstr(expression, opening); at; at = strstr(at, opening)) {
    at += sizeof opening - 1;
    const char *name = pm_format(program->archive->scratch, "%.*s", (int)strcspn(at, "'"), at);
    if (pm_table_find(&program->symbols, name, strlen(name))) continue;
    if (found && strcmp(found, name) != 0) return NULL;
    found = name;
  }
  return found;
}

static int64_t example_with(pm_pt2_program *program, const char *expression, const char *name, int64_t value) {
  set_symbol(program, name, pm_index_constant(program->archive->graph->pool, value));
  return pm_index_example(pm_pt2_evaluate(program, expression).index);
}

static int64_t range_end(json_object *range, const char *key, int64_t if_none) {
  return pm_pt2_find(range, key) ? pm_pt2_integer(range, key) : if_none;
}

/* Only the whole size has an example, so the symbol's is solved from it. Derived sizes are linear. */
static void declare_symbol(pm_pt2_program *program, json_object *size) {
  const char *expression = expression_of(size), *name = expression ? new_symbol_in(program, expression) : NULL;
  if (!name) return;
  int64_t example;
  if (!pm_pt2_example_size(size, &example)) {
    pm_raise(PM_ERROR_UNSUPPORTED, "an input size with no example, %s, is not supported", name);
  }
  int64_t at_zero = example_with(program, expression, name, 0), at_one = example_with(program, expression, name, 1);
  int64_t slope = pm_checked_add(at_one, pm_checked_mul(at_zero, -1));
  int64_t value = slope > 0 ? pm_checked_add(example, pm_checked_mul(at_zero, -1)) / slope : 0;
  if (slope <= 0 || example_with(program, expression, name, value) != example ||
      example_with(program, expression, name, 2) != pm_checked_add(at_one, slope)) {
    pm_raise(PM_ERROR_UNSUPPORTED, "the input size \"%s\" is not supported: it isn't linear in %s", expression, name);
  }
  json_object *range = pm_pt2_find(pm_pt2_find(program->document, "range_constraints"), name);
  pm_graph *graph = program->archive->graph;
  pm_symbol symbol = {pm_string_copy(graph->arena, name), pm_max(range_end(range, "min_val", 1), 0),
                      range_end(range, "max_val", PM_UNBOUNDED), value};
  if (symbol.min == ASSUMED_MINIMUM) symbol.min = 1;
  if (value < symbol.min || value > symbol.max) {
    pm_raise(PM_ERROR_FORMAT, "the archive is damaged: the example of the size %s is outside its range", name);
  }
  set_symbol(program, name, pm_index_new_symbol(graph->pool, symbol));
}

void pm_pt2_declare_symbols(pm_pt2_program *program, json_object *graph) {
  json_object *inputs = pm_pt2_find(graph, "inputs"), *tensors = pm_pt2_find(graph, "tensor_values");
  /* A size with two new symbols waits until another size has given one of them. */
  for (size_t known = SIZE_MAX; known != program->symbols.count;) {
    known = program->symbols.count;
    for (int i = 0; i < pm_pt2_length(inputs); i++) {
      json_object *tensor = pm_pt2_find(pm_pt2_item(inputs, i), "as_tensor");
      json_object *sizes = tensor ? pm_pt2_find(pm_pt2_find(tensors, pm_pt2_string(tensor, "name")), "sizes") : NULL;
      for (int axis = 0; axis < pm_pt2_length(sizes); axis++) declare_symbol(program, pm_pt2_item(sizes, axis));
    }
  }
}

void pm_pt2_learn_symbol(pm_pt2_program *program, json_object *size, pm_aten_value value) {
  const char *expression = expression_of(size);
  bool is_symbol = expression && strncmp(expression, "Symbol(", strlen("Symbol(")) == 0;
  const char *name = is_symbol ? new_symbol_in(program, expression) : NULL;
  if (!name) return;
  *pm_table_slot(&program->symbols, name, strlen(name)) =
      pm_arena_copy(program->archive->scratch, &value, sizeof value);
  json_object *range = pm_pt2_find(pm_pt2_find(program->document, "range_constraints"), name);
  int64_t min = range_end(range, "min_val", PM_UNBOUNDED_BELOW), max = range_end(range, "max_val", PM_UNBOUNDED);
  if (*name == 's' && min == ASSUMED_MINIMUM) min = 0;
  if (value.node && (min != PM_UNBOUNDED_BELOW || max != PM_UNBOUNDED)) (void)pm_aten_measure(value.node, min, max);
}

bool pm_pt2_has_new_symbol(pm_pt2_program *program, json_object *tensor_meta) {
  json_object *sizes = pm_pt2_member(tensor_meta, "sizes", json_type_array);
  for (int axis = 0; axis < pm_pt2_length(sizes); axis++) {
    const char *expression = expression_of(pm_pt2_item(sizes, axis));
    if (expression && new_symbol_in(program, expression)) return true;
  }
  return false;
}

pm_tuple pm_pt2_shape(pm_pt2_program *program, json_object *tensor_meta) {
  json_object *sizes = pm_pt2_member(tensor_meta, "sizes", json_type_array);
  pm_tuple shape = {0};
  for (int axis = 0; axis < pm_pt2_length(sizes); axis++) {
    json_object *size = pm_pt2_item(sizes, axis);
    const char *expression = expression_of(size);
    pm_tuple_push(&shape, expression
                              ? pm_pt2_evaluate(program, expression).index
                              : pm_index_constant(program->archive->graph->pool, pm_pt2_integer(size, "as_int")));
    if (pm_index_example(shape.at[axis]) < 0 && !pm_index_depends_on_data(shape.at[axis]))
      pm_raise(PM_ERROR_FORMAT, "the archive is damaged: a size is negative");
  }
  return shape;
}

static void add_guard(pm_pt2_program *program, const char *condition) {
  const pm_index *truth = pm_pt2_evaluate(program, condition).index;
  pm_aten_add_guard(program->archive->graph, (pm_guard){PM_GUARD_NOT_ZERO, truth, condition});
}

/* Ranges of derived sizes, such as "2*s0 + 1". Symbols that start with u depend on data, and have assertions. */
static void add_range_guards(pm_pt2_program *program) {
  json_object *ranges = pm_pt2_member(program->document, "range_constraints", json_type_object);
  struct json_object_iterator at = json_object_iter_begin(ranges), end = json_object_iter_end(ranges);
  for (; !json_object_iter_equal(&at, &end); json_object_iter_next(&at)) {
    const char *size = json_object_iter_peek_name(&at);
    if (!strpbrk(size, "+-*/(") || strchr(size, 'u')) continue;
    int64_t min = range_end(json_object_iter_peek_value(&at), "min_val", 0);
    int64_t max = range_end(json_object_iter_peek_value(&at), "max_val", PM_UNBOUNDED);
    pm_arena *scratch = program->archive->scratch;
    if (min > ASSUMED_MINIMUM) add_guard(program, pm_format(scratch, "%s >= %lld", size, (long long)min));
    if (max != PM_UNBOUNDED) add_guard(program, pm_format(scratch, "%s <= %lld", size, (long long)max));
  }
}

void pm_pt2_add_guards(pm_pt2_program *program) {
  json_object *guards = pm_pt2_find(program->document, "guards_code");
  for (int i = 0; i < pm_pt2_length(guards); i++) {
    const char *condition = json_object_get_string(pm_pt2_expect(pm_pt2_item(guards, i), json_type_string));
    /* Every call runs as if its inputs had the example's layout, so guards on layout always hold. */
    bool on_layout = strstr(condition, ".stride()") || strstr(condition, ".storage_offset()") ||
                     strstr(condition, "IsNonOverlappingAndDense");
    if (!on_layout) add_guard(program, condition);
  }
  add_range_guards(program);
}
