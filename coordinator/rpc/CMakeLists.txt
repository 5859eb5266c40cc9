lockstep_library(coordinator_rpc PUBLIC base)
