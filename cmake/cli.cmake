# The pumice command and the embedding example. Both see only include/pumice.h.
find_path(JSON_C_INCLUDE_DIR json-c/json.h REQUIRED)
find_library(JSON_C_LIBRARY json-c REQUIRED)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(pumice_cli ${cli_sources})
pumice_embed(pumice_cli cli/page "" explain.h page_file)
target_include_directories(pumice_cli PRIVATE cli)
set_target_properties(pumice_cli PROPERTIES OUTPUT_NAME pumice)
target_include_directories(pumice_cli SYSTEM PRIVATE ${JSON_C_INCLUDE_DIR})
target_link_libraries(pumice_cli PRIVATE pumice_static ${JSON_C_LIBRARY} m)
install(TARGETS pumice_cli)

add_executable(embed_example examples/embed.c)
target_link_libraries(embed_example PRIVATE pumice_static)
