lockstep_library(worker_engine
  PUBLIC worker_model worker_schedule
  PRIVATE system worker_comm_connect kernels_cpu $<TARGET_NAME_IF_EXISTS:kernels_cuda>)
