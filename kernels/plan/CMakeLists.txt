lockstep_library(kernels_plan PUBLIC base)
