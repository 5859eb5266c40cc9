#include "coordinator/core/shard_sizer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/byte_size.h"
#include "kernels/dispatch_ops.h"

namespace lockstep {
namespace {

// Shares are coarse, so that cards which differ by a few MiB count as equal.
constexpr int kLargestShare = 100;

}  // namespace

ShardSizer::ShardSizer(const ModelSpec& spec, const EngineOptions& options, Parallelism parallelism,
                       bool gpu)
    : spec_(spec), parallelism_(parallelism), estimate_(spec, options, gpu) {}

const std::optional<ShardSizer::Shares>& ShardSizer::choose(const std::vector<int64_t>& usable,
                                                            const Shares& held) {
  const auto [answer, is_new] = answers_.try_emplace({usable, held});
  if (is_new) answer->second = compute(usable, held);
  return answer->second;
}

std::optional<ShardSizer::Shares> ShardSizer::compute(std::span<const int64_t> usable,
                                                      const Shares& held) const {
  const std::optional<int> even = context(parallelism_, usable, {});
  if (even == estimate_.wanted_context()) return Shares{};
  if (!held.empty() && context(parallelism_, usable, held)) return held;
  if (Shares shares = proportional(usable); context(parallelism_, usable, shares) > even)
    return shares;
  return even ? std::optional(Shares{}) : std::nullopt;
}

// The longest sequence that every rank holds, or nothing if a rank does not fit.
std::optional<int> ShardSizer::context(Parallelism parallelism, std::span<const int64_t> usable,
                                       const Shares& shares) const {
  const int ranks = parallelism.ranks();
  const Result<ReplicaLayout> layout = split_replica(spec_, parallelism, shares);
  if (!layout) return std::nullopt;
  int longest = estimate_.wanted_context();
  for (int rank = 0; rank < ranks; ++rank) {
    const RankMemory memory = estimate_.rank(*layout, rank);
    if (memory.needed() > usable[rank]) return std::nullopt;
    longest = std::min(longest, estimate_.context(memory, usable[rank]));
  }
  return longest;
}

// In proportion to what is left beside the things that no split makes smaller.
ShardSizer::Shares ShardSizer::proportional(std::span<const int64_t> usable) const {
  const RankMemory memory = estimate_.rank(*split_replica(spec_, parallelism_), 0);
  // An attention group needs its weights and its cache however few experts it takes.
  const int64_t whole_cache = spec_.latent || spec_.pooled ? memory.least_cache : 0;
  const int64_t taken = parallelism_.attention_groups() > 1
                            ? memory.needed() - memory.expert_weights
                            : memory.whole_weights + memory.scratch + memory.reserve + whole_cache;
  const auto room = [&](int64_t bytes) {
    return static_cast<double>(std::max<int64_t>(1, bytes - taken));
  };
  const double most = room(std::ranges::max(usable));
  Shares shares;
  for (const int64_t bytes : usable) {
    shares.push_back(std::max(1, static_cast<int>(std::round(kLargestShare * room(bytes) / most))));
  }
  return shares;
}

// The least value of either size that would do, with the other as it is.
std::vector<std::string> ShardSizer::flags_that_fit(int64_t usable) const {
  const auto fits = [&](Parallelism sizes) {
    return context(sizes, std::vector(sizes.ranks(), usable), {}).has_value();
  };
  std::vector<std::string> flags;
  for (int tensor = 1; tensor <= spec_.heads; ++tensor) {
    if (!fits({tensor, parallelism_.expert})) continue;
    flags.push_back(fmt::format("--tensor-parallel-size {}", tensor));
    break;
  }
  const int experts = spec_.experts ? spec_.experts->routing.experts : 0;
  const int step = parallelism_.tensor;
  for (int sets = 2 * step; sets <= std::min(experts, kMaxDispatchRanks); sets += step) {
    // More sets are of no use unless the largest shrinks.
    if (ceil_div(experts, sets) == ceil_div(experts, sets - step) || !fits({step, sets})) continue;
    flags.push_back(fmt::format("--expert-parallel-size {}", sets));
    break;
  }
  return flags;
}

std::string ShardSizer::shortfall(std::span<const int64_t> usable) const {
  const int ranks = parallelism_.ranks();
  const ReplicaLayout layout = *split_replica(spec_, parallelism_);
  RankMemory most;
  for (int rank = 0; rank < ranks; ++rank) {
    const RankMemory memory = estimate_.rank(layout, rank);
    if (memory.needed() > most.needed()) most = memory;
  }
  const auto [least_usable, most_usable] = std::ranges::minmax(usable);
  std::string sizes = fmt::format("--tensor-parallel-size {}", parallelism_.tensor);
  if (spec_.experts) sizes += fmt::format(" and --expert-parallel-size {}", parallelism_.expert);
  const std::string cache = spec_.recurrent
                                ? "the state of a sequence"
                                : fmt::format("a KV cache of {} tokens", estimate_.least_context());
  std::string text = fmt::format(
      "with {} a worker needs about {} ({} of weights, {} for {} and {} to work in), and the "
      "largest free ones may use {}",
      sizes, ByteSize{most.needed()}, ByteSize{most.weights}, ByteSize{most.least_cache}, cache,
      ByteSize{most.scratch + most.reserve}, ByteSize{least_usable});
  if (most_usable > least_usable) text += fmt::format(" to {}", ByteSize{most_usable});
  if (const std::vector<std::string> flags = flags_that_fit(least_usable); !flags.empty()) {
    text += fmt::format("; {} would fit in {} a worker", fmt::join(flags, " or "),
                        ByteSize{least_usable});
  }
  return text;
}

}  // namespace lockstep
