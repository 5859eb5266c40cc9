lockstep_library(kernels_cuda PUBLIC kernels PRIVATE system CUDA::cudart_static ${CMAKE_DL_LIBS})
