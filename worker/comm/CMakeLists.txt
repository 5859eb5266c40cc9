lockstep_library(worker_comm PUBLIC kernels)
