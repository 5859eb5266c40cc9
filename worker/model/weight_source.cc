#include "worker/model/weight_source.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <future>

#include "worker/model/block_writer.h"

namespace lockstep {
namespace {

// Cuts `rows` into pieces that fit a stage in each of `types`.
std::vector<Range> pieces_of(Range rows, int64_t columns, std::initializer_list<DType> types) {
  int64_t step = kStageBytes;
  for (const DType type : types) step = std::min(step, kStageBytes / bytes_of(type, columns));
  LS_CHECK(step > 0);
  std::vector<Range> pieces;
  for (int64_t row = rows.begin; row < rows.end; row += step) {
    pieces.push_back({row, std::min(row + step, rows.end)});
  }
  return pieces;
}

class CheckpointWeights final : public WeightSource {
 public:
  CheckpointWeights(Backend& backend, std::unique_ptr<Checkpoint> checkpoint)
      : backend_(backend),
        checkpoint_(std::move(checkpoint)),
        host_(backend, Arena::Place::kHost),
        writer_(backend) {}

  Status allocate() {
    LS_ASSIGN(std::byte* const data, host_.array<std::byte>(kStages * kStageBytes));
    for (int i = 0; i < kStages; ++i) {
      stages_[i].data = data + i * kStageBytes;
      stages_[i].free = backend_.fence();
      stages_[i].free->place();
    }
    return {};
  }

  Status read(const TensorSpec& tensor, DummyRange, Corner corner, Tensor out,
              Range place) override {
    const DType stored = checkpoint_->dtype(tensor);
    const DType staged = staged_type(stored, out.dtype);
    for (const Range& rows : pieces_of(place, tensor.columns(), {stored, staged, out.dtype})) {
      if (started_ - sent_ == kReaders) LS_TRY(send_oldest());
      Stage& stage = stages_[started_ % kStages];
      LS_TRY(stage.free->wait());
      stage.piece = {
          tensor, {corner.row + rows.begin - place.begin, corner.column}, staged, out, rows};
      // Where no thread can be started, the piece is read when it is needed.
      stage.filled = std::async(std::launch::async | std::launch::deferred,
                                [this, &stage] { return fill(stage); });
      ++started_;
    }
    return {};
  }

  Status finish() override {
    Status status;
    while (sent_ < started_) {
      if (Status sent = send_oldest(); status) status = std::move(sent);
    }
    const Status finished = backend_.finish();
    return status ? finished : status;
  }

  CacheScales cache_scales(int layer) const override { return checkpoint_->cache_scales(layer); }

 private:
  // One thread copies from the page cache far more slowly than a GPU's link can carry.
  static constexpr int kReaders = 6;
  static constexpr int kStages = kReaders + 2;

  struct Piece {
    TensorSpec tensor;
    Corner corner;
    DType staged = DType::kF32;
    Tensor out;
    Range place;

    int64_t row_bytes() const { return bytes_of(staged, out.columns); }
    int64_t bytes() const { return place.size() * row_bytes(); }
  };

  // A reader owns it until `filled` is ready, and then the device does until `free` has passed.
  struct Stage {
    std::byte* data = nullptr;
    std::vector<std::byte> unconverted;
    Piece piece;
    std::unique_ptr<Fence> free;
    std::future<Status> filled;
  };

  // Float32 holds every stored type exactly, so quantising rounds only once.
  DType staged_type(DType stored, DType held) const {
    if (!is_blocked(held) || stored == held) return held;
    return stored == backend_.traits().activations ? stored : DType::kF32;
  }

  Status fill(Stage& stage) const {
    const Piece& piece = stage.piece;
    const DType stored = checkpoint_->dtype(piece.tensor);
    const Range rows{piece.corner.row, piece.corner.row + piece.place.size()};
    if (stored == piece.staged && piece.out.columns == piece.tensor.columns()) {
      return checkpoint_->read_rows(piece.tensor, rows, std::span(stage.data, piece.bytes()));
    }
    const int64_t stored_row = bytes_of(stored, piece.tensor.columns());
    stage.unconverted.resize(rows.size() * stored_row);
    LS_TRY(checkpoint_->read_rows(piece.tensor, rows, stage.unconverted));
    for (int64_t row = 0; row < rows.size(); ++row) {
      convert(stored, &stage.unconverted[row * stored_row + bytes_of(stored, piece.corner.column)],
              piece.staged, stage.data + row * piece.row_bytes(), piece.out.columns);
    }
    return {};
  }

  Status send_oldest() {
    Stage& stage = stages_[sent_++ % kStages];
    LS_TRY(stage.filled.get());
    const Piece& piece = stage.piece;
    if (is_blocked(piece.out.dtype)) {
      const auto rows = static_cast<int>(piece.place.size());
      LS_ASSIGN(const Tensor staged, writer_.stage(piece.staged, rows, piece.out.columns));
      backend_.copy(staged.data, stage.data, piece.bytes());
      writer_.store(staged, piece.out, static_cast<int>(piece.place.begin));
    } else {
      backend_.copy(piece.out.slice_rows(piece.place).data, stage.data, piece.bytes());
    }
    stage.free->place();
    return {};
  }

  Backend& backend_;
  std::unique_ptr<Checkpoint> checkpoint_;
  Arena host_;
  BlockWriter writer_;
  std::array<Stage, kStages> stages_;
  int64_t started_ = 0;  // pieces given to a reader
  int64_t sent_ = 0;     // pieces given to the device
};

class DummyWeights final : public WeightSource {
 public:
  explicit DummyWeights(Backend& backend) : backend_(backend), writer_(backend) {}

  Status read(const TensorSpec& tensor, DummyRange dummy, Corner corner, Tensor out,
              Range place) override {
    if (!is_blocked(out.dtype)) {
      fill(tensor, dummy, corner, out.slice_rows(place));
      return {};
    }
    for (const Range& rows : pieces_of(place, out.columns, {DType::kF32, out.dtype})) {
      LS_ASSIGN(const Tensor values,
                writer_.stage(DType::kF32, static_cast<int>(rows.size()), out.columns));
      fill(tensor, dummy, {corner.row + rows.begin - place.begin, corner.column}, values);
      writer_.store(values, out, static_cast<int>(rows.begin));
    }
    return {};
  }

  Status finish() override { return backend_.finish(); }

  CacheScales cache_scales(int) const override { return {}; }

  bool is_dummy() const override { return true; }

 private:
  void fill(const TensorSpec& tensor, DummyRange dummy, Corner corner, Tensor out) {
    backend_.run(FillDummy{.out = out,
                           .key = XXH3_64bits(tensor.name.data(), tensor.name.size()),
                           .first_row = corner.row,
                           .centre = dummy.centre,
                           .spread = dummy.spread,
                           .first_column = static_cast<int>(corner.column),
                           .other_columns = static_cast<int>(tensor.columns() - out.columns)});
  }

  Backend& backend_;
  BlockWriter writer_;
};

}  // namespace

Result<std::unique_ptr<WeightSource>> checkpoint_weights(Backend& backend,
                                                         std::unique_ptr<Checkpoint> checkpoint) {
  auto source = std::make_unique<CheckpointWeights>(backend, std::move(checkpoint));
  LS_TRY(source->allocate());
  return source;
}

std::unique_ptr<WeightSource> dummy_weights(Backend& backend) {
  return std::make_unique<DummyWeights>(backend);
}

}  // namespace lockstep
