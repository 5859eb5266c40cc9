#pragma once

#include <cstdint>

#include "base/range.h"

// What GroupChoices leaves in memory for the experts' matmuls.

namespace lockstep {

// Consecutive rows of the grouped order that have one expert.
struct alignas(16) ExpertTile {
  int32_t expert = 0;  // counted from the first that is held
  int32_t first_row = 0;
  int32_t rows = 0;          // at least one
  int32_t first_choice = 0;  // the index of first_row's
};

// No backend cuts an expert's rows into shorter tiles, but for the last.
inline constexpr int kShortestExpertTile = 8;

// Each expert's rows are cut into tiles of `tile_rows`, and one for the rest.
constexpr int most_expert_tiles(int choices, int held, int tile_rows) {
  const int started = choices < held ? choices : held;
  return started + (choices - started) / tile_rows;
}

// A view of ExpertBatch::order.
class ExpertOrder {
 public:
  constexpr ExpertOrder(int32_t* words, int choices) : words_(words), choices_(choices) {}

  constexpr int32_t& tile_count() const { return words_[0]; }
  constexpr int32_t& row_count() const { return words_[1]; }  // the held choices
  // With which the grouped kernel hands out its tasks. GroupChoices leaves it alone.
  constexpr int32_t& tickets() const { return words_[2]; }
  constexpr int32_t* choice_of_row() const { return words_ + kHeaderWords; }
  // By expert, and then by row.
  constexpr ExpertTile* tiles() const {
    return static_cast<ExpertTile*>(static_cast<void*>(words_ + tiles_start(choices_)));
  }

  static constexpr int64_t tiles_start(int choices) { return kHeaderWords + round_up(choices, 4); }

 private:
  static constexpr int kHeaderWords = 4;

  int32_t* words_;
  int choices_;
};

// It grows with both arguments.
constexpr int64_t expert_order_words(int choices, int64_t held) {
  return ExpertOrder::tiles_start(choices) +
         int64_t{4} * most_expert_tiles(choices, static_cast<int>(held), kShortestExpertTile);
}

}  // namespace lockstep
