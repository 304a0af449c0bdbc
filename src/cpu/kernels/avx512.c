/* AVX-512. A tile's sums take 24 of the 32 registers. */
#define LANES 16
#define PANEL_VECTORS 4
#include "cpu/kernels/all.h"

const pm_cpu_isa pm_cpu_avx512 = {.name = "avx512", ALL_KERNELS};
