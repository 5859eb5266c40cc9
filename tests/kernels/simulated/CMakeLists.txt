lockstep_test(kernels_simulated_test simulated_gpu kernels_cpu test_matrix)
lockstep_simulate_cuda(kernels_simulated_test)
# The op tests are compiled once, and take their devices from the program that links them.
target_sources(kernels_simulated_test PRIVATE
  "$<FILTER:$<TARGET_OBJECTS:kernels_test>,INCLUDE,/(block_sparse|key_block|rope|latent|pooled|index|select|drafted|row_ops|scan|step|stream|routing|recurrent)[a-z_]*[.]cc>")
# To save time, the second card leaves out the suites whose kernels are the same on both, and the
# comparisons of bits.
set(left_out RopeCache KeyBlockChoiceOp.Long
  Routing StreamMixing
  PooledChain PooledAttentionOp.EveryForm RowOp SelectTop Drafted IndexScores WeightType Bit
  RecurrentOps.ScansMatch RecurrentOps.ALongRun RecurrentOps.Extreme)
list(JOIN left_out "*a10:*" left_out)
set_tests_properties(kernels_simulated_test PROPERTIES ENVIRONMENT "GTEST_FILTER=-*${left_out}*a10")
