lockstep_library(test_support PUBLIC base GTest::gmock)
