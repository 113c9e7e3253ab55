find_package(Threads REQUIRED)
find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS json)
find_package(OpenSSL REQUIRED)
find_package(CURL REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(toml REQUIRED IMPORTED_TARGET tomlplusplus)

# Runs a script that builds a library once, into the cache folder, for all presets and checkouts.
function(tickwise_cached_library folder_name script)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../scripts/${script})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
  execute_process(COMMAND python3 -B ${script} ${ARGN} OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE
                  RESULT_VARIABLE failure)
  if(failure)
    message(FATAL_ERROR "${script} failed (${failure}). It needs g++, and python3 with venv: run `make build`.")
  endif()
  set(${folder_name} ${folder} PARENT_SCOPE)
endfunction()

# No distribution packages XGrammar.
block()
  tickwise_cached_library(folder xgrammar_library.py)
  add_library(xgrammar STATIC IMPORTED)
  set_target_properties(xgrammar PROPERTIES IMPORTED_LOCATION ${folder}/libxgrammar.a
                                            INTERFACE_INCLUDE_DIRECTORIES ${folder}/include)
endblock()
