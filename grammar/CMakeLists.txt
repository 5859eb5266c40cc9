lockstep_library(grammar PUBLIC base
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::utf8proc xgrammar)
