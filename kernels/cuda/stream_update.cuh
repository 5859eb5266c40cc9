#pragma once

// The first kernel of MixStreams. A block has one segment, and walks over tiles of 8 tokens. A warp
// has 32 columns of every stream, and keeps their weights in registers, loaded while earlier
// kernels run. Lane 4g + t updates octet t of token g, which is then its share of the tensor cores'
// operand just as it lies: that permutes the inputs within each 32, and the weights likewise.

#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/early_reads.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/ptx/prefetch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/stream_job.h"
#include "kernels/cuda/values.cuh"

namespace lockstep {

class StreamUpdater {
 public:
  static constexpr int kTileTokens = 8;
  static constexpr int kWarps = kStreamSegmentColumns / (4 * Octet::kSize);
  static constexpr int kStages = 3;
  static constexpr int kSources = 1 + kMostStreams;  // x, and then the streams

  // What one warp fetches of a tile.
  struct Inputs {
    uint4 octets[kSources][kWarp];
    alignas(16) float weights[kTileTokens][kSources][kMostStreams];  // post, and comb's rows
  };
  using Stage = Inputs[kWarps];

  __device__ explicit StreamUpdater(const MixStreams& op)
      : op_(op),
        column_(blockIdx.x * kStreamSegmentColumns + (warp() * 4 + lane() % 4) * Octet::kSize),
        inside_(column_ < op.shape.hidden) {}

  // The weights, and what the first tile reads and writes.
  __device__ void prefetch() const {
    const int token = blockIdx.y * kTileTokens + lane() / 4;
#pragma unroll 1
    for (int stream = 0; stream < op_.shape.streams; ++stream) {
#pragma unroll
      for (int tile = 0; tile < kRowTiles; ++tile) {
        if (const float* const at = weights_at(tile, stream)) ptx::prefetch_sector(at);
      }
      if (!inside_ || token >= op_.x.rows) continue;
      ptx::prefetch_sector(op_.streams.row<bf16>(token) + stream * op_.shape.hidden + column_);
    }
    if (!inside_ || token >= op_.x.rows) return;
    ptx::prefetch_sector(op_.x.row<bf16>(token) + column_);
    ptx::prefetch_sector(op_.mixes.row<float>(token) + min(lane() % 4 * 8, op_.mixes.columns - 1));
    ptx::prefetch_sector(scratch() + sums_at(op_.shape, token, blockIdx.x));
  }

  // The assembler would move loads through __ldg() after the wait for earlier kernels, and the
  // splitting too, were it not for a store that depends on all of it.
  __device__ void load_weights() {
    __shared__ volatile uint32_t digests[kWarps * kWarp];
    uint32_t digest = 0;
    float4 values[kRowTiles][kMostStreams][2];
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < 2 * kMostStreams; ++i) {
        const auto* const at = reinterpret_cast<const float4*>(weights_at(tile, i / 2));
        values[tile][i / 2][i % 2] = at ? at[i % 2] : float4{};
      }
    }
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < 2 * kMostStreams; ++i) {
        const float4 four = values[tile][i / 2][i % 2];
        uint32_t(&parts)[4] = weights_[tile][i / 2][i % 2];
        split(four.x, four.y, parts[0], parts[1]);
        split(four.z, four.w, parts[2], parts[3]);
        digest ^= parts[1] ^ parts[3];
      }
    }
    digests[threadIdx.x] = digest;
  }

  // The block touches no more stages than it has tiles. Unless it is `live`, it has no tokens.
  __device__ void run(Stage* stages, bool live) {
    __shared__ Sums sums[2];
    tokens_ = live ? op_.x.rows : 0;
    const int step = gridDim.y * kTileTokens;
    int first = blockIdx.y * kTileTokens;
#pragma unroll
    for (int i = 0; i < kStages - 1; ++i) fetch(first + i * step, stages + i);
#pragma unroll 1
    for (int turn = 0; first < op_.x.rows; ++turn, first += step) {
      fetch(first + (kStages - 1) * step, stages + (turn + kStages - 1) % kStages);
      ptx::await_copy_groups<kStages - 1>();
      __syncwarp();
      uint4 streams[kMostStreams];
      update(stages[turn % kStages][warp()], first + lane() / 4, streams);
      project(streams, sums[turn % 2]);
      __syncthreads();
      add_warps(sums[turn % 2], first);
    }
  }

 private:
  static constexpr int kRowTiles = kSquaresSlot / 8;
  // The pitch puts a warp's stores in different banks.
  using Sums = float[kWarps][kTileTokens][kSquaresSlot + 4];

  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ static int warp() { return threadIdx.x / kWarp; }
  __device__ float* scratch() const { return reinterpret_cast<float*>(op_.scratch.data); }

  __device__ static void split(float a, float b, uint32_t& high, uint32_t& low) {
    high = pack(a, b);
    const float2 taken = unpack(high);
    low = pack(a - taken.x, b - taken.y);
  }

  // Null if the op has no such weights.
  __device__ const float* weights_at(int tile, int stream) const {
    const int row = row_of_slot(op_, tile * 8 + lane() / 4);
    const int64_t at = (int64_t{row} * op_.shape.streams + stream) * op_.shape.hidden + column_;
    return inside_ && row >= 0 && stream < op_.shape.streams ? op_.weights.projection + at
                                                             : nullptr;
  }

  // What the op lacks is fetched as zeros, and weighed by any of the token's own weights.
  __device__ void fetch(int first, Stage* stage) const {
    if (first < op_.x.rows) {
      Inputs& inputs = (*stage)[warp()];
      const int streams = op_.shape.streams;
      const int token = min(first + lane() / 4, op_.x.rows - 1);
      const bool wanted = inside_ && first + lane() / 4 < tokens_;
      const int column = inside_ ? column_ : 0;
      const auto slot = [&](int j) { return ptx::shared_address(&inputs.octets[j][lane()]); };
      ptx::copy_or_zero(slot(0), op_.x.row<bf16>(token) + column, wanted);
      if (op_.stage != StreamStage::kFirst) {
        const bf16* const octets = op_.streams.row<bf16>(token) + column;
#pragma unroll
        for (int j = 0; j < kMostStreams; ++j) {
          ptx::copy_or_zero(slot(1 + j), octets + min(j, streams - 1) * op_.shape.hidden,
                            wanted && j < streams);
        }
        const float* const post = op_.mixes.row<float>(token) + streams;
#pragma unroll
        for (int j = 0; j < kSources; ++j) {
          if (tokens_ == 0) break;
          ptx::copy_word(ptx::shared_address(&inputs.weights[lane() / 4][j][lane() % 4]),
                         post + min(j, streams) * streams + min(lane() % 4, streams - 1));
        }
      }
    }
    ptx::close_copy_group();
  }

  __device__ void update(const Inputs& inputs, int token, uint4 (&streams)[kMostStreams]) const {
    if (op_.stage == StreamStage::kFirst) {
#pragma unroll
      for (uint4& stream : streams) stream = inputs.octets[0][lane()];
    } else {
      Octet totals[kMostStreams] = {};
#pragma unroll
      for (int j = 0; j < kSources; ++j) {
        Octet source = widen(inputs.octets[j][lane()]);
        const float4 four = *reinterpret_cast<const float4*>(inputs.weights[lane() / 4][j]);
        const float weights[kMostStreams] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int i = 0; i < kMostStreams * Octet::kSize; ++i) {
          float& total = totals[i / Octet::kSize][i % Octet::kSize];
          total = fmaf(weights[i / Octet::kSize], source[i % Octet::kSize], total);
        }
      }
#pragma unroll
      for (int k = 0; k < kMostStreams; ++k) streams[k] = narrow(totals[k]);
    }
#pragma unroll
    for (int k = 0; k < kMostStreams; ++k) {
      if (k >= op_.shape.streams) {
        streams[k] = {};
      } else if (inside_ && token < tokens_) {
        bf16* const at = op_.streams.row<bf16>(token) + k * op_.shape.hidden + column_;
        *reinterpret_cast<uint4*>(at) = streams[k];
      }
    }
  }

  // The squares are the diagonal of the tokens' product with themselves.
  __device__ void project(const uint4 (&streams)[kMostStreams], Sums& sums) const {
    float products[kRowTiles][4] = {};
    float squares[4] = {};
#pragma unroll
    for (int i = 0; i < 2 * kMostStreams; ++i) {
      const uint32_t b0 = i % 2 == 0 ? streams[i / 2].x : streams[i / 2].z;
      const uint32_t b1 = i % 2 == 0 ? streams[i / 2].y : streams[i / 2].w;
#pragma unroll
      for (int tile = 0; tile < kRowTiles; ++tile) {
        ptx::mma(products[tile], weights_[tile][i / 2][i % 2], b0, b1);
      }
      const uint32_t tokens[4] = {b0, 0, b1, 0};
      ptx::mma(squares, tokens, b0, b1);
    }
    const int g = lane() / 4;
    const int t = lane() % 4;
#pragma unroll
    for (int i = 0; i < 2 * kRowTiles; ++i) {
      sums[warp()][2 * t + i % 2][i / 2 * 8 + g] =
          products[i / 2][i % 2] + products[i / 2][2 + i % 2];
    }
    if (t == g / 2) sums[warp()][g][kSquaresSlot] = g % 2 == 0 ? squares[0] : squares[1];
  }

  // The spare slots repeat the squares, so that whole sectors are written.
  __device__ void add_warps(const Sums& sums, int first) const {
    const int slot = min(lane(), kSquaresSlot);
#pragma unroll
    for (int i = 0; i < kTileTokens / kWarps; ++i) {
      const int token = i * kWarps + warp();
      float total = sums[0][token][slot];
#pragma unroll
      for (int other = 1; other < kWarps; ++other) total += sums[other][token][slot];
      if (first + token >= tokens_) continue;
      scratch()[sums_at(op_.shape, first + token, blockIdx.x) + lane()] = total;
    }
  }

  const MixStreams& op_;
  int column_;
  bool inside_;
  int tokens_ = 0;
  // A weight is the sum of two bf16, which keeps 16 bits of it. Rows 0 to 7 of a tile have the
  // larger parts of 8 slots, and rows 8 to 15 the smaller.
  uint32_t weights_[kRowTiles][kMostStreams][2][4] = {};
};

}  // namespace lockstep
