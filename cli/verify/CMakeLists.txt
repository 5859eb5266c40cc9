lockstep_library(cli_verify PUBLIC cli PRIVATE checkpoint proto_inference)
# This waits for servers, and optimising it would take longer than it ever runs.
target_compile_options(cli_verify PRIVATE -O0)
