add_subdirectory(gguf)
add_subdirectory(hub)
add_subdirectory(pytorch)
lockstep_library(checkpoint PUBLIC base gguf
  PRIVATE hub pytorch_format system PkgConfig::pcre2 PkgConfig::xxhash)
