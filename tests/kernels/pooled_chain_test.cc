#include <algorithm>
#include <utility>

#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/pooled_problem.h"

// The ops of a layer that indexes, in a row. Tokens read what earlier tokens of their step wrote.

namespace lockstep {
namespace {

constexpr PooledShape kShape{3, 128, 32, 24, 4, {4, 64, 9}};
constexpr int kLength = 70;
constexpr int kRank = 48;
constexpr int kInputs = 4 * (kShape.head_dim + kShape.index.head_dim);

// One sequence, whose caches start empty and last from step to step.
class PooledLayer {
 public:
  explicit PooledLayer(Backend& backend)
      : backend_(backend),
        type_(backend.traits().activations),
        window_(empty_cache(kShape.head_dim, 1)),
        inputs_(empty_cache(kInputs, 1)),
        pooled_(empty_cache(kShape.head_dim, kShape.rate)),
        keys_(empty_cache(kShape.index.head_dim, kShape.rate)),
        slots_(backend, window_.slots()),
        selected_(backend, std::vector(kLength * kShape.index.selected, 0)),
        weights_(backend, random_matrix(1, kInputs * kShape.rate, DType::kF32, 1, 0.5f, 1).values),
        rotations_(backend, random_matrix(kLength, kShape.rotary, DType::kF32, 2), DType::kF32),
        row_(input(kShape.head_dim)),
        query_(input(kRank)),
        given_(input(kInputs)),
        q_(input(kShape.heads * kShape.head_dim)),
        index_q_(input(kShape.index.heads * kShape.index.head_dim)),
        index_weights_(input(kShape.index.heads)),
        scores_(backend, Matrix(kLength, 20), DType::kF32),
        out_(backend, Matrix(kLength, kShape.heads * kShape.head_dim), type_),
        scratch_(spoiled_scratch(backend)) {}

  void queue(Range tokens, bool wait_for_each) const {
    const auto run = [&](const auto& op) {
      backend_.run(op);
      if (wait_for_each) must(backend_.finish());
    };
    const auto of = [&](const DeviceMatrix& matrix) { return matrix.tensor().slice_rows(tokens); };
    const auto first = static_cast<int>(tokens.begin);
    const TokenPages pages = pooled_.pages().from(first);
    const WindowPages window{slots_.data() + first, pages.tables, pages.pages};
    const Rotary rotary{rotations_.tensor(), pages.positions, Pairing::kNeighbours};
    const float* const weights = weights_.data();
    const ConstTensor inputs = inputs_.cache().tensor();
    const auto pool = [&](int column, const PagedBatch& batch) {
      const Tensor cache = batch.cache().tensor();
      const int width = 2 * cache.columns;
      return PoolRows::Pool{inputs.slice_columns({column, column + width}),
                            inputs.slice_columns({column + width, column + 2 * width}), weights,
                            weights, cache};
    };
    run(CacheWindow{{of(query_), weights},
                    {of(row_), weights, rotary, window.slots, window_.cache().tensor()},
                    {of(given_), window.slots, inputs_.cache().tensor()},
                    kNormEpsilon});
    run(PoolRows{static_cast<int>(tokens.size()),
                 kShape.rate,
                 true,
                 {pool(0, pooled_), pool(4 * kShape.head_dim, keys_)},
                 window,
                 pages,
                 rotary,
                 kNormEpsilon});
    run(TurnHeads{of(index_q_), kShape.index.head_dim, rotary});
    run(ScoreIndex{of(index_q_), of(index_weights_), keys_.cache().tensor(), pages, 1, of(scores_),
                   false, kShape.rate});
    run(SelectTop{of(scores_), pages.positions, kShape.index.selected, TopOrder::kByIndex,
                  selected_.data(), scratch_, kShape.rate});
    run(TurnHeads{of(q_), kShape.head_dim, rotary, false, true, kNormEpsilon});
    run(PooledAttention{kShape, of(q_), window_.cache().tensor(), window, pooled_.cache().tensor(),
                        pages, selected_.data(), weights, 0.1f, LatentForm::kPlanned, scratch_,
                        of(out_)});
    run(TurnHeads{of(out_), kShape.head_dim, rotary, true});
  }

  Matrix result() const {
    Matrix got = out_.read();
    EXPECT_TRUE(std::ranges::all_of(got.values, [](float v) { return std::isfinite(v); }));
    EXPECT_GT(std::ranges::max(got.values), 0);
    return got;
  }

 private:
  // The same runs lie on the same pages.
  PagedBatch empty_cache(int columns, int rate) const {
    const Matrix rows(kLength / rate, columns);
    return {backend_, {&rows, 1}, {{0, 0, kLength}}, {.rate = rate}};
  }
  DeviceMatrix input(int columns) const {
    return {backend_, random_matrix(kLength, columns, type_, columns), type_};
  }

  Backend& backend_;
  DType type_;
  PagedBatch window_, inputs_, pooled_, keys_;
  DeviceArray<int32_t> slots_, selected_;
  DeviceArray<float> weights_;
  DeviceMatrix rotations_, row_, query_, given_, q_, index_q_, index_weights_, scores_, out_;
  OpScratch scratch_;
};

Matrix run_steps(Backend& backend, const std::vector<int>& ends, bool wait_for_each = false) {
  const PooledLayer layer(backend);
  for (int first = 0; const int end : ends)
    layer.queue({std::exchange(first, end), end}, wait_for_each);
  return layer.result();
}

class PooledChain : public OnEachDevice {};
LS_ON_EACH_DEVICE(PooledChain);

// A kernel may start before the one ahead of it has ended.
TEST_P(PooledChain, QueuedOrRecordedInAnyStepsTheOpsGiveWhatTheyDoOneByOne) {
  const Matrix expected = run_steps(backend(), {kLength}, true);
  EXPECT_TRUE(same_bits(run_steps(backend(), {1, 6, 46, 47, 48, 49, kLength}), expected));
  const PooledLayer layer(backend());
  must(backend().record([&] { layer.queue({0, kLength}, false); }))();
  EXPECT_TRUE(same_bits(layer.result(), expected)) << "recorded";
}

TEST(PooledChainOnTheCpu, TheThreadCountChangesNoBit) {
  const Matrix expected = run_steps(*open_cpu_backend(1), {kLength});
  EXPECT_TRUE(same_bits(run_steps(*open_cpu_backend(7), {kLength - 1, kLength}), expected));
}

}  // namespace
}  // namespace lockstep
