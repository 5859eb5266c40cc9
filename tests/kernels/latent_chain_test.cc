#include <algorithm>

#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/latent_parts.h"
#include "tests/kernels/matrix/paged_batch.h"
#include "tests/kernels/matrix/weight.h"

// All seven ops in a row, as a layer queues them. Each reads what the one before it wrote, and two
// share their scratch.

namespace lockstep {
namespace {

constexpr int kLength = 700;
constexpr int kRank = 48;
const TokenRuns kDecode = {{0, kLength - 1}, {1, 400, 2}, {kNoSequence, 0}};
const TokenRuns kPrompt = {{0, 280, 40}, {1, 0, 3}, {0, kLength - 1}};

class Layer {
 public:
  Layer(Backend& backend, const LatentShape& shape, DType stored, const TokenRuns& runs)
      : backend_(backend),
        shape_(shape),
        type_(backend.traits().activations),
        rows_(backend, sequences(shape.row()), runs, {}),
        keys_(backend, sequences(shape.index.head_dim), runs, {}),
        slots_(backend, rows_.slots()),
        selected_(backend, std::vector(rows_.size() * shape.index.selected, 0)),
        norm_(backend, random_matrix(1, shape.row() + kRank, DType::kF32, 1, 0.5f, 1).values),
        rotary_(backend, {shape.rotary, Pairing::kNeighbours, rows_.size(), 2}, {0, rows_.size()}),
        weight_(backend, {stored, random_matrix(shape.heads * (shape.plain + shape.value),
                                                shape.latent, DType::kBF16, 3, 0.1f)}),
        latent_(input(shape.row())),
        query_(input(kRank)),
        key_(input(shape.index.head_dim)),
        q_(input(shape.heads * (shape.plain + shape.rotary))),
        index_q_(input(shape.index.heads * shape.index.head_dim)),
        index_weights_(input(shape.index.heads)),
        scores_(backend, Matrix(rows_.size(), kLength), DType::kF32),
        absorbed_(output(shape.row())),
        mixed_(output(shape.latent)),
        out_(output(shape.value)),
        scratch_(spoiled_scratch(backend)) {}

  void queue(bool wait_for_each = false) const {
    const auto run = [&](const auto& op) {
      backend_.run(op);
      if (wait_for_each) must(backend_.finish());
    };
    const Rotary rotary = rotary_.view();
    const TokenPages pages = rows_.pages();
    const LatentProjections projections{shape_, weight_.tensor()};
    const float* const norm = norm_.data();
    run(CacheLatents{.query = {query_.tensor(), norm},
                     .latent = {latent_.tensor(), norm, rotary, rows_.cache().tensor()},
                     .index = {key_.tensor(), norm, norm + kRank, rotary, keys_.cache().tensor()},
                     .epsilon = 1e-6f,
                     .slots = slots_.data()});
    run(RotateHeads{index_q_.tensor(), shape_.index.head_dim, rotary});
    run(ScoreIndex{index_q_.tensor(), index_weights_.tensor(), keys_.cache().tensor(), pages, 1,
                   scores_.tensor(), false});
    run(SelectTop{scores_.tensor(), pages.positions, shape_.index.selected, TopOrder::kByIndex,
                  selected_.data(), scratch_});
    run(AbsorbQueries{projections, q_.tensor(), rotary, absorbed_.tensor()});
    run(LatentAttention{shape_, absorbed_.tensor(), rows_.cache().tensor(), pages, selected_.data(),
                        0.5f, LatentForm::kPlanned, scratch_, mixed_.tensor()});
    run(ExpandValues{projections, mixed_.tensor(), out_.tensor()});
  }

  Matrix result() const {
    Matrix got = out_.read();
    EXPECT_TRUE(std::ranges::all_of(got.values, [](float v) { return std::isfinite(v); }));
    EXPECT_GT(std::ranges::max(got.values), 0);
    return got;
  }

 private:
  std::vector<Matrix> sequences(int columns) const {
    return {random_matrix(kLength, columns, type_, 4), random_matrix(kLength, columns, type_, 5)};
  }
  DeviceMatrix input(int columns) const {
    return {backend_, random_matrix(rows_.size(), columns, type_, columns), type_};
  }
  DeviceMatrix output(int head_columns) const {
    return {backend_, Matrix(rows_.size(), shape_.heads * head_columns), type_};
  }

  Backend& backend_;
  LatentShape shape_;
  DType type_;
  PagedBatch rows_, keys_;  // the same runs lie on the same pages
  DeviceArray<int32_t> slots_, selected_;
  DeviceArray<float> norm_;
  DeviceRotary rotary_;
  DeviceWeight weight_;
  DeviceMatrix latent_, query_, key_, q_, index_q_, index_weights_;
  DeviceMatrix scores_, absorbed_, mixed_, out_;
  OpScratch scratch_;
};

constexpr LatentShape kShape = with_index(small_latents(14), {8, 64, 300});

Matrix run_layer(Backend& backend, DType stored, const TokenRuns& runs,
                 bool wait_for_each = false) {
  const Layer layer(backend, kShape, stored, runs);
  layer.queue(wait_for_each);
  return layer.result();
}

class LatentChain : public OnEachDevice {};
LS_ON_EACH_DEVICE(LatentChain);

// A kernel may start before the one ahead of it has ended.
TEST_P(LatentChain, QueuedOrRecordedTogetherTheOpsGiveWhatTheyDoOneByOne) {
  for (const auto& [stored, runs] : {std::pair{DType::kBF16, kDecode}, {DType::kFP8, kPrompt}}) {
    const Matrix expected = run_layer(backend(), stored, runs, true);
    EXPECT_TRUE(same_bits(run_layer(backend(), stored, runs), expected));
    const Layer layer(backend(), kShape, stored, runs);
    must(backend().record([&] { layer.queue(); }))();
    EXPECT_TRUE(same_bits(layer.result(), expected)) << "recorded";
  }
}

TEST(LatentChainOnTheCpu, TheThreadCountChangesNoBit) {
  const auto one = open_cpu_backend(1);
  for (const int threads : {2, 7}) {
    const auto many = open_cpu_backend(threads);
    for (const DType stored : {DType::kBF16, DType::kQ8_0}) {
      for (const TokenRuns& runs : {kDecode, kPrompt, TokenRuns{{0, kLength - 1}}}) {
        EXPECT_TRUE(same_bits(run_layer(*many, stored, runs), run_layer(*one, stored, runs)));
      }
    }
  }
}

}  // namespace
}  // namespace lockstep
