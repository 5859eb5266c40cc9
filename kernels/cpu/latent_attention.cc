#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/latent_parts.h"
#include "kernels/cpu/vector_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/latent_attention.cc"
#include <hwy/foreach_target.h>  // before the headers that are compiled for each instruction set

#include "kernels/cpu/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

// Their queries and sums stay in the second-level cache beside a tile of rows.
constexpr int kMostHeads = 48;
constexpr int kTilePieces = kTile / kPageTokens;

// Up to a page of rows, from a multiple of that. Unless they lie together they are gathered into a
// place of the thread's, which holds them until the same piece of another tile is asked for.
ConstTensor piece_of(std::span<const float* const> all, int first, int width) {
  const int count = std::min(kPageTokens, static_cast<int>(all.size()) - first);
  const auto rows = all.subspan(first, count);
  const auto apart = [&](const float* row, const float* next) { return row + width != next; };
  if (std::ranges::adjacent_find(rows, apart) == rows.end()) {
    return float_rows(rows[0], count, width, width);
  }
  thread_local std::vector<float> places[kTilePieces];
  std::vector<float>& place = places[first % kTile / kPageTokens];
  place.resize(size_t{kPageTokens} * width);
  for (int i = 0; i < count; ++i) std::copy_n(rows[i], width, place.data() + i * width);
  return float_rows(place.data(), count, width, width);
}

void shrink_sum(float factor, int width, float* sum) {
  if (factor == 1) return;
  for (int c = 0; c < width; c += kLanes) {
    store(hn::Mul(load(sum + c, width - c), splat(factor)), sum + c, width - c);
  }
}

// `q`, `softmaxes` and `sums` have a row for each head.
void attend_tile(std::span<const float* const> rows, int start, ConstTensor q, float scale,
                 OnlineSoftmax* softmaxes, Tensor sums) {
  alignas(64) float scores[kMostHeads * kTile];
  std::fill_n(scores, q.rows * kTile, -INFINITY);
  const int count =
      std::min(kTilePieces, ceil_div(static_cast<int>(rows.size()) - start, kPageTokens));
  ConstTensor pieces[kTilePieces];
  const auto scores_of = [&](int i) {
    return float_rows(scores + i * kPageTokens, q.rows, pieces[i].rows, kTile);
  };
  for (int i = 0; i < count; ++i) {
    pieces[i] = piece_of(rows, start + i * kPageTokens, q.columns);
    cpu::matmul_outputs({q, pieces[i], scores_of(i)}, {0, pieces[i].rows});
  }
  for (int h = 0; h < q.rows; ++h) {
    shrink_sum(weigh(scores + h * kTile, scale, softmaxes[h]), sums.columns, sums.row<float>(h));
  }
  for (int i = 0; i < count; ++i) cpu::add_weighted_rows(scores_of(i), pieces[i], sums);
}

void attend_heads(const RowAttention& work, Range heads) {
  const Tensor out = work.out.slice_rows(heads);
  for (int h = 0; h < out.rows; ++h) std::fill_n(out.row<float>(h), out.columns, 0.0f);
  if (work.rows.empty()) return;
  OnlineSoftmax softmaxes[kMostHeads];
  for (int start = 0; start < std::ssize(work.rows); start += kTile) {
    attend_tile(work.rows, start, work.q.slice_rows(heads), work.scale, softmaxes, out);
  }
  for (int h = 0; h < out.rows; ++h) {
    OnlineSoftmax& softmax = softmaxes[h];
    // If this overflows the output is zero, as it then nearly is.
    if (work.sinks)
      softmax.total += std::exp(work.sinks[heads.begin + h] - softmax.best * work.scale);
    divide_by_total(softmax, out.columns, out.row<float>(h));
  }
}

}  // namespace

void attend_rows(const RowAttention& work) {
  for (int head = 0; head < work.q.rows; head += kMostHeads) {
    attend_heads(work, {head, std::min(head + kMostHeads, work.q.rows)});
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(attend_rows);

void attend_rows(const RowAttention& work) { HWY_DYNAMIC_DISPATCH(attend_rows)(work); }

void attend_latents(const LatentAttention& op, Range queries) {
  const int width = op.shape.row(), latent = op.shape.latent;
  thread_local std::vector<const float*> rows;
  for_each_token(queries, op.shape.heads, [&](int token, int head, int heads) {
    const int visible = op.pages.is_padding(token) ? 0 : op.pages.positions[token] + 1;
    rows.clear();
    for_each_attended(op.selected, op.shape.index.selected, token, visible, [&](int position) {
      rows.push_back(op.cache.row<float>(op.pages.slot(token, position)));
    });
    attend_rows(
        {.rows = rows,
         .q = float_rows(op.q.row<float>(token) + head * width, heads, width, width),
         .scale = op.scale,
         .out = float_rows(op.out.row<float>(token) + head * latent, heads, latent, latent)});
  });
}

}  // namespace lockstep::cpu
#endif
