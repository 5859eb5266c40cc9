#pragma once

#include <cstdint>

namespace lockstep {

// The geometry of an indexer, which picks the positions that a token attends to.
struct IndexShape {
  int heads = 0;  // 0: there is no indexer
  int head_dim = 0;
  int selected = 0;  // the most positions that it picks

  bool operator==(const IndexShape&) const = default;
};

// The geometry of latent attention on one rank. All heads read the same cached row of a position:
// its latent, which is also the value, and then its rotary part.
struct LatentShape {
  int heads = 0;
  int latent = 0;
  int rotary = 0;
  int plain = 0;  // a query head has so many elements that are not rotated, and then `rotary` more
  int value = 0;  // elements in a head's output
  IndexShape index;

  constexpr int row() const { return latent + rotary; }

  bool operator==(const LatentShape&) const = default;
};

// The most that SelectTop takes from a row.
inline constexpr int kMaxSelected = 2048;

// How LatentAttention divides its work. Every form gives the same bits.
enum class LatentForm : uint8_t {
  kPlanned,  // the backend chooses
  kFused,    // one block walks all the segments of a token
  kStaged,   // segments go to different blocks, and their softmax states are merged
};

}  // namespace lockstep
