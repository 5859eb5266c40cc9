#include "kernels/cuda/norm.cuh"

namespace lockstep {
namespace {

__global__ void __launch_bounds__(kMaxNormThreads) add_norm(AddNorm op) {
  normalize_row(op, [&](int column) {
    return widen(load_octet_bits(op.x.row<bf16>(blockIdx.x) + column, op.out.columns - column));
  });
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const AddNorm& op) {
  return launch(queue, add_norm, {dim3(op.out.rows), norm_threads(op.out.columns)}, op);
}

}  // namespace lockstep
