#pragma once

#include "checkpoint/mixer_scratch.h"
#include "worker/model/arena.h"
#include "worker/model/step.h"

namespace lockstep {

// Runs an indexer for a step's tokens, as many at a time as its scores hold.
class RowSelector {
 public:
  // As in ScoreIndex.
  struct Indexer {
    IndexShape shape;
    ConstTensor queries, weights, keys;
    int rate = 1;
  };

  explicit RowSelector(Backend& backend) : backend_(backend) {}

  Status reserve(const MixerScratch& sizes, int max_tokens, Arena& arena);

  // `group` holds the keys.
  void select(const Indexer& indexer, const StepGroup& group) const;

  // [tokens, IndexShape::selected], ascending, from the last select().
  const int32_t* lists() const { return lists_; }

 private:
  Backend& backend_;
  int32_t* lists_ = nullptr;
  std::byte* scores_ = nullptr;
  int64_t score_count_ = 0;
};

}  // namespace lockstep
