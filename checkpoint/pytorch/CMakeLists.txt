lockstep_library(pytorch_format PUBLIC base system)
