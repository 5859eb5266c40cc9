#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "kernels/block_sparse_checks.h"
#include "kernels/cpu/block_sparse_parts.h"
#include "kernels/cpu/running_attention.h"

namespace lockstep::cpu {
namespace {

constexpr bool within(int32_t value, int most) { return value >= 0 && value <= most; }

const int32_t* list_of(const BlockSparseAttention& op, int tile) {
  return op.lists + int64_t{tile} * op.list_length;
}

// The search is in the order of the faults' bits.
BlockSparseFault least_fault(const BlockSparseAttention& op) {
  using Fault = BlockSparseFault;
  const BlockSparseShape& shape = op.shape;
  for (int i = 0; op.valid && i < shape.batch * shape.key_blocks(); ++i) {
    if (!within(op.valid[i], shape.block)) return Fault::of(Fault::kLength, i, op.valid[i]);
  }
  for (int i = 0; i < shape.tiles(); ++i) {
    if (!within(op.counts[i], op.list_length)) return Fault::of(Fault::kCount, i, op.counts[i]);
  }
  Fault least;
  for (int tile = 0; tile < shape.tiles() && least.kind() == Fault::kNone; ++tile) {
    for (const int32_t block : std::span(list_of(op, tile), op.counts[tile])) {
      if (within(block, shape.key_blocks() - 1)) continue;
      least.bits = std::min(least.bits, Fault::of(Fault::kIndex, tile, block).bits);
    }
  }
  return least;
}

// Where the tokens of one head lie among a tensor's rows.
struct HeadRows {
  HeadRows(HeadOrder order, int batch, int head, int heads, int tokens)
      : start(batch * heads * tokens + (order == HeadOrder::kHeadsFirst ? head * tokens : head)),
        step(order == HeadOrder::kHeadsFirst ? 1 : heads) {}

  int64_t row(int token) const { return start + token * step; }

  template <class Byte>
  BasicTensor<Byte> of(BasicTensor<Byte> all, int first, int count) const {
    return {all.data + row(first) * all.row_bytes(), all.dtype, count, all.columns,
            all.stride * step};
  }

  int64_t start, step;
};

// How many leading keys of an entry count.
int length_of(const BlockSparseAttention& op, int batch, int32_t block) {
  const BlockSparseShape& shape = op.shape;
  if (!within(block, shape.key_blocks() - 1)) return 0;
  const int valid = op.valid ? op.valid[batch * shape.key_blocks() + block] : shape.block;
  return within(valid, shape.block) ? std::min(valid, shape.keys - block * shape.block) : 0;
}

void attend_tile(const BlockSparseAttention& op, int tile) {
  const BlockSparseShape& shape = op.shape;
  const int first = tile % shape.query_blocks() * shape.block;
  const int head = tile / shape.query_blocks() % shape.heads;
  const int batch = tile / shape.query_blocks() / shape.heads;
  const int rows = std::min(shape.block, shape.queries - first);
  const HeadRows queries(shape.order, batch, head, shape.heads, shape.queries);
  const HeadRows keys(shape.order, batch, head / (shape.heads / shape.kv_heads), shape.kv_heads,
                      shape.keys);
  thread_local RunningAttention attention;
  attention.start(queries.of(op.q, first, rows), op.scale);
  const int count = within(op.counts[tile], op.list_length) ? op.counts[tile] : 0;
  for (const int32_t block : std::span(list_of(op, tile), count)) {
    const int length = length_of(op, batch, block);
    if (length == 0) continue;
    const int start = block * shape.block;
    const auto add = [&](Range which, int seen) {
      attention.add(which, keys.of(op.k, start, seen), keys.of(op.v, start, seen));
    };
    // Query i of the tile sees the block's first `lead` + i keys.
    const int lead = shape.causal ? first + shape.keys - shape.queries + 1 - start : length;
    int i = 0;
    for (; i < rows && lead + i < length; ++i) add({i, i + 1}, std::max(lead + i, 0));
    add({i, rows}, length);
  }
  attention.finish(queries.of(op.out, first, rows));
  for (int i = 0; op.log_sum_exp && i < rows; ++i) {
    op.log_sum_exp[queries.row(first + i)] = attention.log_sum_exp(i);
  }
}

void merge_row(const MergeSoftmax& op, int row) {
  const int width = op.out.columns;
  std::byte* const out = op.out.slice_rows({row, row + 1}).data;
  thread_local std::vector<float> both;
  both.resize(size_t{2} * width);
  convert(op.out.dtype, out, DType::kF32, both.data(), width);
  convert(op.out.dtype, op.other.slice_rows({row, row + 1}).data, DType::kF32, &both[width], width);
  const float best = std::max(op.log_sum_exp[row], op.other_log_sum_exp[row]);
  const float shift = best == -INFINITY ? 0 : best;
  const float own = std::exp2(op.log_sum_exp[row] - shift);
  const float other = std::exp2(op.other_log_sum_exp[row] - shift);
  const float total = own + other;
  for (int i = 0; i < width; ++i) {
    both[i] = total == 0 ? 0 : (own * both[i] + other * both[width + i]) / total;
  }
  convert(DType::kF32, both.data(), op.out.dtype, out, width);
  op.log_sum_exp[row] = best + std::log2(total);
}

}  // namespace

Status has_kernels(const BlockSparseShape& shape) { return check_sizes(shape); }

// Lists are uneven, so each tile is a task.
void run(WorkSharer& work, const BlockSparseAttention& op) {
  *op.fault = least_fault(op);
  work.pool().run(static_cast<int>(op.shape.tiles()), [&](int tile) { attend_tile(op, tile); });
}

void run(WorkSharer& work, const MergeSoftmax& op) { work.each_row(op, op.out, merge_row); }

}  // namespace lockstep::cpu
