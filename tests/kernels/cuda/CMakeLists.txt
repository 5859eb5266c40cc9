if(LOCKSTEP_CUDA)
  lockstep_test(cuda_test kernels_cuda)
endif()
