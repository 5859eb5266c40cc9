// ScanChunks's second stage on tensor cores: a masked attention over a chunk's rows, added to what
// its queries read from the state at its start. A block has 64 rows of a task, and a warp 16.

#include "kernels/cuda/latent_launch.cuh"
#include "kernels/cuda/ptx/math.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/scan_output_tile.cuh"

namespace lockstep {
namespace {

constexpr int kSlabSteps = kScanSlab / 16;
constexpr int kStateSlabs = kScanTileWidth / kScanSlab;

// A warp's 16 rows of y. A lane has rows lane / 4 and lane / 4 + 8, its two halves.
template <int kWidth>
struct OutputWarp {
  const OutputTask& task;
  OutputTile<kWidth>& tile;
  int first;  // row of the tile
  int lane;
  uint32_t queries[kStateSlabs * kSlabSteps][4];
  ChunkGates gates[2];
  float sums[kWidth / 8][4];

  // Within the chunk.
  __device__ int row_of(int half) const { return task.first_row + first + lane / 4 + 8 * half; }

  // visit(step), for each 16 columns of the state.
  template <class Visit>
  __device__ void for_steps(Visit visit) const {
#pragma unroll
    for (int slab = 0; slab < kStateSlabs; ++slab) {
      if (slab > 0 && slab * kScanSlab >= task.job.padded.state) break;
#pragma unroll
      for (int step = 0; step < kSlabSteps; ++step) visit(slab * kSlabSteps + step);
    }
  }

  __device__ void scale_halves(float upper, float lower) {
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) sums[i / 4][i % 4] *= i % 4 < 2 ? upper : lower;
  }

  // The tile must hold the block's own rows.
  __device__ void read_state() {
    gates[0] = tile.gates[first + lane / 4];
    gates[1] = tile.gates[first + lane / 4 + 8];
    const uint32_t row = ptx::shared_address(&tile.queries[first + lane % 16][lane / 16 * 8]);
    for_steps([&](int step) {
      ptx::load_blocks(queries[step], row + step * 32);
#pragma unroll
      for (int i = 0; i < kWidth / 16; ++i) {
        const uint4 state = tile.state[scan_fragment(kWidth, i, step, lane)];
        ptx::mma(sums[2 * i], queries[step], state.x, state.y);
        ptx::mma(sums[2 * i + 1], queries[step], state.z, state.w);
      }
    });
    scale_halves(ptx::exp2(gates[0].decay), ptx::exp2(gates[1].decay));
  }

  // The tile's 16 rows from `line`, which is row `row` of the chunk. The skip connection is a part
  // of each row's weight for itself.
  __device__ void attend(int line, int row, float skip) {
    float scores[2][4] = {};
    const uint32_t keys =
        ptx::shared_address(&tile.keys[line + lane / 16 * 8 + lane % 8][lane / 8 % 2 * 8]);
    for_steps([&](int step) {
      uint32_t b[4];
      ptx::load_blocks(b, keys + step * 32);
      ptx::mma(scores[0], queries[step], b[0], b[1]);
      ptx::mma(scores[1], queries[step], b[2], b[3]);
    });

    const int bits = task.job.rank_bits;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int key = i / 2 * 8 + lane % 4 * 2 + i % 2;
      const ChunkGates earlier = tile.gates[line + key];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float& score = scores[i / 2][2 * half + i % 2];
        const int age = (row_of(half) >> bits) - ((row + key) >> bits);
        const float later = ptx::exp2(gates[half].decay - earlier.decay) * earlier.later;
        const float weighted =
            fmaf(score, age > 0 ? later : gates[half].now, row + key == row_of(half) ? skip : 0.0f);
        score = age >= 0 ? weighted : 0.0f;
      }
    }

    const uint32_t a[4] = {pack(scores[0][0], scores[0][1]), pack(scores[0][2], scores[0][3]),
                           pack(scores[1][0], scores[1][1]), pack(scores[1][2], scores[1][3])};
    const uint32_t values = ptx::shared_address(&tile.values[line + lane % 16][lane / 16 * 8]);
#pragma unroll
    for (int i = 0; i < kWidth / 16; ++i) {
      uint32_t b[4];
      ptx::load_blocks_transposed(b, values + i * 32);
      ptx::mma(sums[2 * i], a, b[0], b[1]);
      ptx::mma(sums[2 * i + 1], a, b[2], b[3]);
    }
  }

  __device__ void normalise() {
    float squares[2] = {};
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) {
      squares[i % 4 / 2] = fmaf(sums[i / 4][i % 4], sums[i / 4][i % 4], squares[i % 4 / 2]);
    }
    const Recurrence& op = task.job.op;
    scale_halves(inverse_rms(op, reduce_lanes<4>(squares[0], Sum{}), op.shape.head_dim),
                 inverse_rms(op, reduce_lanes<4>(squares[1], Sum{}), op.shape.head_dim));
  }

  // In the output a lane has an octet of every fourth token. This is the warp's row of one's first
  // rank, or negative if there is no such token.
  __device__ int output_line(int sweep) const {
    const int line = (4 * sweep + lane / 8) << task.job.rank_bits;
    return line < 16 && task.first_row + first + line < task.rows ? line : -1;
  }

  __device__ int tensor_row(int line) const {
    return task.tensor_row(task.first_row + first + line);
  }

  __device__ void load_z(uint4 (&z)[4], int slab) const {
    const Recurrence& op = task.job.op;
    const int column = slab * kScanSlab + lane % 8 * Octet::kSize;
#pragma unroll
    for (int sweep = 0; sweep < 4; ++sweep) {
      const int line = output_line(sweep);
      z[sweep] = line < 0 ? uint4{} : load_head_bits(op, op.z, tensor_row(line), task.head, column);
    }
  }

  // y goes through the warp's rows of the queries, to gather each token's ranks in one lane.
  __device__ void store(const uint4 (&z)[4], int slab) {
    constexpr int kPitch = sizeof tile.queries[0] / sizeof(float);
    const Recurrence& op = task.job.op;
    float* const y = reinterpret_cast<float*>(tile.queries[first]);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kScanSlab / 4; ++i) {
      const float* const pair = &sums[slab * kScanSlab / 8 + i / 2][i % 2 * 2];
      float* const at = y + (lane / 4 + i % 2 * 8) * kPitch + i / 2 * 8 + lane % 4 * 2;
      *reinterpret_cast<float2*>(at) = {pair[0], pair[1]};
    }
    __syncwarp();
    const int offset = lane % 8 * Octet::kSize, column = slab * kScanSlab + offset;
#pragma unroll
    for (int sweep = 0; sweep < 4; ++sweep) {
      const int line = output_line(sweep);
      if (line < 0 || column >= op.shape.head_dim) continue;
      Octet out = {};
#pragma unroll 1
      for (int rank = 0; rank < op.shape.rank; ++rank) {
        add_gated<true>(task.job, task.head, rank, column,
                        load_floats(y + (line + rank) * kPitch + offset), widen(z[sweep]), out);
      }
      store_octet(op.out.row<bf16>(tensor_row(line)) + task.head * op.shape.head_dim + column,
                  Octet::kSize, out);
    }
  }
};

// kWidth is the padded head. Unless kStreamed, a chunk is one tile; otherwise the tiles before the
// block's own pass through its keys and values, the nearest first.
template <int kWidth, bool kStreamed>
__global__ void __launch_bounds__(kOutputThreads, kWidth == kScanSlab ? 3 : 2)
    tiled_outputs(const __grid_constant__ ScanJob job) {
  extern __shared__ __align__(16) std::byte shared[];
  auto& tile = *reinterpret_cast<OutputTile<kWidth>*>(shared);
  begin_kernel();
  // The blocks with the most tiles to stream start first.
  const OutputTask task(job, blockIdx.x, kStreamed ? gridDim.y - 1 - blockIdx.y : 0);
  if (task.first_row >= task.rows) return;
  const int thread = threadIdx.x;
  OutputWarp<kWidth> warp{task, tile, thread / kWarp * 16, thread % kWarp, {}, {}, {}};
  const bool busy = task.first_row + warp.first < task.rows;
  const float skip = job.op.weights.skip[task.head];

  tile.template fill<true>(task, task.first_row);
  uint4 z[4];
  warp.load_z(z, 0);
  __syncthreads();
  if (busy) warp.read_state();
  for (int first = task.first_row;;) {
    const int lines = first == task.first_row ? warp.first + 16 : kScanTileRows;
#pragma unroll 1
    for (int line = 0; busy && line < lines; line += 16) warp.attend(line, first + line, skip);
    if (!kStreamed || first == 0) break;
    first -= kScanTileRows;
    __syncthreads();
    tile.template fill<false>(task, first);
    __syncthreads();
  }
  if (!busy) return;
  if (job.op.weights.out_norm) warp.normalise();
#pragma unroll
  for (int slab = 0; slab < kWidth / kScanSlab; ++slab) {
    if (slab > 0) warp.load_z(z, slab);
    warp.store(z, slab);
  }
}

template <int kWidth>
cudaError_t launch_outputs(const Queue& queue, const ScanJob& job, bool streamed) {
  const dim3 blocks(job.tasks(), ceil_div(job.chunk_rows(), kScanTileRows));
  return launch_with_room(queue,
                          streamed ? tiled_outputs<kWidth, true> : tiled_outputs<kWidth, false>,
                          {blocks, kOutputThreads, sizeof(OutputTile<kWidth>)}, job);
}

}  // namespace

cudaError_t enqueue_tiled_outputs(const Queue& queue, const ScanJob& job, bool streamed) {
  if (!fits_tiles(job, streamed)) return cudaErrorInvalidValue;
  return job.padded.head_dim == kScanSlab ? launch_outputs<kScanSlab>(queue, job, streamed)
                                          : launch_outputs<kScanTileWidth>(queue, job, streamed);
}

}  // namespace lockstep
