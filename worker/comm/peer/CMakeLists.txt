lockstep_library(worker_comm_peer PUBLIC worker_comm PRIVATE worker_comm_gpu system ${CMAKE_DL_LIBS})
