lockstep_library(checkpoint PUBLIC base PRIVATE system)
