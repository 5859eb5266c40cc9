lockstep_library(text_jinja PUBLIC base nlohmann_json::nlohmann_json PRIVATE PkgConfig::utf8proc)
