lockstep_test(comm_test worker_comm_connect worker_comm_ucx system test_devices)
# These fill and compare megabytes.
set_source_files_properties(scenes.cc PROPERTIES COMPILE_OPTIONS -O1)
