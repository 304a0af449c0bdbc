# Each tests/c/test_*.c is a cmocka program. The other files there are what they share.
find_library(CMOCKA_LIBRARY cmocka REQUIRED)
file(GLOB test_sources CONFIGURE_DEPENDS tests/c/test_*.c)
file(GLOB support_sources CONFIGURE_DEPENDS tests/c/*.c)
list(FILTER support_sources EXCLUDE REGEX "/test_[^/]*$")

add_library(test_support STATIC ${support_sources} $<TARGET_OBJECTS:pumice_objects>)
target_link_libraries(test_support PUBLIC pumice_objects_interface ${CMOCKA_LIBRARY})
add_library(pumice_objects_interface INTERFACE)
target_include_directories(pumice_objects_interface INTERFACE include src)
target_compile_definitions(pumice_objects_interface INTERFACE
                           $<TARGET_PROPERTY:pumice_objects,INTERFACE_COMPILE_DEFINITIONS>)
target_link_libraries(pumice_objects_interface INTERFACE pumice_dependencies)

foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source} tests/c/driver_leaks.c)
  target_link_libraries(${name} PRIVATE test_support)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
