#include "coordinator/core/expert_tally.h"

#include <algorithm>
#include <limits>

namespace lockstep {
namespace {

void count_up_to(int64_t reported, int64_t& counted, int64_t& total) {
  if (reported <= counted) return;
  total += std::min(reported - counted, std::numeric_limits<int64_t>::max() - total);
  counted = reported;
}

}  // namespace

ExpertTally::ExpertTally(const ModelSpec& spec) {
  if (!spec.experts) return;
  for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
    if (!spec.layers[layer].routed) continue;
    totals_.push_back({layer, std::vector<int64_t>(spec.experts->routing.experts)});
  }
}

void ExpertTally::add(std::span<const LayerLoads> report, Range held,
                      std::vector<ExpertLoad>& counted) {
  counted.resize(totals_.size() * held.size());
  for (const auto& [layer, first, loads] : report) {
    const auto totals = std::ranges::lower_bound(totals_, layer, {}, &LayerTotals::layer);
    if (totals == totals_.end() || totals->layer != layer) continue;
    if (first < held.begin || first + std::ssize(loads) > held.end) continue;
    const int64_t row = (totals - totals_.begin()) * held.size();
    for (int expert = first; const ExpertLoad& load : loads) {
      ExpertLoad& before = counted[row + expert - held.begin];
      count_up_to(load.tokens, before.tokens, totals->tokens[expert++]);
      count_up_to(load.reads, before.reads, totals->reads);
    }
  }
}

}  // namespace lockstep
