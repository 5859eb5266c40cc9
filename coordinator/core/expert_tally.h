#pragma once

#include <span>
#include <vector>

#include "base/engine.h"
#include "base/range.h"
#include "checkpoint/model_spec.h"
#include "coordinator/core/dispatcher.h"

namespace lockstep {

// Turns the totals of ranks, which start again from zero in each epoch, into totals of the cluster,
// which never fall.
class ExpertTally {
 public:
  ExpertTally() = default;
  explicit ExpertTally(const ModelSpec& spec);

  // Adds what a rank's `report` has beyond `counted`, which starts empty and is kept with the rank.
  // Only routed layers count, and only if all their reported experts are in `held`.
  void add(std::span<const LayerLoads> report, Range held, std::vector<ExpertLoad>& counted);

  const std::vector<LayerTotals>& totals() const { return totals_; }

 private:
  std::vector<LayerTotals> totals_;  // by ascending layer
};

}  // namespace lockstep
