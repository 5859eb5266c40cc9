#pragma once

// The two products of latent attention on one tile of rows, on mma.sync and on wgmma. Both walk
// their sums in order, 16 at a time.

#include "kernels/cuda/attention_format.cuh"
#include "kernels/cuda/latent_tile.cuh"
#include "kernels/cuda/ptx/wgmma_attention.cuh"

namespace lockstep {

// A block's eight warps each hold the state of one group of heads over one share of the latent.
template <int kLatent, int kRotary, int kTileHeads>
struct LatentTiling {
  static constexpr int kDims = kLatent;
  static constexpr int kRow = kLatent + kRotary;
  static constexpr int kHeads = kTileHeads;
  static constexpr int kWarps = kLatentThreads / kWarp;
  static constexpr int kGroups = kHeads / kLatentHeadGroup;
  static constexpr int kBlocks = kLatent / 8 / (kWarps / kGroups);

  using Rows = SharedRows<LatentBlockMemory{kRow}.row_bytes()>;
  using State = LatentState<kBlocks>;

  __device__ static int group() { return threadIdx.x / kWarp % kGroups; }
  __device__ static int share() { return threadIdx.x / kWarp / kGroups; }
};

// A warp scores one step for its heads, and the warps of a group pass each other the weights.
template <class T>
class LatentWarpProducts {
 public:
  using Tiling = T;
  using Scores = float[2][4];
  static constexpr int kHeldBlocks = T::kBlocks;
  // Narrower steps would read the queries twice as often, so with one group half the warps rest.
  static constexpr int kScoringWarps = kLatentSteps * T::kGroups;

  __device__ LatentWarpProducts(T::Rows queries, std::byte* exchange)
      : queries_(queries), exchange_(reinterpret_cast<Exchange*>(exchange)[T::group()]) {}

  __device__ void score(Scores& scores, T::Rows tile) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) scores[i / 4][i % 4] = 0;
    if (!is_scoring()) return;
    const uint32_t query = queries_.at(T::group() * 16 + lane() % 16, lane() / 16);
    const uint32_t key = tile.at(T::share() * 16 + lane() / 16 * 8 + lane() % 8, lane() / 8 % 2);
#pragma unroll
    for (int piece = 0; piece < T::kRow / 8; piece += 2) {
      uint32_t q[4], k[4];
      ptx::load_blocks(q, T::Rows::moved(query, 0, piece));
      ptx::load_blocks(k, T::Rows::moved(key, 0, piece));
      ptx::mma(scores[0], q, k[0], k[1]);
      ptx::mma(scores[1], q, k[2], k[3]);
    }
  }

  // By the whole block.
  __device__ void weigh(T::State& state, Scores& scores, T::Rows tile, const int32_t* slots,
                        float scale) const {
    if (is_scoring()) {
      exchange_.maxima[T::share()][lane()] = scale_scores(scores, slots + T::share() * 16, scale);
    }
    __syncthreads();
    float2 highest{-INFINITY, -INFINITY};
#pragma unroll
    for (int step = 0; step < kLatentSteps; ++step) {
      const float2 other = exchange_.maxima[step][lane()];
      highest = {fmaxf(highest.x, other.x), fmaxf(highest.y, other.y)};
    }
    raise_maximum(state, highest);
    if (is_scoring()) {
      uint32_t own[4];
      exchange_.sums[T::share()][lane()] = exponentiate_step(own, scores[0], scores[1], state.m);
      exchange_.weights[T::share()][lane()] = {own[0], own[1], own[2], own[3]};
    }
    __syncthreads();
    const uint32_t value = tile.at(lane() % 16, T::share() * T::kBlocks + lane() / 16);
#pragma unroll
    for (int step = 0; step < kLatentSteps; ++step) {
      add_step_sums(state, exchange_.sums[step][lane()]);
      const uint4 words = exchange_.weights[step][lane()];
      const uint32_t weights[4] = {words.x, words.y, words.z, words.w};
#pragma unroll
      for (int block = 0; block < T::kBlocks; block += 2) {
        uint32_t v[4];
        ptx::load_blocks_transposed(v, T::Rows::moved(value, step * 16, block));
        ptx::mma(state.o[block], weights, v[0], v[1]);
        ptx::mma(state.o[block + 1], weights, v[2], v[3]);
      }
    }
  }

 private:
  struct Exchange {
    uint4 weights[kLatentSteps][kWarp];
    float2 maxima[kLatentSteps][kWarp];
    float2 sums[kLatentSteps][kWarp];
  };
  static_assert(T::kGroups * sizeof(Exchange) ==
                LatentBlockMemory{T::kRow, T::kHeads}.exchange_bytes());

  __device__ static unsigned lane() { return threadIdx.x % kWarp; }
  __device__ static bool is_scoring() {
    return kScoringWarps == T::kWarps || T::share() < kLatentSteps;
  }

  T::Rows queries_;
  Exchange& exchange_;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Each of the two warpgroups scores the whole tile. Sharing that out would save a quarter of its
// shared-memory traffic, but this way neither waits for the other, and one's softmax runs during
// the other's products.
template <class T>
class LatentGroupProducts {
 public:
  using Tiling = T;
  using Scores = float[2 * kLatentSteps][4];
  static constexpr int kHeldBlocks = kHeldTotalBlocks;
  static constexpr int kScoringWarps = T::kWarps;
  static_assert((T::kBlocks - kHeldBlocks) * sizeof(float4) * kLatentThreads == kParkedTotalBytes);

  __device__ LatentGroupProducts(T::Rows queries, std::byte*) : queries_(queries) {}

  __device__ void score(Scores& scores, T::Rows tile) const {
    const uint64_t queries = ptx::wgmma_descriptor(queries_.start, kGroupBytes);
    const uint64_t keys = ptx::wgmma_descriptor(tile.start, kGroupBytes);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < T::kRow / 16; ++step) {
      const int offset = (step / 4 * kRunBytes + step % 4 * 32) / 16;
      ptx::wgmma_bf16(scores, ptx::wgmma_advanced(queries, offset),
                      ptx::wgmma_advanced(keys, offset), step > 0);
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(scores);
  }

  __device__ void weigh(T::State& state, Scores& scores, T::Rows tile, const int32_t* slots,
                        float scale) const {
    raise_maximum(state, scale_scores(scores, slots, scale));
    uint32_t weights[kLatentSteps][4];
#pragma unroll
    for (int step = 0; step < kLatentSteps; ++step) {
      add_step_sums(
          state, exponentiate_step(weights[step], scores[2 * step], scores[2 * step + 1], state.m));
    }
    // The shuffle tells the compiler that the descriptor is the same for the whole warp.
    const int share = __shfl_sync(kAllLanes, T::share(), 0);
    const uint64_t values = ptx::wgmma_descriptor(tile.start + share * (T::kBlocks / 8) * kRunBytes,
                                                  kGroupBytes, kRunBytes);
    ptx::pin(weights);
    ptx::pin(state.o);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kLatentSteps; ++step) {
#pragma unroll
      for (int block = 0; block < T::kBlocks; block += 16) {
        const int offset = (step * 2 * kGroupBytes + block / 8 * kRunBytes) / 16;
        ptx::wgmma_by_columns<false>(*reinterpret_cast<float(*)[16][4]>(state.o + block),
                                     weights[step], ptx::wgmma_advanced(values, offset), true);
      }
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(state.o);
  }

 private:
  static constexpr int kGroupBytes = T::Rows::kGroupBytes;
  static constexpr int kRunBytes = 1024;  // 64 columns of a group's eight rows

  T::Rows queries_;
};

#endif

}  // namespace lockstep
