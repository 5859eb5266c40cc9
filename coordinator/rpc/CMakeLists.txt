lockstep_library(coordinator_rpc PUBLIC coordinator_core system PRIVATE proto_codec OpenSSL::Crypto)
