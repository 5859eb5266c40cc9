#include "worker/model/block_writer.h"

namespace lockstep {
namespace {

Tensor rows_at(std::byte* data, DType dtype, int rows, int columns) {
  const Tensor tensor{data, dtype, rows, columns, round_up(columns, format_of(dtype).values)};
  LS_CHECK(rows * tensor.row_bytes() <= kStageBytes);
  return tensor;
}

}  // namespace

// Queued work may still be using the memory.
BlockWriter::~BlockWriter() {
  if (values_) (void)backend_.finish();
}

Result<Tensor> BlockWriter::stage(DType dtype, int rows, int columns) {
  if (!values_) {
    LS_ASSIGN(values_, memory_.array<std::byte>(2 * kStageBytes));
    blocks_ = values_ + kStageBytes;
  }
  return rows_at(is_blocked(dtype) ? blocks_ : values_, dtype, rows, columns);
}

void BlockWriter::store(ConstTensor staged, Tensor weight, int first_row) {
  const Tensor blocks = rows_at(blocks_, weight.dtype, staged.rows, staged.columns);
  if (staged.dtype != weight.dtype) backend_.run(Quantize{.values = staged, .out = blocks});
  backend_.run(StoreBlocks{.blocks = blocks, .weight = weight, .first_row = first_row});
}

}  // namespace lockstep
