// The small passes before ScanChunks's two stages. They treat a run's first chunk as any other, but
// for where the state before it lies, which is why a cut changes no bit.

#include <numbers>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/scan_rows.cuh"

namespace lockstep {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kLoadsAhead = 16;  // in the loops that sum angles

// Float32 holds no smaller decay, and a far smaller one would swamp the later terms of its sum.
constexpr float kLeastLogDecay = -128;

static_assert(kMaxScanWidth / 2 <= kThreads);

__device__ ChunkPlace find_chunk(const ScanJob& job, int chunk) {
  int low = 0;
  for (int high = job.run_count; high - low > 1;) {
    const int middle = (low + high) / 2;
    (job.runs[middle].first_chunk <= chunk ? low : high) = middle;
  }
  const StateRun& run = job.runs[low];
  const int index = chunk - run.first_chunk;
  const int before = index * job.op.shape.chunk;
  return {run.first + before, min(job.op.shape.chunk, run.tokens - before), low, index};
}

// A warp normalises one B or C into element `at` of the job's `mixing`.
__device__ void normalise(const ScanJob& job, const ConstTensor& x, const float* weights, int row,
                          int first, int64_t at) {
  constexpr int kPairs = kMaxScanWidth / 2 / kWarp;
  const Recurrence& op = job.op;
  const int lane = threadIdx.x % kWarp;
  float2 scaled[kPairs] = {};
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    const int pair = i * kWarp + lane;
    if (2 * pair >= op.shape.state) continue;
    const int left = column_of_pair(op, pair, 0), right = column_of_pair(op, pair, 1);
    const float a = load_element(x, row, first + left), b = load_element(x, row, first + right);
    squares = fmaf(a, a, fmaf(b, b, squares));
    scaled[i] = {a * weights[left], b * weights[right]};
  }
  const float scale = inverse_rms(op, reduce_lanes(squares, Sum{}), op.shape.state);
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    const int pair = i * kWarp + lane;
    if (2 * pair >= job.padded.state) continue;
    const float2 normed{scaled[i].x * scale, scaled[i].y * scale};
    if (job.operands == DType::kF32) {
      reinterpret_cast<float2*>(job.mixing)[at / 2 + pair] = normed;
    } else {
      reinterpret_cast<uint32_t*>(job.mixing)[at / 2 + pair] = pack(normed.x, normed.y);
    }
  }
}

// A block for each token: what all heads share. Fills `places`, `mixing` and `rates`.
__global__ void __launch_bounds__(kThreads) share_tokens(const __grid_constant__ ScanJob job) {
  const Recurrence& op = job.op;
  const int chunk = blockIdx.x, token = blockIdx.y, thread = threadIdx.x;
  ptx::admit_next_kernel();
  const ChunkPlace place = find_chunk(job, chunk);
  ptx::await_earlier_kernels();
  if (token >= place.tokens) return;
  if (token == 0 && thread == 0) job.places[chunk] = place;

  const int row = place.first + token;
  for (int task = thread / kWarp; task < 2 * op.shape.rank * op.shape.groups; task += kWarps) {
    const int vector = task / 2, rank = vector / op.shape.groups;
    const bool keys = task % 2 == 0;
    const int64_t matrix = job.mixing_at(chunk, vector % op.shape.groups,
                                         keys ? MixingSide::kKeys : MixingSide::kQueries);
    normalise(job, keys ? op.b : op.c, keys ? op.weights.b_norm : op.weights.c_norm, row,
              vector * op.shape.state,
              matrix + ((token << job.rank_bits) + rank) * job.padded.state);
  }
  const int angle = kThreads - 1 - thread;  // the last warps have the least to normalise
  if (angle < job.padded.angles) {
    job.rates_of(chunk, token)[angle] =
        angle < op.shape.angles ? turn_rate(load_element(op.angles, row, angle)) : 0.0f;
  }
}

// A warp for each task: sums along a chunk. Fills `gates` and `turns`.
__global__ void __launch_bounds__(kThreads) sum_chunks(const __grid_constant__ ScanJob job) {
  __shared__ TokenGates gates_of_warps[kWarps][kMaxScanChunk];
  begin_kernel();
  const int lane = threadIdx.x % kWarp, task = blockIdx.x * kWarps + threadIdx.x / kWarp;
  if (task >= job.tasks()) return;
  const int chunk = task / job.op.shape.heads, head = task % job.op.shape.heads;
  const ChunkPlace place = job.places[chunk];
  TokenGates* const gates = gates_of_warps[threadIdx.x / kWarp];
#pragma unroll 1
  for (int token = lane; token < place.tokens; token += kWarp) {
    gates[token] = load_gates(job.op, place.first + token, head);
  }
  __syncwarp();

  double earlier = 0;
#pragma unroll 1
  for (int first = 0; first < place.tokens; first += kWarp) {
    const int token = first + lane;
    const float own = token < place.tokens ? fmaxf(gates[token].log_decay, kLeastLogDecay) : 0.0f;
    double decay = own * std::numbers::log2e;
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const double below = __shfl_up_sync(kAllLanes, decay, distance);
      if (lane >= distance) decay += below;
    }
    decay += earlier;
    earlier = __shfl_sync(kAllLanes, decay, kWarp - 1);
    if (token >= place.tokens) continue;
    const float high = static_cast<float>(decay), now = gates[token].now;
    const float next = token + 1 < place.tokens ? gates[token + 1].before : 0.0f;
    job.gates_of(task)[token] = {high, static_cast<float>(decay - high), now + next, now};
  }

  const int stride = job.padded.angles;
#pragma unroll 1
  for (int angle = lane; angle < stride; angle += kWarp) {
    const float* const rates = job.rates_of(chunk, 0) + angle;
    float* const turns = job.turns_of(task, 0) + angle;
    float turn = 0;
#pragma unroll 1
    for (int first = 0; first < place.tokens; first += kLoadsAhead) {
      float rate[kLoadsAhead];
#pragma unroll
      for (int i = 0; i < kLoadsAhead; ++i) {
        rate[i] = rates[min(first + i, place.tokens - 1) * stride];
      }
#pragma unroll
      for (int i = 0; i < kLoadsAhead; ++i) {
        if (first + i >= place.tokens) break;
        turn = wrapped(fmaf(rate[i], gates[first + i].dt, turn));
        turns[(first + i) * stride] = turn;
      }
    }
  }
}

__device__ void pass_angle(const ScanJob& job, const StateRun run, int head, int angle) {
  const RecurrentShape& shape = job.op.shape;
  const int chunks = ceil_div(run.tokens, shape.chunk);
  const bool stored = angle < shape.angles;
  const auto in_slot = [&](int slot) {
    return job.slot_of(slot, head) + shape.angles_at() + angle;
  };
  float theta = stored && run.source >= 0 ? *in_slot(run.source) : 0.0f;
  float at_snapshot = 0;
#pragma unroll 1
  for (int first = 0; first < chunks; first += kLoadsAhead) {
    float turn[kLoadsAhead];
#pragma unroll
    for (int i = 0; i < kLoadsAhead; ++i) {
      const int index = min(first + i, chunks - 1);
      const int last = min(shape.chunk, run.tokens - index * shape.chunk) - 1;
      turn[i] = job.turns_of(job.task_of(run.first_chunk + index, head), last)[angle];
    }
#pragma unroll
    for (int i = 0; i < kLoadsAhead; ++i) {
      if (first + i >= chunks) break;
      job.start_of(job.task_of(run.first_chunk + first + i, head))[angle] = theta;
      theta = wrapped(theta + turn[i]);
      if (first + i + 1 == run.snapshot_chunks) at_snapshot = theta;
    }
  }
  if (stored && run.snapshot >= 0) *in_slot(run.snapshot) = at_snapshot;
  if (stored) *in_slot(run.target) = theta;
}

// Absent scales become ones, and the output's takes in the norm's weights.
__device__ void pad_weights(const ScanJob& job, int head, int rank) {
  const RecurrentShape& shape = job.op.shape;
  const RecurrentWeights& weights = job.op.weights;
  const int row = head * shape.rank + rank;
#pragma unroll 1
  for (int column = threadIdx.x; column < job.padded.state; column += kThreads) {
    const bool real = column < shape.state;
    const int at = row * shape.state + slot_column(job.op, column);
    const float b = real ? weights.b_bias[at] : 0.0f, c = real ? weights.c_bias[at] : 0.0f;
    job.bias_of(head, rank, MixingSide::kKeys)[column] = b;
    job.bias_of(head, rank, MixingSide::kQueries)[column] = c;
  }
#pragma unroll 1
  for (int column = threadIdx.x; column < job.padded.head_dim; column += kThreads) {
    const auto scale = [&](const float* scales, int index) {
      return scales && column < shape.head_dim ? scales[index * shape.head_dim + column] : 1.0f;
    };
    const float x = scale(weights.mimo_x, row), z = scale(weights.mimo_z, row);
    const float out = scale(weights.mimo_out, row) * scale(weights.out_norm, head);
    job.scale_of(head, rank, RankScale::kInput)[column] = x;
    job.scale_of(head, rank, RankScale::kGate)[column] = z;
    job.scale_of(head, rank, RankScale::kOutput)[column] = out;
  }
}

// For each head, a block for each run fills `start_angles` and the slots' angles. One more for each
// rank fills `weights`, which saves a launch.
__global__ void __launch_bounds__(kThreads) prepare_heads(const __grid_constant__ ScanJob job) {
  begin_kernel();
  const int run = blockIdx.x, head = blockIdx.y, angle = threadIdx.x;
  if (run >= job.run_count) {
    pad_weights(job, head, run - job.run_count);
  } else if (angle < job.padded.angles) {
    pass_angle(job, job.runs[run], head, angle);
  }
}

// One warp's view of a head's last k and x at the borders between chunks.
struct BorderWarp {
  const ScanJob& job;
  int head;
  int lane;

  __device__ Octet last_key(int chunk, int rank, int column) const {
    const int row = ((job.places[chunk].tokens - 1) << job.rank_bits) + rank;
    return turned_row(job, chunk, head, MixingSide::kKeys, row, column);
  }

  __device__ Octet last_input(int chunk, int column) const {
    const ChunkPlace place = job.places[chunk];
    return load_head_octet(job.op, job.op.x, place.first + place.tokens - 1, head, column);
  }

  // A run's first chunk takes them from `source`, which is null for the empty state.
  __device__ void link(int chunk, const ChunkPlace& place, const float* source) const {
    const RecurrentShape& shape = job.op.shape;
    const float before = load_gates(job.op, place.first, head).before;
#pragma unroll 1
    for (int at = lane * Octet::kSize; at < shape.rank * job.padded.link_floats();
         at += kWarp * Octet::kSize) {
      const int rank = at / job.padded.link_floats(), column = at % job.padded.link_floats();
      const int input = column - job.padded.state;
      Octet octet = {};
      if (input >= 0) {
        if (place.index > 0) octet = last_input(chunk - 1, input);
        if (source && input < shape.head_dim) {
          octet = load_floats(source + shape.inputs_at() + input);
        }
        octet = octet * load_floats(job.scale_of(head, rank, RankScale::kInput) + input) * before;
      } else if (column < shape.state && place.index > 0) {
        octet = last_key(chunk - 1, rank, column);
      } else if (column < shape.state && source) {
#pragma unroll
        for (int i = 0; i < Octet::kSize; ++i) {
          octet[i] = source[shape.keys_at() + rank * shape.state + slot_column(job.op, column + i)];
        }
      }
      store_floats(job.link_of(job.task_of(chunk, head), 0) + at, octet);
    }
  }

  __device__ void store(int chunk, float* slot) const {
    const RecurrentShape& shape = job.op.shape;
#pragma unroll 1
    for (int at = lane * Octet::kSize; at < shape.rank * shape.state; at += kWarp * Octet::kSize) {
      const int rank = at / shape.state, column = at % shape.state;
      Octet key = last_key(chunk, rank, column);
#pragma unroll
      for (int i = 0; i < Octet::kSize; ++i) {
        slot[shape.keys_at() + rank * shape.state + slot_column(job.op, column + i)] = key[i];
      }
    }
    const int input = lane * Octet::kSize;
    if (input < shape.head_dim) {
      store_floats(slot + shape.inputs_at() + input, last_input(chunk, input));
    }
  }
};

// A warp for each task fills `links`. The one that reads a run's source also stores the slots' k
// and x, since the target may be the source.
__global__ void __launch_bounds__(kThreads) link_chunks(const __grid_constant__ ScanJob job) {
  begin_kernel();
  const int task = blockIdx.x * kWarps + threadIdx.x / kWarp;
  if (task >= job.tasks()) return;
  const int chunk = task / job.op.shape.heads, head = task % job.op.shape.heads;
  const ChunkPlace place = job.places[chunk];
  const StateRun run = job.runs[place.run];
  const BorderWarp warp{job, head, static_cast<int>(threadIdx.x % kWarp)};
  const bool opens = place.index == 0;
  warp.link(chunk, place, opens && run.source >= 0 ? job.slot_of(run.source, head) : nullptr);
  if (!opens) return;
  __syncwarp();
#pragma unroll 1
  for (int ends = run.snapshot >= 0 ? 2 : 1; ends > 0; --ends) {
    const int chunks = ends == 2 ? run.snapshot_chunks : ceil_div(run.tokens, job.op.shape.chunk);
    warp.store(chunk + chunks - 1, job.slot_of(ends == 2 ? run.snapshot : run.target, head));
  }
}

}  // namespace

cudaError_t enqueue_scan_tokens(const Queue& queue, const ScanJob& job) {
  return launch(queue, share_tokens, {dim3(job.chunks, job.op.shape.chunk), kThreads}, job);
}

cudaError_t enqueue_scan_borders(const Queue& queue, const ScanJob& job) {
  const Grid tasks{dim3(ceil_div(job.tasks(), kWarps)), kThreads};
  const Grid heads{dim3(job.run_count + job.op.shape.rank, job.op.shape.heads), kThreads};
  if (const cudaError_t error = launch(queue, sum_chunks, tasks, job)) return error;
  if (const cudaError_t error = launch(queue, prepare_heads, heads, job)) return error;
  return launch(queue, link_chunks, tasks, job);
}

}  // namespace lockstep
