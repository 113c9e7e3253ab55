# The back ends' tests, cross-compiled for 64-bit Arm and run under qemu-user. Emulation shows correctness, never speed.
# It takes only the sources that need no Arm build of a library: fmt is used as headers, GoogleTest as source.
cmake_minimum_required(VERSION 3.25)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_BUILD_TYPE Release)
project(tickwise_arm LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
include(${root}/cmake/Bundles.cmake)
include(${root}/cmake/Compiler.cmake)
include(${root}/cmake/Kernels.cmake)
tickwise_set_kernel_flags(${root}/src)

set(googletest /usr/src/googletest)
add_library(googletest STATIC ${googletest}/googletest/src/gtest-all.cc ${googletest}/googletest/src/gtest_main.cc)
target_include_directories(googletest SYSTEM PUBLIC ${googletest}/googletest)
target_compile_options(googletest PRIVATE -O0)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/src/backends/cpu/*.cpp ${root}/src/backends/reference/*.cpp
     ${root}/src/program/*.cpp)
foreach(source base/error base/files base/memory base/units base/utf8 compute/isa compute/thread_pool formats/dequantize
               formats/int4_matrix formats/q4_k_search formats/quantize formats/stored_matrix)
  list(APPEND sources ${root}/src/${source}.cpp)
endforeach()
file(GLOB tests CONFIGURE_DEPENDS ${root}/tests/unit/backends/*.cpp)
tickwise_bundle(sources ${root}/src)
tickwise_bundle(tests ${root}/tests/unit)
add_executable(backends_test ${sources} ${tests})
target_include_directories(backends_test PRIVATE ${root}/include ${root}/src ${root}/tests/unit)
target_compile_definitions(backends_test PRIVATE FMT_HEADER_ONLY)
target_compile_options(backends_test PRIVATE -Wno-psabi)
target_link_libraries(backends_test PRIVATE googletest)

enable_testing()
set(qemu qemu-aarch64 -L /usr/aarch64-linux-gnu)
# Emulation is slow, so the tests are dealt out to processes that can run side by side.
set(shards 7)
foreach(number RANGE 1 ${shards})
  math(EXPR index "${number} - 1")
  add_test(NAME arm_${number} COMMAND ${qemu} -cpu max $<TARGET_FILE:backends_test> --gtest_brief=1)
  set_property(TEST arm_${number} PROPERTY ENVIRONMENT GTEST_TOTAL_SHARDS=${shards} GTEST_SHARD_INDEX=${index})
endforeach()
# This one has the dot product extension and no i8mm.
add_test(NAME arm_without_i8mm COMMAND ${qemu} -cpu cortex-a76 $<TARGET_FILE:backends_test> --gtest_brief=1
                                       --gtest_filter=*MatchesDoublePrecision*)
