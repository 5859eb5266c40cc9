lockstep_library(api_generate
  PUBLIC base coordinator_text text_reply nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE checkpoint grammar system PkgConfig::xxhash prometheus-cpp::core OpenSSL::Crypto)
