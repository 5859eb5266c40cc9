#pragma once

#include <span>
#include <vector>

#include "base/engine.h"
#include "base/range.h"

namespace lockstep {

// Which rank owns each of a step's tokens, and in which round it dispatches them. Every rank works
// out the same.
class DispatchRounds {
 public:
  // Up to here, an owner's messages are too short to be worth a wait for their sizes.
  static constexpr int kFewTokens = 16;

  // `group_tokens` has one count for each attention group. `batch_tokens` is MixtureScratch's.
  DispatchRounds(Parallelism parallelism, std::span<const int> group_tokens, bool recorded,
                 int batch_tokens);

  // Whether the hosts wait for the sizes of a round's messages. If not, each has room for the worst
  // skew, so that a round takes fewer of one owner's tokens.
  bool counted() const { return counted_; }

  // No round has more than `batch_tokens` in all. Unless it is counted, no owner has more than that
  // over the number of sets.
  int count() const { return count_; }

  // Both are among the tokens of the rank's attention group.
  Range owned(int rank) const { return owned_[rank]; }
  Range owned(int rank, int round) const;

 private:
  std::vector<Range> owned_;
  bool counted_ = false;
  int count_ = 0;
};

}  // namespace lockstep
