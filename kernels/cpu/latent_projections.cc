#include <algorithm>
#include <vector>

#include "kernels/cpu/latent_parts.h"
#include "kernels/cpu/tiled_layout.h"
#include "kernels/cpu/vector_kernels.h"

namespace lockstep::cpu {
namespace {

// Some rows of a blocked weight, with those before them in their first tile.
struct TileRows {
  TileRows(const ConstTensor& weight, int first, int count)
      : lead(first % kTileRows), rows(weight.slice_rows({first - lead, first + count})) {}

  int lead;
  ConstTensor rows;
};

// A matrix of the thread's, which lasts until the next is asked for.
Tensor borrow_floats(int rows, int columns) {
  thread_local std::vector<float> floats;
  floats.resize(std::max(floats.size(), static_cast<size_t>(rows) * columns));
  return float_rows(floats.data(), rows, columns, columns);
}

template <class Byte>
BasicTensor<Byte> part_of(const BasicTensor<Byte>& tensor, Range tokens, int first, int count) {
  return tensor.slice_rows(tokens).slice_columns({first, first + count});
}

// out = x * weight, for the weight's rows from `first`.
void multiply_plain(const ConstTensor& x, const ConstTensor& weight, int first, const Tensor& out) {
  constexpr int kRowsAtOnce = 16;  // these stay in the first-level cache while the tokens pass by
  for (int t = 0; t < out.rows; ++t) std::fill_n(out.row<float>(t), out.columns, 0.0f);
  for (int k = 0; k < x.columns; k += kRowsAtOnce) {
    const int end = std::min(k + kRowsAtOnce, x.columns);
    add_weighted_rows(x.slice_columns({k, end}), weight.slice_rows({first + k, first + end}), out);
  }
}

// Likewise. A tile has a column's values side by side, so it widens into what a matmul takes.
void multiply_blocked(const ConstTensor& x, const ConstTensor& weight, int first,
                      const Tensor& out) {
  const TileRows tiles(weight, first, x.columns);
  for (int column = 0; column < out.columns; column += kTransposedColumns) {
    const int count = std::min(kTransposedColumns, out.columns - column);
    const Tensor panel = borrow_floats(count, round_up(tiles.rows.rows, kTileRows));
    transpose_blocks(tiles.rows, column, panel);
    matmul_outputs({.x = x,
                    .weight = panel.slice_columns({tiles.lead, tiles.rows.rows}),
                    .out = out.slice_columns({column, column + count})},
                   {0, count});
  }
}

}  // namespace

void absorb_head(const AbsorbQueries& op, int head, Range tokens) {
  const auto& [shape, weight] = op.projections;
  const int head_dim = shape.plain + shape.rotary;
  const auto multiply = is_blocked(weight.dtype) ? multiply_blocked : multiply_plain;
  multiply(part_of(op.q, tokens, head * head_dim, shape.plain), weight,
           op.projections.first_key_row(head),
           part_of(op.out, tokens, head * shape.row(), shape.latent));
  for (auto t = static_cast<int>(tokens.begin); t < tokens.end; ++t) {
    float* const turned = op.out.row<float>(t) + head * shape.row() + shape.latent;
    std::copy_n(op.q.row<float>(t) + head * head_dim + shape.plain, shape.rotary, turned);
    rotate(op.rotary, t, turned);
  }
}

void expand_head(const ExpandValues& op, int head, Range tokens) {
  const auto& [shape, weight] = op.projections;
  const int first = op.projections.first_value_row(head);
  const ConstTensor x = part_of(op.x, tokens, head * shape.latent, shape.latent);
  const Tensor out = part_of(op.out, tokens, head * shape.value, shape.value);
  if (!is_blocked(weight.dtype)) {
    return matmul_outputs({x, weight.slice_rows({first, first + shape.value}), out},
                          {0, shape.value});
  }
  const TileRows tiles(weight, first, shape.value);
  const Tensor products = borrow_floats(x.rows, tiles.rows.rows);
  blocked_matmul_outputs({x, tiles.rows, products}, {0, products.columns});
  for (int t = 0; t < out.rows; ++t) {
    std::copy_n(products.row<float>(t) + tiles.lead, out.columns, out.row<float>(t));
  }
}

}  // namespace lockstep::cpu
