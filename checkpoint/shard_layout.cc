#include "checkpoint/shard_layout.h"

#include <algorithm>
#include <numeric>

namespace lockstep {
namespace {

constexpr int64_t kBlock = 16;

// Every part gets one unit, and the rest go one by one to the part that then has the fewest for
// its share. So the fullest part is as empty as can be, and earlier parts win ties.
std::vector<Range> split(Range whole, std::span<const int> shares) {
  const int64_t total = std::accumulate(shares.begin(), shares.end(), int64_t{0});
  const int64_t spare = whole.size() - std::ssize(shares);
  std::vector<int64_t> sizes;
  // A head start that no part's final size is below.
  for (const int share : shares) sizes.push_back(std::max<int64_t>(1, spare * share / total));
  for (int64_t given = std::reduce(sizes.begin(), sizes.end()); given < whole.size(); ++given) {
    size_t best = 0;
    for (size_t part = 1; part < sizes.size(); ++part) {
      if ((sizes[part] + 1) * shares[best] < (sizes[best] + 1) * shares[part]) best = part;
    }
    ++sizes[best];
  }
  std::vector<Range> ranges;
  for (int64_t begin = whole.begin; const int64_t size : sizes) {
    ranges.push_back({begin, begin + size});
    begin += size;
  }
  return ranges;
}

std::vector<Range> split_in_blocks(int64_t size, std::span<const int> shares) {
  if (size == 0) return std::vector<Range>(shares.size());
  if (size / kBlock < std::ssize(shares)) return split({0, size}, shares);
  std::vector<Range> ranges = split({0, size / kBlock}, shares);
  for (Range& range : ranges) range = range.scaled(kBlock);
  ranges.back().end = size;
  return ranges;
}

void split_heads(const ModelSpec& spec, std::span<const int> shares, ShardLayout& layout) {
  if (spec.pooled) {
    const int groups = spec.pooled->output_groups;
    layout.kv_heads.assign(shares.size(), {0, 1});
    layout.heads = split({0, groups}, shares);
    for (Range& heads : layout.heads) heads = heads.scaled(spec.heads / groups);
    return;
  }
  const int group = spec.heads / spec.kv_heads;
  if (std::ssize(shares) <= spec.kv_heads) {
    layout.kv_heads = split({0, spec.kv_heads}, shares);
    for (const Range& kv_heads : layout.kv_heads) layout.heads.push_back(kv_heads.scaled(group));
    return;
  }
  Range kv_head{0, 1};
  for (const Range& sharers : split({0, std::ssize(shares)}, std::vector(spec.kv_heads, 1))) {
    for (const Range& heads :
         split(kv_head.scaled(group), shares.subspan(sharers.begin, sharers.size()))) {
      layout.heads.push_back(heads);
      layout.kv_heads.push_back(kv_head);
    }
    kv_head = {kv_head.end, kv_head.end + 1};
  }
}

int shared_width(const ModelSpec& spec) {
  return spec.experts ? spec.experts->shared_intermediate_size : 0;
}

int most_tensor_ranks(const ModelSpec& spec) {
  int most = std::min({spec.heads, spec.hidden_size, spec.vocab_size});
  for (const int width : {spec.intermediate_size, shared_width(spec)}) {
    if (width > 0) most = std::min(most, width);
  }
  return most;
}

Result<std::vector<int>> checked_shares(std::span<const int> shares, int ranks) {
  if (shares.empty()) return std::vector(ranks, 1);
  if (std::ssize(shares) != ranks || std::ranges::min(shares) < 1) {
    return invalid("{} ranks need {} positive shares", ranks, ranks);
  }
  return std::vector(shares.begin(), shares.end());
}

Status check_parallelism(const ModelSpec& spec, Parallelism parallelism) {
  const auto [tensor, expert] = parallelism;
  if (const Result<ShardLayout> layout = split_model(spec, tensor); !layout) {
    return within(fmt::format("--tensor-parallel-size {}", tensor), layout.error());
  }
  if (!spec.experts) {
    if (expert == 1) return {};
    return invalid("--expert-parallel-size {}: this {} model has no experts", expert,
                   spec.model_type);
  }
  if (const int experts = spec.experts->routing.experts; expert < 1 || expert > experts) {
    return invalid(
        "--expert-parallel-size {0}: a model with {1} experts splits over 1 to {1} ranks", expert,
        experts);
  }
  if (parallelism.ranks() % std::min(tensor, expert) != 0) {
    return invalid(
        "--tensor-parallel-size {} and --expert-parallel-size {}: the larger must be a multiple of "
        "the smaller",
        tensor, expert);
  }
  if (const int width = spec.experts->intermediate_size; width < parallelism.expert_sharers()) {
    return invalid("--tensor-parallel-size {}: an expert of width {} does not split over {} ranks",
                   tensor, width, parallelism.expert_sharers());
  }
  return {};
}

std::vector<ExpertShard> split_experts(const ModelSpec& spec, size_t sharers,
                                       std::span<const int> shares) {
  std::vector<int> set_shares(shares.size() / sharers);
  for (size_t rank = 0; rank < shares.size(); ++rank) set_shares[rank / sharers] += shares[rank];
  std::vector<ExpertShard> shards;
  for (const Range& set : split({0, spec.experts->routing.experts}, set_shares)) {
    const std::span<const int> own = shares.subspan(shards.size(), sharers);
    const std::vector<Range> intermediate = split_in_blocks(spec.experts->intermediate_size, own);
    const std::vector<Range> hidden = split_in_blocks(spec.hidden_size, own);
    for (size_t i = 0; i < sharers; ++i) shards.push_back({set, intermediate[i], hidden[i]});
  }
  return shards;
}

}  // namespace

Result<ShardLayout> split_model(const ModelSpec& spec, int ranks, std::span<const int> shares) {
  if (spec.pooled && ranks > spec.pooled->output_groups) {
    return invalid("a model with {0} output groups (o_groups) splits over 1 to {0} ranks, not {1}",
                   spec.pooled->output_groups, ranks);
  }
  const int most = most_tensor_ranks(spec);
  if (ranks < 1 || ranks > most) {
    return invalid("a model with {} {}heads splits over 1 to {} ranks, not {}", spec.heads,
                   spec.recurrent ? "" : "attention ", most, ranks);
  }
  LS_ASSIGN(const std::vector<int> parts, checked_shares(shares, ranks));
  ShardLayout layout;
  split_heads(spec, parts, layout);
  layout.hidden = split_in_blocks(spec.hidden_size, parts);
  layout.intermediate = split_in_blocks(spec.intermediate_size, parts);
  layout.shared_intermediate = split_in_blocks(shared_width(spec), parts);
  layout.vocab = split_in_blocks(spec.vocab_size, parts);
  return layout;
}

Result<ReplicaLayout> split_replica(const ModelSpec& spec, Parallelism parallelism,
                                    std::span<const int> shares) {
  LS_TRY(check_parallelism(spec, parallelism));
  LS_ASSIGN(const std::vector<int> parts, checked_shares(shares, parallelism.ranks()));
  const int tensor = parallelism.tensor;
  ReplicaLayout layout;
  for (int first = 0; first < parallelism.ranks(); first += tensor) {
    LS_ASSIGN(layout.groups.emplace_back(),
              split_model(spec, tensor, std::span(parts).subspan(first, tensor)));
  }
  if (spec.experts) layout.experts = split_experts(spec, parallelism.expert_sharers(), parts);
  return layout;
}

}  // namespace lockstep
