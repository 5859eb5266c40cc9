lockstep_test(comm_test worker_comm_connect worker_comm_ucx system test_devices)
if(LOCKSTEP_CUDA)
  target_link_libraries(comm_test PRIVATE kernels_cuda worker_comm_peer)
endif()
# These fill and compare megabytes.
set_source_files_properties(scenes.cc PROPERTIES COMPILE_OPTIONS -O1)
