#include "worker/model/row_selector.h"

#include <algorithm>
#include <cmath>

namespace lockstep {

Status RowSelector::reserve(const MixerScratch& sizes, int max_tokens, Arena& arena) {
  LS_ASSIGN(lists_, arena.array<int32_t>(int64_t{max_tokens} * sizes.selected));
  LS_ASSIGN(scores_, arena.array<std::byte>(bytes_of(DType::kF32, sizes.scores)));
  score_count_ = sizes.scores;
  return {};
}

void RowSelector::select(const Indexer& indexer, const StepGroup& group) const {
  const IndexShape& shape = indexer.shape;
  const int tokens = indexer.queries.rows;
  const int columns = group.pages.context / indexer.rate;
  const int stride = round_up(columns, kScoreColumnStep);
  LS_CHECK(0 < stride && stride <= score_count_);
  const int64_t tile = ceil_div(int64_t{tokens}, ceil_div(tokens, score_count_ / stride));
  for (int64_t first = 0; first < tokens; first += tile) {
    const Range rows{first, std::min<int64_t>(first + tile, tokens)};
    const TokenPages pages = group.pages.from(static_cast<int>(first));
    const Tensor scores{scores_, DType::kF32, static_cast<int>(rows.size()), columns, stride};
    backend_.run(
        ScoreIndex{.q = indexer.queries.slice_rows(rows),
                   .weights = indexer.weights.slice_rows(rows),
                   .keys = indexer.keys,
                   .pages = pages,
                   .scale = 1 / std::sqrt(static_cast<float>(shape.heads * shape.head_dim)),
                   .out = scores,
                   .mask = false,
                   .rate = indexer.rate});
    backend_.run(SelectTop{.scores = scores,
                           .last = pages.positions,
                           .k = shape.selected,
                           .order = TopOrder::kByIndex,
                           .out = lists_ + first * shape.selected,
                           .scratch = group.scratch,
                           .rate = indexer.rate});
  }
}

}  // namespace lockstep
