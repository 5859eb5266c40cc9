lockstep_library(coordinator_core PUBLIC base checkpoint PRIVATE PkgConfig::xxhash)
