#pragma once

#include <array>
#include <cstdint>

#include "worker/schedule/drafter.h"

namespace lockstep {

// Guesses that a sequence goes on as it did when it last held its latest tokens. The longer that
// match, the likelier the guess; how much likelier is learnt from the sequence itself.
class NgramDrafter final : public Drafter {
 public:
  // The most tokens that one follow() indexes. A long prompt is searched in part until it is done.
  static constexpr int kIndexedPerStep = 4096;

  NgramDrafter();

  void follow(std::span<const TokenId> tokens, int drawn,
              std::span<const TokenId> proposals) override;
  void guess(std::span<const TokenId> tokens, int count,
             std::vector<TokenGuess>& guesses) const override;

 private:
  void make_room(int tokens);
  void index(std::span<const TokenId> tokens);
  void score(std::span<const TokenId> tokens);
  void search(std::span<const TokenId> tokens);

  // By the hash of an n-gram, the position after its latest occurrence, or 0. A collision replaces
  // the entry, so what is found here is only a candidate.
  std::vector<int32_t> table_;
  int indexed_ = 0;  // positions before this are in the table

  // The `matched_` tokens before `source_` equal the sequence's last. With none there is no guess.
  int source_ = 0;
  int matched_ = 0;
  std::array<HitRate, 7> hits_;  // by the match's length
};

}  // namespace lockstep
