lockstep_library(worker_member PUBLIC base)
