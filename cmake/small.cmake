# A build without importers is for an app. The linker drops what only they would call, and code that an
# ordinary load or call runs little or never is compiled for size.
target_compile_options(pumice_objects PRIVATE -ffunction-sections -fdata-sections)
file(GLOB cold_sources src/runtime/explain*.c src/runtime/profile_*.c src/runtime/verify*.c src/tune/*.c
     src/graph/print.c src/formats/npy.c src/formats/pum_writer.c src/plan/cuts.c src/plan/pieces.c src/plan/split.c
     src/plan/expand_*.c src/vulkan/capabilities.c src/vulkan/describe.c src/vulkan/features.c src/vulkan/profile.c
     src/vulkan/device.c src/vulkan/instance.c src/vulkan/reach.c src/vulkan/product_tiles.c src/cpu/program_compile.c
     src/cpu/slices.c src/cpu/sweep_layout.c src/passes/int8_rows.c src/passes/quantize.c src/passes/repack.c)
set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
