// ScanChunks's first stage on tensor cores. A block carries 64 x 64 values of one head's S along a
// run in its accumulators, so each chunk's state reaches memory once, in bf16. The chain of chunks
// is serial, so a tile's loads are issued a whole turn before their use.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/math.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/ptx/settle.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/scan_rows.cuh"

namespace lockstep {
namespace {

constexpr int kSlabOctets = kScanSlab / Octet::kSize;
constexpr int kThreads = kScanTileRows * kSlabOctets;
constexpr int kPitch = kScanSlab + Octet::kSize;  // spreads ldmatrix over the banks

struct StateStage {
  bf16 keys[kScanTileRows][kPitch];  // weighted for the chunk's end
  bf16 values[kScanTileRows][kPitch];
  float links[kMaxScanRank][2 * kScanSlab];  // k, then v
};

// Up to kScanTileRows rows of a run.
struct RunTile {
  int index;  // of the chunk
  int first;  // among its rows
};

// A thread's part of a tile, as it lies in memory. Zeros for a row past the chunk's end.
struct TileLoads {
  uint4 key, input;
  float4 start, turn, link;
  float decay, later, total_decay;
};

// Each thread makes one octet of k and one of v.
struct TileMaker {
  const ScanJob& job;
  const StateRun& run;
  int head, group;
  int first_input, first_column;
  int line, offset;

  __device__ int tokens(RunTile tile) const {
    return min(job.op.shape.chunk, run.tokens - tile.index * job.op.shape.chunk);
  }

  __device__ bool has_link(RunTile tile) const {
    return tile.first == 0 && static_cast<int>(threadIdx.x / kWarp) < job.op.shape.rank;
  }

  __device__ TileLoads load(RunTile tile) const {
    const int chunk = run.first_chunk + tile.index, column = first_column + offset;
    const int row = tile.first + line, token = row >> job.rank_bits;
    const int64_t task = job.task_of(chunk, head);
    TileLoads loads = {};
    loads.total_decay = job.gates_of(task)[tokens(tile) - 1].decay;
    if (has_link(tile)) {
      const int at = threadIdx.x % kWarp * 4;
      const int origin = at < kScanSlab ? first_column : job.padded.state + first_input - kScanSlab;
      loads.link = load_quad(job.link_of(task, threadIdx.x / kWarp) + origin + at);
    }
    if (token >= tokens(tile)) return loads;
    loads.decay = job.gates_of(task)[token].decay;
    loads.later = job.gates_of(task)[token].later;
    const int64_t at =
        job.mixing_at(chunk, group, MixingSide::kKeys) + (row * job.padded.state + column);
    loads.key = *reinterpret_cast<const uint4*>(job.mixing + 2 * at);
    if (is_rotated(job, column)) {
      loads.start = load_quad(job.start_of(task) + column / 2);
      loads.turn = load_quad(job.turns_of(task, token) + column / 2);
    }
    loads.input =
        load_head_bits(job.op, job.op.x, run.first + tile.index * job.op.shape.chunk + token, head,
                       first_input + offset);
    return loads;
  }

  __device__ void make(RunTile tile, const TileLoads& loads, Octet bias, Octet scales,
                       StateStage& stage) const {
    Octet key = widen(loads.key) + bias;
    if (is_rotated(job, first_column + offset)) key = OctetTurn::by(loads.start, loads.turn)(key);
    const float weight = ptx::exp2(loads.total_decay - loads.decay) * loads.later;
    *reinterpret_cast<uint4*>(&stage.keys[line][offset]) = narrow(key * weight);
    *reinterpret_cast<uint4*>(&stage.values[line][offset]) = narrow(widen(loads.input) * scales);
    if (has_link(tile)) reinterpret_cast<float4*>(stage.links)[threadIdx.x] = loads.link;
  }
};

// A warp's 16 x 16 values of S.
struct StateBlock {
  int input, column;  // of the first, within the slabs
  int lane;
  float sums[2][4];

  // visit(value, its input, its column)
  template <class Visit>
  __device__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      visit(sums[i / 4][i % 4], input + lane / 4 + i / 2 % 2 * 8,
            column + i / 4 * 8 + lane % 4 * 2 + i % 2);
    }
  }

  __device__ void add_links(const StateStage& stage, int ranks) {
#pragma unroll 1
    for (int rank = 0; rank < ranks; ++rank) {
      const float* const link = stage.links[rank];
      for_each([&](float& sum, int p, int n) { sum = fmaf(link[kScanSlab + p], link[n], sum); });
    }
  }

  __device__ uint4 fragment() const {
    return {pack(sums[0][0], sums[0][1]), pack(sums[1][0], sums[1][1]),
            pack(sums[0][2], sums[0][3]), pack(sums[1][2], sums[1][3])};
  }

  __device__ void add_rows(const StateStage& stage) {
#pragma unroll
    for (int first = 0; first < kScanTileRows; first += 16) {
      const bf16* const values = stage.values[first + lane / 16 * 8 + lane % 8];
      const bf16* const keys = stage.keys[first + lane % 16];
      uint32_t a[4], b[4];
      ptx::load_blocks_transposed(a, ptx::shared_address(values + input + lane / 8 % 2 * 8));
      ptx::load_blocks_transposed(b, ptx::shared_address(keys + column + lane / 16 * 8));
      ptx::mma(sums[0], a, b[0], b[1]);
      ptx::mma(sums[1], a, b[2], b[3]);
    }
  }
};

// Unless kStreamed, a chunk is one tile.
template <bool kStreamed>
__global__ void __launch_bounds__(kThreads) tiled_states(const __grid_constant__ ScanJob job) {
  // With two, one barrier a tile is enough.
  __shared__ __align__(16) StateStage stages[2];
  begin_kernel();
  const RecurrentShape& shape = job.op.shape;
  const StateRun run = job.runs[blockIdx.x];
  const int head = blockIdx.y, part = blockIdx.z, thread = threadIdx.x, warp = thread / kWarp;
  const int slabs = job.padded.state / kScanSlab;
  const int first_input = part / slabs * kScanSlab, first_column = part % slabs * kScanSlab;
  const int line = thread / kSlabOctets, offset = thread % kSlabOctets * Octet::kSize;
  const TileMaker maker{job,         run,          head, shape.group_of(head),
                        first_input, first_column, line, offset};
  RunTile tile{0, 0};
  TileLoads loads = maker.load(tile);
  const int rank = line & (shape.rank - 1);
  const Octet bias =
      load_floats(job.bias_of(head, rank, MixingSide::kKeys) + first_column + offset);
  const Octet scales =
      load_floats(job.scale_of(head, rank, RankScale::kInput) + first_input + offset);

  StateBlock block{warp % 4 * 16, warp / 4 * 16, thread % kWarp, {}};
  const auto with_slot = [&](int slot, auto move) {
    float* const state = job.slot_of(slot, head);
    // Or the eight addresses would hold registers for the whole run.
    const int inputs = ptx::settled(first_input), columns = ptx::settled(first_column);
    block.for_each([&](float& sum, int p, int n) {
      const int input = inputs + p, column = columns + n;
      if (input >= shape.head_dim || column >= shape.state) return;
      move(sum, state[input * shape.state + slot_column(job.op, column)]);
    });
  };
  const auto store = [](float sum, float& stored) { stored = sum; };
  if (run.source >= 0) with_slot(run.source, [](float& sum, float stored) { sum = stored; });
  const int fragment = scan_fragment(job.padded.head_dim, (first_input + block.input) / 16,
                                     (first_column + block.column) / 16, block.lane);

  const int chunks = ceil_div(run.tokens, shape.chunk);
#pragma unroll 1
  for (int turn = 0; tile.index != chunks; ++turn) {
    const bool closes = !kStreamed || tile.first + kScanTileRows >= maker.tokens(tile)
                                                                        << job.rank_bits;
    const RunTile next =
        closes ? RunTile{tile.index + 1, 0} : RunTile{tile.index, tile.first + kScanTileRows};
    const TileLoads loaded = loads;
    if (next.index != chunks) loads = maker.load(next);
    StateStage& stage = stages[turn % 2];
    maker.make(tile, loaded, bias, scales, stage);
    __syncthreads();

    if (tile.first == 0) {
      block.add_links(stage, shape.rank);
      const int64_t task = job.task_of(run.first_chunk + tile.index, head);
      reinterpret_cast<uint4*>(job.state_of(task, sizeof(bf16)))[fragment] = block.fragment();
      const float decay = ptx::exp2(loaded.total_decay);
      block.for_each([&](float& sum, int, int) { sum *= decay; });
    }
    block.add_rows(stage);
    if (closes && run.snapshot >= 0 && next.index == run.snapshot_chunks) {
      with_slot(run.snapshot, store);
    }
    tile = next;
  }
  with_slot(run.target, store);
}

}  // namespace

cudaError_t enqueue_tiled_states(const Queue& queue, const ScanJob& job, bool streamed) {
  if (!fits_tiles(job, streamed)) return cudaErrorInvalidValue;
  const int parts = job.padded.head_dim / kScanSlab * (job.padded.state / kScanSlab);
  return launch(queue, streamed ? tiled_states<true> : tiled_states<false>,
                {dim3(job.run_count, job.op.shape.heads, parts), kThreads}, job);
}

}  // namespace lockstep
