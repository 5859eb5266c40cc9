#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/plan/scan_tiling.h"
#include "kernels/recurrent_ops.h"

// What ScanChunks's kernels hand each other in scratch. There, a state's columns are reordered so
// that each rotated pair are neighbours, and a chunk's rows are ordered by token and then by rank.
// Nothing is written for the tokens that a short chunk lacks.

namespace lockstep {

struct alignas(16) ChunkPlace {
  int first;  // row of the op's tensors
  int tokens;
  int run;
  int index;  // within the run
};

// Token s counts for a later token t of its chunk with the weight 2^(decay_t - decay_s) * later_s.
struct alignas(16) ChunkGates {
  float decay;       // log2, from the chunk's start up to and including the token
  float decay_rest;  // what rounding took from it, which a difference in float32 would miss
  float later;
  float now;  // its weight for itself
};

enum class MixingSide : int { kKeys, kQueries };
enum class RankScale : int { kInput, kGate, kOutput };

// A task is one head of one chunk.
struct ScanJob {
  Recurrence op;  // narrowed to the heads of this pass
  PaddedScanShape padded;
  const StateRun* runs;
  int run_count;
  int chunks;
  int rank_bits;        // log2
  DType operands;       // of `mixing` and `states`: float32 for the generic kernels, or else bf16
  bool aligned_inputs;  // the rows of x start on 16 bytes

  ChunkPlace* places;   // [chunks]
  std::byte* mixing;    // [chunks, groups, MixingSide, rows, state]: B and C, normalised
  float* rates;         // [chunks, tokens, angles]
  float* weights;       // [heads, rank]: each MixingSide's bias, then each RankScale
  ChunkGates* gates;    // [tasks, tokens]
  float* turns;         // [tasks, tokens, angles], since the chunk's start
  float* start_angles;  // [tasks, angles]
  // [tasks, rank]: k, then v * TokenGates::before, of the token before the chunk.
  float* links;
  // [tasks, head_dim * state]: S as the chunk begins, with its link added. In bf16 it is in the
  // order of scan_fragment().
  std::byte* states;

  constexpr int chunk_rows() const { return op.shape.chunk << rank_bits; }
  constexpr int tasks() const { return chunks * op.shape.heads; }
  constexpr int64_t task_of(int chunk, int head) const { return chunk * op.shape.heads + head; }

  // In elements.
  constexpr int64_t mixing_at(int chunk, int group, MixingSide side) const {
    const int64_t matrix = (chunk * op.shape.groups + group) * 2 + static_cast<int>(side);
    return matrix * (chunk_rows() * padded.state);
  }
  constexpr float* rates_of(int chunk, int token) const {
    return rates + (int64_t{chunk} * op.shape.chunk + token) * padded.angles;
  }
  constexpr float* bias_of(int head, int rank, MixingSide side) const {
    return weights + ((head << rank_bits) + rank) * padded.weight_floats() +
           static_cast<int>(side) * padded.state;
  }
  constexpr float* scale_of(int head, int rank, RankScale scale) const {
    return bias_of(head, rank, MixingSide::kQueries) + padded.state +
           static_cast<int>(scale) * padded.head_dim;
  }
  constexpr ChunkGates* gates_of(int64_t task) const { return gates + task * op.shape.chunk; }
  constexpr float* turns_of(int64_t task, int token) const {
    return turns + (task * op.shape.chunk + token) * padded.angles;
  }
  constexpr float* start_of(int64_t task) const { return start_angles + task * padded.angles; }
  constexpr float* link_of(int64_t task, int rank) const {
    return links + ((task << rank_bits) + rank) * padded.link_floats();
  }
  constexpr std::byte* state_of(int64_t task, int element_bytes) const {
    return states + task * (padded.head_dim * padded.state * element_bytes);
  }
  constexpr float* slot_of(int slot, int head) const {
    return op.states.row<float>(slot) + head * op.shape.head_floats();
  }
};

// A 16 x 16 block of S is 16 bytes for each lane: its part of the accumulators that made the block,
// which is also its part of the operands that use it. This is where, in units of 16 bytes.
constexpr int scan_fragment(int head_dim, int head_block, int state_block, int lane) {
  return (state_block * (head_dim / 16) + head_block) * 32 + lane;
}

// Whether the tensor-core kernels can take the job.
constexpr bool fits_tiles(const ScanJob& job, bool streamed) {
  return job.operands == DType::kBF16 && job.op.out.dtype == DType::kBF16 &&
         job.op.shape.rank <= kMaxScanRank && job.padded.head_dim <= kScanTileWidth &&
         job.padded.state <= kScanTileWidth && (streamed || job.chunk_rows() <= kScanTileRows);
}

// In their order. The first fills the arrays that all passes share.
cudaError_t enqueue_scan_tokens(const Queue& queue, const ScanJob& job);
cudaError_t enqueue_scan_borders(const Queue& queue, const ScanJob& job);
cudaError_t enqueue_generic_states(const Queue& queue, const ScanJob& job);
cudaError_t enqueue_tiled_states(const Queue& queue, const ScanJob& job, bool streamed);
cudaError_t enqueue_generic_outputs(const Queue& queue, const ScanJob& job);
cudaError_t enqueue_tiled_outputs(const Queue& queue, const ScanJob& job, bool streamed);

}  // namespace lockstep
