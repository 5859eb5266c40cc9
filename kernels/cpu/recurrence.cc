#include "kernels/cpu/recurrence.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "kernels/cpu/vector_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/recurrence.cc"
#include <hwy/foreach_target.h>  // before the headers that are compiled for each instruction set

#include <hwy/contrib/math/math-inl.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

// S = kept * S + earlier * v' k'^T + own * v k^T
struct Blend {
  double dt;
  float kept, earlier, own;
};

Blend blend_of(const Recurrence& op, int token, int head) {
  const double dt = softplus(double{op.dt.row<float>(token)[head]} + op.weights.dt_bias[head]);
  const double a = op.a.row<float>(token)[head];
  const double rate = op.decay == Decay::kSoftplus ? softplus(a) : a >= 0 ? 1 + a : 1 / (1 - a);
  const double kept = std::exp(-std::max<double>(rate, op.a_floor) * dt);
  const double lambda = 1 / (1 + std::exp(-double{op.trap.row<float>(token)[head]}));
  return {dt, static_cast<float>(kept), static_cast<float>((1 - lambda) * dt * kept),
          static_cast<float>(lambda * dt)};
}

// One token's values for one head, in memory of the thread's.
struct TokenValues {
  explicit TokenValues(const RecurrentShape& shape) {
    const int mixing = round_up(shape.rank * shape.state, kLanes);
    const int outputs = round_up(shape.rank * shape.head_dim, kLanes);
    const int angles = round_up(shape.angles, kLanes);
    thread_local std::vector<float> memory;
    memory.resize(2 * mixing + 3 * outputs + 2 * angles + kLanes);
    const auto past_border = reinterpret_cast<uintptr_t>(memory.data()) / sizeof(float) % kLanes;
    q = memory.data() + kLanes - past_border;
    k = q + mixing;
    earlier_v = k + mixing;
    v = earlier_v + outputs;
    y = v + outputs;
    cosines = y + outputs;
    sines = cosines + angles;
  }

  float *q, *k;              // [rank, state]
  float *earlier_v, *v, *y;  // [rank, head_dim]; each v is weighted as the Blend says
  float *cosines, *sines;    // [angles], padded to whole vectors
};

// Whole turns are dropped in float64, where that is exact for any dt and adds no drift.
void advance_angles(const float* speeds, double dt, int count, float* angles,
                    const TokenValues& values) {
  constexpr double kTurn = 2 * std::numbers::pi;
  for (int first = 0; first < count; first += kLanes) {
    const int left = count - first;
    float half_turns[kLanes];
    store(hn::Tanh(Floats(), load(speeds + first, left)), half_turns);
    for (int i = 0; i < std::min(left, kLanes); ++i) {
      const double turns = angles[first + i] * (1 / kTurn) + half_turns[i] * (dt / 2);
      angles[first + i] = static_cast<float>((turns - std::nearbyint(turns)) * kTurn);
    }
    store(hn::Cos(Floats(), load(angles + first, left)), values.cosines + first);
    store(hn::Sin(Floats(), load(angles + first, left)), values.sines + first);
  }
}

template <int kStep>
void turn_pairs(const TokenValues& values, int count, float* firsts, float* seconds) {
  const float* __restrict const cosines = values.cosines;
  const float* __restrict const sines = values.sines;
  for (int i = 0; i < count; ++i) {
    const float a = firsts[i * kStep];
    const float b = seconds[i * kStep];
    firsts[i * kStep] = a * cosines[i] - b * sines[i];
    seconds[i * kStep] = a * sines[i] + b * cosines[i];
  }
}

// Makes a head's q from a token's row of c, or its k from that of b.
void project(const Recurrence& op, const float* row, const float* norm, const float* biases,
             int head, const TokenValues& values, float* out) {
  const RecurrentShape& shape = op.shape;
  const int size = shape.state;
  for (int r = 0; r < shape.rank; ++r, out += size) {
    cpu::normalise(row + (r * shape.groups + shape.group_of(head)) * size, norm, op.epsilon, size,
                   out);
    const float* const bias = biases + (head * shape.rank + r) * size;
    for (int n = 0; n < size; ++n) out[n] += bias[n];
    if (op.pairing == Pairing::kHalves) {
      turn_pairs<1>(values, shape.angles, out, out + size / 2);
    } else {
      turn_pairs<2>(values, shape.angles, out, out + 1);
    }
  }
}

// From column `first` of x * factors[head, r], where no factors means ones.
HWY_INLINE Vector spread(const RecurrentShape& shape, Vector x, const float* factors, int head,
                         int r, int first) {
  if (!factors) return x;
  const float* const row = factors + (head * shape.rank + r) * shape.head_dim;
  return hn::Mul(x, load(row + first, shape.head_dim - first));
}

// out[r] = weight * v_r
void weigh_values(const Recurrence& op, const float* x, float weight, int head, float* out) {
  const int size = op.shape.head_dim;
  for (int r = 0; r < op.shape.rank; ++r) {
    for (int p = 0; p < size; p += kLanes) {
      const Vector v = spread(op.shape, load(x + p, size - p), op.weights.mimo_x, head, r, p);
      store(hn::Mul(v, splat(weight)), out + r * size + p, size - p);
    }
  }
}

// Updates kRows rows of S from `first`, and multiplies them by each q while they are in registers.
template <int kRank, int kRows>
HWY_INLINE void update_rows(const RecurrentShape& shape, float kept, const TokenValues& values,
                            int first, float* state) {
  const int size = shape.state;
  const Rows<float> rows{state + first * size, size};
  const Rows<const float> earlier_keys{state + shape.keys_at(), size};
  const Rows<const float> keys{values.k, size};
  const Rows<const float> queries{values.q, size};
  const Rows<float> outputs{values.y + first, shape.head_dim};
  Vector earlier[kRank][kRows], own[kRank][kRows], sums[kRank][kRows];
#pragma GCC unroll 8
  for (int i = 0; i < kRank * kRows; ++i) {
    const int r = i / kRows, p = i % kRows;
    earlier[r][p] = splat(values.earlier_v[r * shape.head_dim + first + p]);
    own[r][p] = splat(values.v[r * shape.head_dim + first + p]);
    sums[r][p] = splat(0);
  }
  const auto update = [&](int n, int left) HWY_ATTR __attribute__((always_inline)) {
    Vector s[kRows];
#pragma GCC unroll 8
    for (int p = 0; p < kRows; ++p) s[p] = hn::Mul(load(rows[p] + n, left), splat(kept));
#pragma GCC unroll 8
    for (int r = 0; r < kRank; ++r) {
      const Vector earlier_key = load(earlier_keys[r] + n, left);
      const Vector key = load(keys[r] + n, left);
#pragma GCC unroll 8
      for (int p = 0; p < kRows; ++p) {
        s[p] = hn::MulAdd(own[r][p], key, hn::MulAdd(earlier[r][p], earlier_key, s[p]));
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < kRank; ++r) {
      const Vector query = load(queries[r] + n, left);
#pragma GCC unroll 8
      for (int p = 0; p < kRows; ++p) sums[r][p] = hn::MulAdd(s[p], query, sums[r][p]);
    }
#pragma GCC unroll 8
    for (int p = 0; p < kRows; ++p) store(s[p], rows[p] + n, left);
  };
  int n = 0;
  for (; n + kLanes <= size; n += kLanes) update(n, kLanes);
  if (HWY_UNLIKELY(n < size)) update(n, size - n);
#pragma GCC unroll 8
  for (int i = 0; i < kRank * kRows; ++i) {
    outputs[i / kRows][i % kRows] = sum_of(sums[i / kRows][i % kRows]);
  }
}

template <int kRank>
void update_state(const RecurrentShape& shape, float kept, const TokenValues& values,
                  float* state) {
  // Each row and rank holds three registers.
  constexpr int kRows = std::clamp((kManyRegisters ? 8 : 4) / kRank, 1, 2);
  int p = 0;
  for (; p + kRows <= shape.head_dim; p += kRows) {
    update_rows<kRank, kRows>(shape, kept, values, p, state);
  }
  if constexpr (kRows > 1) {
    if (p < shape.head_dim) update_rows<kRank, 1>(shape, kept, values, p, state);
  }
}

HWY_INLINE Vector silu(Vector x) {
  const Vector falling = hn::Exp(Floats(), hn::Neg(hn::Abs(x)));  // which cannot overflow
  const Vector share = hn::IfThenElse(hn::Lt(x, splat(0)), falling, splat(1));
  return hn::Div(hn::Mul(x, share), hn::Add(splat(1), falling));
}

void write_output(const Recurrence& op, int token, int head, float* y) {
  const RecurrentShape& shape = op.shape;
  const RecurrentWeights& weights = op.weights;
  const int size = shape.head_dim;
  const float* const x = op.x.row<float>(token) + head * size;
  const float* const z = op.z.row<float>(token) + head * size;
  float* const out = op.out.row<float>(token) + head * size;
  for (int r = 0; r < shape.rank; ++r, y += size) {
    for (int p = 0; p < size; p += kLanes) {
      const Vector v = spread(shape, load(x + p, size - p), weights.mimo_x, head, r, p);
      store(hn::MulAdd(splat(weights.skip[head]), v, load(y + p, size - p)), y + p, size - p);
    }
    if (weights.out_norm) cpu::normalise(y, weights.out_norm + head * size, op.epsilon, size, y);
    for (int p = 0; p < size; p += kLanes) {
      const int left = size - p;
      const Vector gate = silu(spread(shape, load(z + p, left), weights.mimo_z, head, r, p));
      const Vector mixed = spread(shape, load(y + p, left), weights.mimo_out, head, r, p);
      store(hn::MulAdd(mixed, gate, r == 0 ? splat(0) : load(out + p, left)), out + p, left);
    }
  }
}

void take_token(const Recurrence& op, int token, int head, const TokenValues& values,
                float* state) {
  const RecurrentShape& shape = op.shape;
  const RecurrentWeights& weights = op.weights;
  const Blend blend = blend_of(op, token, head);
  const float* const x = op.x.row<float>(token) + head * shape.head_dim;
  advance_angles(op.angles.row<float>(token), blend.dt, shape.angles, state + shape.angles_at(),
                 values);
  project(op, op.c.row<float>(token), weights.c_norm, weights.c_bias, head, values, values.q);
  project(op, op.b.row<float>(token), weights.b_norm, weights.b_bias, head, values, values.k);
  weigh_values(op, state + shape.inputs_at(), blend.earlier, head, values.earlier_v);
  weigh_values(op, x, blend.own, head, values.v);
  const auto update = shape.rank == 1   ? update_state<1>
                      : shape.rank == 2 ? update_state<2>
                      : shape.rank == 4 ? update_state<4>
                                        : update_state<8>;
  update(shape, blend.kept, values, state);
  std::copy_n(values.k, shape.rank * shape.state, state + shape.keys_at());
  std::copy_n(x, shape.head_dim, state + shape.inputs_at());
  write_output(op, token, head, values.y);
}

}  // namespace

void advance_head(const Recurrence& op, const StateRun& run, int head) {
  const int floats = op.shape.head_floats();
  const auto in_slot = [&](int slot) { return op.states.row<float>(slot) + head * floats; };
  float* const state = in_slot(run.target);
  if (run.source < 0) {
    std::fill_n(state, floats, 0.0f);
  } else if (run.source != run.target) {
    std::copy_n(in_slot(run.source), floats, state);
  }
  const TokenValues values(op.shape);
  for (int t = 0; t < run.tokens; ++t) {
    take_token(op, run.first + t, head, values, state);
    if (run.snapshot >= 0 && t + 1 == run.snapshot_chunks * op.shape.chunk) {
      std::copy_n(state, floats, in_slot(run.snapshot));
    }
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(advance_head);

Status has_recurrence(const RecurrentShape& shape) {
  if (shape.rank == 1 || shape.rank == 2 || shape.rank == 4 || shape.rank == 8) return {};
  return invalid("mimo_rank is {}; there are kernels for 1, 2, 4 and 8", shape.rank);
}

void advance_head(const Recurrence& op, const StateRun& run, int head) {
  if (run.tokens > 0) HWY_DYNAMIC_DISPATCH(advance_head)(op, run, head);
}

}  // namespace lockstep::cpu
#endif
