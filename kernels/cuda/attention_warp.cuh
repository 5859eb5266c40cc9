#pragma once

// Attention's products on mma.sync, from tiles that are held as the cache stores them.

#include "kernels/cuda/attention_task.cuh"
#include "kernels/cuda/attention_tile.cuh"
#include "kernels/cuda/ptx/settle.cuh"

namespace lockstep {

// A warp starts copying a page, which begins at `cache_row`, to the rows from `first_row`. Only
// its slots from `begin` to `end` are read. The rest, and dimensions past the head's, become zeros.
template <class F>
__device__ inline void fetch_page(typename F::Stored tile, int first_row, ConstTensor cache,
                                  unsigned cache_row, int begin, int end) {
  constexpr int kPieces = F::Stored::kPieces;
  const int row_bytes = cache.columns * F::kValueBytes;
  const unsigned lane = threadIdx.x % kWarp;
  const int piece = lane % kPieces, own = lane / kPieces;
  const std::byte* const page = cache.data + uint64_t{cache_row} * static_cast<unsigned>(row_bytes);
  if (begin <= 0 && end >= kPageTokens && cache.columns == F::kDim) {
    const uint32_t target = tile.at(own, piece) + first_row / 8u * F::Stored::kGroupBytes;
    const std::byte* const source = page + lane * 16;
#pragma unroll
    for (int slot = 0; slot < kPageTokens; slot += kWarp / kPieces) {
      ptx::copy_or_zero(F::Stored::moved(target, slot, 0), source + slot * kPieces * 16, true);
    }
    return;
  }
#pragma unroll 1
  for (int slot = own; slot < kPageTokens; slot += kWarp / kPieces) {
    const bool read = slot >= begin && slot < end && piece * 16 < row_bytes;
    ptx::copy_or_zero(tile.at(first_row + slot, piece),
                      page + (read ? slot * row_bytes + piece * 16 : 0), read);
  }
}

// The rows that a lane names to load_blocks(), for the first block of each operand.
template <class F, int kRows>
struct LaneRows {
  uint32_t query, key, value;

  __device__ LaneRows(F::Operand queries, int first_query, F::Stored keys, int first_key,
                      F::Stored values, int first_dim) {
    const unsigned lane = threadIdx.x % kWarp;
    query = ptx::settled(queries.at(first_query + lane % (8 * kRows), lane / 16));
    key = ptx::settled(keys.at(first_key + lane % 8, lane / 8));
    value = ptx::settled(values.at(lane, first_dim * F::kValueBytes / 16));
  }
};

// scores += queries * keys^T, for 8 * kRows queries and 8 * kBlocks keys.
template <class F, int kRows, int kBlocks>
__device__ inline void score(float (&scores)[kBlocks][4], const LaneRows<F, kRows>& rows) {
  constexpr int kSteps = 4 / F::kValueBytes;  // in four pieces of a key
  const uint32_t query = ptx::settled(rows.query), key = ptx::settled(rows.key);
#pragma unroll
  for (int piece = 0; piece < F::Stored::kPieces; piece += 4) {
    uint32_t q[kSteps][4];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      ptx::load_blocks(q[step], F::Operand::moved(query, 0, (piece / 4 * kSteps + step) * 2));
    }
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      uint32_t k[4];
      ptx::load_blocks(k, F::Stored::moved(key, block * 8, piece));
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        if constexpr (F::kE4M3) {
          const uint2 pairs = ptx::e4m3_to_f16(k[step]);
          F::mma(scores[block], q[step], pairs.x, pairs.y);
        } else {
          F::mma(scores[block], q[step], k[2 * step], k[2 * step + 1]);
        }
      }
    }
  }
}

// Adds a tile to the state, for kOut dimensions. With e4m3 values, two blocks of O
// hold the even and the odd ones of 16 dimensions: for_each_pair() sorts that out.
template <class F, int kRows, int kOut>
__device__ inline void weigh(AttentionState<kRows, kOut>& state, const Scores& scores,
                             const LaneRows<F, kRows>& rows, float scale) {
  constexpr int kPieceDims = 16 / F::kValueBytes;
  const uint32_t value = ptx::settled(rows.value);
  raise_maximum(state, scores, scale);
#pragma unroll
  for (int step = 0; step < kWeightSteps; step += 2) {
    uint32_t weights[2][4];
    exponentiate<F>(weights[0], state, scores, step, scale);
    exponentiate<F>(weights[1], state, scores, step + 1, scale);
#pragma unroll
    for (int piece = 0; piece < kOut / kPieceDims; ++piece) {
      uint32_t v[4];
      ptx::load_blocks_transposed(v, F::Stored::moved(value, step * 16, piece));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if constexpr (F::kE4M3) {
          const uint2 low = ptx::e4m3_to_f16(__byte_perm(v[2 * i], 0, 0x3120));
          const uint2 high = ptx::e4m3_to_f16(__byte_perm(v[2 * i + 1], 0, 0x3120));
          F::mma(state.o[2 * piece], weights[i], low.x, high.x);
          F::mma(state.o[2 * piece + 1], weights[i], low.y, high.y);
        } else {
          F::mma(state.o[piece], weights[i], v[2 * i], v[2 * i + 1]);
        }
      }
    }
  }
}

// The first of a lane's dimensions of O.
template <class F>
__device__ inline int lane_dim() {
  return threadIdx.x % 4 * (F::kE4M3 ? 4 : 2);
}

// Calls use(dim, pair) with each two neighbours that a lane holds of a row of O. `dim` counts from
// lane_dim(), and those from `end` on are left out.
template <class F, int kBlocks, class Use>
__device__ inline void for_each_pair(const float (&o)[kBlocks][4], int row, int end, Use use) {
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    const int dim = F::kE4M3 ? block / 2 * 16 + block % 2 * 2 : block * 8;
    const int i = 2 * row + block % 2;
    if (dim >= end) continue;
    use(dim, F::kE4M3 ? float2{o[block & ~1][i], o[block | 1][i]}
                      : float2{o[block][2 * row], o[block][2 * row + 1]});
  }
}

// `out` and `end` are as for_each_pair() counts.
template <class F, int kRows, int kOut>
__device__ inline void store_output(bf16* out, int end, const AttentionState<kRows, kOut>& total,
                                    int row, float value_scale) {
  const SoftmaxOutput output = softmax_output(total.l[row], value_scale);
  for_each_pair<F>(total.o, row, end, [&](int dim, float2 o) {
    store_pair(out + dim, pack(output(o.x), output(o.y)));
  });
}

}  // namespace lockstep
