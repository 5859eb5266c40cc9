// StepStates. A block takes one head of one run, and keeps its S in registers from the first token
// to the last. (A head of over 192 rows or 128 columns passes through them once a token.) All else
// that a token hands to the next is float32, as in a slot, so a cut changes no bit.
//
// Sizes only count loops. The published ones are also compiled as constants, with the same sums.

#include "kernels/cuda/latent_launch.cuh"
#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/early_reads.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/recurrent_math.cuh"
#include "kernels/cuda/step_job.h"
#include "kernels/cuda/step_patch.cuh"
#include "kernels/cuda/swiglu.cuh"

namespace lockstep {
namespace {

constexpr RecurrentShape with_published_sizes(RecurrentShape shape, int rank) {
  shape.head_dim = kLeastStepWarps * kPatchRows;
  shape.state = kPatchColumns;
  shape.angles = kPatchColumns / 4;
  shape.rank = rank;
  return shape;
}

// A block's work. A barrier parts each of a token's four stages from the next. With a `kRank`, the
// sizes are with_published_sizes().
template <class T, int kRank>
class HeadStepper {
 public:
  __device__ HeadStepper(const StepJob& job, float* memory, int head, const StateRun& run)
      : job_(job), memory_(memory), head_(head), run_(run) {}

  // A block spends too long between its loads and its stores to keep memory busy, so it fetches
  // into L2 for a later block, and the first blocks also for themselves. A lead of one block for
  // each multiprocessor is best: from a whole wave ahead, states are evicted before they are used.
  __device__ void prefetch_states(int index) const {
    const int later = index + job_.lead_runs;
    int source = -1;
    if (thread() == 0 && index < job_.lead_runs) source = run_.source;
    if (thread() == (warps() - 1) * kWarp && later < job_.run_count &&
        job_.runs[later].tokens > 0) {
      source = job_.runs[later].source;
    }
    if (source >= 0) ptx::prefetch_bytes(slot(source), job_.head_floats * 4);
  }

  __device__ void fetch_weights() const {
    if (needs_gates()) ptx::copy_word(ptx::shared_address(dt_bias()), op().weights.dt_bias + head_);
#pragma unroll 1
    for (int w = warp(); w < kStagedWeights; w += warps()) {
      const StagedWeight weight = job_.weights[w];
      float* const target = memory_ + weight.offset;
      if (!weight.values) {
#pragma unroll 1
        for (int i = lane(); i < weight.count; i += kWarp) target[i] = 1;
        continue;
      }
      const float* const source = weight.values + head_ * weight.head_stride;
      if (weight.count % 4 == 0 && reinterpret_cast<uintptr_t>(source) % 16 == 0) {
#pragma unroll 1
        for (int i = 4 * lane(); i < weight.count; i += 4 * kWarp) {
          ptx::copy_or_zero(ptx::shared_address(target + i), source + i, true);
        }
      } else {
#pragma unroll 1
        for (int i = lane(); i < weight.count; i += kWarp) {
          ptx::copy_word(ptx::shared_address(target + i), source + i);
        }
      }
    }
  }

  // Waits for none of it.
  __device__ void fetch_state() {
    const bool carried = run_.source >= 0;
    const float* const source = slot(max(run_.source, 0));
    const int first_row = warp() * kPatchRows;
    patch_.load(source + first_row * shape().state, shape().state,
                carried && resident() && first_row < shape().head_dim ? shape().state : 0);
    if (carried && thread() < shape().head_dim) x_ = source[shape().inputs_at() + thread()];
    if (carried && thread() < shape().angles) theta_ = source[shape().angles_at() + thread()];
    if (warp() < shape().rank) {
      const float* const key = source + shape().keys_at() + warp() * shape().state;
#pragma unroll 1
      for (int n = 4 * lane(); n < room().width; n += 4 * kWarp) {
        const bool held = carried && n < shape().state;
        ptx::copy_or_zero(ptx::shared_address(keys(-1) + warp() * room().width + n),
                          held ? key + n : source, held);
      }
    }
    ptx::close_copy_group();
  }

  __device__ void take_token(int token) {
    const int row = run_.first + token;
    // Threads that need none of these read them too, so that no branch parts one load from the
    // next.
    const int column = head_ * shape().head_dim + min(thread(), shape().head_dim - 1);
    const T dt = op().dt.template row<T>(row)[head_], a = op().a.template row<T>(row)[head_];
    const T trap = op().trap.template row<T>(row)[head_];
    const T angle = op().angles.template row<T>(row)[min(thread(), shape().angles - 1)];
    const T x = op().x.template row<T>(row)[column], z = op().z.template row<T>(row)[column];
    fetch_mixing(token);
    ptx::await_copy_groups<0>();
    TokenGates gates{};
    if (needs_gates()) {
      gates = token_gates(op(), wide(dt) + *dt_bias(), wide(a), wide(trap));
      if (thread() == 0) memory_[room().decay] = expf(gates.log_decay);
      theta_ = wrapped(fmaf(turn_rate(wide(angle)), gates.dt, theta_));
      if (thread() < shape().angles) turns()[thread()] = PairTurn::by(theta_);
    }
    __syncthreads();
    turn_mixing(token);
    if (thread() < shape().head_dim) spread_values(wide(x), gates);
    __syncthreads();
    update_state(token);
    __syncthreads();
    if (warp() * kWarp < shape().head_dim) write_output(row, column, wide(z));
  }

  // S has left with the last token.
  __device__ void store_rest() const {
    float* const target = slot(run_.target);
    if (thread() < shape().head_dim) target[shape().inputs_at() + thread()] = x_;
    if (thread() < shape().angles) target[shape().angles_at() + thread()] = theta_;
    // The last warps have the least output to write.
    const int r = warps() - 1 - warp();
    if (r >= shape().rank) return;
    const auto* const key = reinterpret_cast<float4*>(keys(run_.tokens - 1) + r * room().width);
    auto* const kept = reinterpret_cast<float4*>(target + shape().keys_at() + r * shape().state);
#pragma unroll 1
    for (int i = lane(); i < shape().state / 4; i += kWarp) kept[i] = key[i];
  }

 private:
  static constexpr int kUnrolled = kRank > 0 ? 4 : 1;

  // The remainder tells the compiler that a loop over warps runs at most once.
  __device__ static int thread() {
    return kRank > 0 ? threadIdx.x % (kLeastStepWarps * kWarp) : threadIdx.x;
  }
  __device__ static int warp() { return thread() / kWarp; }
  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ static float wide(T value) { return static_cast<float>(value); }

  __device__ const Recurrence& op() const { return job_.op; }
  __device__ RecurrentShape shape() const {
    return kRank > 0 ? with_published_sizes(job_.op.shape, kRank) : job_.op.shape;
  }
  __device__ StepRoom room() const {
    constexpr StepRoom kRoom = step_room(with_published_sizes({}, kRank));
    return kRank > 0 ? kRoom : job_.room;
  }
  __device__ int warps() const { return kRank > 0 ? kLeastStepWarps : job_.warps; }
  __device__ bool resident() const { return kRank > 0 || job_.resident; }

  __device__ float* slot(int index) const {
    return op().states.template row<float>(index) + head_ * job_.head_floats;
  }
  __device__ float* keys(int token) const {
    return memory_ + (token & 1 ? room().other_keys : room().keys);
  }
  __device__ bool needs_gates() const { return thread() < max(shape().head_dim, shape().angles); }
  __device__ float* dt_bias() const { return memory_ + room().dt_bias + thread(); }
  __device__ PairTurn* turns() const { return reinterpret_cast<PairTurn*>(memory_ + room().turns); }

  // The token's keys and then its queries.
  __device__ float* mixing_row(int token, int i) const {
    return i < shape().rank ? keys(token) + i * room().width
                            : memory_ + room().queries + (i - shape().rank) * room().width;
  }

  __device__ float norm_scale(float lane_squares, int count) const {
    return rsqrtf(__fdividef(reduce_lanes(lane_squares, Sum{}), count) + op().epsilon);
  }

  // Puts b and c where k and q will be, a row to a warp.
  __device__ void fetch_mixing(int token) const {
    constexpr int kEach = kPatchColumns / kWarp;
    const int row = run_.first + token, size = shape().state;
#pragma unroll 1
    for (int i = warp(); i < 2 * shape().rank; i += warps()) {
      const bool key = i < shape().rank;
      const int r = key ? i : i - shape().rank;
      const T* const source = (key ? op().b.template row<T>(row) : op().c.template row<T>(row)) +
                              (r * shape().groups + group_) * size;
      float* const target = mixing_row(token, i);
      float squares = 0;
#pragma unroll 1
      for (int first = lane(); first < room().width; first += kPatchColumns) {
        T raw[kEach];
#pragma unroll
        for (int j = 0; j < kEach; ++j) {
          raw[j] = first + j * kWarp < size ? source[first + j * kWarp] : T{};
        }
#pragma unroll
        for (int j = 0; j < kEach; ++j) {
          const float value = wide(raw[j]);
          target[first + j * kWarp] = value;
          squares = fmaf(value, value, squares);
        }
      }
      const float scale = norm_scale(squares, size);
      if (lane() == 0) memory_[room().scales + i] = scale;
    }
  }

  // Makes k and q of them.
  __device__ void turn_mixing(int token) const {
#pragma unroll 1
    for (int i = warp(); i < 2 * shape().rank; i += warps()) {
      const bool key = i < shape().rank;
      const float* const norm = memory_ + (key ? room().b_norm : room().c_norm);
      const float* const bias = memory_ + (key ? room().b_bias : room().c_bias) +
                                (key ? i : i - shape().rank) * shape().state;
      const float scale = memory_[room().scales + i];
      float* const values = mixing_row(token, i);
#pragma unroll kUnrolled
      for (int pair = lane(); pair < shape().state / 2; pair += kWarp) {
        const int m = column_of_pair(op(), pair, 0), n = column_of_pair(op(), pair, 1);
        float first = fmaf(values[m] * scale, norm[m], bias[m]);
        float second = fmaf(values[n] * scale, norm[n], bias[n]);
        if (pair < shape().angles) turns()[pair].apply(first, second);
        values[m] = first;
        values[n] = second;
      }
    }
  }

  // Also starts each y_r at its skip term.
  __device__ void spread_values(float x, const TokenGates& gates) {
    const float earlier = memory_[room().decay] * gates.before * x_;
    const float own = gates.now * x, skipped = memory_[room().skip] * x;
#pragma unroll kUnrolled
    for (int r = 0; r < shape().rank; ++r) {
      const int i = r * shape().head_dim + thread();
      const float factor = memory_[room().mimo_x + i];
      memory_[room().earlier_values + i] = earlier * factor;
      memory_[room().values + i] = own * factor;
      memory_[room().outputs + i] = skipped * factor;
    }
    x_ = x;
  }

  __device__ void update_state(int token) {
    const int size = shape().state, height = shape().head_dim, width = room().width;
#pragma unroll 1
    for (int p = warp() * kPatchRows; p < height; p += warps() * kPatchRows) {
#pragma unroll 1
      for (int n = 0; n < size; n += kPatchColumns) {
        if (!resident()) {
          const int from = token == 0 ? run_.source : run_.target;
          patch_.load(slot(max(from, 0)) + p * size + n, size, from < 0 ? 0 : size - n);
        }
        patch_.scale(memory_[room().decay]);
#pragma unroll kUnrolled
        for (int r = 0; r < shape().rank; ++r) {
          const float* const rows = memory_ + r * height + p;
          patch_.add_product(rows + room().earlier_values, keys(token - 1) + r * width + n);
          patch_.add_product(rows + room().values, keys(token) + r * width + n);
        }
        if (!resident() || token == run_.tokens - 1) {
          patch_.store(slot(run_.target) + p * size + n, size, size - n);
        }
        const float* q = memory_ + room().queries + n;
        float* y = memory_ + room().outputs + p;
#pragma unroll kUnrolled
        for (int r = 0; r < shape().rank; ++r, q += width, y += height) patch_.multiply(q, y);
      }
    }
  }

  // By whole warps, each of which takes y_r's norm for itself.
  __device__ void write_output(int row, int column, float z) const {
    const int height = shape().head_dim, p = min(thread(), height - 1);
    float sum = 0;
#pragma unroll kUnrolled
    for (int first = 0; first < shape().rank * height; first += height) {
      const float* const y = memory_ + room().outputs + first;
      float value = y[p];
      if (op().weights.out_norm) {
        float squares = 0;
#pragma unroll 1
        for (int i = lane(); i < height; i += kWarp) squares = fmaf(y[i], y[i], squares);
        value *= norm_scale(squares, height) * memory_[room().out_norm + p];
      }
      const float gated = swiglu(z * memory_[room().mimo_z + first + p], value);
      sum = fmaf(memory_[room().mimo_out + first + p], gated, sum);
    }
    if (thread() < height) op().out.template row<T>(row)[column] = static_cast<T>(sum);
  }

  const StepJob& job_;
  float* const memory_;
  const int head_;
  const int group_ = shape().group_of(head_);
  const StateRun run_;
  StatePatch patch_;
  float x_ = 0, theta_ = 0;  // the last token's, at this thread's index
};

template <class T, int kRank = 0>
__global__ void __launch_bounds__((kRank > 0 ? kLeastStepWarps : kMostStepWarps) * kWarp,
                                  kRank > 0 ? kStepBlocksAtOnce : 1)
    step_states(const __grid_constant__ StepJob job) {
  extern __shared__ __align__(16) std::byte shared[];
  ptx::admit_next_kernel();
  const StateRun run = job.runs[blockIdx.y];
  if (run.tokens == 0) return ptx::await_earlier_kernels();
  HeadStepper<T, kRank> stepper(job, reinterpret_cast<float*>(shared), blockIdx.x, run);
  stepper.prefetch_states(blockIdx.y);
  stepper.fetch_weights();
  ptx::await_earlier_kernels();
  stepper.fetch_state();
#pragma unroll 1
  for (int token = 0; token < run.tokens; ++token) stepper.take_token(token);
  stepper.store_rest();
}

using StepKernel = void (*)(StepJob);

StepKernel kernel_for(const Recurrence& op) {
  if (op.out.dtype == DType::kF32) return step_states<float>;
  if (op.shape == with_published_sizes(op.shape, 1)) return step_states<bf16, 1>;
  if (op.shape == with_published_sizes(op.shape, 4)) return step_states<bf16, 4>;
  return step_states<bf16>;
}

}  // namespace

cudaError_t enqueue_steps(const Queue& queue, const StepJob& job) {
  const Grid grid{dim3(job.op.shape.heads, job.run_count), job.warps * kWarp, job.room.floats * 4};
  return launch_with_room(queue, kernel_for(job.op), grid, job);
}

}  // namespace lockstep
