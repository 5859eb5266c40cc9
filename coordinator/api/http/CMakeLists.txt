lockstep_library(api_http PUBLIC base system PRIVATE Boost::headers OpenSSL::SSL Threads::Threads)
