#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/plan/matrix_tiling.h"
#include "kernels/plan/vector_tiling.h"

// The launchers of our matmul kernels. A tiling with no instantiation is an error, and never runs
// as a neighbouring one.

namespace lockstep {

// A Matmul, a GatedMatmul or a NominatingMatmul.
struct MatmulTask {
  Matmul product;
  Epilogue epilogue = Epilogue::kStore;
  Tensor result;  // of an epilogue other than kStore
  TokenId first_id = 0;
  std::byte* workspace = nullptr;  // as many bytes as the kernel's tiling header asks for
  Gating gating;                   // of kSwiGlu

  MatmulShape shape() const { return shape_of(product, epilogue); }
};

// Raise the kernels' shared-memory limits, once per device.
cudaError_t configure_vector(const GpuFacts& gpu);
cudaError_t configure_matrix(const GpuFacts& gpu);

cudaError_t enqueue_vector(const Queue& queue, const MatmulTask& task, const VectorTiling& tiling);
cudaError_t enqueue_matrix(const Queue& queue, const MatmulTask& task, const MatrixTiling& tiling);

// Any geometry, alignment and weight type, with no pair or groups. Very slow.
cudaError_t enqueue_generic(const Queue& queue, const Matmul& op);

// Writes a blocked weight as bf16, with the values that our kernels multiply by. Rows of `out`
// start on 16 bytes. Our kernels read weights early, so only cuBLASLt may take `out` as one.
cudaError_t enqueue_expand(const Queue& queue, ConstTensor weight, Tensor out);

}  // namespace lockstep
