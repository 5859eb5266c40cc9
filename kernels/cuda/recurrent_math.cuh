#pragma once

#include "kernels/cuda/values.cuh"
#include "kernels/recurrent_ops.h"

// The mathematics of one token in recurrent_ops.h, in float32, for both ops' kernels.

namespace lockstep {

// From a float32 or bf16 tensor.
__device__ inline float load_element(const ConstTensor& x, int row, int column) {
  return x.dtype == DType::kF32 ? x.row<float>(row)[column]
                                : __bfloat162float(x.row<bf16>(row)[column]);
}

__device__ inline float softplus(float x) { return fmaxf(x, 0.0f) + log1pf(expf(-fabsf(x))); }

// S = exp(log_decay) (S + before * sum_r v'_r k'_r^T) + now * sum_r v_r k_r^T
struct TokenGates {
  float dt;
  float log_decay;
  float before;
  float now;
};

// `dt` includes its bias.
__device__ inline TokenGates token_gates(const Recurrence& op, float dt, float a, float trap) {
  const float step = softplus(dt);
  const float heavy_tail = a >= 0 ? 1 + a : 1 / (1 - a);
  const float rate = fmaxf(op.decay == Decay::kSoftplus ? softplus(a) : heavy_tail, op.a_floor);
  const float lambda = 1 / (1 + expf(-trap));
  return {step, -rate * step, (1 - lambda) * step, lambda * step};
}

__device__ inline TokenGates load_gates(const Recurrence& op, int row, int head) {
  return token_gates(op, load_element(op.dt, row, head) + op.weights.dt_bias[head],
                     load_element(op.a, row, head), load_element(op.trap, row, head));
}

// Radians for each unit of dt.
__device__ inline float turn_rate(float angle) { return 3.14159265f * tanhf(angle); }

// Within half a turn of zero. A turn is taken off in two parts, so that errors do not drift.
__device__ inline float wrapped(float angle) {
  const float turns = rintf(angle * 0.159154943f);
  return fmaf(turns, 1.74845560e-7f, fmaf(turns, -6.28318548f, angle));
}

// A pair's rotation. Within a turn of zero, the hardware's sine is good to about 1e-6.
struct PairTurn {
  float cosine = 1;
  float sine = 0;

  __device__ static PairTurn by(float angle) { return {__cosf(angle), __sinf(angle)}; }

  __device__ void apply(float& a, float& b) const {
    const float first = fmaf(a, cosine, -(b * sine));
    b = fmaf(a, sine, b * cosine);
    a = first;
  }
};

// The column of B, C, k or S that holds member 0 or 1 of a pair.
__device__ inline int column_of_pair(const Recurrence& op, int pair, int member) {
  return op.pairing == Pairing::kHalves ? pair + member * (op.shape.state / 2) : 2 * pair + member;
}

}  // namespace lockstep
