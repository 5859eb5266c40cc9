#pragma once

#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/scan_rows.cuh"

// The shared memory of scan_outputs.cu, and how a block fills it.

namespace lockstep {

inline constexpr int kOutputThreads = kScanTileRows / 16 * kWarp;

struct OutputTask {
  const ScanJob& job;
  int index, chunk, head;
  int first_row;  // of the block's own, within the chunk
  int first_token, rows;

  __device__ OutputTask(const ScanJob& whole, int task, int tile)
      : job(whole),
        index(task),
        chunk(task / whole.op.shape.heads),
        head(task % whole.op.shape.heads),
        first_row(tile * kScanTileRows),
        first_token(whole.places[chunk].first),
        rows(whole.places[chunk].tokens << whole.rank_bits) {}

  __device__ int tensor_row(int row) const { return first_token + (row >> job.rank_bits); }
};

// Rows past the chunk's end have zeros for values and gates, and anything finite for q and k. The
// extra octet in each row spreads ldmatrix over the banks.
template <int kWidth>
struct OutputTile {
  // A thread keeps to one octet of each slab, and to rows that have the same rank.
  static constexpr int kSlabOctets = kScanSlab / Octet::kSize;
  static constexpr int kSweepRows = kOutputThreads / kSlabOctets;
  static constexpr int kSweeps = kScanTileRows / kSweepRows;
  static_assert(kSweepRows % kMaxScanRank == 0);

  bf16 queries[kScanTileRows][kScanTileWidth + Octet::kSize];
  bf16 keys[kScanTileRows][kScanTileWidth + Octet::kSize];
  bf16 values[kScanTileRows][kWidth + Octet::kSize];
  uint4 state[kWidth * kScanTileWidth / Octet::kSize];
  ChunkGates gates[kScanTileRows];

  // With the rows from `first`, and if kOwn with their queries and the state too. A barrier must
  // follow.
  template <bool kOwn>
  __device__ void fill(const OutputTask& task, int first) {
    const ScanJob& job = task.job;
    const int thread = threadIdx.x;
    const int line = thread / kSlabOctets, offset = thread % kSlabOctets * Octet::kSize;
    copy_rows(task, MixingSide::kKeys, first, line, offset);
    if (kOwn) copy_rows(task, MixingSide::kQueries, first, line, offset);
    ptx::close_copy_group();
    if (kOwn) {
      const auto* const saved = reinterpret_cast<const uint4*>(job.state_of(task.index, 2));
#pragma unroll 4
      for (int i = thread; i < kWidth / Octet::kSize * job.padded.state; i += kOutputThreads) {
        ptx::copy_or_zero(ptx::shared_address(state + i), saved + i, true);
      }
    }
    if (thread < kScanTileRows) {
      const int row = min(first + thread, task.rows - 1);
      ptx::copy_or_zero(ptx::shared_address(gates + thread),
                        job.gates_of(task.index) + (row >> job.rank_bits), row == first + thread);
    }
    copy_inputs(task, first, line, offset);
    ptx::close_copy_group();

#pragma unroll 1
    for (int column = offset; column < job.padded.state; column += kScanSlab) {
      turn_rows<kOwn>(task, first, line, column);
    }
    ptx::await_copy_groups<0>();
    if (!job.op.weights.mimo_x) return;
    const float* const scales =
        job.scale_of(task.head, line & (job.op.shape.rank - 1), RankScale::kInput);
#pragma unroll 1
    for (int column = offset; column < kWidth; column += kScanSlab) {
      const Octet scale = load_floats(scales + column);
#pragma unroll
      for (int sweep = 0; sweep < kSweeps; ++sweep) {
        uint4& bits = bits_at(&values[sweep * kSweepRows + line][column]);
        bits = narrow(widen(bits) * scale);
      }
    }
  }

 private:
  __device__ static uint4& bits_at(bf16* at) { return *reinterpret_cast<uint4*>(at); }

  __device__ void copy_rows(const OutputTask& task, MixingSide side, int first, int line,
                            int offset) {
    const ScanJob& job = task.job;
    const bf16* const source = reinterpret_cast<const bf16*>(job.mixing) +
                               job.mixing_at(task.chunk, job.op.shape.group_of(task.head), side);
    auto& target = side == MixingSide::kKeys ? keys : queries;
#pragma unroll
    for (int sweep = 0; sweep < kSweeps; ++sweep) {
      const int at = sweep * kSweepRows + line;
      const bf16* const row = source + min(first + at, task.rows - 1) * job.padded.state + offset;
      const uint32_t address = ptx::shared_address(&target[at][offset]);
      ptx::copy_or_zero(address, row, true);
      if (job.padded.state > kScanSlab) {
        ptx::copy_or_zero(address + kScanSlab * sizeof(bf16), row + kScanSlab, true);
      }
    }
  }

  __device__ void copy_inputs(const OutputTask& task, int first, int line, int offset) {
    const Recurrence& op = task.job.op;
    constexpr int kCopies = kWidth / kScanSlab * kSweeps;
    if (!task.job.aligned_inputs) {
#pragma unroll 1
      for (int i = 0; i < kCopies; ++i) {
        const int at = i % kSweeps * kSweepRows + line, column = i / kSweeps * kScanSlab + offset;
        bits_at(&values[at][column]) =
            first + at < task.rows
                ? load_head_bits(op, op.x, task.tensor_row(first + at), task.head, column)
                : uint4{};
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const int at = i % kSweeps * kSweepRows + line, column = i / kSweeps * kScanSlab + offset;
      const bf16* const source =
          op.x.row<bf16>(task.tensor_row(first + at)) + (task.head * op.shape.head_dim + column);
      ptx::copy_or_zero(ptx::shared_address(&values[at][column]), source,
                        first + at < task.rows && column < op.shape.head_dim);
    }
  }

  // Turns the B and C that this thread copied into k and q, in place.
  template <bool kOwn>
  __device__ void turn_rows(const OutputTask& task, int first, int line, int column) {
    const ScanJob& job = task.job;
    const int rank = line & (job.op.shape.rank - 1);
    const bool rotated = is_rotated(job, column);
    const Octet key_bias = load_floats(job.bias_of(task.head, rank, MixingSide::kKeys) + column);
    const Octet query_bias =
        kOwn ? load_floats(job.bias_of(task.head, rank, MixingSide::kQueries) + column) : Octet{};
    float4 start = {}, since[kSweeps] = {};
    if (rotated) {
      start = load_quad(job.start_of(task.index) + column / 2);
#pragma unroll
      for (int sweep = 0; sweep < kSweeps; ++sweep) {
        const int row = min(first + sweep * kSweepRows + line, task.rows - 1);
        since[sweep] = load_quad(job.turns_of(task.index, row >> job.rank_bits) + column / 2);
      }
    }
    ptx::await_copy_groups<1>();
#pragma unroll
    for (int sweep = 0; sweep < kSweeps; ++sweep) {
      uint4& key_bits = bits_at(&keys[sweep * kSweepRows + line][column]);
      uint4& query_bits = bits_at(&queries[sweep * kSweepRows + line][column]);
      Octet key = widen(key_bits) + key_bias;
      Octet query = kOwn ? widen(query_bits) + query_bias : Octet{};
      if (rotated) {
        const OctetTurn turn = OctetTurn::by(start, since[sweep]);
        key = turn(key);
        if (kOwn) query = turn(query);
      }
      key_bits = narrow(key);
      if (kOwn) query_bits = narrow(query);
    }
  }
};

}  // namespace lockstep
