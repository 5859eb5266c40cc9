lockstep_test(kernels_simulated_test simulated_gpu kernels_cpu test_matrix)
lockstep_simulate_cuda(kernels_simulated_test)
# The op tests are compiled once, and take their devices from the program that links them.
target_sources(kernels_simulated_test PRIVATE
  "$<FILTER:$<TARGET_OBJECTS:kernels_test>,INCLUDE,/(latent|index|select|drafted|row_ops|scan|step|recurrent)[a-z_]*[.]cc>")
# To save time, the second card leaves out the suites whose kernels are the same on both, and the
# comparisons of bits.
set_tests_properties(kernels_simulated_test PROPERTIES ENVIRONMENT
  "GTEST_FILTER=-*RowOp*a10:*SelectTop*a10:*Drafted*a10:*IndexScores*a10:*WeightType*a10:*Bit*a10")
