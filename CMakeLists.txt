cmake_minimum_required(VERSION 3.25)
project(tickwise VERSION 0.1.0 LANGUAGES CXX)

option(TICKWISE_TESTS "Build the unit tests" ON)
option(TICKWISE_FUZZ "Build the libFuzzer programs (needs Clang)" OFF)
set(TICKWISE_GPU "" CACHE STRING "vulkan or cuda; empty builds the program without ggml")
option(TICKWISE_GPU_TESTS "Also build the tests that need ggml: for TICKWISE_GPU, or else for Vulkan" OFF)
set(TICKWISE_SANITIZE "" CACHE STRING "Value of -fsanitize=, such as address,undefined")

include(cmake/Bundles.cmake)
include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Gpu.cmake)
include(cmake/Kernels.cmake)
include(cmake/Targets.cmake)

add_subdirectory(src)
include(cmake/Install.cmake)

if(TICKWISE_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
  add_subdirectory(bench)
endif()

if(TICKWISE_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
