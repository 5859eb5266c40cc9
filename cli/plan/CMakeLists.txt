lockstep_library(cli_plan PUBLIC cli coordinator_core kernels_plan PRIVATE worker_model)
# This runs once, and optimising it would take longer than it ever will.
target_compile_options(cli_plan PRIVATE -O0)
