#pragma once

#include "kernels/cuda/ptx/tanh.cuh"
#include "kernels/cuda/recurrent_math.cuh"
#include "kernels/cuda/scan_job.h"
#include "kernels/cuda/swiglu.cuh"

// Eight columns of a chunk's q, k, v or output. q and k are never stored: each head's would be
// larger than all else that it reads, so each stage makes them from the group's B and C.

namespace lockstep {

// On 16 bytes.
__device__ inline float4 load_quad(const float* at) { return *reinterpret_cast<const float4*>(at); }

__device__ inline Octet load_floats(const float* at) {
  const float4 a = load_quad(at), b = load_quad(at + 4);
  return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

__device__ inline void store_floats(float* at, Octet x) {
  reinterpret_cast<float4*>(at)[0] = {x[0], x[1], x[2], x[3]};
  reinterpret_cast<float4*>(at)[1] = {x[4], x[5], x[6], x[7]};
}

__device__ inline Octet operator+(Octet a, Octet b) {
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) a[i] += b[i];
  return a;
}

__device__ inline Octet operator*(Octet a, Octet b) {
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) a[i] *= b[i];
  return a;
}

__device__ inline Octet operator*(Octet a, float b) {
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) a[i] *= b;
  return a;
}

// The rotations of four pairs.
struct OctetTurn {
  PairTurn pairs[4];

  __device__ static OctetTurn by(float4 start, float4 since) {
    return {{PairTurn::by(start.x + since.x), PairTurn::by(start.y + since.y),
             PairTurn::by(start.z + since.z), PairTurn::by(start.w + since.w)}};
  }

  __device__ Octet operator()(Octet x) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[i].apply(x[2 * i], x[2 * i + 1]);
    return x;
  }
};

__device__ inline bool is_rotated(const ScanJob& job, int column) {
  return column / 2 < job.padded.angles;
}

// Where a slot has a column of the scratch's order.
__device__ inline int slot_column(const Recurrence& op, int column) {
  return column_of_pair(op, column / 2, column % 2);
}

// Of z or x, in either type. Zeros past the head's end.
__device__ inline Octet load_head_octet(const Recurrence& op, const ConstTensor& x, int row,
                                        int head, int column) {
  Octet octet = {};
  if (column >= op.shape.head_dim) return octet;
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) {
    octet[i] = load_element(x, row, head * op.shape.head_dim + column + i);
  }
  return octet;
}

// The same in bf16, left unwidened so that nothing waits for it yet.
__device__ inline uint4 load_head_bits(const Recurrence& op, const ConstTensor& x, int row,
                                       int head, int column) {
  if (column >= op.shape.head_dim) return {};
  const bf16* const at = x.row<bf16>(row) + head * op.shape.head_dim + column;
  if (is_whole_vector(at, Octet::kSize)) return *reinterpret_cast<const uint4*>(at);
  // A loop stays a branch. Predicated, its instructions would wait for other loads in any case.
  uint4 bits = {};
#pragma unroll 1
  for (int i = 0; i < Octet::kSize; i += 2) {
    const uint32_t low = __bfloat16_as_ushort(at[i]), high = __bfloat16_as_ushort(at[i + 1]);
    bits = {bits.y, bits.z, bits.w, low | high << 16};
  }
  return bits;
}

// Of k or q, from operands of either type.
__device__ inline Octet turned_row(const ScanJob& job, int chunk, int head, MixingSide side,
                                   int row, int column) {
  const int64_t task = job.task_of(chunk, head);
  const int64_t at =
      job.mixing_at(chunk, job.op.shape.group_of(head), side) + row * job.padded.state + column;
  const Octet normed = job.operands == DType::kF32
                           ? load_floats(reinterpret_cast<const float*>(job.mixing) + at)
                           : widen(*reinterpret_cast<const uint4*>(job.mixing + 2 * at));
  const Octet biased =
      normed + load_floats(job.bias_of(head, row & (job.op.shape.rank - 1), side) + column);
  if (!is_rotated(job, column)) return biased;
  return OctetTurn::by(load_quad(job.start_of(task) + column / 2),
                       load_quad(job.turns_of(task, row >> job.rank_bits) + column / 2))(biased);
}

// Adds one rank's part of the output. `y` lacks only the weights of its norm. The rough silu
// is good enough for bf16, and takes a quarter of the instructions.
template <bool kRough>
__device__ inline void add_gated(const ScanJob& job, int head, int rank, int column, Octet y,
                                 Octet z, Octet& sum) {
  Octet gate = z * load_floats(job.scale_of(head, rank, RankScale::kGate) + column);
  Octet up = y * load_floats(job.scale_of(head, rank, RankScale::kOutput) + column);
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) {
    const float half = 0.5f * gate[i];
    sum[i] = kRough ? fmaf(fmaf(half, ptx::rough_tanh(half), half), up[i], sum[i])
                    : sum[i] + swiglu(gate[i], up[i]);
  }
}

__device__ inline float inverse_rms(const Recurrence& op, float squares, int count) {
  return rsqrtf(squares / static_cast<float>(count) + op.epsilon);
}

}  // namespace lockstep
