#include "worker/engine/cache_budget.h"

#include <algorithm>
#include <ranges>

#include "base/byte_size.h"
#include "base/engine_sizes.h"
#include "base/state_slots.h"
#include "worker/schedule/scheduler.h"

namespace lockstep {
namespace {

// The least that leaves room for a prompt and an answer.
constexpr int kShortestContext = 2;

// Spare memory is shared so that every group holds equally many sequences of this length.
constexpr int kTypicalLength = 4096;

int64_t bytes_to_serve(const CacheDemand& demand, int length) {
  int64_t bytes = length * demand.position_bytes;
  for (const auto& group : demand.groups) {
    bytes += pages_to_serve(group.window, length, demand.max_step_tokens) * group.page_bytes;
  }
  return bytes;
}

int longest_context(const CacheDemand& demand, int wanted, int64_t bytes) {
  const auto lengths = std::views::iota(1, wanted + 1);
  const auto first_unfit = std::ranges::partition_point(
      lengths, [&](int length) { return bytes_to_serve(demand, length) <= bytes; });
  return static_cast<int>(first_unfit - lengths.begin());
}

std::vector<CacheGroup> share_pages(const CacheDemand& demand, int length, int64_t bytes) {
  const auto typical_pages = [&](const CacheDemand::Group& group) {
    return pages_to_serve(group.window, std::min(length, kTypicalLength), 1);
  };
  int64_t typical_bytes = 0;
  for (const auto& group : demand.groups) typical_bytes += typical_pages(group) * group.page_bytes;
  const int64_t spare = bytes - bytes_to_serve(demand, length);
  std::vector<CacheGroup> groups;
  for (const auto& group : demand.groups) {
    const int least = pages_to_serve(group.window, length, demand.max_step_tokens);
    const int64_t pages = least + spare * typical_pages(group) / typical_bytes;
    groups.push_back({group.window, static_cast<int>(std::min<int64_t>(pages, group.max_pages))});
  }
  return groups;
}

}  // namespace

int64_t cache_allowance(const DeviceUse& use, const EngineOptions& options) {
  if (options.kv_cache_memory_bytes) return *options.kv_cache_memory_bytes;
  int64_t bytes = std::min(kCpuCacheBytes, use.free / 2 / options.device_sharers);
  if (use.gpu) {
    const auto allowed = static_cast<int64_t>(
        static_cast<double>(use.total) * options.gpu_memory_utilization / options.device_sharers);
    bytes = std::min(allowed - use.weights - use.working, use.free) -
            gpu_runtime_bytes(use.parallelism);
  }
  // Free memory drifts between runs. Rounding keeps "the largest value that fits" true next time.
  return bytes - bytes % (32 << 20);
}

Result<CacheBudget> divide_cache(const CacheDemand& demand, int64_t bytes) {
  const int wanted = demand.max_model_len.value_or(demand.model_limit);
  const int length = longest_context(demand, wanted, bytes);
  if (length < std::min(wanted, kShortestContext)) {
    return exhausted("the KV cache needs at least {}, and has {}",
                     ByteSize{bytes_to_serve(demand, kShortestContext)},
                     ByteSize{std::max<int64_t>(bytes, 0)});
  }
  if (length < wanted && demand.max_model_len) {
    return exhausted(
        "--max-model-len {} needs {} of KV cache, and there is {}; the largest value that fits is "
        "{}",
        wanted, ByteSize{bytes_to_serve(demand, wanted)}, ByteSize{bytes}, length);
  }
  return CacheBudget{length, share_pages(demand, length, bytes)};
}

Result<CacheBudget> divide_states(int64_t slot_bytes, int context, const EngineOptions& options,
                                  int64_t bytes) {
  if (bytes < slot_bytes) {
    return exhausted("the recurrent state of one sequence needs {}, and the cache has {}",
                     ByteSize{slot_bytes}, ByteSize{std::max<int64_t>(bytes, 0)});
  }
  const int64_t slots = std::min(bytes / slot_bytes, most_state_slots(options));
  return CacheBudget{.max_model_len = context, .state_slots = static_cast<int>(slots)};
}

std::vector<CacheBudget> common_budgets(std::span<const CacheBudget> ranks, int group_ranks) {
  const int context = std::ranges::min(ranks, {}, &CacheBudget::max_model_len).max_model_len;
  std::vector<CacheBudget> budgets;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (rank % group_ranks == 0)
      budgets.push_back({context, ranks[rank].groups, ranks[rank].state_slots});
    budgets.back().state_slots = std::min(budgets.back().state_slots, ranks[rank].state_slots);
    std::vector<CacheGroup>& common = budgets.back().groups;
    for (size_t i = 0; i < common.size(); ++i) {
      common[i].pages = std::min(common[i].pages, ranks[rank].groups[i].pages);
    }
  }
  return budgets;
}

}  // namespace lockstep
