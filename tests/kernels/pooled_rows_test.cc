#include <algorithm>
#include <numeric>

#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/pooled_problem.h"

namespace lockstep {
namespace {

constexpr Pairing kNeighbours = Pairing::kNeighbours;

// Layers that index also overlap.
constexpr PooledShape kShapes[] = {
    {64, 512, 64, 128, 4, {64, 128, 512}},
    {3, 512, 64, 128, 128},
    {1, 128, 64, 24, 8, {2, 64, 8}},
    {9, 128, 32, 24, 32},
    {2, 128, 128, 24, 2},
    {3, 37, 6, 5, 3, {1, 11, 8}},
    {2, 6, 6, 5, 20},
};

void turn_last(const HostRotary& rotary, int token, std::vector<Estimate>& x) {
  rotary.turn(token, std::span(x).last(rotary.rotations.columns));
}

// The inputs of PoolRows for one sequence. A token's row has each pool's values, and then its
// gates.
class PoolProblem {
 public:
  PoolProblem(const PooledShape& shape, DType type, int length)
      : rate_(shape.rate),
        halves_(shape.index.heads > 0 ? 2 : 1),
        type_(type),
        rotary_(shape.rotary, kNeighbours, 0, 0) {
    int columns = 0;
    for (const int width : {shape.head_dim, shape.index.head_dim}) {
      if (width == 0) continue;
      const int inputs = halves_ * width;
      pools_.push_back({width,
                        {columns, columns + inputs},
                        {columns + inputs, columns + 2 * inputs},
                        random_matrix(rate_, inputs, DType::kF32, width, 2),
                        random_matrix(1, width, DType::kF32, width + 1, 0.5f, 1)});
      columns += 2 * inputs;
    }
    inputs_ = random_matrix(length, columns, type, 1, kSpread);
    // Gates that would overflow float32, or leave no weight, unless the highest is subtracted.
    for (int p = 0; p < length; ++p) {
      inputs_[p][pools_[0].gates.end - 2] = -128;
      inputs_[p][pools_[0].gates.end - 1] = p % 3 == 0 ? 128 : 0;
    }
    rotary_.rotations = random_matrix(length, shape.rotary, DType::kF32, 2);
    for (int p = 0; p < length; p += rate_) rotary_.positions.push_back(p);
  }

  // The rows that tokens make, side by side. Expects nothing else to be written.
  TokenResults run(Backend& backend, const TokenRuns& runs) const {
    const WindowedBatch window(backend, {&inputs_, 1}, runs, halves_ * rate_);
    const DeviceMatrix rotations(backend, rotary_.rotations, DType::kF32);
    const ConstTensor inputs = window.batch().cache().tensor();
    PoolRows op{.tokens = window.batch().size(),
                .rate = rate_,
                .overlap = halves_ == 2,
                .inputs = window.pages(),
                .rotary = {rotations.tensor(), nullptr, kNeighbours},
                .epsilon = kNormEpsilon};
    std::vector<PagedBatch> caches;  // the same runs lie on the same pages
    std::vector<DeviceArray<float>> weights;
    for (size_t i = 0; i < pools_.size(); ++i) {
      const Pool& pool = pools_[i];
      const Matrix empty(inputs_.rows / rate_, pool.width);
      caches.emplace_back(backend, std::span(&empty, 1), runs, PagesSetup{.rate = rate_});
      op.pools[i] = {inputs.slice_columns(pool.values), inputs.slice_columns(pool.gates),
                     weights.emplace_back(backend, pool.biases.values).data(),
                     weights.emplace_back(backend, pool.norm.values).data(),
                     caches.back().cache().tensor()};
    }
    op.pages = caches[0].pages();
    backend.run(op);
    Matrix rows = caches[0].cache().read();
    if (caches.size() > 1) rows = side_by_side(rows, caches[1].cache().read());
    const std::vector<int32_t> slots = caches[0].slots();
    TokenResults results;
    for (int t = 0; t < op.tokens; ++t) {
      const BatchToken token = caches[0].tokens()[t];
      if (token.is_padding() || token.position % rate_ != rate_ - 1) continue;
      const int slot =
          slots[t] / kPageTokens * ceil_div(kPageTokens, rate_) + slots[t] % kPageTokens / rate_;
      results.emplace(token, rows.slice_rows({slot, slot + 1}));
      std::fill(rows[slot], rows[slot + 1], NAN);
    }
    EXPECT_TRUE(same_bits(rows, Matrix(rows.rows, rows.columns))) << "in an unused slot";
    return results;
  }

  testing::AssertionResult matches(const TokenResults& results) const {
    Comparison comparison;
    for (const auto& [token, got] : results) {
      for (int column = 0; const Pool& pool : pools_) {
        compare_rounded(got, 0, column, expected(pool, token.position / rate_), type_, comparison);
        column += pool.width;
      }
    }
    return comparison.result();
  }

 private:
  static constexpr float kSpread = 3;

  struct Pool {
    int width;
    Range values, gates;
    Matrix biases, norm;
  };

  float mean_of(const Pool& pool, int row, int column) const {
    double total = 0, sum = 0;
    for (int half = row == 0 ? halves_ - 1 : 0; half < halves_; ++half) {
      const int c = half * pool.width + column;
      for (int i = 0; i < rate_; ++i) {
        const float* const input = inputs_[(row - (halves_ - 1) + half) * rate_ + i];
        const double weight = std::exp(double{input[pool.gates.begin + c]} + pool.biases[i][c]);
        total += weight;
        sum += weight * input[pool.values.begin + c];
      }
    }
    return static_cast<float>(sum / total);
  }

  std::vector<Estimate> expected(const Pool& pool, int row) const {
    // Of a mean in float32: biased gates of up to 130, and a sum of up to 128 terms.
    constexpr double kMeanError = 0x1p-16 * kSpread;
    std::vector<float> means(pool.width);
    for (int c = 0; c < pool.width; ++c) means[c] = mean_of(pool, row, c);
    const double squares = std::inner_product(means.begin(), means.end(), means.begin(), 0.0);
    const double root = std::sqrt(squares / pool.width + kNormEpsilon);
    std::vector<Estimate> out = normalised(means.data(), pool.width, pool.norm[0]);
    for (int c = 0; c < pool.width; ++c) {
      out[c].error += kMeanError / root * (pool.norm[0][c] + std::abs(out[c].value));
    }
    turn_last(rotary_, row, out);
    return out;
  }

  int rate_, halves_;
  DType type_;
  HostRotary rotary_;  // has a position for each pooled row
  std::vector<Pool> pools_;
  Matrix inputs_{0, 0};
};

// A token's inputs are neighbours in one row, as in a model: its row, its query, its pool inputs.
class WindowProblem {
 public:
  static constexpr int kTokens = 12;

  WindowProblem(const PooledShape& shape, DType type, int rank, int inputs)
      : type_(type),
        row_{0, shape.head_dim},
        query_{row_.end, row_.end + rank},
        inputs_{query_.end, query_.end + inputs},
        x_(random_matrix(kTokens, static_cast<int>(inputs_.end), type, 1, 1, 0.4f)),
        norms_(random_matrix(1, x_.columns, DType::kF32, 2, 0.5f, 1)),
        rotary_(shape.rotary, kNeighbours, kTokens, 3) {
    std::fill(x_[1], x_[2], 0.0f);
  }

  // Returns the rows as the op leaves them, but with what went to the caches in its inputs' place.
  Matrix run(Backend& backend, Range tokens) const {
    std::vector<int32_t> slots[2];
    for (auto t = static_cast<int>(tokens.begin); t < tokens.end; ++t) {
      slots[0].push_back(t == kPadding ? -1 : t * 7 % kPageTokens);
      slots[1].push_back(t == kPadding ? -1 : t * 5 % kPageTokens);
    }
    const DeviceArray<int32_t> row_slots(backend, slots[0]), input_slots(backend, slots[1]);
    const DeviceMatrix x(backend, x_.slice_rows(tokens), type_, kStrided);
    const DeviceArray<float> norms(backend, norms_.values);
    const DeviceRotary rotary(backend, rotary_, tokens);
    const DeviceMatrix window(backend, Matrix(kPageTokens, static_cast<int>(row_.end)), type_);
    const DeviceMatrix inputs(backend, Matrix(kPageTokens, std::max<int>(inputs_.size(), 1)),
                              type_);
    CacheWindow op{.row = {x.tensor().slice_columns(row_), norms.data(), rotary.view(),
                           row_slots.data(), window.tensor()},
                   .epsilon = kNormEpsilon};
    if (query_.size() > 0) op.query = {x.tensor().slice_columns(query_), norms.data() + row_.end};
    if (inputs_.size() > 0) {
      op.inputs = {x.tensor().slice_columns(inputs_), input_slots.data(), inputs.tensor()};
    }
    backend.run(op);
    Matrix rows = x.read();
    take_cached(window.read(), slots[0], row_, rows);
    take_cached(inputs.read(), slots[1], inputs_, rows);
    return rows;
  }

  testing::AssertionResult matches(const Matrix& got) const {
    Comparison comparison;
    for (int t = 0; t < kTokens; ++t) {
      const auto norm_of = [&](Range part) {
        return normalised(x_[t] + part.begin, static_cast<int>(part.size()),
                          norms_[0] + part.begin);
      };
      compare_rounded(got, t, static_cast<int>(query_.begin), norm_of(query_), type_, comparison);
      if (t == kPadding) continue;
      std::vector<Estimate> row = norm_of(row_);
      turn_last(rotary_, t, row);
      compare_rounded(got, t, 0, row, type_, comparison);
    }
    if (!comparison.result()) return comparison.result();
    return same_bits(got.slice_columns(inputs_), x_.slice_columns(inputs_));
  }

 private:
  static constexpr int kPadding = 4;

  DType type_;
  Range row_, query_, inputs_;  // columns
  Matrix x_, norms_;
  HostRotary rotary_;
};

class PooledRowOps : public OnEachDevice {
 protected:
  DType type() const { return backend().traits().activations; }
};
LS_ON_EACH_DEVICE(PooledRowOps);

TEST_P(PooledRowOps, CacheWindowMatchesTheReferenceWithTheSameBitsAlone) {
  for (const PooledShape& shape : kShapes) {
    if (!has_kernels(backend(), shape)) continue;
    SCOPED_TRACE(name_of(shape));
    const int inputs = shape.rate == 2 ? 0 : 4 * (shape.head_dim + shape.index.head_dim);
    const WindowProblem problem(shape, type(), shape.rate == 8 ? 0 : 16 * shape.heads, inputs);
    const Matrix got = problem.run(backend(), {0, WindowProblem::kTokens});
    EXPECT_TRUE(problem.matches(got));
    for (const Range token : {Range{4, 5}, Range{9, 10}}) {
      EXPECT_TRUE(same_bits(problem.run(backend(), token), got.slice_rows(token)));
    }
  }
}

TEST_P(PooledRowOps, PoolRowsMatchesTheReferenceWithTheSameBitsInAnyRun) {
  for (const PooledShape& shape : kShapes) {
    if (!has_kernels(backend(), shape)) continue;
    SCOPED_TRACE(name_of(shape));
    const int rate = shape.rate, length = 3 * rate + 40;
    const PoolProblem problem(shape, type(), length);
    const TokenRuns runs = {{kNoSequence, rate - 1}, {0, 0, rate + 1}, {0, 3 * rate - 2, 42}};
    const TokenResults known = problem.run(backend(), runs);
    EXPECT_TRUE(problem.matches(known));
    for (const auto& [token, row] : known) {
      EXPECT_TRUE(agree(problem.run(backend(), {{0, token.position}}), known));
    }
    EXPECT_TRUE(problem.run(backend(), {{0, rate}}).empty());
  }
}

TEST_P(PooledRowOps, TurnHeadsMatchesTheReferenceWithTheSameBitsForAnyTokensAndHeads) {
  constexpr int kTokens = 5;
  for (const PooledShape& shape : kShapes) {
    if (!has_kernels(backend(), shape)) continue;
    const int width = shape.head_dim;
    const Matrix heads = random_matrix(kTokens, shape.heads * width, type(), 1, 0.5f);
    const std::vector<float> ones(width, 1);
    for (const auto& [normalize, backwards] :
         {std::pair{true, false}, {false, true}, {false, false}}) {
      SCOPED_TRACE(name_of(shape) + (normalize ? ", normalised" : backwards ? ", backwards" : ""));
      HostRotary rotary(shape.rotary, kNeighbours, kTokens, 2);
      TurnHeads op{{}, width, {}, backwards, normalize, kNormEpsilon};
      const auto run = [&](Range tokens, Range columns) {
        const DeviceMatrix x(backend(), heads.slice_rows(tokens).slice_columns(columns), type(),
                             kStrided);
        const DeviceRotary device_rotary(backend(), rotary, tokens);
        op.x = x.tensor();
        op.rotary = device_rotary.view();
        backend().run(op);
        return x.read();
      };
      const Matrix got = run({0, kTokens}, {0, heads.columns});
      const Range last{heads.columns - width, heads.columns};
      EXPECT_TRUE(same_bits(run({3, 4}, last), got.slice_rows({3, 4}).slice_columns(last)));
      for (int r = 0; r < rotary.rotations.rows && op.backwards; ++r) {
        for (int c = shape.rotary / 2; c < shape.rotary; ++c) rotary.rotations[r][c] *= -1;
      }
      Comparison comparison;
      for (int t = 0; t < kTokens; ++t) {
        for (int first = 0; first < got.columns; first += width) {
          const float* const x = heads[t] + first;
          auto head = op.normalize ? normalised(x, width, ones.data()) : exactly(x, width);
          turn_last(rotary, t, head);
          compare_rounded(got, t, first, head, type(), comparison);
        }
      }
      EXPECT_TRUE(comparison.result());
    }
  }
}

}  // namespace
}  // namespace lockstep
