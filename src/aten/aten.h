/* Lowers ATen calls to primitives, whatever file they came from. Calls go, in program order, into the graph's newest
 * method, which also gets a guard wherever a call holds only for some sizes. */
#ifndef PM_ATEN_ATEN_H
#define PM_ATEN_ATEN_H

#include "aten/tensor.h"
#include "base/table.h"

typedef enum pm_aten_kind {
  PM_ATEN_NONE,
  PM_ATEN_BOOL,
  PM_ATEN_INT,
  PM_ATEN_FLOAT,
  PM_ATEN_TENSOR,
  PM_ATEN_LIST,
  PM_ATEN_STRING, /* devices, layouts and memory formats too */
  PM_ATEN_DTYPE,
} pm_aten_kind;

/* An argument or a result. A BOOL or an INT has `index`, and a FLOAT `real`, unless it has `node`. */
typedef struct pm_aten_value {
  pm_aten_kind kind;
  pm_dtype dtype;
  const pm_index *index;
  double real;
  pm_node *node;           /* a number known only at run time: 0-d, and bool, int64 or float64 */
  const pm_index *divisor; /* if set, a FLOAT with `node` is index / divisor, and can be rounded to a size */
  pm_aten_tensor *tensor;
  const char *string;
  const struct pm_aten_value *items;
  int count;
} pm_aten_value;

typedef struct pm_aten_argument {
  const char *name; /* NULL or "" binds by position */
  pm_aten_value value;
} pm_aten_argument;

typedef struct pm_aten {
  pm_arena *arena;   /* for tensors and values, which the graph does not keep */
  pm_region *region; /* where nodes go; the importer sets it, and its origin */
  pm_table ops;
  pm_arena *weights; /* for weights that are repacked, where several graphs share them; otherwise NULL */
  pm_table repacked, repacked_constants;
  int cond_depth;
} pm_aten;

pm_aten *pm_aten_create(pm_arena *arena);

/* Ops are named as in "aten.add.Tensor", "aten.relu.default" and "_operator.mul". */
bool pm_aten_supports(const pm_aten *aten, const char *op);
/* The names of the op's arguments, in order. */
pm_string_list pm_aten_parameters(const pm_aten *aten, const char *op);
/* Sorted: the ops that the table lists, or else the in-place, out and *_copy forms that follow from them. */
pm_string_list pm_aten_op_names(pm_arena *arena, bool derived);
/* Several results come as a list. */
pm_aten_value pm_aten_apply(pm_aten *aten, const char *op, const pm_aten_argument *arguments, int count);

/* Lowers one branch of a cond into aten->region, and returns the list of its results. */
typedef pm_aten_value (*pm_aten_branch)(void *user, bool which, pm_aten_value operands);
pm_aten_value pm_aten_cond(pm_aten *aten, pm_aten_value predicate, pm_aten_value operands, pm_aten_branch branch,
                           void *user);

/* A call of the graph's custom op `number`. Gives a list. */
pm_aten_value pm_aten_custom(pm_aten *aten, int number, const pm_aten_argument *arguments, int count,
                             pm_type_list results);

/* Has every call of the newest method checked, unless the guard always holds. Its text is copied. */
void pm_aten_add_guard(pm_graph *graph, pm_guard guard);

/* A tensor's contents, or a number as a 0-d node, in `dtype`. */
pm_node *pm_aten_node_as(pm_aten *aten, pm_aten_value value, pm_dtype dtype);
/* The number that a 0-d node holds, as a BOOL, an INT or a FLOAT. */
pm_aten_value pm_aten_of_run_time_number(pm_node *node);
/* A tensor's dtype, or for a number bool, int64 or float64. */
pm_dtype pm_aten_dtype_of(pm_aten_value value);

static inline bool pm_aten_is_number(pm_aten_value value) {
  return value.kind >= PM_ATEN_BOOL && value.kind <= PM_ATEN_FLOAT;
}
static inline pm_aten_value pm_aten_of_size(const pm_index *index) {
  return (pm_aten_value){.kind = PM_ATEN_INT, .index = index};
}
static inline pm_aten_value pm_aten_of_int(const pm_aten *aten, int64_t integer) {
  return pm_aten_of_size(pm_index_constant(aten->region->graph->pool, integer));
}
static inline pm_aten_value pm_aten_of_bool(const pm_aten *aten, bool truth) {
  return (pm_aten_value){.kind = PM_ATEN_BOOL, .index = pm_index_constant(aten->region->graph->pool, truth)};
}
static inline pm_aten_value pm_aten_of_float(double real) {
  return (pm_aten_value){.kind = PM_ATEN_FLOAT, .real = real};
}
static inline pm_aten_value pm_aten_of_tensor(pm_aten_tensor *tensor) {
  return (pm_aten_value){.kind = PM_ATEN_TENSOR, .tensor = tensor};
}
/* A new tensor. */
static inline pm_aten_value pm_aten_of_node(const pm_aten *aten, pm_node *node) {
  return pm_aten_of_tensor(pm_aten_tensor_create(aten->arena, node));
}
static inline pm_aten_value pm_aten_of_list(const pm_aten_value *items, int count) {
  return (pm_aten_value){.kind = PM_ATEN_LIST, .items = items, .count = count};
}

#endif
