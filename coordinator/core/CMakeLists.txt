lockstep_library(coordinator_core PUBLIC base checkpoint PRIVATE kernels_plan PkgConfig::xxhash)
