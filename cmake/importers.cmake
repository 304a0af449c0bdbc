pumice_add_sources(aten/*.c formats/pt2*.c)
target_compile_definitions(pumice_objects PUBLIC PM_WITH_IMPORTERS)
