#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "base/sampling.h"

namespace lockstep {

struct TokenGuess {
  TokenId token = 0;
  float chance = 0;  // that it is right, if the guesses before it are
};

// Guesses how one sequence goes on. It scores its guess at every token that is drawn, whether or
// not a step held that guess, so it learns at no cost to the device when drafts would pay again.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // After each step of the sequence. The step added the last `drawn` of `tokens`, and a predictor
  // made a proposal with each of those.
  virtual void follow(std::span<const TokenId> tokens, int drawn,
                      std::span<const TokenId> proposals) = 0;

  // Appends guesses at up to `count` tokens after `tokens`, which are those last followed.
  virtual void guess(std::span<const TokenId> tokens, int count,
                     std::vector<TokenGuess>& guesses) const = 0;
};

// How often guesses of one kind have been right lately.
class HitRate {
 public:
  explicit constexpr HitRate(float prior) : chance_(prior) {}

  float chance() const { return chance_; }

  void score(bool hit) {
    weight_ = std::min(weight_ + 1, kMemory);
    chance_ += ((hit ? 1.0f : 0.0f) - chance_) / weight_;
  }

 private:
  // Both in guesses.
  static constexpr float kPriorWeight = 4;
  static constexpr float kMemory = 16;

  float chance_;
  float weight_ = kPriorWeight;
};

}  // namespace lockstep
