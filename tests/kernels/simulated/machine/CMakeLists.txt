set(Boost_USE_STATIC_LIBS ON)
find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS context)
lockstep_library(simulated_machine PUBLIC base PRIVATE Boost::context)
