#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "worker/comm/gpu/pack.cuh"
#include "worker/comm/peer/lane.cuh"
#include "worker/comm/peer/peer_kernels.h"

namespace lockstep {
namespace {

// Up to this size every rank sends all it has to every other, which takes one hop. Above it, each
// sums a share and hands that out: two hops, and 2 / ranks of the bytes. The bits are the same.
constexpr int64_t kOneHopBytes = 256 << 10;

struct Slots {
  std::byte* to[kMaxPeerRanks];
  std::byte* from[kMaxPeerRanks];
};

// One block's lane to and from every peer. The first warp holds the outlets and the second the
// inlets, so that their fences overlap.
class Star {
 public:
  __device__ Star(const Wiring& wiring, Slots& slots)
      : wiring_(wiring),
        slots_(slots),
        peer_(threadIdx.x % warpSize),
        sends_(holds(0)),
        receives_(holds(1)),
        outlet_(wiring, peer_, blockIdx.x, sends_),
        inlet_(wiring, peer_, blockIdx.x, receives_) {}

  // Sends part_for(peer) of `x` to each peer, and leaves what each sent in slots.from.
  template <class PartFor>
  __device__ bool swap(const Strided& x, PartFor part_for) {
    if (sends_) slots_.to[peer_] = outlet_.reserve();
    if (__syncthreads_or(sends_ && !slots_.to[peer_])) return false;
    for (int step = 1; step < wiring_.ranks; ++step) {
      const int peer = (wiring_.rank + step) % wiring_.ranks;  // not all to one rank at once
      pack_part(x, part_for(peer), slots_.to[peer]);
    }
    __syncthreads();
    if (sends_) outlet_.post();
    if (receives_) slots_.from[peer_] = inlet_.next();
    return !__syncthreads_or(receives_ && !slots_.from[peer_]);
  }

 private:
  __device__ bool holds(unsigned warp) const {
    return threadIdx.x / warpSize == warp && peer_ < wiring_.ranks && peer_ != wiring_.rank;
  }

  const Wiring& wiring_;
  Slots& slots_;
  int peer_;
  bool sends_;
  bool receives_;
  Outlet outlet_;
  Inlet inlet_;
};

template <class T, class Word>
__device__ void sum_words(const Wiring& wiring, const Slots& slots, const Strided& x, Range part) {
  constexpr int kValues = sizeof(Word) / sizeof(T);
  constexpr int kInFlight = 4;
  const int count = static_cast<int>(part.size() / sizeof(Word));
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    auto* const own = reinterpret_cast<Word*>(x.at(part.begin + int64_t{i} * sizeof(Word)));
    float sums[kValues] = {};
    T values[kValues];
    for (int first = 0; first < wiring.ranks; first += kInFlight) {
      Word words[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        const int rank = first + k;
        if (rank >= wiring.ranks) continue;
        words[k] =
            rank == wiring.rank ? *own : __ldcv(reinterpret_cast<Word*>(slots.from[rank]) + i);
      }
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        if (first + k >= wiring.ranks) continue;
        memcpy(static_cast<void*>(values), &words[k], sizeof(Word));
#pragma unroll
        for (int v = 0; v < kValues; ++v) {
          const auto value = static_cast<float>(values[v]);
          sums[v] = first + k == 0 ? value : sums[v] + value;
        }
      }
    }
#pragma unroll
    for (int v = 0; v < kValues; ++v) values[v] = T(sums[v]);
    Word total;
    memcpy(&total, values, sizeof total);
    *own = total;
  }
}

template <class T>
__global__ void __launch_bounds__(kPeerThreads)
    reduce(const __grid_constant__ Wiring wiring, Strided x, int64_t piece, bool in_shares) {
  using Single = std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>;
  __shared__ Slots slots;
  begin_exchange(wiring);
  Star star(wiring, slots);
  const int64_t chunk = in_shares ? piece * wiring.ranks : piece;
  for (int64_t at = blockIdx.x * chunk; at < x.bytes; at += gridDim.x * chunk) {
    const auto share = [&](int rank) { return x.part(in_shares ? at + rank * piece : at, piece); };
    const Range mine = share(wiring.rank);
    if (!star.swap(x, share)) return;
    if (moves_in_words(x, mine, sizeof(uint4))) {
      sum_words<T, uint4>(wiring, slots, x, mine);
    } else {
      sum_words<T, Single>(wiring, slots, x, mine);
    }
    if (!in_shares) continue;
    if (!star.swap(x, [&](int) { return mine; })) return;
    for (int peer = 0; peer < wiring.ranks; ++peer) {
      if (peer != wiring.rank) unpack_part(x, share(peer), slots.from[peer]);
    }
  }
}

}  // namespace

cudaError_t enqueue_reduce(const Queue& queue, const Wiring& wiring, Tensor x) {
  const Strided rows = Strided::of(x);
  if (rows.bytes == 0 || wiring.ranks == 1) return cudaSuccess;
  const bool in_shares = wiring.ranks > 2 && rows.bytes > kOneHopBytes;
  const int64_t summed_here = in_shares ? ceil_div(rows.bytes, wiring.ranks) : rows.bytes;
  const int64_t piece = piece_bytes(summed_here, wiring.reduce_lanes);
  const dim3 blocks(std::min<int64_t>(ceil_div(summed_here, piece), wiring.reduce_lanes));
  const auto kernel = x.dtype == DType::kF32    ? reduce<float>
                      : x.dtype == DType::kBF16 ? reduce<__nv_bfloat16>
                                                : reduce<__half>;
  return launch(queue, kernel, {blocks, kPeerThreads}, wiring, rows, piece, in_shares);
}

}  // namespace lockstep
