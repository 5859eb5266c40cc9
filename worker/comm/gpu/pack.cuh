#pragma once

#include <cuda_runtime.h>

#include "worker/comm/gpu/strided.h"

// A whole block copies a part of strided memory to or from a dense buffer. The buffer is aligned to
// 16 bytes, and the part is under 2 GiB.

namespace lockstep {

// Whether `part` can be moved in aligned words of `size` bytes.
__device__ inline bool moves_in_words(const Strided& rows, Range part, int size) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(rows.data) | part.begin | part.end |
                        (rows.is_flat() ? 0 : rows.width | rows.pitch);
  return bits % size == 0;
}

template <bool kPacks, class Word>
__device__ inline void move_words(const Strided& rows, Range part, Word* dense) {
  constexpr int kInFlight = 4;
  const int count = static_cast<int>(part.size() / sizeof(Word));
  const auto in_rows = [&](int i) {
    return reinterpret_cast<Word*>(rows.at(part.begin + int64_t{i} * sizeof(Word)));
  };
  for (int first = threadIdx.x; first < count; first += kInFlight * blockDim.x) {
    Word words[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const int i = first + k * blockDim.x;
      // Another device may have written the buffer, so no cached copy of it will do.
      if (i < count) words[k] = kPacks ? *in_rows(i) : __ldcv(dense + i);
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const int i = first + k * blockDim.x;
      if (i < count) *(kPacks ? dense + i : in_rows(i)) = words[k];
    }
  }
}

template <bool kPacks>
__device__ inline void move_part(const Strided& rows, Range part, std::byte* dense) {
  if (moves_in_words(rows, part, sizeof(uint4))) {
    move_words<kPacks>(rows, part, reinterpret_cast<uint4*>(dense));
  } else if (moves_in_words(rows, part, sizeof(uint32_t))) {
    move_words<kPacks>(rows, part, reinterpret_cast<uint32_t*>(dense));
  } else if (moves_in_words(rows, part, sizeof(uint16_t))) {
    move_words<kPacks>(rows, part, reinterpret_cast<uint16_t*>(dense));
  } else {
    move_words<kPacks>(rows, part, reinterpret_cast<uint8_t*>(dense));
  }
}

__device__ inline void pack_part(const Strided& rows, Range part, std::byte* dense) {
  move_part<true>(rows, part, dense);
}

__device__ inline void unpack_part(const Strided& rows, Range part, std::byte* dense) {
  move_part<false>(rows, part, dense);
}

}  // namespace lockstep
