#pragma once

#include <cstdint>

#include "base/range.h"

namespace lockstep {

// The geometry of a Mamba-3 layer on one rank.
struct RecurrentShape {
  int heads = 0;
  int first_head = 0;   // among the whole layer's
  int group_heads = 0;  // how many neighbours among those share a B and a C
  int groups = 0;       // of the whole layer
  int head_dim = 0;
  int state = 0;
  int rank = 1;
  int angles = 0;  // rotated pairs, at most state / 2
  int chunk = 0;   // tokens

  constexpr int group_of(int head) const { return (first_head + head) / group_heads; }

  // A head's state is float32: S [head_dim, state], the last token's k [rank, state] and
  // x [head_dim], and the angles, each within one turn of zero. All zeros is the empty state.
  constexpr int keys_at() const { return head_dim * state; }
  constexpr int inputs_at() const { return keys_at() + rank * state; }
  constexpr int angles_at() const { return inputs_at() + head_dim; }
  constexpr int head_floats() const { return round_up(angles_at() + angles, 32); }
  constexpr int64_t slot_floats() const { return int64_t{heads} * head_floats(); }

  bool operator==(const RecurrentShape&) const = default;
};

enum class ScanKernel : uint8_t {
  kGeneric,
  kTensorCore,
  kStreamed,  // tensor cores, over blocks of a chunk's rows
};

// The kernels of ScanChunks's two stages.
struct ScanPath {
  ScanKernel state = ScanKernel::kGeneric;
  ScanKernel scan = ScanKernel::kGeneric;

  bool operator==(const ScanPath&) const = default;
};

}  // namespace lockstep
