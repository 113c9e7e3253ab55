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
tickwise_folder(sampling USES text compute)
tickwise_folder(grammar USES text LIBRARIES xgrammar)
tickwise_folder(runtime USES models backends/reference backends/cpu backends/split sampling grammar hub
                LIBRARIES PkgConfig::xxhash)
tickwise_folder(engine USES runtime scheduler sampling store telemetry LIBRARIES PkgConfig::xxhash)
tickwise_folder(server USES engine telemetry LIBRARIES OpenSSL::SSL PkgConfig::toml)
tickwise_folder(cli USES server hub client LIBRARIES CLI11::CLI11 PkgConfig::toml PkgConfig::utf8proc)

tickwise_embed_files(tickwise_server dashboard_files ${CMAKE_CURRENT_SOURCE_DIR}/server/dashboard/static)
tickwise_embed_files(tickwise_server openapi_files ${CMAKE_CURRENT_SOURCE_DIR}/server/openapi)
target_compile_definitions(tickwise_cli PRIVATE TICKWISE_VERSION="${PROJECT_VERSION}")

add_executable(tickwise cli/main.cpp)
target_link_libraries(tickwise PRIVATE tickwise_cli ${TICKWISE_GPU_DRIVER})
set_target_properties(tickwise PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
