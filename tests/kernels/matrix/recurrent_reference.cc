#include "tests/kernels/matrix/recurrent_reference.h"

#include <fmt/core.h>

#include <algorithm>
#include <numbers>
#include <numeric>

namespace lockstep {
namespace {

using Doubles = std::vector<double>;
using enum RecurrentFlaw;

constexpr double kPi = std::numbers::pi;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return x > 40 ? x : std::log1p(std::exp(x)); }

void normalise(Doubles& x, const float* weights) {
  double squares = 0;
  for (const double value : x) squares += value * value;
  const double rms = std::sqrt(squares / static_cast<double>(x.size()) + RecurrentInputs::kEpsilon);
  for (size_t i = 0; i < x.size(); ++i) x[i] *= weights[i] / rms;
}

class ReferenceHead {
 public:
  // `state` is null for the empty one.
  ReferenceHead(const RecurrentInputs& inputs, int head, const float* state, RecurrentFlaw flaw)
      : in_(inputs),
        shape_(inputs.layer.shape),
        head_(head),
        flaw_(flaw),
        state_(shape_.angles_at() + shape_.angles) {
    if (state) std::copy_n(state, state_.size(), state_.begin());
  }

  void step(int token, bool starts_chunk, float* out) {
    const double dt = softplus(double{in_.dt[token][head_]} + in_.dt_bias[head_][0]);
    const double alpha = std::exp(-rate(token) * dt);
    const double lambda = sigmoid(in_.trap[token][head_] * (flaw_ == kSwappedTrapezoid ? -1 : 1));
    double beta = (1 - lambda) * dt * (flaw_ == kEarlierTermDoesNotDecay ? 1 : alpha);
    if (flaw_ == kEarlierTermLostBetweenChunks && starts_chunk) beta = 0;

    for (int i = 0; i < shape_.keys_at(); ++i) state_[i] *= alpha;
    add_latest_token(beta);
    if (flaw_ != kTurnsOneTokenLate) turn(token, dt);
    remember(token);
    add_latest_token(lambda * dt);
    write_output(token, out);
    if (flaw_ == kTurnsOneTokenLate) turn(token, dt);
  }

  void store(float* state) const {
    std::ranges::copy(state_, state);
    for (size_t i = shape_.angles_at(); i < state_.size(); ++i) {
      state[i] = static_cast<float>(std::remainder(state_[i], 2 * kPi));
    }
  }

 private:
  double rate(int token) const {
    const double a = in_.a[token][head_];
    const bool soft = (in_.layer.decay == Decay::kSoftplus) != (flaw_ == kOtherDecay);
    const double f = soft ? softplus(a) : a >= 0 ? 1 + a : 1 / (1 - a);
    return flaw_ == kNoFloor ? f : std::max<double>(f, RecurrentInputs::kFloor);
  }

  void turn(int token, double dt) {
    for (int i = 0; i < shape_.angles; ++i) {
      state_[shape_.angles_at() + i] += kPi * std::tanh(double{in_.angles[token][i]}) * dt;
    }
  }

  // q_r from c, or k_r from b.
  Doubles rotated(const float* row, const Matrix& norm, const Matrix& bias, int r) const {
    const int size = shape_.state;
    const int group = (shape_.first_head + head_) / shape_.group_heads;
    const float* const own = row + (r * shape_.groups + group) * size;
    Doubles x(own, own + size);
    normalise(x, norm[0]);
    for (int n = 0; n < size; ++n) x[n] += bias[head_][r * size + n];
    const bool halves = (in_.layer.pairing == Pairing::kHalves) != (flaw_ == kOtherPairing);
    for (int i = 0; i < shape_.angles; ++i) {
      const double theta = state_[shape_.angles_at() + i] * (flaw_ == kTurnsBackwards ? -1 : 1);
      double& first = x[halves ? i : 2 * i];
      double& second = x[halves ? i + size / 2 : 2 * i + 1];
      const double a = first;
      first = a * std::cos(theta) - second * std::sin(theta);
      second = a * std::sin(theta) + second * std::cos(theta);
    }
    return x;
  }

  void remember(int token) {
    for (int r = 0; r < shape_.rank; ++r) {
      std::ranges::copy(rotated(in_.b[token], in_.b_norm, in_.b_bias, r),
                        &state_[shape_.keys_at() + r * shape_.state]);
    }
    std::copy_n(in_.x[token] + head_ * shape_.head_dim, shape_.head_dim,
                &state_[shape_.inputs_at()]);
  }

  double mimo(const Matrix& weights, int r, int p) const {
    return in_.layer.mimo ? weights[head_][r * shape_.head_dim + p] : 1;
  }
  double v(int r, int p) const { return state_[shape_.inputs_at() + p] * mimo(in_.mimo_x, r, p); }

  // S += weight * sum_r v_r k_r^T, for the token that the state remembers.
  void add_latest_token(double weight) {
    const int size = shape_.state;
    for (int r = 0; r < shape_.rank; ++r) {
      const double* const k = &state_[shape_.keys_at() + r * size];
      for (int p = 0; p < shape_.head_dim; ++p) {
        const double factor = weight * v(r, p);
        for (int n = 0; n < size; ++n) state_[p * size + n] += factor * k[n];
      }
    }
  }

  void write_output(int token, float* out) const {
    const int size = shape_.head_dim;
    const double skip = flaw_ == kNoSkip ? 0 : in_.skip[head_][0];
    Doubles sums(size);
    for (int r = 0; r < shape_.rank; ++r) {
      const Doubles q = rotated(in_.c[token], in_.c_norm, in_.c_bias, r);
      Doubles y(size);
      for (int p = 0; p < size; ++p) {
        y[p] = std::transform_reduce(q.begin(), q.end(), &state_[p * shape_.state], skip * v(r, p));
      }
      if (in_.layer.out_norm) normalise(y, in_.out_norm[head_]);
      for (int p = 0; p < size; ++p) {
        const double gate = in_.z[token][head_ * size + p] * mimo(in_.mimo_z, r, p);
        sums[p] += mimo(in_.mimo_out, r, p) * y[p] * gate * sigmoid(gate);
      }
    }
    std::ranges::copy(sums, out);
  }

  const RecurrentInputs& in_;
  RecurrentShape shape_;
  int head_;
  RecurrentFlaw flaw_;
  Doubles state_;  // laid out as in a slot
};

class RelativeError {
 public:
  void add(const float* got, const float* expected, int count) {
    for (int i = 0; i < count; ++i) {
      const double error = std::abs(double{got[i]} - expected[i]);
      error_ = std::isnan(error) ? INFINITY : std::max(error_, error);
      largest_ = std::max<double>(largest_, std::abs(expected[i]));
    }
  }

  double value() const { return error_ == 0 ? 0 : error_ / largest_; }

 private:
  double error_ = 0;
  double largest_ = 0;
};

void add_state_errors(const RecurrentShape& shape, const float* got, const float* expected,
                      RecurrentErrors& errors) {
  const int borders[] = {0, shape.keys_at(), shape.inputs_at(), shape.angles_at()};
  for (int part = 0; part < 3; ++part) {
    RelativeError error;
    error.add(got + borders[part], expected + borders[part], borders[part + 1] - borders[part]);
    errors.state = std::max(errors.state, error.value());
  }
  for (int i = shape.angles_at(); i < shape.angles_at() + shape.angles; ++i) {
    const double apart = std::abs(std::remainder(double{got[i]} - expected[i], 2 * kPi));
    const bool in_range = std::abs(got[i]) <= static_cast<float>(2 * kPi);
    errors.angles = std::max<double>(errors.angles, in_range ? apart / kPi : INFINITY);
  }
}

}  // namespace

RecurrentMemory reference_recurrence(const RecurrentInputs& inputs, std::span<const StateRun> runs,
                                     RecurrentMemory memory, RecurrentFlaw flaw) {
  const RecurrentShape& shape = inputs.layer.shape;
  for (const StateRun& run : runs) {
    for (int h = 0; h < shape.heads && run.tokens > 0; ++h) {
      const auto in_slot = [&](int slot) { return memory.states[slot] + h * shape.head_floats(); };
      ReferenceHead head(inputs, h, run.source < 0 ? nullptr : in_slot(run.source), flaw);
      for (int t = 0; t < run.tokens; ++t) {
        const int row = run.first + t;
        head.step(row, t % shape.chunk == 0, memory.out[row] + h * shape.head_dim);
        if (run.snapshot >= 0 && t + 1 == run.snapshot_chunks * shape.chunk) {
          head.store(in_slot(run.snapshot));
        }
      }
      head.store(in_slot(run.target));
    }
  }
  return memory;
}

RecurrentErrors errors_of(const RecurrentShape& shape, std::span<const StateRun> runs,
                          const RecurrentMemory& got, const RecurrentMemory& expected) {
  RecurrentErrors errors;
  for (int h = 0; h < shape.heads; ++h) {
    const int column = h * shape.head_dim;
    const int start = h * shape.head_floats();
    RelativeError out;
    for (const StateRun& run : runs) {
      if (run.tokens == 0) continue;
      for (int row = run.first; row < run.first + run.tokens; ++row) {
        out.add(got.out[row] + column, expected.out[row] + column, shape.head_dim);
      }
      for (const int slot : {run.target, run.snapshot}) {
        if (slot < 0) continue;
        add_state_errors(shape, got.states[slot] + start, expected.states[slot] + start, errors);
      }
    }
    errors.out = std::max(errors.out, out.value());
  }
  return errors;
}

testing::AssertionResult within_tolerance(const RecurrentErrors& errors, DType type) {
  const double worst = std::max({errors.out, errors.state, errors.angles});
  return testing::AssertionResult(worst <= recurrent_tolerance(type)) << fmt::format(
             "the errors are {:.2e} in the output, {:.2e} in the state, {:.2e} in angles",
             errors.out, errors.state, errors.angles);
}

}  // namespace lockstep
