/* What becomes of a product's sums. The commonest epilogues, which add tensors and clamp, are done by the micro-kernel
 * while the sums are in registers. Any other runs as a program, while they are in cache. */
#ifndef PM_CPU_EPILOGUE_H
#define PM_CPU_EPILOGUE_H

#include "cpu/program.h"

/* The micro-kernel's first addend is kept for the sums of earlier blocks. */
#define PM_CPU_EPILOGUE_ADDENDS (PM_CPU_ADDENDS - 1)

/* Floats that are contiguous along the columns. */
typedef struct pm_cpu_rows {
  const pm_value *value;
  pm_cpu_linear linear;
} pm_cpu_rows;

typedef struct pm_cpu_epilogue {
  const pm_cpu_program *program; /* or NULL, and then the rest says what to do */
  int addend_count;
  pm_cpu_rows addends[PM_CPU_EPILOGUE_ADDENDS], result;
  bool clamps;
  float low, high;
} pm_cpu_epilogue;

pm_cpu_epilogue pm_cpu_epilogue_compile(pm_cpu_compiler *compiler, const pm_cpu_tiling *tiling, const pm_part *part);
/* For an epilogue with no program: has the micro-kernel do it, for the tile that begins at `start`. */
void pm_cpu_epilogue_attach(const pm_cpu_epilogue *epilogue, const pm_cpu_worker *worker, const int64_t *start,
                            pm_cpu_tile_product *product);

#endif
