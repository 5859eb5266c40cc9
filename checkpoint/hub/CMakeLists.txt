lockstep_library(hub PUBLIC base system PRIVATE CURL::libcurl OpenSSL::Crypto)
