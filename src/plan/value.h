/* Values are the tensors that kernels store and load. Each has one representation in memory. */
#ifndef PM_PLAN_VALUE_H
#define PM_PLAN_VALUE_H

#include "graph/graph.h"

typedef struct pm_representation {
  /* What is in memory. Precision may make it another float type than the value's own. */
  pm_dtype dtype;
  /* The axes, from outermost to innermost. */
  int order[PM_MAX_AXES];
  /* The innermost extent is rounded up to a multiple of this. The padding holds anything, NaN too. */
  int pack;
  /* A texture has four innermost elements in a texel. The first `layer_axes` of `order` choose its layer, which makes
   * it 3-D, and the others before `row_axes` its row. */
  bool texture;
  int layer_axes, row_axes;
  int64_t width, height, depth; /* in texels, at the largest sizes */
} pm_representation;

typedef enum pm_storage_kind { PM_IN_BUFFER, PM_IN_TEXTURE_2D, PM_IN_TEXTURE_3D, PM_STORAGE_KINDS } pm_storage_kind;

static inline pm_storage_kind pm_storage_kind_of(const pm_representation *representation) {
  if (!representation->texture) return PM_IN_BUFFER;
  return representation->layer_axes ? PM_IN_TEXTURE_3D : PM_IN_TEXTURE_2D;
}

typedef enum pm_value_role {
  PM_VALUE_TEMPORARY,
  PM_VALUE_CONSTANT,
  /* Inputs and outputs of a segment are dense row-major buffers of their own dtype. */
  PM_VALUE_INPUT,
  PM_VALUE_OUTPUT,
} pm_value_role;

typedef struct pm_value {
  int id; /* its place in the segment's list */
  pm_value_role role;
  int number;    /* which input or output */
  bool resident; /* an input that kernels use where it lies in the device's memory */
  /* An input that scatters change in place, until it holds the output `output_number`. */
  bool is_also_output;
  int output_number;
  pm_dtype dtype;
  pm_tuple shape;
  pm_representation representation;
  const pm_index *bytes;
  const pm_node *node; /* for a constant, the plan's evaluator gives its elements; otherwise only a name */
  /* The kernels that store it and that load it last. Inputs start at -1, and outputs end past the last kernel. */
  int first_kernel, last_kernel;
} pm_value;

typedef PM_LIST(pm_value *) pm_value_list;

/* At the export's example sizes, which guide choices and never decide correctness. */
static inline int64_t pm_node_example_elements(const pm_node *node) {
  return pm_index_example(pm_shape_elements(node->region->graph->pool, &node->shape));
}

/* Row-major, with no padding. */
pm_representation pm_dense_representation(pm_dtype dtype, int rank);
/* The extents as they lie in memory: outermost first, and with the padding. */
pm_tuple pm_value_stored_shape(const pm_value *value);
/* Where the element at `coords` lies, in elements from the start. A NULL coordinate counts as 0. */
const pm_index *pm_value_offset(const pm_value *value, const pm_tuple *coords);
/* The distance between neighbours along an axis, in elements. */
const pm_index *pm_value_stride(const pm_value *value, int axis);
/* Sets the representation, and `bytes` with it. */
void pm_value_represent(pm_value *value, pm_representation representation);
/* For sizes that no call has checked, such as a file's examples. It is never negative, and raises on overflow. */
int64_t pm_value_bytes(const pm_value *value, const int64_t *symbols);

#endif
