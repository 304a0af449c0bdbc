/* The graph: pure SSA over a few primitives, with symbolic sizes. It names no device, and lives in one arena.
 * Make nodes with graph/build.h, which infers and checks their types. */
#ifndef PM_GRAPH_GRAPH_H
#define PM_GRAPH_GRAPH_H

#include "graph/scalar_op.h"
#include "graph/shape.h"

/* X(enum suffix, name) */
#define PM_PRIMITIVES(X)                                                                                               \
  /* The region's parameter `number`. */                                                                               \
  X(PARAMETER, parameter)                                                                                              \
  /* Stored elements: `data` is dense, row-major and aligned for the dtype. The shape is static. */                    \
  X(CONSTANT, constant)                                                                                                \
  /* The graph's state `number`, as it is when the method starts. */                                                   \
  X(STATE, state)                                                                                                      \
  /* Every element is `scalar`. */                                                                                     \
  X(FILL, fill)                                                                                                        \
  /* int64: each element is `index` at its coordinates. Ranges, and sizes used as data. */                             \
  X(INDEX, index)                                                                                                      \
  /* `op` on inputs of the result's shape. */                                                                          \
  X(MAP, map)                                                                                                          \
  /* Each element is the input's at `view.coords`, which stay inside it. */                                            \
  X(VIEW, view)                                                                                                        \
  /* Each element is the input's at `pad.coords`, or `pad.fill` where those fall outside it. */                        \
  X(PAD, pad)                                                                                                          \
  /* The inputs, joined along `axis`. */                                                                               \
  X(CONCAT, concat)                                                                                                    \
  /* Combines along `reduce.axes`, which keep an extent of 1. Floats are summed in at least fp32. */                   \
  X(REDUCE, reduce)                                                                                                    \
  /* int64 indices, checked against `bound.extent`. One out of range fails the call. */                                \
  X(BOUND, bound)                                                                                                      \
  /* Each element is input 0's at `gather.coords`. Where those are NULL, the further inputs give the coordinates,      \
   * in order. They are int64, have the result's shape, and are in range. */                                           \
  X(GATHER, gather)                                                                                                    \
  /* Input 0, with each element of input 1 written at `scatter.coords`. Those are as for GATHER, with input 1's shape. \
   * Of several writes to one element, all count if they are combined, and otherwise any one. */                       \
  X(SCATTER, scatter)                                                                                                  \
  /* Each element combined with those before it along `scan.axis`. Floats are summed in at least fp32. */              \
  X(SCAN, scan)                                                                                                        \
  /* int64: the positions that put the input in order along `sort.axis`. It is stable, and NaN is the largest. */      \
  X(SORT, sort)                                                                                                        \
  /* Floats [rows, depth]: each code of input 0 times its group's scale in input 1, [rows, depth / group], in fp32.    \
   * Codes are int8 [rows, depth], or uint8 [rows, depth / 2] as graph/quantized.h packs four bits. Shapes are static. \
   */                                                                                                                  \
  X(DEQUANTIZE, dequantize)                                                                                            \
  /* [batch..., m, k] times [batch..., k, n], summed in at least fp32. */                                              \
  X(MATMUL, matmul)                                                                                                    \
  /* [n, channels, space...] with weights [out, channels / groups, window...], padded with zeros. */                   \
  X(CONV, conv)                                                                                                        \
  /* softmax(scale * q k^T + bias) v, for q [batch..., l, d], k [batch..., s, d] and v [batch..., s, e]. A fourth      \
   * input [batch..., l, s] is the bias, or as bool the keys to keep. If it is `limited`, a last input, int64          \
   * [batch..., l, 1], is the last key that each query may see. */                                                     \
  X(ATTENTION, attention)                                                                                              \
  /* Runs `branches[0]` if input 0, one bool, is true, and else `branches[1]`, on the further inputs. It is no         \
   * tensor itself: RESULT nodes read it. */                                                                           \
  X(COND, cond)                                                                                                        \
  /* Calls the user's function on its inputs. As for COND, RESULT nodes read it. */                                    \
  X(CUSTOM, custom)                                                                                                    \
  /* Sets `measure.symbol` to the integer at `measure.position` of its input. It is no tensor, and never dead. Every   \
   * later node waits for it, unless it is `only_checked`, by guards. */                                               \
  X(MEASURE, measure)                                                                                                  \
  /* Result `number` of its input. */                                                                                  \
  X(RESULT, result)

typedef enum pm_primitive {
#define PM_ENUMERATE(id, name) PM_##id,
  PM_PRIMITIVES(PM_ENUMERATE)
#undef PM_ENUMERATE
} pm_primitive;

typedef struct pm_graph pm_graph;
typedef struct pm_region pm_region;
typedef struct pm_node pm_node;
typedef PM_LIST(pm_node *) pm_node_list;

/* The ATen node that some primitives came from. No string is NULL. */
typedef struct pm_origin {
  const char *op;     /* "aten.add.Tensor" */
  const char *name;   /* "add_3" */
  const char *module; /* "encoder.layer.0.output", or "" */
  const char *source; /* "model.py:12", or "" */
  bool excluded;      /* the user keeps it off the GPU, so no rewrite may fold it into another op */
} pm_origin;

/* For a SCATTER that does not combine: the new element is taken as it is. */
#define PM_OP_REPLACE PM_OP_CAST

#define PM_MAX_CONV_RANK 3

typedef struct pm_conv_attributes {
  int64_t groups;
  int64_t stride[PM_MAX_CONV_RANK], dilation[PM_MAX_CONV_RANK];
  int64_t pad_before[PM_MAX_CONV_RANK], pad_after[PM_MAX_CONV_RANK];
} pm_conv_attributes;

typedef struct pm_attention_attributes {
  double scale;
  bool causal;          /* query i sees keys 0 to i */
  bool hidden_rows_nan; /* a query that sees no key gives NaN, as a plain softmax does, and not zeros, as SDPA does */
  bool limited;
} pm_attention_attributes;

typedef struct pm_type {
  pm_dtype dtype;
  pm_tuple shape;
} pm_type;

typedef PM_LIST(pm_type) pm_type_list;

typedef struct pm_custom_signature {
  int number; /* among the graph's `custom_ops` */
  pm_string_list input_names;
  pm_type_list results;
} pm_custom_signature;

/* Bytes that a primitive does not use are zero, so that attributes can be compared as memory. */
typedef union pm_attributes {
  int number;
  int axis;
  const void *data;
  pm_scalar scalar;
  const pm_index *index;
  pm_scalar_op op;
  struct {
    pm_tuple coords;
    /* If the view holds each element of its input exactly once: where, in terms of the input's coordinates. */
    pm_tuple inverse;
    bool invertible;
  } view;
  struct {
    pm_tuple coords;
    pm_scalar fill;
  } pad;
  struct {
    pm_scalar_op op;
    uint32_t axes;
  } reduce;
  struct {
    const pm_index *extent;
    bool wraps; /* -extent to -1 count from the end */
  } bound;
  struct {
    pm_tuple coords;
  } gather;
  struct {
    pm_tuple coords;
    pm_scalar_op op; /* one that REDUCE takes, or PM_OP_REPLACE */
  } scatter;
  struct {
    pm_scalar_op op;
    int axis;
  } scan;
  struct {
    int axis;
    bool descending;
    /* Only in a plan. If it is not 0, each run of this many elements is put in order by itself. A second input is the
     * same sort in shorter runs, which this one merges. */
    int64_t run;
  } sort;
  struct {
    /* Each row of the left operand is first rounded as graph/quantized.h says. A back end may skip that, or round in
     * pieces. */
    bool int8_rows;
  } matmul;
  pm_conv_attributes conv;
  pm_attention_attributes attention;
  pm_region *branches[2];
  const pm_custom_signature *custom;
  struct {
    const pm_index *symbol, *position;
    bool only_checked;
  } measure;
} pm_attributes;

struct pm_node {
  pm_primitive primitive;
  pm_dtype dtype;
  pm_tuple shape;
  int id; /* its place in the region's list */
  int input_count;
  pm_node **inputs;
  pm_region *region;
  const pm_origin *origin; /* never NULL */
  pm_attributes as;
};

/* Nodes use only earlier nodes of their own region. */
struct pm_region {
  pm_graph *graph;
  pm_node_list nodes, parameters, results;
  const pm_origin *origin; /* given to the nodes that are built next */
};

/* A buffer that some method mutates. Methods share it. */
typedef struct pm_state {
  const char *name;
  pm_dtype dtype;
  pm_tuple shape;      /* static */
  const void *initial; /* dense and row-major, or NULL for zeros */
} pm_state;

/* Where one of a method's results goes. Outputs come first, in order. */
typedef struct pm_destination {
  enum { PM_TO_OUTPUT, PM_TO_INPUT, PM_TO_STATE } kind;
  int number;
  const char *name;
} pm_destination;

/* A condition on the sizes of a call. */
typedef struct pm_guard {
  enum { PM_GUARD_ZERO, PM_GUARD_NOT_ZERO, PM_GUARD_NOT_NEGATIVE } relation;
  const pm_index *index;
  const char *text; /* for the user */
} pm_guard;

/* Every symbol of a method is measured, or can be solved from its inputs: some extent is linear in it, given the
 * others. */
typedef struct pm_method {
  const char *name;
  pm_region *body;                      /* its parameters are the caller's inputs */
  pm_string_list input_names;           /* one for each parameter */
  PM_LIST(pm_destination) destinations; /* one for each result */
  PM_LIST(pm_guard) guards;
  const char *structure; /* see pm_method_info */
} pm_method;

struct pm_graph {
  pm_arena *arena;
  pm_index_pool *pool;
  PM_LIST(pm_method *) methods;
  PM_LIST(pm_state) states;
  PM_LIST(pm_origin *) origins;
  pm_string_list custom_ops; /* what the user implements; set before importing */
  PM_LIST(pm_asset) assets;  /* what a .pum file carries beside the model */
  pm_precision precision;    /* the default on GPUs */
  /* While a file is read, the nodes of all regions count against the limit. Passes only multiply them by a constant. */
  bool is_being_read;
  int nodes_read;
  double folding_work; /* how much of its allowance constant folding has spent */
};

pm_graph *pm_graph_create(pm_arena *arena);
pm_region *pm_region_create(pm_graph *graph);
/* These two copy their strings. The method has an empty body. */
pm_method *pm_graph_add_method(pm_graph *graph, const char *name);
const pm_origin *pm_graph_add_origin(pm_graph *graph, pm_origin origin);

const char *pm_primitive_name(pm_primitive primitive);
/* "aten.gelu" names every overload of the op, and "aten.gelu.default" one. Either may start with "torch.ops.". */
bool pm_names_op(const char *name, const char *op);
/* The op's place among the graph's `custom_ops`, or -1. */
int pm_graph_find_custom_op(const pm_graph *graph, const char *op);
/* The host does these between segments. They are no tensors. */
static inline bool pm_node_is_host_step(const pm_node *node) {
  return node->primitive == PM_COND || node->primitive == PM_CUSTOM || node->primitive == PM_MEASURE;
}
/* How many RESULT nodes can read a host step, and the type of each. */
int pm_node_result_count(const pm_node *node);
pm_type pm_node_result_type(const pm_node *node, int number);
/* How often each node is an input or a result, by id. */
int *pm_region_count_uses(pm_arena *arena, const pm_region *region);
/* The node under a view, or the node itself. The builder never leaves a view of a view. */
static inline pm_node *pm_node_viewed(pm_node *node) { return node->primitive == PM_VIEW ? node->inputs[0] : node; }

/* An ATTENTION's optional inputs, or NULL. */
static inline pm_node *pm_attention_mask(const pm_node *node) {
  return node->input_count - node->as.attention.limited > 3 ? node->inputs[3] : NULL;
}
static inline pm_node *pm_attention_last_keys(const pm_node *node) {
  return node->as.attention.limited ? node->inputs[node->input_count - 1] : NULL;
}

/* Raises PM_ERROR_INTERNAL, naming `stage`, unless every node is well formed. */
void pm_graph_verify(const pm_graph *graph, const char *stage);
void pm_region_verify(const pm_region *region);
/* One line a node. */
void pm_region_print(pm_text *text, const pm_region *region);

/* Raises the PM_ERROR_INPUT for an index that a BOUND node refused, in the same words on every back end. */
_Noreturn void pm_raise_out_of_range(const pm_origin *origin, int64_t index, int64_t extent);

#endif
