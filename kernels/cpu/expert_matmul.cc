#include "kernels/cpu/expert_matmul.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "kernels/cpu/routing.h"
#include "kernels/cpu/vector_kernels.h"

namespace lockstep::cpu {
namespace {

// Reading a row of a weight from memory takes about as long as this many dot products with it.
constexpr int kReadCost = 4;

// The outputs whose products are on the stack at a time.
constexpr int kPieceOutputs = std::lcm(kOutputGrain, kBlockedOutputGrain);

// Calls work(tile, outputs) for each piece of a part.
template <class Work>
void each_piece(const ExpertBatch& batch, const ExpertMatrix& matrix, Range part,
                const Work& work) {
  const ExpertOrder order = order_of(batch);
  const int grain = is_blocked(matrix.weight.dtype) ? kBlockedOutputGrain : kOutputGrain;
  int64_t start = 0;
  for (const ExpertTile& tile : std::span(order.tiles(), order.tile_count())) {
    if (start >= part.end) return;
    const int64_t cost = tile.rows + kReadCost;
    const auto output_at = [&](int64_t position) {
      const int64_t output = ceil_div(std::max<int64_t>(position - start, 0), cost);
      return std::min<int64_t>(round_up(output, grain), matrix.outputs);
    };
    const int64_t end = output_at(part.end);
    for (int64_t output = output_at(part.begin); output < end; output += kPieceOutputs) {
      work(tile, Range{output, std::min(output + kPieceOutputs, end)});
    }
    start += cost * matrix.outputs;
  }
}

Range rows_of(const ExpertTile& tile) { return {tile.first_row, tile.first_row + tile.rows}; }

Tensor view_of(float* values, int rows, int64_t columns) {
  return {reinterpret_cast<std::byte*>(values), DType::kF32, rows, static_cast<int>(columns),
          columns};
}

// out = the tile's rows of x * the rows `outputs` of its expert's matrix^T.
void multiply(ConstTensor x, const ExpertMatrix& matrix, const ExpertTile& tile, Range outputs,
              Tensor out) {
  const int64_t first = int64_t{tile.expert} * matrix.pitch;
  const ConstTensor weight = matrix.weight.slice_rows({first + outputs.begin, first + outputs.end});
  const auto kernel = is_blocked(weight.dtype) ? blocked_matmul_outputs : matmul_outputs;
  kernel(Matmul{x.slice_rows(rows_of(tile)), weight, out}, {0, weight.rows});
}

}  // namespace

int64_t expert_work(const ExpertBatch& batch, const ExpertMatrix& matrix) {
  const ExpertOrder order = order_of(batch);
  return (order.row_count() + int64_t{kReadCost} * order.tile_count()) * matrix.outputs;
}

void gather_expert_row(const ExpertsUp& op, int row) {
  const int token = order_of(op.batch).choice_of_row()[row] / op.batch.choices.chosen;
  std::copy_n(op.x.row<float>(token), op.x.columns, op.scratch.row<float>(row));
}

void experts_up_part(const ExpertsUp& op, Range part) {
  each_piece(op.batch, op.up, part, [&](const ExpertTile& tile, Range outputs) {
    const Tensor out = op.out.slice_rows(rows_of(tile)).slice_columns(outputs);
    if (!op.gate.weight) return multiply(op.scratch, op.up, tile, outputs, out);

    alignas(64) float products[kExpertTileRows * 2 * kPieceOutputs];
    const int64_t width = outputs.size();
    const Tensor gate_up = view_of(products, tile.rows, 2 * width);
    multiply(op.scratch, op.gate, tile, outputs, gate_up.slice_columns({0, width}));
    multiply(op.scratch, op.up, tile, outputs, gate_up.slice_columns({width, 2 * width}));
    for (int row = 0; row < tile.rows; ++row) swiglu_row({gate_up, out, op.gating}, row);
  });
}

void experts_down_part(const ExpertsDown& op, Range part) {
  each_piece(op.batch, op.down, part, [&](const ExpertTile& tile, Range outputs) {
    alignas(64) float products[kExpertTileRows * kPieceOutputs];
    const Tensor grouped = view_of(products, tile.rows, outputs.size());
    multiply(op.x, op.down, tile, outputs, grouped);

    const int32_t* const choices = order_of(op.batch).choice_of_row() + tile.first_row;
    for (int row = 0; row < tile.rows; ++row) {
      std::copy_n(grouped.row<float>(row), grouped.columns,
                  op.out.row<float>(choices[row]) + outputs.begin);
    }
  });
}

}  // namespace lockstep::cpu
