#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/key_block_parts.h"
#include "kernels/cpu/latent_parts.h"
#include "kernels/cpu/running_attention.h"
#include "kernels/cpu/vector_kernels.h"

namespace lockstep::cpu {
namespace {

// Calls visit(slot, count) for each page's part of a block, up to the token's position.
template <class Visit>
void for_each_piece(const TokenPages& pages, int token, int block, int block_size, Visit visit) {
  const int end = std::min(block * block_size + block_size, pages.positions[token] + 1);
  for (int first = block * block_size; first < end;) {
    const int count = std::min(end - first, kPageTokens - first % kPageTokens);
    visit(pages.slot(token, first), count);
    first += count;
  }
}

// Raises column `block` of each KV head's scores to its best product.
void score_block(const ChooseKeyBlocks& op, int token, int block, Tensor scores) {
  const KeyBlockShape& shape = op.shape;
  const ConstTensor q =
      float_rows(op.q.row<float>(token), shape.kv_heads, shape.index_dim, shape.index_dim);
  thread_local std::vector<float> room;
  room.resize(size_t{kPageTokens} * shape.kv_heads);
  for_each_piece(op.pages, token, block, shape.block, [&](int64_t slot, int count) {
    const Tensor products = float_rows(room.data(), shape.kv_heads, count, kPageTokens);
    matmul_outputs({q, op.keys.slice_rows({slot, slot + count}), products}, {0, count});
    for (int h = 0; h < shape.kv_heads; ++h) {
      float& best = scores.row<float>(h)[block];
      for (int i = 0; i < count; ++i) best = std::max(best, products.row<float>(h)[i]);
    }
  });
}

void choose_for_token(const ChooseKeyBlocks& op, int token) {
  const KeyBlockShape& shape = op.shape;
  const int blocks = op.pages.is_padding(token) ? 0 : op.pages.positions[token] / shape.block + 1;
  const int scored = blocks <= shape.selected ? 0 : blocks - shape.local;
  thread_local std::vector<float> room;
  room.assign(static_cast<size_t>(blocks) * shape.kv_heads, INFINITY);
  const Tensor scores = float_rows(room.data(), shape.kv_heads, blocks, blocks);
  for (int h = 0; h < shape.kv_heads; ++h) std::fill_n(scores.row<float>(h), scored, -INFINITY);
  for (int block = 0; block < scored; ++block) score_block(op, token, block, scores);
  const SelectTop select{.scores = scores,
                         .k = shape.selected,
                         .order = TopOrder::kByIndex,
                         .out = op.out + int64_t{token} * shape.kv_heads * shape.selected};
  for (int h = 0; h < shape.kv_heads; ++h) select_top_row(select, h);
}

void attend_group(const KeyBlockAttention& op, int token, int kv_head) {
  const KeyBlockShape& shape = op.shape;
  const int group = shape.heads / shape.kv_heads;
  const int width = shape.head_dim;
  const int column = kv_head * group * width;
  thread_local RunningAttention attention;
  attention.start(float_rows(op.q.row<float>(token) + column, group, width, width),
                  1 / std::sqrt(static_cast<float>(width)));
  const int last = op.pages.is_padding(token) ? -1 : op.pages.positions[token] / shape.block;
  const int32_t* const list =
      op.lists + (int64_t{token} * shape.kv_heads + kv_head) * shape.selected;
  for (int i = 0; i < shape.selected && list[i] >= 0 && list[i] <= last; ++i) {
    for_each_piece(op.pages, token, list[i], shape.block, [&](int64_t slot, int count) {
      const int64_t row = cache_row(static_cast<int>(slot), kv_head, shape.kv_heads);
      attention.add({0, group}, op.cache.keys.slice_rows({row, row + count}),
                    op.cache.values.slice_rows({row, row + count}));
    });
  }
  attention.finish(float_rows(op.out.row<float>(token) + column, group, width, width));
}

}  // namespace

void run(WorkSharer& work, const ChooseKeyBlocks& op) {
  work.each_range(op.q.rows, int64_t{op.pages.context} * op.q.columns, 1, [&](Range tokens) {
    for (int64_t t = tokens.begin; t < tokens.end; ++t) choose_for_token(op, static_cast<int>(t));
  });
}

void run(WorkSharer& work, const KeyBlockAttention& op) {
  const int kv_heads = op.shape.kv_heads;
  const int64_t keys =
      std::min<int64_t>(op.pages.context, int64_t{op.shape.selected} * op.shape.block);
  work.each_range(
      int64_t{op.q.rows} * kv_heads, keys * op.q.columns / kv_heads, 1, [&](Range part) {
        for (int64_t i = part.begin; i < part.end; ++i) {
          attend_group(op, static_cast<int>(i / kv_heads), static_cast<int>(i % kv_heads));
        }
      });
}

}  // namespace lockstep::cpu
