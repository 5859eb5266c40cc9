lockstep_library(system
  PUBLIC base nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE spdlog::spdlog PkgConfig::xxhash)
