# lockstep_simulate_cuda(TARGET): compiles the target's .cu files with the host's compiler, for the
# simulated GPU of tests/kernels/simulated, whose headers take the place of CUDA's.
function(lockstep_simulate_cuda target)
  target_include_directories(${target} BEFORE PRIVATE
    ${PROJECT_SOURCE_DIR}/tests/kernels/simulated/shadow)
  get_target_property(kernels ${target} SOURCES)
  list(FILTER kernels INCLUDE REGEX "[.]cu$")
  # Warnings are nvcc's job. The sanitizers' calls go to machine/access_hooks.cc.
  set(options -include cuda_runtime.h -O1 -g1 -w -Wno-narrowing -fno-strict-aliasing
    -fno-extern-tls-init -fsanitize=thread,alignment,bounds,shift-exponent
    -fno-sanitize-recover=all --param=tsan-instrument-func-entry-exit=0)
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")
endfunction()
