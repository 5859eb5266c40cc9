lockstep_library(kernels_cpu PUBLIC kernels PRIVATE hwy::hwy Threads::Threads)
# Each instruction set is a device family and another compilation of the kernels, so keep to a few.
# The kernels also need a vector length that is known when they are compiled.
target_compile_definitions(kernels_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
