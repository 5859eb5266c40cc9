#pragma once

#include <span>
#include <vector>

#include "base/engine.h"
#include "base/error.h"
#include "base/range.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// Which outputs of each matrix every rank of one attention group computes; each vector has one
// range per rank. All but `kv_heads` tile their dimension in rank order.
struct ShardLayout {
  std::vector<Range> heads;
  // The KV heads that a rank's heads read, each by equally many of them. Where ranks outnumber KV
  // heads, several ranks hold the same one.
  std::vector<Range> kv_heads;
  std::vector<Range> hidden;
  std::vector<Range> intermediate;         // empty ranges if no layer is dense
  std::vector<Range> shared_intermediate;  // likewise, if there is no shared expert
  std::vector<Range> vocab;
};

// Splits in proportion to `shares`, one for each rank, as nearly as it can with no range empty. No
// shares means even ones. Borders inside `hidden`, `intermediate` and `vocab` are multiples of 16
// where the dimension has that many for each rank.
Result<ShardLayout> split_model(const ModelSpec& spec, int ranks, std::span<const int> shares = {});

// What one rank holds of the routed experts, the same in every layer.
struct ExpertShard {
  Range experts;
  // Its outputs of each one's gate and up, and of its down. Ranks that share experts tile both.
  Range intermediate;
  Range hidden;

  bool operator==(const ExpertShard&) const = default;
};

struct ReplicaLayout {
  std::vector<ShardLayout> groups;   // one for each attention group
  std::vector<ExpertShard> experts;  // one for each rank; none for a dense model
};

// As split_model(), with one share for each rank of the replica. Each attention group divides by
// its own ranks' shares. Sets of experts are runs, in proportion to their holders' summed shares,
// and none is empty. An error names the flag at fault.
Result<ReplicaLayout> split_replica(const ModelSpec& spec, Parallelism parallelism,
                                    std::span<const int> shares = {});

}  // namespace lockstep
