#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "worker/comm/gpu/pack.cuh"
#include "worker/comm/nccl/repack.h"

namespace lockstep {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kBlockBytes = 16 << 10;
constexpr size_t kBatchSize = 16;

struct Batch {
  Repack repacks[kBatchSize];
};

template <bool kPacks>
__global__ void __launch_bounds__(kThreads) repack(const __grid_constant__ Batch batch) {
  begin_kernel();
  const Repack job = batch.repacks[blockIdx.y];
  const int64_t offset = blockIdx.x * kBlockBytes;
  const int64_t begin = job.part.begin + offset;
  if (begin >= job.part.end) return;
  move_part<kPacks>(job.rows, {begin, min(begin + kBlockBytes, job.part.end)}, job.dense + offset);
}

template <bool kPacks>
cudaError_t enqueue_all(const Queue& queue, std::span<const Repack> repacks) {
  for (size_t first = 0; first < repacks.size(); first += kBatchSize) {
    const size_t count = std::min(kBatchSize, repacks.size() - first);
    Batch batch{};
    int64_t longest = 0;
    for (size_t i = 0; i < count; ++i) {
      batch.repacks[i] = repacks[first + i];
      longest = std::max(longest, batch.repacks[i].part.size());
    }
    if (longest == 0) continue;
    const dim3 blocks(ceil_div(longest, kBlockBytes), count);
    const cudaError_t error = launch(queue, repack<kPacks>, {blocks, kThreads}, batch);
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

}  // namespace

cudaError_t enqueue_pack(const Queue& queue, const Repack& repack) {
  return enqueue_all<true>(queue, {&repack, 1});
}

cudaError_t enqueue_unpack(const Queue& queue, std::span<const Repack> repacks) {
  return enqueue_all<false>(queue, repacks);
}

}  // namespace lockstep
