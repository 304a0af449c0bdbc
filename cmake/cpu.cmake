pumice_add_sources(cpu/*.c cpu/kernels/*.c)
