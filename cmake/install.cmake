if(SKBUILD)
  set_target_properties(pumice PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
  # A wheel can't hold the links of a versioned library, so it gets the one file under its plain name.
  install(FILES $<TARGET_FILE:pumice> DESTINATION pumice COMPONENT python
          RENAME ${CMAKE_SHARED_LIBRARY_PREFIX}pumice${CMAKE_SHARED_LIBRARY_SUFFIX})
else()
  include(GNUInstallDirs)
  install(TARGETS pumice pumice_static)
  install(FILES include/pumice.h TYPE INCLUDE)
endif()
