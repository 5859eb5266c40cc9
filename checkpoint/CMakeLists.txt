add_subdirectory(gguf)
add_subdirectory(hub)
lockstep_library(checkpoint PUBLIC base gguf PRIVATE hub system PkgConfig::pcre2 PkgConfig::xxhash)
