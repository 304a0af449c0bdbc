# The Vulkan back end. It needs glslang and the Vulkan headers; the loader is opened at run time.
pumice_add_sources(vulkan/*.c vulkan/kernels/*.c)
target_compile_definitions(pumice_objects PUBLIC PM_WITH_VULKAN)
target_link_libraries(pumice_dependencies INTERFACE ${CMAKE_DL_LIBS})

set(PUMICE_TOOLCHAIN_PREFIX "auto" CACHE STRING
    "A prefix with a shared glslang and the Vulkan headers; empty for the system's; auto for .deps/conda if it has them")
set(toolchain_prefix "${PUMICE_TOOLCHAIN_PREFIX}")
if(toolchain_prefix STREQUAL "auto")
  set(toolchain_prefix "")
  if(EXISTS ${PROJECT_SOURCE_DIR}/.deps/conda/include/glslang AND NOT CMAKE_CROSSCOMPILING)
    set(toolchain_prefix ${PROJECT_SOURCE_DIR}/.deps/conda)
  endif()
endif()

# A prefix holds other packages too, such as zlib. So that they never shadow the system's, the include path and the
# run path get only a folder of links to what is wanted.
function(pumice_use_toolchain_prefix prefix)
  set(glslang libglslang${CMAKE_SHARED_LIBRARY_SUFFIX})
  foreach(needed include/glslang/build_info.h include/vulkan/vulkan_core.h lib/${glslang})
    if(NOT EXISTS ${prefix}/${needed})
      message(FATAL_ERROR "${prefix} lacks ${needed}. Pass -DPUMICE_TOOLCHAIN_PREFIX= to use the system's toolchain.")
    endif()
  endforeach()
  # The prefix's C++ run-time library comes along, because its drivers and layers need one that new.
  set(patterns include/glslang include/vulkan include/vk_video lib/libglslang.* lib/libSPIRV.* lib/libSPIRV-Tools.*
               lib/libSPIRV-Tools-opt.* lib/libstdc++.so.6 lib/libgcc_s.so.1 lib/libc++.*)
  list(TRANSFORM patterns PREPEND ${prefix}/)
  file(GLOB wanted RELATIVE ${prefix} ${patterns})
  set(links ${PROJECT_BINARY_DIR}/toolchain)
  file(REMOVE_RECURSE ${links})
  file(MAKE_DIRECTORY ${links}/include ${links}/lib)
  foreach(path IN LISTS wanted)
    file(CREATE_LINK ${prefix}/${path} ${links}/${path} SYMBOLIC)
  endforeach()
  target_include_directories(pumice_dependencies SYSTEM INTERFACE ${links}/include)
  target_link_libraries(pumice_dependencies INTERFACE ${links}/lib/${glslang})
endfunction()

# Distributions split glslang into libraries that differ from version to version, and often ship them static.
function(pumice_use_system_toolchain)
  find_path(GLSLANG_INCLUDE_DIR glslang/build_info.h)
  find_path(VULKAN_INCLUDE_DIR vulkan/vulkan_core.h)
  set(libraries "")
  foreach(name SPIRV glslang MachineIndependent GenericCodeGen OSDependent OGLCompiler HLSL SPIRV-Tools-opt SPIRV-Tools)
    find_library(${name}_LIBRARY ${name})
    if(${name}_LIBRARY)
      list(APPEND libraries ${${name}_LIBRARY})
    endif()
  endforeach()
  if(NOT GLSLANG_INCLUDE_DIR OR NOT VULKAN_INCLUDE_DIR OR NOT glslang_LIBRARY)
    message(FATAL_ERROR "The Vulkan back end needs glslang and the Vulkan headers (on Debian and Ubuntu: glslang-dev, "
                        "spirv-tools and libvulkan-dev). Pass -DPUMICE_VULKAN=OFF to build without it.")
  endif()
  target_include_directories(pumice_dependencies SYSTEM INTERFACE ${GLSLANG_INCLUDE_DIR} ${VULKAN_INCLUDE_DIR})
  if(APPLE)
    target_link_libraries(pumice_dependencies INTERFACE ${libraries} c++)
    return()
  endif()
  # The archives refer to each other. Their symbols stay private, since a driver may bring its own glslang.
  target_link_libraries(pumice_dependencies INTERFACE -Wl,--start-group ${libraries} -Wl,--end-group
                        $<IF:$<PLATFORM_ID:Android>,c++,stdc++>)
  target_link_options(pumice_dependencies INTERFACE LINKER:--exclude-libs,ALL)
endfunction()

function(pumice_report_toolchain glslang_include_dir vulkan_include_dir)
  file(STRINGS ${glslang_include_dir}/glslang/build_info.h version REGEX "^#define GLSLANG_VERSION_(MAJOR|MINOR|PATCH) ")
  string(REGEX MATCHALL "[0-9]+" version "${version}")
  list(JOIN version . version)
  file(STRINGS ${vulkan_include_dir}/vulkan/vulkan_core.h matrices REGEX "^#define VK_KHR_cooperative_matrix ")
  set(reasons "")
  if(version VERSION_LESS 13)
    list(APPEND reasons "glslang is older than 13")
  endif()
  if(NOT matrices)
    list(APPEND reasons "the Vulkan headers are older than 1.3.255")
  endif()
  message(STATUS "Vulkan: glslang ${version} from ${glslang_include_dir}")
  if(reasons)
    list(JOIN reasons " and " reasons)
    message(STATUS "Vulkan: cooperative matrices are off, because ${reasons}. "
                   "PUMICE_TOOLCHAIN_PREFIX can name a newer toolchain.")
  else()
    message(STATUS "Vulkan: cooperative matrices are on, for devices that have them")
  endif()
endfunction()

function(pumice_embed_glsl folder)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*.glsl)
  list(TRANSFORM files REPLACE "^.*/(.*)\\.glsl$" "\\1" OUTPUT_VARIABLE names)
  list(JOIN names , names)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed_glsl.cmake)
  set(output ${PROJECT_BINARY_DIR}/generated/glsl_files.c)
  add_custom_command(OUTPUT ${output}
                     COMMAND ${CMAKE_COMMAND} -DFOLDER=${folder} -DNAMES=${names} -DOUTPUT=${output} -P ${script}
                     DEPENDS ${files} ${script}
                     COMMENT "Embedding the GLSL kernels"
                     VERBATIM)
  target_sources(pumice_objects PRIVATE ${output})
endfunction()

if(toolchain_prefix)
  get_filename_component(toolchain_prefix ${toolchain_prefix} REALPATH BASE_DIR ${PROJECT_SOURCE_DIR})
  pumice_use_toolchain_prefix(${toolchain_prefix})
  pumice_report_toolchain(${toolchain_prefix}/include ${toolchain_prefix}/include)
  # What is installed outlives the build folder and its links.
  list(APPEND CMAKE_INSTALL_RPATH ${toolchain_prefix}/lib)
else()
  pumice_use_system_toolchain()
  pumice_report_toolchain(${GLSLANG_INCLUDE_DIR} ${VULKAN_INCLUDE_DIR})
endif()
pumice_embed_glsl(${PROJECT_SOURCE_DIR}/src/vulkan/kernels)
