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
  if (size / kBlock < std::ssize(shares)) return split({0, size}, shares);
  std::vector<Range> ranges = split({0, size / kBlock}, shares);
  for (Range& range : ranges) range = range.scaled(kBlock);
  ranges.back().end = size;
  return ranges;
}

void split_heads(const ModelSpec& spec, std::span<const int> shares, ShardLayout& layout) {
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

}  // namespace

Result<ShardLayout> split_model(const ModelSpec& spec, int ranks, std::span<const int> shares) {
  const int most =
      std::min({spec.heads, spec.hidden_size, spec.intermediate_size, spec.vocab_size});
  if (ranks < 1 || ranks > most) {
    return invalid("a model with {} attention heads splits over 1 to {} ranks, not {}", spec.heads,
                   most, ranks);
  }
  const std::vector<int> even(ranks, 1);
  if (shares.empty()) shares = even;
  if (std::ssize(shares) != ranks || std::ranges::min(shares) < 1) {
    return invalid("{} ranks need {} positive shares", ranks, ranks);
  }
  ShardLayout layout;
  split_heads(spec, shares, layout);
  layout.hidden = split_in_blocks(spec.hidden_size, shares);
  layout.intermediate = split_in_blocks(spec.intermediate_size, shares);
  layout.vocab = split_in_blocks(spec.vocab_size, shares);
  return layout;
}

}  // namespace lockstep
