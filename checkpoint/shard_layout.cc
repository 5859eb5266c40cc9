#include "checkpoint/shard_layout.h"

#include <algorithm>

namespace lockstep {
namespace {

constexpr int64_t kBlock = 16;

// Earlier parts take the remainder.
std::vector<Range> split_evenly(Range whole, int64_t parts) {
  const auto border = [&](int64_t part) {
    return whole.begin + part * (whole.size() / parts) + std::min(part, whole.size() % parts);
  };
  std::vector<Range> ranges;
  for (int64_t part = 0; part < parts; ++part) ranges.push_back({border(part), border(part + 1)});
  return ranges;
}

std::vector<Range> split_in_blocks(int64_t size, int ranks) {
  if (size / kBlock < ranks) return split_evenly({0, size}, ranks);
  std::vector<Range> ranges = split_evenly({0, size / kBlock}, ranks);
  for (Range& range : ranges) range = range.scaled(kBlock);
  ranges.back().end = size;
  return ranges;
}

void split_heads(const ModelSpec& spec, int ranks, ShardLayout& layout) {
  const int group = spec.heads / spec.kv_heads;
  if (ranks <= spec.kv_heads) {
    layout.kv_heads = split_evenly({0, spec.kv_heads}, ranks);
    for (const Range& kv_heads : layout.kv_heads) layout.heads.push_back(kv_heads.scaled(group));
    return;
  }
  Range kv_head{0, 1};
  for (const Range& sharers : split_evenly({0, ranks}, spec.kv_heads)) {
    for (const Range& heads : split_evenly(kv_head.scaled(group), sharers.size())) {
      layout.heads.push_back(heads);
      layout.kv_heads.push_back(kv_head);
    }
    kv_head = {kv_head.end, kv_head.end + 1};
  }
}

}  // namespace

Result<ShardLayout> split_model(const ModelSpec& spec, int ranks) {
  const int most =
      std::min({spec.heads, spec.hidden_size, spec.intermediate_size, spec.vocab_size});
  if (ranks < 1 || ranks > most) {
    return invalid("a model with {} attention heads splits over 1 to {} ranks, not {}", spec.heads,
                   most, ranks);
  }
  ShardLayout layout;
  split_heads(spec, ranks, layout);
  layout.hidden = split_in_blocks(spec.hidden_size, ranks);
  layout.intermediate = split_in_blocks(spec.intermediate_size, ranks);
  layout.vocab = split_in_blocks(spec.vocab_size, ranks);
  return layout;
}

}  // namespace lockstep
