lockstep_library(coordinator_api PUBLIC base)
