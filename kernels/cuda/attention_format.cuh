#pragma once

// How the operands of attention's two products are typed and laid out.

#include "kernels/cuda/ptx/half.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/values.cuh"
#include "kernels/plan/attention_form.h"
#include "kernels/plan/segments.h"

namespace lockstep {

// Rows in shared memory, in groups of 8. Their 16-byte pieces are permuted so that a group's rows
// of one piece fall in different banks. Rows of 128 bytes or more have wgmma's 128-byte swizzle:
// a group holds its rows' first 128 bytes, and then their next.
template <int kRowBytes>
struct SharedRows {
  static constexpr int kPieces = kRowBytes / 16;
  static constexpr int kGroupBytes = 8 * kRowBytes;
  static constexpr int kTileBytes = kKeyTile * kRowBytes;

  uint32_t start;  // on 128 bytes, or 1,024 for wgmma

  __device__ uint32_t at(unsigned row, unsigned piece) const {
    if constexpr (kRowBytes == 64) {
      return start + row * 64 + (piece ^ row / 2 % 4) * 16;
    } else {
      return start + row / 8 * kGroupBytes + piece / 8 * 1024 + row % 8 * 128 +
             (piece ^ row) % 8 * 16;
    }
  }

  // at(row + rows, piece + pieces), from at(row, piece), if neither sum has a carry. With constant
  // steps this costs at most one instruction.
  __device__ static uint32_t moved(uint32_t address, unsigned rows, unsigned pieces) {
    const uint32_t step = SharedRows{0}.at(rows, pieces);
    constexpr uint32_t kPermuted = kRowBytes == 64 ? 0x30 : 0x70;
    return (address ^ (step & kPermuted)) + (step & ~kPermuted);
  }
};

// With a bf16 cache the products are bf16. With an e4m3 cache they are f16, to which keys and
// values widen exactly. A lane then gets four neighbours of a key at once, so in queries and keys
// alike each 16 dimensions are multiplied with their even pairs first, and then their odd ones.
template <int kWidth, DType kCache>
struct HeadFormat {
  static constexpr int kDim = kWidth;
  static constexpr bool kE4M3 = kCache == DType::kE4M3;
  static constexpr int kValueBytes = size_of(kCache);

  using Stored = SharedRows<kDim * kValueBytes>;  // as in the cache
  using Operand = SharedRows<kDim * 2>;           // as in the products

  __device__ static uint32_t round_weights(float low, float high) {
    return kE4M3 ? ptx::pack_f16(low, high) : pack(low, high);
  }

  __device__ static uint32_t query_operand(uint32_t bf16_pair) {
    const float2 pair = unpack(bf16_pair);
    return kE4M3 ? ptx::pack_f16_saturating(pair.x, pair.y) : bf16_pair;
  }

  // Where a query's dimensions 2 * pair and 2 * pair + 1 go.
  __device__ static uint32_t query_word(Operand queries, unsigned row, unsigned pair) {
    return kE4M3 ? queries.at(row, pair / 8 * 2 + pair % 2) + pair % 8 / 2 * 4
                 : queries.at(row, pair / 4) + pair % 4 * 4;
  }

  __device__ static void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    if constexpr (kE4M3) {
      ptx::mma_f16(c, a, b0, b1);
    } else {
      ptx::mma(c, a, b0, b1);
    }
  }
};

// Calls `use` with the HeadFormat of a form.
template <class Use>
cudaError_t with_format(const AttentionForm& form, Use use) {
  const bool e4m3 = form.cache == DType::kE4M3;
  if (form.width == 64) {
    return e4m3 ? use(HeadFormat<64, DType::kE4M3>{}) : use(HeadFormat<64, DType::kBF16>{});
  }
  LS_CHECK(form.width == 128);
  return e4m3 ? use(HeadFormat<128, DType::kE4M3>{}) : use(HeadFormat<128, DType::kBF16>{});
}

}  // namespace lockstep
