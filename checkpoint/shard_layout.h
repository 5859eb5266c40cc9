#pragma once

#include <span>
#include <vector>

#include "base/error.h"
#include "base/range.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// Which outputs of each matrix every rank computes; each vector has one range per rank.
// All but `kv_heads` tile their dimension in rank order.
struct ShardLayout {
  std::vector<Range> heads;
  // The KV heads that a rank's heads read, each by equally many of them. Where ranks outnumber KV
  // heads, several ranks hold the same one.
  std::vector<Range> kv_heads;
  std::vector<Range> hidden;
  std::vector<Range> intermediate;
  std::vector<Range> vocab;
};

// Splits in proportion to `shares`, one for each rank, as nearly as it can with no range empty. No
// shares means even ones. Borders inside `hidden`, `intermediate` and `vocab` are multiples of 16
// where the dimension has that many for each rank.
Result<ShardLayout> split_model(const ModelSpec& spec, int ranks, std::span<const int> shares = {});

}  // namespace lockstep
