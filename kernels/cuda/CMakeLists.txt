lockstep_library(kernels_cuda PUBLIC kernels CUDA::cudart_static PRIVATE system ${CMAKE_DL_LIBS})
target_compile_definitions(kernels_cuda
  PUBLIC LOCKSTEP_CUDA
  PRIVATE LOCKSTEP_CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
# The tuning cache is keyed by the build.
target_link_options(kernels_cuda INTERFACE LINKER:--build-id=sha1)

# One kernel needs Blackwell's own instructions. The driver picks code for each file, so those cards
# still compile the portable PTX of the others.
set(blackwell_flags)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND blackwell_flags -gencode=arch=compute_100a,code=sm_100a)
endif()
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.9)
  list(APPEND blackwell_flags -gencode=arch=compute_103a,code=sm_103a)
endif()
set_source_files_properties(block_sparse_blackwell.cu PROPERTIES COMPILE_OPTIONS "${blackwell_flags}")
