lockstep_library(worker_metrics PUBLIC base PRIVATE prometheus-cpp::core)
