#include "kernels/cuda/trial_operands.h"

#include <algorithm>

#include "kernels/cuda/memory.h"
#include "kernels/packed_layout.h"

namespace lockstep {
namespace {

constexpr int64_t kColdBytes = 160 << 20;  // more than any card's L2 cache
constexpr int64_t kMostCopies = 256;
constexpr int kPatternRows = 31 * kUnitRows;  // are made, and then repeated down the weight

Status ok(cudaError_t error) { return checked(error, "to make a trial's operands"); }

// Each half is whole blocks of any type that the row is long enough for, so that equal values
// quantise alike.
int mirrored_columns(int columns) {
  const int step = columns >= 2 * kUnitColumns ? 2 * kUnitColumns : columns >= 64 ? 64 : 2;
  return columns / step * step;
}

cudaError_t mirror(const Queue& queue, Tensor matrix, int negate_every) {
  const int columns = mirrored_columns(matrix.columns);
  if (columns == 0) return cudaSuccess;
  return enqueue_mirror(queue, matrix.slice_columns({0, columns}), negate_every);
}

}  // namespace

ConstTensor TrialOperands::Copies::at(int index) const {
  const int pitch = round_up(rows, kUnitRows);
  const int first = index % (all.rows / pitch) * pitch;
  return all.slice_rows({first, first + rows});
}

Result<Tensor> TrialOperands::Scratch::tensor(DType type, int rows, int columns) {
  Tensor made{nullptr, type, rows, columns, round_up(columns, std::max(format_of(type).values, 8))};
  if (const int64_t wanted = rows * made.row_bytes(); wanted > bytes) {
    *this = {};
    LS_ASSIGN(memory, allocate_on_device(wanted));
    bytes = wanted;
  }
  made.data = memory.get();
  return made;
}

Status TrialOperands::fill_pattern(Tensor pattern) {
  Tensor values = pattern;
  if (is_blocked(pattern.dtype)) {
    LS_ASSIGN(values, values_memory_.tensor(DType::kBF16, pattern.rows, pattern.columns));
  }
  LS_TRY(ok(enqueue(queue_, FillDummy{.out = values, .key = 2, .spread = 1})));
  LS_TRY(ok(mirror(queue_, values, 0)));
  if (is_blocked(pattern.dtype)) {
    LS_ASSIGN(const Tensor blocks,
              blocks_memory_.tensor(pattern.dtype, pattern.rows, pattern.columns));
    LS_TRY(ok(enqueue(queue_, Quantize{values, blocks})));
    LS_TRY(ok(enqueue(queue_, StoreBlocks{blocks, pattern})));
  }
  return ok(cudaStreamSynchronize(queue_.stream));
}

Result<TrialOperands::Copies*> TrialOperands::weights(DType type, int rows, int columns) {
  const std::tuple key(type, rows, columns);
  if (const auto known = weights_.find(key); known != weights_.end()) return &known->second;

  const int pitch = round_up(rows, kUnitRows);
  Tensor all{nullptr, type, 0, columns, round_up(columns, is_blocked(type) ? kUnitColumns : 8)};
  all.rows = pitch *
             static_cast<int>(std::min(ceil_div(kColdBytes, pitch * all.row_bytes()), kMostCopies));
  const int64_t bytes = all.rows * all.row_bytes();
  LS_ASSIGN(Buffer memory, allocate_on_device(bytes));
  all.data = memory.get();
  const Tensor pattern = all.first_rows(std::min(all.rows, kPatternRows));
  LS_TRY(fill_pattern(pattern));
  for (int64_t done = pattern.rows * all.row_bytes(); done < bytes; done *= 2) {
    LS_TRY(ok(cudaMemcpyAsync(all.data + done, all.data, std::min(done, bytes - done),
                              cudaMemcpyDeviceToDevice, queue_.stream)));
  }
  return &weights_.emplace(key, Copies{std::move(memory), all, rows}).first->second;
}

Status TrialOperands::make(const MatmulShape& shape, int tokens) {
  LS_ASSIGN(weight_, weights(shape.weight, shape.outputs, shape.inputs));
  paired_ = nullptr;
  if (shape.paired_outputs > 0) {
    LS_ASSIGN(paired_, weights(shape.paired_weight, shape.paired_outputs, shape.inputs));
  }
  const int outputs = shape.outputs + shape.paired_outputs;
  const bool gated = shape.epilogue == Epilogue::kSwiGlu;
  for (const int side : {0, 1}) {
    LS_ASSIGN(products_[side], product_memory_[side].tensor(shape.out, tokens, outputs));
    LS_ASSIGN(results_[side], result_memory_[side].tensor(gated ? DType::kBF16 : DType::kF32,
                                                          tokens, gated ? outputs / 2 : 2));
  }
  LS_ASSIGN(x_, x_memory_.tensor(DType::kBF16, tokens, shape.groups * shape.inputs));
  LS_TRY(ok(enqueue(queue_, FillDummy{.out = x_, .key = 1, .spread = 1})));
  for (int start = 0; start < x_.columns; start += shape.inputs) {
    const Tensor group = x_.slice_columns({start, start + shape.inputs});
    LS_TRY(ok(mirror(queue_, group, 2)));
    if (const int first = mirrored_columns(shape.inputs); first < shape.inputs) {
      // What cannot cancel is as small as the rounding errors.
      const Tensor rest = group.slice_columns({first, shape.inputs});
      LS_TRY(ok(enqueue(queue_, FillDummy{.out = rest, .key = 3, .spread = 0x1p-20f})));
    }
  }
  return ok(cudaStreamSynchronize(queue_.stream));
}

Status TrialOperands::pose(const MatmulShape& shape, int tokens) {
  shape_ = {};
  LS_TRY(ok(cudaStreamSynchronize(queue_.stream)));
  Status made = make(shape, tokens);
  if (!made && made.error().code == ErrorCode::kExhausted) {
    weights_.clear();
    made = make(shape, tokens);
  }
  if (made) shape_ = shape;
  return made;
}

MatmulTask TrialOperands::task(int tokens, int side) const {
  return {.product = {.x = x_.first_rows(tokens),
                      .weight = weight_->at(0),
                      .out = products_[side].first_rows(tokens),
                      .paired = paired_ ? paired_->at(0) : ConstTensor(),
                      .role = shape_.role,
                      .groups = shape_.groups},
          .epilogue = shape_.epilogue,
          .result = results_[side].first_rows(tokens)};
}

MatmulTask TrialOperands::cold_task(int tokens) {
  MatmulTask cold = task(tokens, 0);
  cold.product.weight = weight_->at(++weight_->next);
  if (paired_) cold.product.paired = paired_->at(++paired_->next);
  return cold;
}

}  // namespace lockstep
