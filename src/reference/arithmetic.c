/* Fills, scalar maps and reductions. graph/scalar_op.h says what each op means. */
#include <string.h>

#include "base/checked.h"
#include "reference/step.h"

void pm_step_fill(const pm_step *step) {
  size_t size = pm_dtype_size(step->node->dtype);
  int64_t count = step->result.count;
  pm_scalar_store(step->node->dtype, step->out, 0, step->node->as.scalar);
  for (int64_t done = 1; done < count; done *= 2) {
    memcpy((char *)step->out + (size_t)done * size, step->out, (size_t)pm_min(done, count - done) * size);
  }
}

/* The arithmetic that is done on whole weights. False for any other op. */
static bool map_float32(pm_scalar_op op, const float *a, const float *b, float *out, int64_t count) {
  switch (op) {
    case PM_OP_ADD:
      for (int64_t i = 0; i < count; i++) out[i] = a[i] + b[i];
      return true;
    case PM_OP_SUB:
      for (int64_t i = 0; i < count; i++) out[i] = a[i] - b[i];
      return true;
    case PM_OP_MUL:
      for (int64_t i = 0; i < count; i++) out[i] = a[i] * b[i];
      return true;
    case PM_OP_DIV:
      for (int64_t i = 0; i < count; i++) out[i] = a[i] / b[i];
      return true;
    default: return false;
  }
}

void pm_step_map(const pm_step *step) {
  const pm_node *node = step->node;
  const pm_dense *inputs = step->inputs;
  if (node->dtype == PM_FLOAT32 && node->input_count == 2 &&
      map_float32(node->as.op, inputs[0].data, inputs[1].data, step->out, step->result.count)) {
    return;
  }
  pm_dtype operand_dtype = inputs[node->input_count - 1].dtype;
  for (int64_t i = 0; i < step->result.count; i++) {
    pm_scalar operands[3] = {{0}};
    for (int k = 0; k < node->input_count; k++) operands[k] = pm_scalar_load(inputs[k].dtype, inputs[k].data, i);
    pm_scalar_store(node->dtype, step->out, i, pm_scalar_apply(node->as.op, operand_dtype, node->dtype, operands));
  }
}

void pm_step_reduce(const pm_step *step) {
  const pm_dense *input = &step->inputs[0], *result = &step->result;
  pm_scalar_op op = step->node->as.reduce.op;
  pm_dtype wide = pm_dtype_is_float(input->dtype) ? PM_FLOAT64 : input->dtype;
  pm_scalar *totals = PM_NEW_ARRAY(step->scratch, pm_scalar, result->count);
  for (int64_t i = 0; i < result->count; i++) totals[i] = pm_reduction_identity(op, wide);

  int64_t coords[PM_MAX_AXES] = {0};
  for (int64_t i = 0; i < input->count; i++) {
    int64_t target = 0;
    for (int axis = 0; axis < result->rank; axis++) {
      if (!(step->node->as.reduce.axes >> axis & 1)) target = target * result->extents[axis] + coords[axis];
    }
    pm_scalar operands[] = {totals[target], pm_scalar_load(input->dtype, input->data, i)};
    totals[target] = pm_scalar_apply(op, wide, wide, operands);
    pm_coords_advance(coords, input->extents, input->rank);
  }
  for (int64_t i = 0; i < result->count; i++) pm_scalar_store(result->dtype, step->out, i, totals[i]);
}
