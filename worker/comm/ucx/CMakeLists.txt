lockstep_library(worker_comm_ucx PUBLIC worker_comm PRIVATE system PkgConfig::ucx PkgConfig::xxhash)
# Otherwise the program would hold its own copy of ucm_global_opts, sized for one UCX release.
set_target_properties(worker_comm_ucx PROPERTIES POSITION_INDEPENDENT_CODE ON)
