/* A recursive-descent parser that lowers as it reads. The text is the table's own, so a fault in it is internal. */
#include "aten/formula.h"

#include <math.h>
#include <string.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_." DIGITS

typedef struct parser {
  const pm_call *call;
  pm_aten *aten;
  const char *at;
  PM_LIST(pm_aten_argument) steps;
  bool skipping; /* on the side of a choice that is not taken, where every value is None */
} parser;

typedef struct infix {
  const char *symbol;
  int precedence;
  const char *on_tensors, *on_numbers;
} infix;

/* A symbol comes before those that start it. */
static const infix infixes[] = {
    {"|", 1, "bitwise_or.Tensor", "or_"},  {"&", 2, "bitwise_and.Tensor", "and_"},
    {"==", 3, "eq.Tensor", "eq"},          {"!=", 3, "ne.Tensor", "ne"},
    {"<=", 3, "le.Tensor", "le"},          {">=", 3, "ge.Tensor", "ge"},
    {"<", 3, "lt.Tensor", "lt"},           {">", 3, "gt.Tensor", "gt"},
    {"+", 4, "add.Tensor", "add"},         {"-", 4, "sub.Tensor", "sub"},
    {"**", 6, "pow.Tensor_Tensor", "pow"}, {"*", 5, "mul.Tensor", "mul"},
    {"/", 5, "div.Tensor", "truediv"},     {"%", 5, "remainder.Tensor", "mod"},
};

static bool comes_next(parser *p, const char *symbol) {
  p->at += strspn(p->at, " ");
  return strncmp(p->at, symbol, strlen(symbol)) == 0;
}

static bool accept(parser *p, const char *symbol) {
  if (!comes_next(p, symbol)) return false;
  p->at += strlen(symbol);
  return true;
}

static const char *read_name(parser *p) {
  p->at += strspn(p->at, " ");
  const char *name = pm_format(p->aten->arena, "%.*s", (int)strspn(p->at, NAME_CHARACTERS), p->at);
  p->at += strlen(name);
  return name;
}

static pm_aten_value apply(parser *p, const char *prefix, const char *name, const pm_aten_value *values, int count) {
  if (p->skipping) return (pm_aten_value){0};
  pm_aten_argument *arguments = PM_NEW_ARRAY(p->aten->arena, pm_aten_argument, count);
  for (int i = 0; i < count; i++) arguments[i].value = values[i];
  const char *overload = strcmp(prefix, "aten") == 0 && !strchr(name, '.') ? ".default" : "";
  return pm_aten_apply(p->aten, pm_format(p->aten->arena, "%s.%s%s", prefix, name, overload), arguments, count);
}

static bool is_known(pm_aten_value value) {
  return pm_aten_is_number(value) && !value.node && (!value.index || pm_index_is_constant(value.index));
}

/* Python's operators would make nodes of floats, and ops need many of their float arguments at load. */
static pm_aten_value on_known_floats(const parser *p, const char *symbol, double a, double b) {
  bool or_equal = symbol[1] == '=';
  switch (symbol[0]) {
    case '+': return pm_aten_of_float(a + b);
    case '-': return pm_aten_of_float(a - b);
    case '*': return pm_aten_of_float(symbol[1] ? pow(a, b) : a * b);
    case '/': return pm_aten_of_float(a / b);
    case '<': return pm_aten_of_bool(p->aten, or_equal ? a <= b : a < b);
    case '>': return pm_aten_of_bool(p->aten, or_equal ? a >= b : a > b);
    default: PM_ASSERT(or_equal); return pm_aten_of_bool(p->aten, (a == b) == (symbol[0] == '='));
  }
}

static pm_aten_value combine(parser *p, const infix *op, pm_aten_value a, pm_aten_value b) {
  if (p->skipping) return a;
  if (b.kind == PM_ATEN_NONE && op->symbol[1] == '=') {
    return pm_aten_of_bool(p->aten, (a.kind == PM_ATEN_NONE) == (op->symbol[0] == '='));
  }
  pm_aten_value operands[] = {a, b};
  if (!pm_aten_is_number(a) || !pm_aten_is_number(b)) return apply(p, "aten", op->on_tensors, operands, 2);
  if (is_known(a) && is_known(b) && (a.kind == PM_ATEN_FLOAT || b.kind == PM_ATEN_FLOAT || op->symbol[0] == '/')) {
    return on_known_floats(p, op->symbol, pm_value_float(a, "an operand"), pm_value_float(b, "an operand"));
  }
  return apply(p, "_operator", op->on_numbers, operands, 2);
}

/* strtod would depend on the locale. */
static pm_aten_value number_of(const parser *p, const char *text) {
  int64_t digits = 0;
  const char *point = strchr(text, '.');
  for (const char *at = text; *at; at++) digits = at == point ? digits : digits * 10 + (*at - '0');
  return point ? pm_aten_of_float((double)digits / pow(10, (double)strlen(point + 1)))
               : pm_aten_of_int(p->aten, digits);
}

static pm_aten_value look_up(const parser *p, const char *name) {
  if (strspn(name, DIGITS)) return number_of(p, name);
  for (int i = p->steps.count - 1; i >= 0; i--) {
    if (strcmp(p->steps.items[i].name, name) == 0) return p->steps.items[i].value;
  }
  if (strcmp(name, "True") == 0 || strcmp(name, "False") == 0) return pm_aten_of_bool(p->aten, name[0] == 'T');
  if (strcmp(name, "inf") == 0) return pm_aten_of_float(INFINITY);
  if (strcmp(name, "pi") == 0) return pm_aten_of_float(M_PI);
  for (pm_dtype dtype = PM_BOOL; dtype <= PM_FLOAT64; dtype++) {
    if (strcmp(name, pm_dtype_name(dtype)) == 0) return (pm_aten_value){.kind = PM_ATEN_DTYPE, .dtype = dtype};
  }
  /* This gives None for "None", as for any argument that the row lacks. */
  return pm_arg(p->call, name);
}

static pm_aten_value parse_choice(parser *p);

static pm_aten_value parse_items(parser *p, const char *closing) {
  PM_LIST(pm_aten_value) items = {0};
  while (!accept(p, closing)) {
    PM_ASSERT(items.count == 0 || accept(p, ","));
    pm_aten_value item = parse_choice(p);
    PM_PUSH(p->aten->arena, &items, item);
  }
  return pm_aten_of_list(items.items, items.count);
}

static pm_aten_value parse_operand(parser *p) {
  if (accept(p, "-")) {
    pm_aten_value x = parse_operand(p);
    if (x.kind == PM_ATEN_FLOAT && !x.node) return pm_aten_of_float(-x.real);
    return apply(p, pm_aten_is_number(x) ? "_operator" : "aten", "neg", &x, 1);
  }
  if (accept(p, "[")) return parse_items(p, "]");
  if (accept(p, "(")) {
    pm_aten_value inner = parse_choice(p);
    PM_ASSERT(accept(p, ")"));
    return inner;
  }
  const char *name = read_name(p);
  PM_ASSERT(*name);
  if (!accept(p, "(")) return look_up(p, name);
  pm_aten_value arguments = parse_items(p, ")");
  return apply(p, "aten", name, arguments.items, arguments.count);
}

static const infix *next_infix(parser *p) {
  for (int i = 0; i < PM_COUNT_OF(infixes); i++) {
    if (comes_next(p, infixes[i].symbol)) return &infixes[i];
  }
  return NULL;
}

/* Takes the operators that bind more tightly than `precedence`. */
static pm_aten_value parse_infixes(parser *p, int precedence) {
  pm_aten_value left = parse_operand(p);
  for (const infix *op = next_infix(p); op && op->precedence > precedence; op = next_infix(p)) {
    p->at += strlen(op->symbol);
    left = combine(p, op, left, parse_infixes(p, op->precedence));
  }
  return left;
}

static pm_aten_value parse_side(parser *p, bool needed) {
  bool was_skipping = p->skipping;
  p->skipping = was_skipping || !needed;
  pm_aten_value value = parse_choice(p);
  p->skipping = was_skipping;
  return value;
}

static pm_aten_value parse_choice(parser *p) {
  pm_aten_value values[3] = {parse_infixes(p, 0)};
  if (!accept(p, "?")) return values[0];
  bool known = is_known(values[0]), holds = known && pm_value_float(values[0], "a condition") != 0;
  values[1] = parse_side(p, !known || holds);
  PM_ASSERT(accept(p, ":"));
  values[2] = parse_side(p, !holds);
  return known ? values[holds ? 1 : 2] : apply(p, "aten", "where.self", values, 3);
}

pm_aten_value pm_formula(const pm_call *call, const char *text) {
  parser p = {call, call->aten, text};
  while (strchr(p.at, ';')) {
    pm_aten_argument step = {read_name(&p)};
    PM_ASSERT(accept(&p, "="));
    step.value = parse_choice(&p);
    PM_ASSERT(accept(&p, ";"));
    PM_PUSH(call->aten->arena, &p.steps, step);
  }
  pm_aten_value result = parse_choice(&p);
  PM_ASSERT(*p.at == '\0');
  return result;
}

static pm_aten_value narrowed(const pm_call *call, pm_aten_value wide, pm_dtype dtype) {
  if (wide.kind == PM_ATEN_LIST) {
    pm_aten_value *items = PM_NEW_ARRAY(call->aten->arena, pm_aten_value, wide.count);
    for (int i = 0; i < wide.count; i++) items[i] = narrowed(call, wide.items[i], dtype);
    return pm_aten_of_list(items, wide.count);
  }
  pm_node *y = pm_value_node(wide, "a formula's result");
  return pm_aten_of_node(call->aten, y->dtype == PM_FLOAT32 ? pm_build_cast(y, dtype) : y);
}

pm_aten_value pm_wide_formula(const pm_call *call, const char *text) {
  pm_call wide = *call;
  pm_aten_value tensors[PM_MAX_ARGUMENTS] = {0};
  for (int i = 0; i < call->count; i++) {
    if (call->arguments[i].value.kind != PM_ATEN_TENSOR) continue;
    tensors[i] = call->arguments[i].value;
    wide.arguments[i].value = pm_aten_of_node(call->aten, pm_aten_widen(pm_aten_read(tensors[i].tensor)));
  }
  pm_dtype dtype = pm_aten_result_dtype(tensors, call->count);
  return narrowed(call, pm_formula(&wide, text), pm_aten_math_dtype(dtype) == dtype ? PM_FLOAT32 : dtype);
}

pm_call pm_call_with(const pm_call *call, const char *name, pm_aten_value value) {
  pm_call copy = *call;
  int position = pm_call_position_of(call, name);
  if (position < 0) position = copy.count++;
  PM_ASSERT(position < PM_MAX_ARGUMENTS);
  copy.arguments[position] = (struct pm_call_argument){name, strlen(name), value};
  return copy;
}
