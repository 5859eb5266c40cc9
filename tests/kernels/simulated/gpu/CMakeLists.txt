lockstep_library(simulated_gpu PUBLIC kernels simulated_machine PRIVATE kernels_cpu)

set(cuda ${PROJECT_SOURCE_DIR}/kernels/cuda)
file(GLOB sources CONFIGURE_DEPENDS
  ${cuda}/latent_*.c[cu] ${cuda}/index_*.c[cu] ${cuda}/select_*.c[cu]
  ${cuda}/scan_*.c[cu] ${cuda}/step_*.c[cu] ${cuda}/block_sparse_*.c[cu]
  ${cuda}/key_block_*.c[cu] ${cuda}/pooled_*.c[cu] ${cuda}/stream_*.c[cu])
foreach(name attention.cc attention_decode.cu attention_prefill.cu attention_warpgroups.cu
    elementwise.cu expert_combine.cu expert_routing.cu expert_wide_router.cu
    generic_matmul.cu norm.cu packed_weights.cu rope.cu)
  list(APPEND sources ${cuda}/${name})
endforeach()
target_sources(simulated_gpu PRIVATE ${sources})
lockstep_simulate_cuda(simulated_gpu)
