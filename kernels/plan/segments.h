#pragma once

// The constants of the GPU attention format. Changing one changes the bits.

namespace lockstep {

// Keys are taken this many at a time, from multiples of it.
inline constexpr int kKeyTile = 128;

// Each segment has a softmax state of its own. Short ones let a single short sequence use many
// multiprocessors; they lengthen with position so that a long one has few to merge. There are 16
// of 128 keys, then 8 for each doubling of the position, up to 1,024 keys each.
constexpr int segment_length(int position) {
  if (position < 2048) return 128;
  return position < 4096 ? 256 : position < 8192 ? 512 : 1024;
}

// The first position of the segment after the one that holds `position`.
constexpr int segment_end(int position) { return (position | (segment_length(position) - 1)) + 1; }

}  // namespace lockstep
