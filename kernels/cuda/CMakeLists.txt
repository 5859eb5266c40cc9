lockstep_library(kernels_cuda PUBLIC kernels CUDA::cudart_static PRIVATE system ${CMAKE_DL_LIBS})
target_compile_definitions(kernels_cuda
  PUBLIC LOCKSTEP_CUDA
  PRIVATE LOCKSTEP_CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
# The tuning cache is keyed by the build.
target_link_options(kernels_cuda INTERFACE LINKER:--build-id=sha1)
