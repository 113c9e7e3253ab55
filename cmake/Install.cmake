# The components are `runtime` and `development`, or with TICKWISE_PYTHON only `wheel`.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Puts ggml, unless it is the system's, into a folder of its own, so that it cannot clash with another program's.
# After the component come pairs of a target and the folder that it is installed in.
function(tickwise_install_ggml destination component)
  if(NOT TICKWISE_GPU OR NOT TICKWISE_GGML_FOLDER)
    return()
  endif()
  # By the names that the loader asks for, because a wheel cannot hold links.
  foreach(name libggml.so.1 libggml-base.so.1 libggml-${TICKWISE_GPU}.so)
    file(REAL_PATH ${TICKWISE_GGML_FOLDER}/${name} library)
    install(FILES ${library} RENAME ${name} DESTINATION ${destination} COMPONENT ${component})
  endforeach()
  cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  while(ARGN)
    list(POP_FRONT ARGN target folder)
    cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
    cmake_path(RELATIVE_PATH destination BASE_DIRECTORY ${folder} OUTPUT_VARIABLE relative)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/${relative})
  endwhile()
endfunction()

# Those of the libraries that are built from source.
function(tickwise_install_licences destination component)
  get_target_property(libraries xgrammar IMPORTED_LOCATION)
  if(TICKWISE_GPU)
    list(APPEND libraries ${TICKWISE_GGML_FOLDER})
  endif()
  foreach(library ${libraries})
    cmake_path(GET library PARENT_PATH folder)
    install(DIRECTORY ${folder}/licenses/ DESTINATION ${destination} COMPONENT ${component})
  endforeach()
endfunction()

if(TICKWISE_PYTHON)
  install(TARGETS tickwise_python LIBRARY DESTINATION tickwise COMPONENT wheel)
  install(TARGETS tickwise RUNTIME DESTINATION tickwise/bin COMPONENT wheel)
  tickwise_install_ggml(tickwise/ggml wheel tickwise tickwise/bin tickwise_python tickwise)
  tickwise_install_licences(tickwise/licenses wheel)
  return()
endif()

install(TARGETS tickwise RUNTIME COMPONENT runtime)
install(TARGETS tickwise_shared EXPORT tickwise LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
tickwise_install_ggml(${CMAKE_INSTALL_LIBDIR}/tickwise runtime
                      tickwise ${CMAKE_INSTALL_BINDIR} tickwise_shared ${CMAKE_INSTALL_LIBDIR})
install(FILES LICENSE TYPE DOC COMPONENT runtime)
tickwise_install_licences(${CMAKE_INSTALL_DOCDIR} runtime)

install(DIRECTORY include/tickwise TYPE INCLUDE COMPONENT development)
block()
  set(destination ${CMAKE_INSTALL_LIBDIR}/cmake/tickwise)
  install(EXPORT tickwise FILE tickwise-config.cmake NAMESPACE tickwise:: DESTINATION ${destination}
          COMPONENT development)
  write_basic_package_version_file(tickwise-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/tickwise-config-version.cmake DESTINATION ${destination} COMPONENT development)

  # Relative to the file, so that an install can be moved.
  file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/tickwise.pc.in tickwise.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/tickwise.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT development)
endblock()
