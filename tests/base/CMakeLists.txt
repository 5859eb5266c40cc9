lockstep_test(base_test base)
