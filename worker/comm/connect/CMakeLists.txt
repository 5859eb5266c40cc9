lockstep_library(worker_comm_connect PUBLIC worker_comm PRIVATE system worker_comm_ucx)
if(LOCKSTEP_CUDA)
  target_link_libraries(worker_comm_connect PRIVATE kernels_cuda worker_comm_nccl worker_comm_peer)
endif()
