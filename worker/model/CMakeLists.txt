lockstep_library(worker_model PUBLIC checkpoint kernels worker_comm PRIVATE PkgConfig::xxhash)
