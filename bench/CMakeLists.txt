add_executable(kernel_bench kernel_bench.cc)
target_link_libraries(kernel_bench PRIVATE worker_engine benchmark::benchmark)
