lockstep_test(kernels_test test_devices test_matrix)
# The references are real work, and GPU runs repeat them under each of compute-sanitizer's tools.
target_compile_options(kernels_test PRIVATE -O1)
