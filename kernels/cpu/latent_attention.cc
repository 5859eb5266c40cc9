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

// The rows that one token attends to. In a list, a row's place stands in for its position.
class AttendedRows {
 public:
  AttendedRows(const LatentAttention& op, int token) : op_(op), token_(token) {
    if (op.pages.is_padding(token)) return;
    const int position = op.pages.positions[token];
    count_ = position + 1;
    if (!op.selected) return;
    const int room = op.shape.index.selected;
    list_ = op.selected + int64_t{token} * room;
    count_ = 0;
    while (count_ < room && list_[count_] >= 0 && list_[count_] <= position) ++count_;
  }

  int count() const { return count_; }

  // Up to a page of rows, from a multiple of that. Unless they lie together they are gathered into
  // a place of the thread's, which holds them until the same piece of another tile is asked for.
  ConstTensor piece(int first) const {
    const int rows = std::min(kPageTokens, count_ - first);
    const int width = op_.cache.columns;
    if (!list_ ||
        (list_[first] % kPageTokens == 0 && list_[first + rows - 1] - list_[first] < rows))
      return float_rows(row(first), rows, width, width);
    thread_local std::vector<float> places[kTilePieces];
    std::vector<float>& place = places[first % kTile / kPageTokens];
    place.resize(size_t{kPageTokens} * width);
    for (int i = 0; i < rows; ++i) std::copy_n(row(first + i), width, place.data() + i * width);
    return float_rows(place.data(), rows, width, width);
  }

 private:
  const float* row(int index) const {
    return op_.cache.row<float>(op_.pages.slot(token_, list_ ? list_[index] : index));
  }

  const LatentAttention& op_;
  int token_;
  const int32_t* list_ = nullptr;
  int count_ = 0;
};

void shrink_sum(float factor, int width, float* sum) {
  if (factor == 1) return;
  for (int c = 0; c < width; c += kLanes) {
    store(hn::Mul(load(sum + c, width - c), splat(factor)), sum + c, width - c);
  }
}

// `q`, `softmaxes` and `sums` have a row for each head.
void attend_tile(const AttendedRows& rows, int start, ConstTensor q, float scale,
                 OnlineSoftmax* softmaxes, Tensor sums) {
  alignas(64) float scores[kMostHeads * kTile];
  std::fill_n(scores, q.rows * kTile, -INFINITY);
  const int count = std::min(kTilePieces, ceil_div(rows.count() - start, kPageTokens));
  ConstTensor pieces[kTilePieces];
  const auto scores_of = [&](int i) {
    return float_rows(scores + i * kPageTokens, q.rows, pieces[i].rows, kTile);
  };
  for (int i = 0; i < count; ++i) {
    pieces[i] = rows.piece(start + i * kPageTokens);
    cpu::matmul_outputs({q, pieces[i], scores_of(i)}, {0, pieces[i].rows});
  }
  for (int h = 0; h < q.rows; ++h) {
    shrink_sum(weigh(scores + h * kTile, scale, softmaxes[h]), sums.columns, sums.row<float>(h));
  }
  for (int i = 0; i < count; ++i) cpu::add_weighted_rows(scores_of(i), pieces[i], sums);
}

void attend_heads(const LatentAttention& op, int token, int first_head, int heads) {
  const int row = op.shape.row();
  const int latent = op.shape.latent;
  const ConstTensor q = float_rows(op.q.row<float>(token) + first_head * row, heads, row, row);
  float* const out = op.out.row<float>(token) + first_head * latent;
  std::fill_n(out, heads * latent, 0.0f);
  const AttendedRows rows(op, token);
  if (rows.count() == 0) return;
  OnlineSoftmax softmaxes[kMostHeads];
  for (int start = 0; start < rows.count(); start += kTile) {
    attend_tile(rows, start, q, op.scale, softmaxes, float_rows(out, heads, latent, latent));
  }
  for (int h = 0; h < heads; ++h) divide_by_total(softmaxes[h], latent, out + h * latent);
}

}  // namespace

void attend_latents(const LatentAttention& op, Range queries) {
  for (int64_t query = queries.begin; query < queries.end;) {
    const auto head = static_cast<int>(query % op.shape.heads);
    const auto heads = std::min<int64_t>({kMostHeads, op.shape.heads - head, queries.end - query});
    attend_heads(op, static_cast<int>(query / op.shape.heads), head, static_cast<int>(heads));
    query += heads;
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(attend_latents);

void attend_latents(const LatentAttention& op, Range queries) {
  HWY_DYNAMIC_DISPATCH(attend_latents)(op, queries);
}

}  // namespace lockstep::cpu
#endif
