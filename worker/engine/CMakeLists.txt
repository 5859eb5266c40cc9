lockstep_library(worker_engine
  PUBLIC worker_model worker_schedule worker_comm_connect worker_metrics
  PRIVATE grammar system kernels_cpu $<TARGET_NAME_IF_EXISTS:kernels_cuda>)
