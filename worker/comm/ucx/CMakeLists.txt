lockstep_library(worker_comm_ucx PUBLIC worker_comm PRIVATE system PkgConfig::ucx PkgConfig::xxhash)
