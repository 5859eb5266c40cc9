lockstep_test(fuzz_test fuzz_targets system)
