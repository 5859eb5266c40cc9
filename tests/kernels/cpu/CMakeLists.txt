lockstep_test(kernels_cpu_test kernels_cpu test_matrix hwy::hwy)
