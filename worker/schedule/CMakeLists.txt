lockstep_library(worker_schedule PUBLIC base PRIVATE PkgConfig::xxhash)
