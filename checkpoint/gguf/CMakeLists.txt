lockstep_library(gguf PUBLIC base system)
