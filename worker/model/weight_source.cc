#include "worker/model/weight_source.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "worker/model/arena.h"

namespace lockstep {
namespace {

class CheckpointWeights final : public WeightSource {
 public:
  CheckpointWeights(Backend& backend, std::unique_ptr<Checkpoint> checkpoint)
      : backend_(backend),
        checkpoint_(std::move(checkpoint)),
        host_(backend, Arena::Place::kHost) {}

  // Queued copies may still be reading the stages.
  ~CheckpointWeights() override { (void)backend_.finish(); }

  Status allocate() {
    for (Stage& stage : stages_) {
      LS_ASSIGN(stage.data, host_.array<std::byte>(kStageValues * sizeof(float)));
      stage.free = backend_.fence();
      stage.free->place();
    }
    return {};
  }

  DType dtype(const TensorSpec& tensor) const override { return checkpoint_->dtype(tensor); }

  Status read(const TensorSpec& tensor, Use, Corner corner, Tensor out) override {
    const int64_t step = kStageValues / tensor.columns();
    if (step == 0) {
      return invalid("{} has rows of {} values; the limit is {}", tensor.name, tensor.columns(),
                     kStageValues);
    }
    for (int64_t done = 0; done < out.rows; done += step) {
      const Range part{done, std::min<int64_t>(done + step, out.rows)};
      LS_TRY(upload(tensor, {corner.row + done, corner.column}, out.slice_rows(part)));
    }
    return {};
  }

 private:
  static constexpr int64_t kStageValues = 4 << 20;

  struct Stage {
    std::byte* data = nullptr;
    std::unique_ptr<Fence> free;
  };

  Status upload(const TensorSpec& tensor, Corner corner, Tensor out) {
    Stage& stage = stages_[uploads_++ % stages_.size()];
    LS_TRY(stage.free->wait());
    const DType stored = dtype(tensor);
    const Range rows{corner.row, corner.row + out.rows};
    const size_t stored_row = tensor.columns() * size_of(stored);
    const size_t out_row = out.stride * size_of(out.dtype);
    if (stored == out.dtype && stored_row == out_row) {
      LS_TRY(checkpoint_->read_rows(tensor, rows, {stage.data, out.rows * stored_row}));
    } else {
      unconverted_.resize(out.rows * stored_row);
      LS_TRY(checkpoint_->read_rows(tensor, rows, unconverted_));
      for (int row = 0; row < out.rows; ++row) {
        convert(stored, &unconverted_[row * stored_row + corner.column * size_of(stored)],
                out.dtype, stage.data + row * out_row, out.columns);
      }
    }
    backend_.copy(out.data, stage.data, static_cast<int64_t>(out.rows * out_row));
    stage.free->place();
    return {};
  }

  Backend& backend_;
  std::unique_ptr<Checkpoint> checkpoint_;
  Arena host_;
  std::array<Stage, 2> stages_;
  std::vector<std::byte> unconverted_;
  size_t uploads_ = 0;
};

class DummyWeights final : public WeightSource {
 public:
  DummyWeights(Backend& backend, DType dtype) : backend_(backend), dtype_(dtype) {}

  DType dtype(const TensorSpec&) const override { return dtype_; }

  Status read(const TensorSpec& tensor, Use use, Corner corner, Tensor out) override {
    // A matrix of this spread keeps the variance of its input, so deep models stay finite.
    const float preserving = std::sqrt(3.0f / static_cast<float>(tensor.columns()));
    backend_.run(FillDummy{.out = out,
                           .key = XXH3_64bits(tensor.name.data(), tensor.name.size()),
                           .first_row = corner.row,
                           .centre = use == Use::kNorm ? 1.0f : 0.0f,
                           .spread = use == Use::kMatrix ? preserving : 0.1f,
                           .first_column = static_cast<int>(corner.column),
                           .other_columns = static_cast<int>(tensor.columns() - out.columns)});
    return {};
  }

 private:
  Backend& backend_;
  DType dtype_;
};

}  // namespace

Result<std::unique_ptr<WeightSource>> checkpoint_weights(Backend& backend,
                                                         std::unique_ptr<Checkpoint> checkpoint) {
  auto source = std::make_unique<CheckpointWeights>(backend, std::move(checkpoint));
  LS_TRY(source->allocate());
  return source;
}

std::unique_ptr<WeightSource> dummy_weights(Backend& backend, DType dtype) {
  return std::make_unique<DummyWeights>(backend, dtype);
}

}  // namespace lockstep
