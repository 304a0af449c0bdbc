/* einsum, as batched products from left to right. */
#include <string.h>

#include "aten/lowering.h"

/* An ellipsis takes the last labels below FIRST_LETTER, so that its axes line up from the right. */
enum { FIRST_LETTER = PM_MAX_AXES, LABEL_COUNT = 64 };
static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

typedef uint64_t label_set;

typedef struct labels {
  int count;
  int at[PM_MAX_AXES];
} labels;

typedef struct term {
  pm_node *node;
  labels axes;
} term;

static label_set only(int label) { return UINT64_C(1) << label; }

static void push_label(labels *list, int label) {
  if (list->count == PM_MAX_AXES) pm_raise(PM_ERROR_UNSUPPORTED, "more than %d axes are not supported", PM_MAX_AXES);
  list->at[list->count++] = label;
}

static label_set set_of(const labels *list) {
  label_set set = 0;
  for (int i = 0; i < list->count; i++) set |= only(list->at[i]);
  return set;
}

static int place_of(const labels *list, int label) {
  for (int i = 0; i < list->count; i++) {
    if (list->at[i] == label) return i;
  }
  pm_raise(PM_ERROR_FORMAT, "the result has a subscript that no operand has");
}

/* Appends those of `from` that are in `set`. */
static labels append(labels list, const labels *from, label_set set) {
  for (int i = 0; i < from->count; i++) {
    if (set & only(from->at[i])) push_label(&list, from->at[i]);
  }
  return list;
}

/* Reads subscripts up to a comma, an arrow or the end. */
static labels parse_labels(const char *text, int ellipsis_axes) {
  labels list = {0};
  for (; *text && *text != ',' && *text != '-'; text++) {
    const char *letter = strchr(letters, *text);
    if (letter) {
      push_label(&list, FIRST_LETTER + (int)(letter - letters));
    } else if (strncmp(text, "...", 3) == 0) {
      for (int i = ellipsis_axes; i > 0; i--) push_label(&list, FIRST_LETTER - i);
      text += 2;
    } else if (*text != ' ') {
      pm_raise(PM_ERROR_FORMAT, "'%c' is no subscript", *text);
    }
  }
  return list;
}

/* Gives each label one axis, of its full extent. A repeated label reads a diagonal. */
static term with_distinct_axes(term t, const pm_index *const *extents) {
  term result = {0};
  pm_tuple shape = {0}, coords = {0};
  for (int axis = 0; axis < t.axes.count; axis++) {
    int label = t.axes.at[axis];
    if (!(set_of(&result.axes) & only(label))) {
      push_label(&result.axes, label);
      pm_tuple_push(&shape, extents[label]);
    }
    const pm_index *own = t.node->shape.at[axis], *extent = pm_index_is(own, 1) ? own : extents[label];
    pm_aten_require_equal(t.node->region, own, extent);
    pm_tuple_push(&coords, pm_index_coord(place_of(&result.axes, label), extent));
  }
  result.node = pm_build_view(t.node, shape, coords);
  return result;
}

/* Sums over the axes that `wanted` lacks, and puts the rest in its order. */
static pm_node *arranged(term t, labels wanted) {
  labels all = append(wanted, &t.axes, ~set_of(&wanted));
  if (all.count != t.axes.count) pm_raise(PM_ERROR_FORMAT, "the result's subscripts don't suit the operands");
  int order[PM_MAX_AXES] = {0};
  for (int axis = 0; axis < all.count; axis++) order[axis] = place_of(&t.axes, all.at[axis]);
  uint32_t summed = pm_axes_between(wanted.count, all.count);
  return pm_aten_drop_axes(pm_aten_reduce(PM_OP_ADD, pm_build_permute(t.node, order), summed), summed);
}

static pm_node *as_matrices(pm_node *x, int batch_axes, int columns_start) {
  pm_tuple shape = pm_shape_merge(pm_pool_of(x), &x->shape, columns_start, x->shape.rank);
  return pm_build_reshape(x, pm_shape_merge(pm_pool_of(x), &shape, batch_axes, columns_start));
}

/* `needed` holds the labels of the result and of later operands. */
static term contract(term a, term b, label_set needed) {
  label_set shared = set_of(&a.axes) & set_of(&b.axes), free = needed & ~shared;
  labels batch = append((labels){0}, &a.axes, shared & needed), rows = append(batch, &a.axes, free);
  labels depth = append(batch, &a.axes, shared & ~needed);
  pm_node *left = arranged(a, append(rows, &a.axes, shared & ~needed)),
          *right = arranged(b, append(depth, &b.axes, free));
  pm_tuple shape = pm_tuple_join(pm_tuple_range(&left->shape, 0, rows.count),
                                 pm_tuple_range(&right->shape, depth.count, right->shape.rank));
  left = as_matrices(left, batch.count, rows.count);
  right = as_matrices(right, batch.count, depth.count);
  pm_node *product = depth.count == batch.count ? pm_aten_mul(left, right) : pm_build_matmul(left, right);
  return (term){pm_build_reshape(product, shape), append(rows, &b.axes, free)};
}

/* Without an arrow, the result has the ellipsis and then the letters that occur once. */
static labels result_labels(const char *equation, const term *terms, int count) {
  label_set seen = 0, repeated = 0, ellipsis = only(FIRST_LETTER) - 1;
  for (int i = 0; i < count; i++) {
    for (int axis = 0; axis < terms[i].axes.count; axis++) {
      repeated |= seen & only(terms[i].axes.at[axis]);
      seen |= only(terms[i].axes.at[axis]);
    }
  }
  const char *arrow = strstr(equation, "->");
  if (arrow) return parse_labels(arrow + 2, __builtin_popcountll(seen & ellipsis));
  labels result = {0};
  for (int label = 0; label < LABEL_COUNT; label++) {
    if (seen & (ellipsis | ~repeated) & only(label)) push_label(&result, label);
  }
  return result;
}

/* "path" only suggests an order for the products. */
static pm_node *lower_einsum(const pm_call *call) {
  const char *equation = pm_arg_string(call, "equation"), *text = equation;
  pm_aten_value operands = pm_arg_list(call, "tensors");
  pm_dtype dtype = pm_aten_result_dtype(operands.items, operands.count);
  term *terms = PM_NEW_ARRAY(call->aten->arena, term, operands.count);
  const pm_index *extents[LABEL_COUNT] = {0};
  for (int i = 0; i < operands.count; i++) {
    pm_node *x = pm_aten_node_as(call->aten, operands.items[i], dtype);
    terms[i] = (term){x, parse_labels(text, x->shape.rank - parse_labels(text, 0).count)};
    pm_aten_require_rank(x, terms[i].axes.count, terms[i].axes.count);
    for (int axis = 0; axis < x->shape.rank; axis++) {
      const pm_index **extent = &extents[terms[i].axes.at[axis]];
      if (!*extent || pm_index_is(*extent, 1)) *extent = x->shape.at[axis];
    }
    text += strcspn(text, ",");
    text += *text == ',';
  }
  labels result = result_labels(equation, terms, operands.count);
  term product = with_distinct_axes(terms[0], extents);
  for (int i = 1; i < operands.count; i++) {
    label_set needed = set_of(&result);
    for (int later = i + 1; later < operands.count; later++) needed |= set_of(&terms[later].axes);
    product = contract(product, with_distinct_axes(terms[i], extents), needed);
  }
  return arranged(product, result);
}

const pm_aten_op pm_einsum_ops[] = {
    {"einsum", "equation, tensors, path=None", lower_einsum},
    {0},
};
