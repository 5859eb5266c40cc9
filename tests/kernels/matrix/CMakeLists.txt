lockstep_library(test_matrix PUBLIC kernels test_support PRIVATE Threads::Threads)
