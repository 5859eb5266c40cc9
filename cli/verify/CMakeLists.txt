lockstep_library(cli_verify PUBLIC cli PRIVATE checkpoint proto_inference)
# It is not on any hot path, so -O1 saves compile time.
target_compile_options(cli_verify PRIVATE -O1)
