lockstep_library(worker_engine PUBLIC base)
