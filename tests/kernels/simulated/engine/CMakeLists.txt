# A program of its own, so that work on a kernel does not rebuild the engine.
lockstep_test(engine_simulated_test simulated_gpu kernels_cpu worker_engine)
target_sources(engine_simulated_test PRIVATE
  "$<FILTER:$<TARGET_OBJECTS:engine_test>,INCLUDE,/small_model[.]cc>")
