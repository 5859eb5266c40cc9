#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "worker/schedule/token_filter.h"

namespace lockstep {

constexpr uint64_t mix(uint64_t state, uint64_t value) {
  state = (state ^ (value + 0x9e3779b97f4a7c15)) * 0xd6e8feb86659fd93;
  return state ^ (state >> 32);
}

// A "grammar" whose state is a hash of the whole output, so that a token wrongly kept or taken back
// changes every later mask. It allows most tokens, and now and then ends, whole or not.
class FakeGrammar final : public TokenFilter {
 public:
  FakeGrammar(int vocab_size, std::span<const TokenId> output) : vocab_size_(vocab_size) {
    for (const TokenId token : output) state_ = mix(state_, token);
  }

  bool allows(TokenId token) const { return !over() && mix(~state_, token) % 12 != 0; }

  bool accept(TokenId token) override {
    if (!marks_.empty() || !allows(token)) return false;
    state_ = mix(state_, token);
    return true;
  }

  Status fill(std::span<uint32_t> mask) override {
    if (over()) return invalid("a dead end");
    std::ranges::fill(mask, 0);
    for (TokenId id = 0; id < vocab_size_; ++id) mask[id / 32] |= uint32_t{allows(id)} << id % 32;
    return {};
  }

  bool finished() override { return over() && state_ % 2 == 0; }

  bool suppose(TokenId token) override {
    if (!allows(token)) return false;
    marks_.push_back(state_);
    state_ = mix(state_, token);
    return true;
  }

  void settle(int count) override {
    if (count < std::ssize(marks_)) state_ = marks_[count];
    marks_.clear();
  }

  bool worth_supposing() const override { return true; }

 private:
  bool over() const { return state_ % 37 == 0; }

  int vocab_size_;
  uint64_t state_ = 1;
  std::vector<uint64_t> marks_;
};

}  // namespace lockstep
