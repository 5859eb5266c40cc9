add_executable(kernel_bench kernel_bench.cc expert_bench.cc latent_bench.cc op_bench.cc
  pooled_bench.cc recurrent_bench.cc block_sparse_bench.cc stream_bench.cc)
target_link_libraries(kernel_bench PRIVATE worker_engine test_support benchmark::benchmark)

add_executable(cluster_bench cluster_bench.cc)
target_link_libraries(cluster_bench PRIVATE coordinator_core benchmark::benchmark)

add_subdirectory(relay)
