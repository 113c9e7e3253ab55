find_package(benchmark REQUIRED)

add_executable(telemetry_bench telemetry_bench.cpp)
target_link_libraries(telemetry_bench PRIVATE tickwise_telemetry benchmark::benchmark_main)

add_executable(kernels_bench kernels_bench.cpp ${PROJECT_SOURCE_DIR}/tests/unit/backends/random_program.cpp)
target_include_directories(kernels_bench PRIVATE ${PROJECT_SOURCE_DIR}/tests/unit)
target_link_libraries(kernels_bench PRIVATE tickwise_backends_cpu benchmark::benchmark)
