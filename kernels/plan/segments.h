#pragma once

#include <bit>

// The constants of the GPU attention format. Changing one changes the bits.

namespace lockstep {

// Keys are taken this many at a time, from multiples of it.
inline constexpr int kKeyTile = 64;

// Each segment has a softmax state of its own. Short ones let a single short sequence use many
// multiprocessors; they lengthen with position so that a long one has few to merge. There are 8 of
// 128 keys, then 4 for each doubling of the position, up to 4,096 keys each.
constexpr int segment_length(int position) {
  const int quarter = static_cast<int>(std::bit_floor(static_cast<unsigned>(position)) / 4);
  return position < 1024 ? 128 : quarter < 4096 ? quarter : 4096;
}

// The first position of the segment after the one that holds `position`.
constexpr int segment_end(int position) { return (position | (segment_length(position) - 1)) + 1; }

}  // namespace lockstep
