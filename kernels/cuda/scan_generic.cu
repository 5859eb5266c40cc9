// ScanChunks's two stages in float32, without tensor cores.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/scan_rows.cuh"

namespace lockstep {
namespace {

constexpr int kThreads = 256;
constexpr int kSlabOctets = kScanSlab / Octet::kSize;
constexpr int kStateRows = kThreads / kSlabOctets;  // of S in a block, and of a chunk at once
constexpr int kOutputRows = 16;                     // with as many threads for each
constexpr int kOutputSpan = kOutputRows * Octet::kSize;

__device__ float decay_between(const ChunkGates& earlier, const ChunkGates& later) {
  return exp2f((later.decay - earlier.decay) + (later.decay_rest - earlier.decay_rest));
}

__device__ void add_scaled(Octet& sum, float scale, Octet x) {
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) sum[i] = fmaf(scale, x[i], sum[i]);
}

__device__ float dot(const float* a, const float* b, int count) {
  float sum = 0;
#pragma unroll 1
  for (int i = 0; i < count; i += 4) {
    const float4 x = load_quad(a + i), y = load_quad(b + i);
    sum = fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, fmaf(x.x, y.x, sum))));
  }
  return sum;
}

// `first` is the chunk's row of the op's tensors.
__device__ Octet value_row(const ScanJob& job, int first, int head, int row, int column) {
  const int rank = row & (job.op.shape.rank - 1);
  return load_head_octet(job.op, job.op.x, first + (row >> job.rank_bits), head, column) *
         load_floats(job.scale_of(head, rank, RankScale::kInput) + column);
}

// A block carries a part of one head's S along a run, an octet in each thread.
__global__ void __launch_bounds__(kThreads) generic_states(const __grid_constant__ ScanJob job) {
  __shared__ __align__(16) float keys[kStateRows][kScanSlab];
  __shared__ __align__(16) float values[kStateRows][kStateRows];
  begin_kernel();
  const RecurrentShape& shape = job.op.shape;
  const StateRun run = job.runs[blockIdx.x];
  const int head = blockIdx.y, slabs = job.padded.state / kScanSlab;
  const int line = threadIdx.x / kSlabOctets, offset = threadIdx.x % kSlabOctets * Octet::kSize;
  const int first_input = blockIdx.z / slabs * kStateRows, input = first_input + line;
  const int column = blockIdx.z % slabs * kScanSlab + offset;
  const bool real = input < shape.head_dim && column < shape.state;
  const auto in_slot = [&](int slot, int i) {
    return job.slot_of(slot, head) + input * shape.state + slot_column(job.op, column + i);
  };

  Octet state = {};
  const auto store = [&](int slot) {
#pragma unroll
    for (int i = 0; i < Octet::kSize; ++i) *in_slot(slot, i) = state[i];
  };
  if (real && run.source >= 0) {
#pragma unroll
    for (int i = 0; i < Octet::kSize; ++i) state[i] = *in_slot(run.source, i);
  }
  for (int index = 0; index * shape.chunk < run.tokens; ++index) {
    const int chunk = run.first_chunk + index;
    const int64_t task = job.task_of(chunk, head);
    const ChunkPlace place = job.places[chunk];
    const ChunkGates last = job.gates_of(task)[place.tokens - 1];
#pragma unroll 1
    for (int rank = 0; rank < shape.rank; ++rank) {
      const float* const link = job.link_of(task, rank);
      add_scaled(state, link[job.padded.state + input], load_floats(link + column));
    }
    float* const saved = reinterpret_cast<float*>(job.state_of(task, sizeof(float)));
    store_floats(saved + input * job.padded.state + column, state);
    state = state * exp2f(last.decay);

    const int rows = place.tokens << job.rank_bits;
    for (int first = 0; first < rows; first += kStateRows) {
      __syncthreads();
      if (const int row = first + line; row < rows) {
        const ChunkGates gates = job.gates_of(task)[row >> job.rank_bits];
        const Octet key = turned_row(job, chunk, head, MixingSide::kKeys, row, column);
        store_floats(&keys[line][offset], key * (decay_between(gates, last) * gates.later));
        if (offset < kStateRows) {
          store_floats(&values[line][offset],
                       value_row(job, place.first, head, row, first_input + offset));
        }
      }
      __syncthreads();
#pragma unroll 1
      for (int i = 0; real && i < min(kStateRows, rows - first); ++i) {
        add_scaled(state, values[i][line], load_floats(&keys[i][offset]));
      }
    }
    if (real && run.snapshot >= 0 && index + 1 == run.snapshot_chunks) store(run.snapshot);
  }
  if (real) store(run.target);
}

// A block makes the outputs of kOutputRows rows of a task.
__global__ void __launch_bounds__(kThreads) generic_outputs(const __grid_constant__ ScanJob job) {
  constexpr int kPitch = kMaxScanWidth + 4;
  __shared__ __align__(16) float own[kOutputRows][kPitch];     // q, and at last y
  __shared__ __align__(16) float others[kOutputRows][kPitch];  // k, then v
  __shared__ float scores[kOutputRows][kOutputRows];
  begin_kernel();
  const Recurrence& op = job.op;
  const int task = blockIdx.x, chunk = task / op.shape.heads, head = task % op.shape.heads;
  const ChunkPlace place = job.places[chunk];
  const int rows = place.tokens << job.rank_bits, first_own = blockIdx.y * kOutputRows;
  if (first_own >= rows) return;
  const int line = threadIdx.x / kOutputRows, part = threadIdx.x % kOutputRows;
  const int offset = part * Octet::kSize;
  const int row = first_own + line, token = row >> job.rank_bits;
  const bool real = row < rows;
  const ChunkGates gates = job.gates_of(task)[min(token, place.tokens - 1)];

  const auto stage = [&](float* target, MixingSide side, int staged) {
#pragma unroll 1
    for (int column = offset; staged < rows && column < op.shape.state; column += kOutputSpan) {
      store_floats(target + column, turned_row(job, chunk, head, side, staged, column));
    }
  };
  stage(own[line], MixingSide::kQueries, row);
  __syncthreads();

  // Columns part, part + kOutputRows, and so on.
  constexpr int kColumns = kMaxScanWidth / kOutputRows;
  float y[kColumns] = {};
  const auto for_columns = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      const int column = i * kOutputRows + part;
      if (real && column < op.shape.head_dim) visit(y[i], column);
    }
  };
  const float* const state = reinterpret_cast<const float*>(job.state_of(task, sizeof(float)));
  const float since_start = exp2f(gates.decay);
  for_columns([&](float& sum, int column) {
    sum = since_start * dot(own[line], state + column * job.padded.state, op.shape.state);
  });

  for (int first = 0; first <= first_own; first += kOutputRows) {
    stage(others[line], MixingSide::kKeys, first + line);
    __syncthreads();
    float score = 0;
    if (const int other = (first + part) >> job.rank_bits; real && other <= token) {
      const ChunkGates earlier = job.gates_of(task)[other];
      score = dot(own[line], others[part], op.shape.state) *
              (other == token ? gates.now : decay_between(earlier, gates) * earlier.later);
    }
    scores[line][part] = first + part == row ? score + op.weights.skip[head] : score;
    __syncthreads();
#pragma unroll 1
    for (int column = offset; first + line < rows && column < op.shape.head_dim;
         column += kOutputSpan) {
      store_floats(&others[line][column], value_row(job, place.first, head, first + line, column));
    }
    __syncthreads();
#pragma unroll 1
    for (int i = 0; i < kOutputRows && (first + i) >> job.rank_bits <= token; ++i) {
      const float weight = scores[line][i];
      for_columns([&](float& sum, int column) { sum = fmaf(weight, others[i][column], sum); });
    }
    __syncthreads();
  }

  float squares = 0;
  for_columns([&](float value, int) { squares = fmaf(value, value, squares); });
  const float scale =
      op.weights.out_norm
          ? inverse_rms(op, reduce_lanes<kOutputRows>(squares, Sum{}), op.shape.head_dim)
          : 1.0f;
  for_columns([&](float value, int column) { own[line][column] = value * scale; });
  __syncthreads();
  if (!real || (row & (op.shape.rank - 1)) != 0) return;
#pragma unroll 1
  for (int column = offset; column < op.shape.head_dim; column += kOutputSpan) {
    const Octet z = load_head_octet(op, op.z, place.first + token, head, column);
    Octet out = {};
#pragma unroll 1
    for (int rank = 0; rank < op.shape.rank; ++rank) {
      add_gated<false>(job, head, rank, column, load_floats(&own[line + rank][column]), z, out);
    }
#pragma unroll
    for (int i = 0; i < Octet::kSize; ++i) {
      store_element(op.out, place.first + token, head * op.shape.head_dim + column + i, out[i]);
    }
  }
}

}  // namespace

cudaError_t enqueue_generic_states(const Queue& queue, const ScanJob& job) {
  const int parts = ceil_div(job.op.shape.head_dim, kStateRows) * (job.padded.state / kScanSlab);
  return launch(queue, generic_states, {dim3(job.run_count, job.op.shape.heads, parts), kThreads},
                job);
}

cudaError_t enqueue_generic_outputs(const Queue& queue, const ScanJob& job) {
  return launch(queue, generic_outputs,
                {dim3(job.tasks(), ceil_div(job.chunk_rows(), kOutputRows)), kThreads}, job);
}

}  // namespace lockstep
