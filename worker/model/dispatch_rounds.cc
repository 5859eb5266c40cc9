#include "worker/model/dispatch_rounds.h"

#include <algorithm>

#include "base/check.h"

namespace lockstep {
namespace {

// One of `parts` runs that tile `whole`, and differ by one at most.
Range part_of(Range whole, int part, int parts) {
  return {whole.begin + whole.size() * part / parts,
          whole.begin + whole.size() * (part + 1) / parts};
}

}  // namespace

DispatchRounds::DispatchRounds(Parallelism parallelism, std::span<const int> group_tokens,
                               bool recorded, int batch_tokens) {
  LS_CHECK(std::ssize(group_tokens) == parallelism.attention_groups());
  LS_CHECK(batch_tokens >= parallelism.ranks());
  for (const int tokens : group_tokens) {
    for (int rank = 0; rank < parallelism.tensor; ++rank) {
      owned_.push_back(part_of({0, tokens}, rank, parallelism.tensor));
    }
  }
  const int64_t most = std::ranges::max(owned_, {}, &Range::size).size();
  if (most == 0) return;

  const auto fits = [&](int rounds) {
    int64_t tokens = 0;
    for (const Range owned : owned_) tokens += ceil_div(owned.size(), rounds);
    return tokens <= batch_tokens;
  };
  count_ = 1;
  while (!fits(count_)) ++count_;

  const int64_t uncounted_rounds = ceil_div(most, batch_tokens / parallelism.expert);
  counted_ = !recorded && (most > kFewTokens || uncounted_rounds > count_);
  if (!counted_) count_ = std::max(count_, static_cast<int>(uncounted_rounds));
}

Range DispatchRounds::owned(int rank, int round) const {
  return part_of(owned_[rank], round, count_);
}

}  // namespace lockstep
