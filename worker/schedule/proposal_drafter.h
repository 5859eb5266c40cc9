#pragma once

#include <optional>

#include "worker/schedule/drafter.h"

namespace lockstep {

// Guesses what the model's predictor proposed when the last token was drawn.
class ProposalDrafter final : public Drafter {
 public:
  void follow(std::span<const TokenId> tokens, int drawn,
              std::span<const TokenId> proposals) override {
    const std::span<const TokenId> output = tokens.last(drawn);
    for (int i = 0; i < drawn; ++i) {
      if (proposal_) hits_.score(output[i] == *proposal_);
      proposal_ = proposals[i];
    }
  }

  void guess(std::span<const TokenId>, int count, std::vector<TokenGuess>& guesses) const override {
    if (proposal_ && count > 0) guesses.push_back({*proposal_, hits_.chance()});
  }

 private:
  std::optional<TokenId> proposal_;
  HitRate hits_{0.85f};  // hopeful: a trained predictor is mostly right, and another soon shows
};

}  // namespace lockstep
