add_executable(kernel_bench kernel_bench.cc)
target_link_libraries(kernel_bench PRIVATE worker_engine benchmark::benchmark)

add_executable(cluster_bench cluster_bench.cc)
target_link_libraries(cluster_bench PRIVATE coordinator_core benchmark::benchmark)

add_subdirectory(relay)
