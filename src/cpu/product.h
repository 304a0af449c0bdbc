/* Products and convolutions, which are one computation here: rows that windows.h finds, times matrices that weights.h
 * packs. A task takes a block of rows and a few panels of columns of one matrix. */
#ifndef PM_CPU_PRODUCT_H
#define PM_CPU_PRODUCT_H

#include "cpu/epilogue.h"
#include "cpu/weights.h"
#include "cpu/windows.h"

/* These keep a task's sums, and the rows and weights in use, in the second-level cache. */
#define PM_CPU_BLOCK_ROWS 256
#define PM_CPU_BLOCK_COLUMNS 256

typedef struct pm_cpu_product_part {
  pm_cpu_weights weights;
  pm_cpu_epilogue epilogue;
} pm_cpu_product_part;

typedef struct pm_cpu_product {
  pm_cpu_step step;
  const pm_cpu_isa *isa;
  bool depthwise;
  bool on_strips, rounds_rows; /* whether it is a product with quantized weights, and one with int8 rows too */
  int64_t groups;              /* 1 if it is depthwise */
  pm_cpu_strided input;
  pm_cpu_windows windows;
  const pm_index *rows;
  int64_t most_block_rows, fewest_tasks; /* the latter for each thread */
  int part_count;
  pm_cpu_product_part *parts;
} pm_cpu_product;

/* The sizes of one call, and how it is cut into tasks. Column blocks are numbered through the parts. */
typedef struct pm_cpu_product_job {
  const pm_cpu_product *product;
  int64_t matrices, rows, length;
  int64_t groups_at_once; /* narrow groups share a task, for they share cache lines and a table of pointers */
  int64_t row_blocks, column_blocks, block_panels;
  /* Whether neighbouring tasks, which tend to run on one thread, share their weights rather than their rows. */
  bool rows_first;
  const void *packed; /* weights that are no constant */
} pm_cpu_product_job;

int64_t pm_cpu_product_scratch_bytes(const pm_cpu_product *product);
/* A pm_cpu_task. */
void pm_cpu_product_task(const void *job, int64_t number, pm_cpu_worker *worker);

/* For a product `on_strips`. Returns false, having only reserved memory, if these rows had better have widened weights.
 */
bool pm_cpu_run_on_strips(const pm_cpu_product *product, pm_cpu_executor *executor, int64_t rows);

#endif
