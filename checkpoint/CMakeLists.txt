add_subdirectory(hub)
lockstep_library(checkpoint PUBLIC base PRIVATE hub system PkgConfig::xxhash)
