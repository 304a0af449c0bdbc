pumice_add_sources(vulkan/*.c)
target_compile_definitions(pumice_objects PUBLIC PM_WITH_VULKAN)
