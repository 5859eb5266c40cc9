#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/engine.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

struct CandidateWorker {
  std::string host;
  DeviceInfo device;
  std::optional<ModelPart> holds;  // of this model
  // A worker that is not free gets no place, but still counts as a sharer of its device.
  bool free = true;
  // Sharers are counted among the candidates. This raises the count, for workers yet to join.
  int least_sharers = 1;
};

struct PlacedRank {
  size_t candidate = 0;    // an index into the candidates
  int device_sharers = 1;  // for its EngineOptions

  bool operator==(const PlacedRank&) const = default;
};

struct PlacedReplica {
  std::vector<PlacedRank> ranks;  // in rank order
  std::vector<int> shares;        // as in split_replica(); empty when the split is even

  bool operator==(const PlacedReplica&) const = default;
};

struct Placement {
  std::vector<PlacedReplica> replicas;
  std::vector<size_t> spares;  // the free candidates left over, ascending
  // What the first replica that could not be formed needs, as a sentence. Empty if all were formed.
  std::string shortfall;
};

// Forms up to `replicas` replicas from the free candidates. A replica has one device family. In
// falling order of weight, it is on GPUs, has each attention group and the sharers of each set of
// experts on one host, is on the fewest hosts, on distinct devices, evenly split, and made of
// workers that hold their part already. Ties go to earlier candidates.
//
// A replica of one rank is formed even if it seems too large for every device, since its worker
// then refuses with measured figures in place of estimates.
Placement place(const ModelSpec& spec, const EngineOptions& options, Parallelism parallelism,
                int replicas, std::span<const CandidateWorker> candidates);

}  // namespace lockstep
