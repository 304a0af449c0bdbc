/* Every micro-kernel, for the one instruction set that the including file is compiled for. */
#ifndef PM_CPU_KERNELS_ALL_H
#define PM_CPU_KERNELS_ALL_H

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/multiply.h"
#include "cpu/kernels/softmax.h"
#include "cpu/kernels/transforms.h"

_Static_assert(PM_CPU_MAX_PANEL >= LANES * PANEL_VECTORS, "scratch memory is sized for the widest panel");

#define NAME_LOOP(op, arity, value) .loops[PM_OP_##op] = loop_##op,
#define NAME_FOLDS(op, identity) .fold_rows[PM_OP_##op] = fold_rows_##op, .fold_columns[PM_OP_##op] = fold_columns_##op,

/* The members of a pm_cpu_isa, but for its name. */
#define ALL_KERNELS                                                                                           \
  .lanes = LANES, .panel = LANES * PANEL_VECTORS, .round_to_half = loop_round_to_half,                        \
  .round_to_bfloat = loop_round_to_bfloat, .widen_halves = widen_halves, .multiply = multiply,                \
  .multiply_halves = multiply_halves, .multiply_depthwise = multiply_depthwise, .softmax_step = softmax_step, \
  .transform_input = transform_input, .transform_output = transform_output,                                   \
  VECTOR_OPS(NAME_LOOP) VECTOR_FOLDS(NAME_FOLDS)

#endif
