lockstep_library(api_http PUBLIC base PRIVATE system Boost::headers Threads::Threads)
