lockstep_test(sim_test coordinator_core worker_member worker_schedule)
target_sources(sim_test PRIVATE ../worker/schedule/fake_device.cc ../worker/schedule/fake_states.cc)
# Unlike other tests, this one runs for longer than it compiles.
target_compile_options(sim_test PRIVATE -O1)
