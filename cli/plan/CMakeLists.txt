lockstep_library(cli_plan PUBLIC cli coordinator_core kernels_plan PRIVATE worker_engine worker_model)
# It is not on any hot path, so -O1 saves compile time.
target_compile_options(cli_plan PRIVATE -O1)
