lockstep_library(kernels_cpu PUBLIC kernels PRIVATE system hwy::hwy)
