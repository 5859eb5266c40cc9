#include "worker/engine/load_watch.h"

#include <algorithm>
#include <span>

namespace lockstep {

Status LoadWatch::allocate(Arena& host) {
  if (counters_.count() == 0) return {};
  LS_ASSIGN(copy_, host.array<ExpertLoad>(counters_.count()));
  reported_.resize(counters_.count());
  return {};
}

bool LoadWatch::queue_copy(bool step_has_tokens) {
  if (!copy_ || !listener_) return false;
  stale_ |= step_has_tokens;
  if (!stale_ || copying_ || std::chrono::steady_clock::now() < next_copy_) return false;
  backend_.copy(copy_, counters_.data, counters_.count() * int64_t{sizeof(ExpertLoad)});
  stale_ = false;
  copying_ = true;
  return true;
}

void LoadWatch::read_copy() {
  copying_ = false;
  next_copy_ = std::chrono::steady_clock::now() + kIdlePulse;
  const std::span<const ExpertLoad> loads(copy_, reported_.size());
  if (std::ranges::equal(loads, reported_)) return;
  reported_.assign(loads.begin(), loads.end());

  const int64_t held = counters_.experts.size();
  std::vector<LayerLoads> layers;
  for (const int layer : counters_.layers) {
    const auto row = loads.subspan(layers.size() * held, held);
    layers.push_back({layer, static_cast<int>(counters_.experts.begin), {row.begin(), row.end()}});
  }
  listener_(std::move(layers));
}

}  // namespace lockstep
