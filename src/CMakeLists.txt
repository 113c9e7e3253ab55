tickwise_set_kernel_flags(${CMAKE_CURRENT_SOURCE_DIR})
# Beast 1.81 asserts five bytes of a last chunk where three are enough, so an empty chunked body that arrives in pieces
# would abort a build that has assertions.
set_property(SOURCE server/http/request_parser.cpp PROPERTY COMPILE_OPTIONS -DBOOST_DISABLE_ASSERTS)

# The architecture: a folder includes only what it USES, directly or through those.
tickwise_folder(base LIBRARIES spdlog::spdlog)
target_include_directories(tickwise_base PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tickwise_base PUBLIC fmt::fmt Boost::json Threads::Threads)

tickwise_folder(telemetry USES base LIBRARIES CURL::libcurl)
target_compile_definitions(tickwise_telemetry PRIVATE TICKWISE_VERSION="${PROJECT_VERSION}")
tickwise_folder(compute USES base LIBRARIES PkgConfig::hwloc)
tickwise_folder(client USES base LIBRARIES CURL::libcurl)
tickwise_folder(formats USES base)
tickwise_folder(hub USES base LIBRARIES CURL::libcurl OpenSSL::Crypto)
tickwise_folder(text USES formats LIBRARIES PkgConfig::pcre2 PkgConfig::utf8proc)
tickwise_folder(program USES formats)
tickwise_folder(models USES program)
tickwise_folder(backends/reference USES program)
tickwise_folder(backends/cpu USES program compute)
tickwise_folder(backends/split USES program)
# Each program links one of these two, which implement program/gpu.h.
tickwise_folder(backends/no_gpu OBJECT USES program)
if(TARGET ggml_libraries)
  tickwise_folder(backends/ggml OBJECT USES program LIBRARIES ggml_libraries)
endif()
tickwise_folder(cache USES base LIBRARIES OpenSSL::Crypto)
tickwise_folder(store USES cache LIBRARIES PkgConfig::xxhash)
tickwise_folder(scheduler USES cache program)
tickwise_folder(planning USES scheduler store client)
tickwise_folder(sampling USES text compute)
tickwise_folder(grammar USES text LIBRARIES xgrammar)
tickwise_folder(runtime USES models backends/reference backends/cpu backends/split sampling grammar hub
                LIBRARIES PkgConfig::xxhash)
tickwise_folder(engine USES runtime scheduler sampling store telemetry LIBRARIES PkgConfig::xxhash)
tickwise_folder(server USES engine telemetry LIBRARIES OpenSSL::SSL PkgConfig::toml)
tickwise_folder(cli USES server hub client planning LIBRARIES CLI11::CLI11 PkgConfig::toml PkgConfig::utf8proc
                PkgConfig::xxhash)
tickwise_folder(library USES server)
target_compile_definitions(tickwise_library PRIVATE TICKWISE_VERSION="${PROJECT_VERSION}")

# Under a sanitizer, optimising these takes longer than their tests run.
if(TICKWISE_SANITIZE AND NOT TICKWISE_FUZZ)
  foreach(folder telemetry client hub models planning runtime engine server cli library)
    target_compile_options(tickwise_${folder} PRIVATE -O0)
  endforeach()
endif()

tickwise_embed_files(tickwise_server dashboard_files ${CMAKE_CURRENT_SOURCE_DIR}/server/dashboard/static)
tickwise_embed_files(tickwise_server openapi_files ${CMAKE_CURRENT_SOURCE_DIR}/server/openapi)
target_compile_definitions(tickwise_cli PRIVATE TICKWISE_VERSION="${PROJECT_VERSION}")
target_compile_definitions(tickwise_server PRIVATE TICKWISE_VERSION="${PROJECT_VERSION}")

add_executable(tickwise cli/main.cpp)
target_link_libraries(tickwise PRIVATE tickwise_cli ${TICKWISE_GPU_DRIVER})
set_target_properties(tickwise PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# libtickwise.so. The folders that define the public API go in whole, and exports.map hides all else.
configure_file(${PROJECT_SOURCE_DIR}/cmake/exports.map.in exports.map @ONLY)
add_library(tickwise_shared SHARED)
foreach(folder base telemetry runtime engine library)
  target_sources(tickwise_shared PRIVATE $<TARGET_OBJECTS:tickwise_${folder}>)
endforeach()
target_link_libraries(tickwise_shared PRIVATE tickwise_library ${TICKWISE_GPU_DRIVER})
target_link_options(tickwise_shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map
                    LINKER:--gc-sections)
if(NOT TICKWISE_SANITIZE)
  target_link_options(tickwise_shared PRIVATE LINKER:--no-undefined)
endif()
target_compile_features(tickwise_shared INTERFACE cxx_std_20)
set_target_properties(tickwise_shared PROPERTIES OUTPUT_NAME tickwise EXPORT_NAME tickwise VERSION ${PROJECT_VERSION}
                      SOVERSION 0 LINK_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/exports.map
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
