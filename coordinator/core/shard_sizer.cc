#include "coordinator/core/shard_sizer.h"

#include <algorithm>
#include <cmath>

#include "base/byte_size.h"

namespace lockstep {
namespace {

// Shares are coarse, so that cards which differ by a few MiB count as equal.
constexpr int kLargestShare = 100;

}  // namespace

ShardSizer::ShardSizer(const ModelSpec& spec, const EngineOptions& options, bool gpu)
    : spec_(spec), estimate_(spec, options, gpu) {}

const std::optional<ShardSizer::Shares>& ShardSizer::choose(const std::vector<int64_t>& usable,
                                                            const Shares& held) {
  const auto [answer, is_new] = answers_.try_emplace({usable, held});
  if (is_new) answer->second = compute(usable, held);
  return answer->second;
}

std::optional<ShardSizer::Shares> ShardSizer::compute(std::span<const int64_t> usable,
                                                      const Shares& held) const {
  const std::optional<int> even = context(usable, {});
  if (even == estimate_.wanted_context()) return Shares{};
  if (!held.empty() && context(usable, held)) return held;
  if (Shares shares = proportional(usable); context(usable, shares) > even) return shares;
  return even ? std::optional(Shares{}) : std::nullopt;
}

// The longest sequence that every rank holds, or nothing if a rank does not fit.
std::optional<int> ShardSizer::context(std::span<const int64_t> usable,
                                       const Shares& shares) const {
  const int ranks = static_cast<int>(usable.size());
  const Result<ShardLayout> layout = split_model(spec_, ranks, shares);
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
  const RankMemory memory = estimate_.rank(*split_model(spec_, static_cast<int>(usable.size())), 0);
  const auto room = [&](int64_t bytes) {
    const int64_t taken = memory.whole_weights + memory.scratch + memory.reserve;
    return static_cast<double>(std::max<int64_t>(1, bytes - taken));
  };
  const double most = room(std::ranges::max(usable));
  Shares shares;
  for (const int64_t bytes : usable) {
    shares.push_back(std::max(1, static_cast<int>(std::round(kLargestShare * room(bytes) / most))));
  }
  return shares;
}

std::optional<int> ShardSizer::fewest_ranks(int64_t usable) const {
  for (int ranks = 1; ranks <= spec_.heads; ++ranks) {
    if (context(std::vector(ranks, usable), {})) return ranks;
  }
  return std::nullopt;
}

std::string ShardSizer::shortfall(std::span<const int64_t> usable) const {
  const int ranks = static_cast<int>(usable.size());
  const ShardLayout layout = *split_model(spec_, ranks);
  RankMemory most;
  for (int rank = 0; rank < ranks; ++rank) {
    const RankMemory memory = estimate_.rank(layout, rank);
    if (memory.needed() > most.needed()) most = memory;
  }
  const auto [least_usable, most_usable] = std::ranges::minmax(usable);
  std::string text = fmt::format(
      "with --tensor-parallel-size {} a worker needs about {} ({} of weights, {} for a KV cache of "
      "{} tokens and {} to work in), and the largest free ones may use {}",
      ranks, ByteSize{most.needed()}, ByteSize{most.weights}, ByteSize{most.least_cache},
      estimate_.least_context(), ByteSize{most.scratch + most.reserve}, ByteSize{least_usable});
  if (most_usable > least_usable) text += fmt::format(" to {}", ByteSize{most_usable});
  if (const std::optional<int> enough = fewest_ranks(least_usable)) {
    text += fmt::format("; --tensor-parallel-size {} would fit in {} a worker", *enough,
                        ByteSize{least_usable});
  }
  return text;
}

}  // namespace lockstep
