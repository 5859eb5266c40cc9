#include "tests/kernels/matrix/parallel.h"

#include <algorithm>
#include <thread>
#include <vector>

namespace lockstep {

void in_parallel(int64_t count, int64_t cost, const std::function<void(Range)>& work) {
  constexpr int64_t kWorthAThread = 1 << 19;
  static const int64_t most = std::clamp(std::thread::hardware_concurrency(), 1u, 8u);
  const int64_t parts = std::clamp<int64_t>(std::min(count, count * cost / kWorthAThread), 1, most);
  const auto part = [&](int64_t i) { return Range{count * i / parts, count * (i + 1) / parts}; };
  std::vector<std::jthread> helpers;
  for (int64_t i = 1; i < parts; ++i) helpers.emplace_back(std::cref(work), part(i));
  work(part(0));
}

}  // namespace lockstep
