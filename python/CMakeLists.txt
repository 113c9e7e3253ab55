execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(tickwise_python NB_SUPPRESS_WARNINGS NB_DOMAIN tickwise PROTECT_STACK native.cpp)
target_link_libraries(tickwise_python PRIVATE tickwise_library ${TICKWISE_GPU_DRIVER})
# Another module in the process may have another Boost, or another XGrammar.
target_link_options(tickwise_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tickwise_python PROPERTIES OUTPUT_NAME _native)
