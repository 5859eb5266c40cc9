lockstep_library(test_devices PUBLIC test_support kernels_cpu $<TARGET_NAME_IF_EXISTS:kernels_cuda>)
