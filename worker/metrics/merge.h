#pragma once

#include <span>
#include <string>

namespace lockstep {

struct WorkerScrape {
  int worker = 0;
  std::string text;  // from WorkerMetrics::render()
};

// One page with every worker's series, told apart by a `worker` label.
std::string merge_worker_metrics(std::span<const WorkerScrape> scrapes);

}  // namespace lockstep
