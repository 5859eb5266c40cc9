#include "cli/verify/layouts.h"

#include <algorithm>

#include "checkpoint/shard_layout.h"
#include "cli/flag_values.h"

namespace lockstep {
namespace {

constexpr int kMostRanks = 1024;
constexpr int kUsualRanks = 4;
// One for each way in which attention groups and sets of experts can lie across each other.
constexpr Parallelism kUsualExpertLayouts[] = {{2, 2}, {1, 3}, {2, 4}, {2, 1}};

void add_once(std::vector<Parallelism>& layouts, Parallelism layout) {
  if (std::ranges::count(layouts, layout) == 0) layouts.push_back(layout);
}

}  // namespace

Result<std::vector<Parallelism>> parse_ranks(std::string_view text) {
  std::vector<Parallelism> layouts;
  for (const std::string_view piece : split_list(text)) {
    LS_ASSIGN(layouts.emplace_back().tensor, parse_int(piece, 1, kMostRanks));
  }
  return layouts;
}

Result<std::vector<Parallelism>> parse_layouts(std::string_view text) {
  std::vector<Parallelism> layouts;
  for (const std::string_view piece : split_list(text)) {
    const size_t cross = piece.find_first_of("xX");
    if (cross == std::string_view::npos) {
      return invalid("expected a tensor- by an expert-parallel size, such as 2x4, and got '{}'",
                     piece);
    }
    Parallelism& layout = layouts.emplace_back();
    LS_ASSIGN(layout.tensor, parse_int(piece.substr(0, cross), 1, kMostRanks));
    LS_ASSIGN(layout.expert, parse_int(piece.substr(cross + 1), 1, kMostRanks));
  }
  return layouts;
}

Result<std::vector<Parallelism>> choose_layouts(const ModelSpec& spec,
                                                std::vector<Parallelism> ranks,
                                                const std::vector<Parallelism>& layouts) {
  const auto possible = [&](Parallelism layout) { return split_replica(spec, layout).has_value(); };
  const bool by_default = ranks.empty() && layouts.empty();
  for (int tensor = 1; by_default && tensor <= kUsualRanks; ++tensor) {
    if (possible({tensor, 1})) ranks.push_back({tensor, 1});
  }
  std::vector<Parallelism> chosen;
  for (const Parallelism layout : ranks) {
    if (const auto split = split_replica(spec, layout); !split)
      return within("--ranks", split.error());
    add_once(chosen, layout);
  }
  for (const Parallelism layout : layouts) {
    if (const auto split = split_replica(spec, layout); !split) {
      return within(fmt::format("--layouts {}x{}", layout.tensor, layout.expert), split.error());
    }
    add_once(chosen, layout);
  }
  if (!spec.experts || !layouts.empty()) return chosen;
  const int most =
      by_default ? kUsualRanks : std::ranges::max(ranks, {}, &Parallelism::tensor).tensor;
  for (const Parallelism layout : kUsualExpertLayouts) {
    if (layout.ranks() <= most && possible(layout)) add_once(chosen, layout);
  }
  return chosen;
}

}  // namespace lockstep
