#include <fmt/core.h>

#include <algorithm>

#include "kernels/stream_ops.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/latent_parts.h"

namespace lockstep {
namespace {

constexpr StreamStage kStages[] = {StreamStage::kFirst, StreamStage::kBetween, StreamStage::kLast};
constexpr int64_t kAmpleScratch = 2 << 20;
// Of a weight between 0 and 2. A projection that was rounded to bf16 would err by more.
constexpr double kWeightError = 1e-4;

struct StreamCase {
  StreamShape shape;
  int tokens = 0;
  float epsilon = 1e-6f;
  float norm_epsilon = 1e-6f;
  float sharpness = 1;  // multiplies the logits, and so their error

  std::string name() const {
    return fmt::format("{} streams of {}, {} iterations, {} tokens, epsilon {}, sharpness {}",
                       shape.streams, shape.hidden, shape.iterations, tokens, epsilon, sharpness);
  }
};

struct MixedStreams {
  Matrix streams;
  Matrix mixes;
  Matrix out;
};

class StreamProblem {
 public:
  StreamProblem(const StreamCase& c, DType type)
      : c_(c),
        type_(type),
        count_(c.shape.streams),
        width_(count_ * c.shape.hidden),
        projection_(random_matrix(c.shape.mixes(), width_, DType::kF32, 1,
                                  3 / std::sqrt(static_cast<float>(width_)))),
        bias_(random_matrix(1, c.shape.mixes(), DType::kF32, 2)),
        scales_{0.7f * c.sharpness, -0.9f * c.sharpness, 1.1f * c.sharpness},
        x_(random_matrix(c.tokens, c.shape.hidden, type, 3)),
        streams_(random_matrix(c.tokens, width_, type, 4, 2)),
        mixes_(random_matrix(c.tokens, c.shape.mixes(), DType::kF32, 5, 0.5f, 0.5f)) {}

  Range all() const { return {0, c_.tokens}; }
  float* x(int token) { return x_[token]; }

  // Queues the stages with no wait between them. A first stage must read no streams or mixes.
  MixedStreams run(Backend& backend, std::span<const StreamStage> stages, Range tokens,
                   Padding padding = kDense, int64_t scratch_bytes = kAmpleScratch) const {
    const auto rows = static_cast<int>(tokens.size());
    const auto input = [&](const Matrix& values) {
      const bool first = stages.front() == StreamStage::kFirst;
      return first ? Matrix(rows, values.columns) : values.slice_rows(tokens);
    };
    const DeviceMatrix x(backend, x_.slice_rows(tokens), type_, padding);
    const DeviceMatrix streams(backend, input(streams_), type_, padding);
    const DeviceMatrix mixes(backend, input(mixes_), DType::kF32,
                             padding.gap ? kMisaligned : kDense);
    const DeviceMatrix out(backend, Matrix(rows, c_.shape.hidden), type_, padding);
    // A last stage alone is given no more weights than it has.
    const bool last = stages.front() == StreamStage::kLast;
    const Range used{0, last ? count_ : c_.shape.mixes()};
    const DeviceArray<float> projection(backend, projection_.slice_rows(used).values);
    const DeviceArray<float> bias(backend, bias_.slice_columns(used).values);
    const DeviceArray<float> scales(backend, {scales_.begin(), scales_.begin() + (last ? 1 : 3)});
    const OpScratch scratch = spoiled_scratch(backend, scratch_bytes);
    for (const StreamStage stage : stages) {
      backend.run(MixStreams{.shape = c_.shape,
                             .stage = stage,
                             .x = x.tensor(),
                             .streams = streams.tensor(),
                             .mixes = mixes.tensor(),
                             .weights = {projection.data(), bias.data(), scales.data()},
                             .epsilon = c_.epsilon,
                             .norm_epsilon = c_.norm_epsilon,
                             .scratch = scratch,
                             .out = out.tensor()});
    }
    return {streams.read(), mixes.read(), out.read()};
  }

  // The weights and the output are held to the streams as the backend rounded them.
  void expect_correct(Backend& backend, StreamStage stage, Padding padding) const {
    SCOPED_TRACE(fmt::format("{}, stage {}", c_.name(), static_cast<int>(stage)));
    const MixedStreams got = run(backend, {&stage, 1}, all(), padding);
    const double error = kWeightError * c_.sharpness;
    Comparison streams;
    Comparison mixes;
    Comparison out;
    for (int t = 0; t < c_.tokens; ++t) {
      compare_rounded(got.streams, t, 0, updated(t, stage), type_, streams);
      const std::vector<double> weights = mixes_of(got.streams[t]);
      for (int i = 0; i < c_.shape.mixes(); ++i)
        mixes.add(t, i, got.mixes[t][i], weights[i], error);
      std::vector<Estimate> collapsed(c_.shape.hidden);
      for (int i = 0; i < width_; ++i) {
        Estimate& sum = collapsed[i % c_.shape.hidden];
        sum.value += weights[i / c_.shape.hidden] * got.streams[t][i];
        sum.error += error * std::abs(got.streams[t][i]);
      }
      compare_rounded(got.out, t, 0, collapsed, type_, out);
    }
    EXPECT_TRUE(streams.result());
    EXPECT_TRUE(out.result());
    if (stage != StreamStage::kLast) {
      EXPECT_TRUE(mixes.result());
    }
  }

 private:
  std::vector<Estimate> updated(int token, StreamStage stage) const {
    const int hidden = c_.shape.hidden;
    const float* const post = mixes_[token] + count_;
    const float* const comb = post + count_;
    std::vector<Estimate> streams(width_);
    for (int i = 0; i < width_; ++i) {
      const int k = i / hidden;
      const auto add = [&](double weight, double value) {
        streams[i].value += weight * value;
        streams[i].error += kDotError * std::abs(weight * value);
      };
      add(stage == StreamStage::kFirst ? 1 : post[k], x_[token][i % hidden]);
      if (stage == StreamStage::kFirst) continue;
      for (int j = 0; j < count_; ++j) {
        add(comb[j * count_ + k], streams_[token][j * hidden + i % hidden]);
      }
    }
    return streams;
  }

  std::vector<double> mixes_of(const float* streams) const {
    const double squares = dot_product(streams, streams, width_).value;
    const double norm = 1 / std::sqrt(squares / width_ + c_.norm_epsilon);
    std::vector<double> mixes(c_.shape.mixes());
    for (int i = 0; i < c_.shape.mixes(); ++i) {
      const int part = std::min(i / count_, 2);
      const double product = dot_product(streams, projection_[i], width_).value;
      const double logit = product * norm * scales_[part] + bias_[0][i];
      const double sigmoid = 1 / (1 + std::exp(-logit));
      mixes[i] = part == 0 ? sigmoid + c_.epsilon : part == 1 ? 2 * sigmoid : std::exp(logit);
    }
    const std::span comb = std::span(mixes).subspan(size_t{2} * count_);
    const auto divide = [&](bool rows, double epsilon) {
      std::vector<double> sums(count_, epsilon);
      const auto line = [&](int i) { return rows ? i / count_ : i % count_; };
      for (int i = 0; i < count_ * count_; ++i) sums[line(i)] += comb[i];
      for (int i = 0; i < count_ * count_; ++i) comb[i] /= sums[line(i)];
    };
    divide(true, 0);
    for (double& value : comb) value += c_.epsilon;
    divide(false, c_.epsilon);
    for (int iteration = 1; iteration < c_.shape.iterations; ++iteration) {
      divide(true, c_.epsilon);
      divide(false, c_.epsilon);
    }
    return mixes;
  }

  StreamCase c_;
  DType type_;
  int count_;
  int width_;
  Matrix projection_;
  Matrix bias_;
  std::vector<float> scales_;
  Matrix x_;
  Matrix streams_;
  Matrix mixes_;
};

class StreamMixing : public OnEachDevice {
 protected:
  StreamProblem problem(const StreamCase& c) const {
    must(backend().supports_streams(c.shape));
    return {c, backend().traits().activations};
  }
};
LS_ON_EACH_DEVICE(StreamMixing);

TEST_P(StreamMixing, EveryStageMatchesTheReference) {
  constexpr StreamCase kCases[] = {
      {{4, 4096, 20}, 2},
      {{4, 256, 20}, 19},
      {{4, 4232, 2}, 1},
      {{3, 136, 1}, 9},
      {{2, 8, 3}, 8},
      {{1, 40, 20}, 3},
      // Large enough for each to show if it were in the wrong place.
      {.shape = {3, 64, 3}, .tokens = 5, .epsilon = 0.125f, .norm_epsilon = 0.5f},
      // Most of comb starts at epsilon, and Sinkhorn is far from done after 20 iterations.
      {.shape = {4, 64, 20}, .tokens = 24, .sharpness = 40},
  };
  for (const StreamCase& c : kCases) {
    const StreamProblem streams = problem(c);
    for (const StreamStage stage : kStages) {
      streams.expect_correct(backend(), stage, c.tokens % 2 ? kStrided : kDense);
    }
  }
}

// Every block of a GPU takes several tiles, and some go round their stages.
TEST_P(StreamMixing, ALongBatchMatchesTheReference) {
  const StreamCase c =
      simulated() ? StreamCase{{2, 4096, 20}, 291} : StreamCase{{4, 4096, 20}, 701};
  problem(c).expect_correct(backend(), StreamStage::kBetween, kDense);
}

TEST_P(StreamMixing, ATokensBitsDependOnNeitherTheBatchNorTheScratch) {
  constexpr StreamStage kChain[] = {StreamStage::kFirst, StreamStage::kBetween};
  const StreamProblem streams = problem({{4, simulated() ? 136 : 2176, 20}, kMostTokens});
  const auto run = [&](Range tokens, Padding padding, int64_t scratch_bytes) {
    const MixedStreams got = streams.run(backend(), kChain, tokens, padding, scratch_bytes);
    return side_by_side(side_by_side(got.streams, got.mixes), got.out);
  };
  const Matrix all =
      at_every_token_count([&](Range tokens) { return run(tokens, kDense, kAmpleScratch); });
  EXPECT_TRUE(same_bits(run({0, 50}, kStrided, 5000), all.slice_rows({0, 50})));
}

TEST_P(StreamMixing, ATokenThatIsNotFiniteSpoilsNoOther) {
  StreamProblem streams = problem({{3, 136, 20}, 11});
  const Matrix clean = streams.run(backend(), kStages, streams.all()).out;
  streams.x(0)[5] = NAN;
  streams.x(10)[130] = INFINITY;
  const Matrix spoiled = streams.run(backend(), kStages, streams.all()).out;
  EXPECT_TRUE(std::isnan(spoiled[0][0]) && std::isnan(spoiled[10][0]));
  EXPECT_TRUE(same_bits(spoiled.slice_rows({1, 10}), clean.slice_rows({1, 10})));
}

TEST_P(StreamMixing, OtherShapesAreRightOrRefusedByName) {
  for (const auto& [shape, name] :
       {std::pair{StreamShape{5, 64, 20}, "5 residual streams"}, {{2, 60, 20}, "size is 60"}}) {
    if (const Status supported = backend().supports_streams(shape); !supported) {
      EXPECT_NE(supported.error().message.find(name), std::string::npos);
    } else {
      problem({shape, 3}).expect_correct(backend(), StreamStage::kBetween, kDense);
    }
  }
}

}  // namespace
}  // namespace lockstep
