lockstep_library(api_generate
  PUBLIC base coordinator_text nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE prometheus-cpp::core OpenSSL::Crypto)
