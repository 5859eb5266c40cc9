lockstep_test(system_test system)
