#pragma once

#include "base/range.h"

// The constants of the GPU's format for latent attention. Changing one changes the bits. A row's
// number is its place in the token's list, and not its position.

namespace lockstep {

// Rows are taken this many at a time, from multiples of it.
inline constexpr int kLatentTile = 64;

// Each segment has a softmax state of its own. That of 64 heads is as large as 114 rows, so much
// shorter segments would cost more to merge than to read. They lengthen so that a long dense
// context has few.
struct LatentSegmentBand {
  int first_row = 0;
  int length = 0;  // a power of two, which divides the first row of this band and of the next
};

inline constexpr LatentSegmentBand kShortSegments{0, 256};
inline constexpr LatentSegmentBand kMiddleSegments{8192, 512};
inline constexpr LatentSegmentBand kLongSegments{32768, 1024};

inline constexpr int kFirstMiddleSegment = kMiddleSegments.first_row / kShortSegments.length;
inline constexpr int kFirstLongSegment =
    kFirstMiddleSegment +
    (kLongSegments.first_row - kMiddleSegments.first_row) / kMiddleSegments.length;

// An op may halve every length and border above, `halvings` times.

// Whether a segment starts at `row`.
constexpr bool opens_latent_segment(int row, int halvings = 0) {
  row <<= halvings;
  if (row < kMiddleSegments.first_row) return row % kShortSegments.length == 0;
  if (row < kLongSegments.first_row) return row % kMiddleSegments.length == 0;
  return row % kLongSegments.length == 0;
}

// The first row of segment number `index`, before any halving.
constexpr int latent_segment_start(int index) {
  if (index < kFirstMiddleSegment) return index * kShortSegments.length;
  if (index < kFirstLongSegment) {
    return kMiddleSegments.first_row + (index - kFirstMiddleSegment) * kMiddleSegments.length;
  }
  return kLongSegments.first_row + (index - kFirstLongSegment) * kLongSegments.length;
}

constexpr int count_latent_segments(int rows, int halvings = 0) {
  rows <<= halvings;
  if (rows <= kMiddleSegments.first_row) return ceil_div(rows, kShortSegments.length);
  if (rows <= kLongSegments.first_row) {
    return kFirstMiddleSegment + ceil_div(rows - kMiddleSegments.first_row, kMiddleSegments.length);
  }
  return kFirstLongSegment + ceil_div(rows - kLongSegments.first_row, kLongSegments.length);
}

// How a token's rows are shared out among at most `most_parts` tasks. Each part is one segment, but
// the first takes all that the others leave over: segments merge in order, so only the merged
// state of a prefix is of any use. Even a token without rows has one part.
class LatentParts {
 public:
  constexpr LatentParts(int rows, int most_parts, int halvings = 0)
      : rows_(rows), halvings_(halvings) {
    const int segments = rows > 0 ? count_latent_segments(rows, halvings) : 1;
    count_ = segments < most_parts ? segments : most_parts;
    left_over_ = segments - count_;
  }

  constexpr int count() const { return count_; }
  constexpr int begin(int part) const {
    return part == 0 ? 0 : latent_segment_start(left_over_ + part) >> halvings_;
  }
  constexpr int end(int part) const { return part + 1 < count_ ? begin(part + 1) : rows_; }

 private:
  int rows_;
  int halvings_;
  int count_ = 0;
  int left_over_ = 0;
};

}  // namespace lockstep
