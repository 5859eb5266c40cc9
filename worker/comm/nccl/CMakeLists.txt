# Only the header is needed to build: the library is loaded at run time.
find_path(LOCKSTEP_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT LOCKSTEP_NCCL_INCLUDE_DIR)
  message(STATUS "nccl.h was not found, so this build will refuse --transport nccl")
  add_subdirectory(absent)
  return()
endif()

lockstep_library(worker_comm_nccl PUBLIC worker_comm PRIVATE worker_comm_gpu kernels_cuda system)
target_include_directories(worker_comm_nccl SYSTEM PRIVATE ${LOCKSTEP_NCCL_INCLUDE_DIR})
