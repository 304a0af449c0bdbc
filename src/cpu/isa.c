#include "cpu/isa.h"

#include <stdlib.h>
#include <string.h>

const pm_cpu_isa *pm_cpu_isa_at(int index) {
#ifdef PM_WITH_X86_KERNELS
  /* Every processor with AVX2 can convert halves too. */
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
  if (index == 1 && avx2) return &pm_cpu_avx2;
  if (index == 2 && avx2 && avx512) return &pm_cpu_avx512;
#endif
  return index == 0 ? &pm_cpu_portable : NULL;
}

const pm_cpu_isa *pm_cpu_isa_choose(void) {
  const char *wanted = getenv("PUMICE_CPU_ISA");
  const pm_cpu_isa *best = &pm_cpu_portable;
  for (int i = 0; pm_cpu_isa_at(i); i++) {
    best = pm_cpu_isa_at(i);
    if (wanted && strcmp(wanted, best->name) == 0) return best;
  }
  if (wanted && *wanted)
    pm_raise(PM_ERROR_ARGUMENT, "PUMICE_CPU_ISA is '%s', which this processor does not run; its best is '%s'", wanted,
             best->name);
  return best;
}
