#include "cpu/lines.h"

pm_cpu_lines pm_cpu_compile_lines(pm_cpu_compiler *compiler, const pm_kernel *kernel, pm_cpu_group along) {
  const pm_part *part = &kernel->parts.items[0];
  pm_cpu_tiling tiling = {.pool = compiler->indices, .domain = part->domain};
  pm_cpu_group across = along == PM_CPU_COLUMNS ? PM_CPU_ROWS : PM_CPU_OUTER;
  for (int i = 0; i < part->domain.rank; i++) {
    bool is_line = kernel->row_axes >> kernel->order[i] & 1;
    pm_cpu_tiling_add(&tiling, is_line ? along : across, kernel->order[i]);
    if (is_line && along == PM_CPU_ROWS) across = PM_CPU_COLUMNS;
  }
  pm_cpu_goals read = {.tiling = &tiling, .result = kernel->operands[0].expr};
  pm_cpu_goals store = {.tiling = &tiling, .stores = part->stores.items, .store_count = part->stores.count};
  pm_cpu_lines lines = {.read = pm_cpu_program_compile(compiler, &read),
                        .store = pm_cpu_program_compile(compiler, &store)};
  for (int group = 0; group < PM_CPU_GROUPS; group++) {
    lines.extents[group] = pm_cpu_axes_extent(&tiling, &tiling.groups[group]);
  }
  return lines;
}
