/* Every micro-kernel, for the one instruction set that the including file is compiled for. */
#ifndef PM_CPU_KERNELS_ALL_H
#define PM_CPU_KERNELS_ALL_H

#include "cpu/kernels/activations.h"
#include "cpu/kernels/codes.h"
#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/integers.h"
#include "cpu/kernels/multiply.h"
#include "cpu/kernels/queries.h"
#include "cpu/kernels/softmax.h"
#include "cpu/kernels/transforms.h"
#include "cpu/kernels/transpose.h"

_Static_assert(PM_CPU_MAX_PANEL >= LANES * PANEL_VECTORS, "scratch memory is sized for the widest panel");

#define NAME_LOOP(op, arity, value) .loops[PM_OP_##op] = loop_##op,
#define NAME_FOLDS(op, identity) .fold_rows[PM_OP_##op] = fold_rows_##op, .fold_columns[PM_OP_##op] = fold_columns_##op,

static const pm_cpu_integer_kernels INTEGERS = {INTEGER_KERNELS};

/* The members of a pm_cpu_isa, but for its name and its integer kernels. */
#define ALL_KERNELS                                                                                               \
  .lanes = LANES, .panel = LANES * PANEL_VECTORS, .round_to_half = loop_round_to_half,                            \
  .round_to_bfloat = loop_round_to_bfloat, .widen_halves = widen_halves, .multiply = multiply,                    \
  .multiply_halves = multiply_halves, .multiply_depthwise = multiply_depthwise, .softmax_step = softmax_step,     \
  .transform_input = transform_input, .transform_output = transform_output, .narrow_floats = narrow_floats,       \
  .row_bias = ROW_BIAS, .find_range = find_range, .round_row = round_row, .widen_codes = widen_codes,             \
  .on_nibbles = {EACH_FLOAT_HEIGHT(NAME_FLOAT_HEIGHT, 4)}, .on_bytes = {EACH_FLOAT_HEIGHT(NAME_FLOAT_HEIGHT, 8)}, \
  .times_sigmoid = loop_times_sigmoid, .times_normal_cdf = loop_times_normal_cdf,                                 \
  .times_hard_sigmoid = loop_times_hard_sigmoid, .transpose = transpose, .score_keys = score_keys,                \
  .softmax_row = softmax_row, .mix_values = mix_values, VECTOR_OPS(NAME_LOOP) VECTOR_FOLDS(NAME_FOLDS)

#endif
