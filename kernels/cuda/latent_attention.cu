// LatentAttention and PooledAttention. A block gathers a token's rows into shared memory, a tile at
// a time, where they are both keys and values for a tile of heads. If a token has several parts, a
// second kernel merges their states.

#include <numbers>
#include <utility>

#include "kernels/cuda/latent_launch.cuh"
#include "kernels/cuda/latent_planned.h"
#include "kernels/cuda/latent_products.cuh"
#include "kernels/cuda/latent_results.cuh"
#include "kernels/cuda/latent_sources.cuh"
#include "kernels/cuda/latent_task.cuh"
#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/barrier.cuh"
#include "kernels/cuda/ptx/early_reads.cuh"
#include "kernels/cuda/ptx/settle.cuh"

namespace lockstep {
namespace {

template <class Products, class Source>
class Attend {
 public:
  using T = Products::Tiling;

  __device__ Attend(const LatentJob<Source>& job, std::byte* shared)
      : job_(job),
        op_(job.op),
        queries_{ptx::shared_address(shared)},
        slots_(reinterpret_cast<int32_t*>(shared + memory(job.stages).slots())),
        products_(queries_, shared + memory(job.stages).exchange()) {}

  // A task without rows takes one tile, all masked.
  __device__ void run(const LatentTask& task) const {
    LatentTotal<T::kBlocks, Products::kHeldBlocks> total;
    __syncthreads();  // the last task may still be reading
    fetch_queries(task);
    if constexpr (Source::kShortTasks) expect_queries(task);
    if constexpr (Source::kTurns) start_turning(task);
    for (int row = task.begin;;) {
      const bool is_first = row == task.begin;
      typename T::State state;
      do {
        add_tile(state, task, row);
        row += kLatentTile;
      } while (row < task.end && !opens_latent_segment(row, Source::kHalvings));
      // With one merge for both paths, the compiler spills in every segment.
      if (row >= task.end) {
        total.merge_into(state, is_first ? nullptr : parked());
        return task.whole ? store_output(task, state) : store_state(task, state);
      }
      total.merge_into(state, is_first ? nullptr : parked());
      total.keep(state, parked());
    }
  }

  // In decode a block waits for its queries, and its rows are cold. With 16 tokens this was seen to
  // gain nothing.
  __device__ void expect_rows(const LatentTask& task) const {
    constexpr int kFewTokens = 4;
    if (op_.q.rows > kFewTokens) return;
    const int own = static_cast<int>(threadIdx.x), row = task.begin + own;
    op_.expect(task.token, row < task.end ? row : -1,
               own < T::kHeads ? task.first_head + own : op_.shape.heads);
  }

 private:
  // Each row that a block could look up at once costs it instructions, even if there is no such
  // row.
  static constexpr int kWindow =
      Source::kShortTasks ? 3 * kLatentThreads : LatentBlockMemory{T::kRow, T::kHeads}.window();
  static_assert(kWindow <= LatentBlockMemory{T::kRow, T::kHeads}.window());
  static constexpr int kWindowTiles = kWindow / kLatentTile;
  static_assert(kLatentTile == 8 * T::kWarps);

  __device__ static LatentBlockMemory memory(int stages) { return {T::kRow, T::kHeads, stages}; }
  __device__ static int warp() { return threadIdx.x / kWarp; }
  __device__ static int lane() { return threadIdx.x % kWarp; }

  __device__ float4* parked() const {
    if constexpr (Products::kHeldBlocks == T::kBlocks) return nullptr;
    return job_.parked + blockIdx.x * (kParkedTotalBytes / sizeof(float4)) + threadIdx.x;
  }

  // `tile` counts from the start of the window.
  __device__ T::Rows stage(int tile) const {
    return {queries_.start + T::kHeads * memory(0).row_bytes() +
            (tile & (job_.stages - 1)) * memory(0).tile_bytes()};
  }

  // A warp starts copying the eight rows from `first`. Each is at address_of(index_of(row)),
  // or is zeros if that index is negative.
  template <class Index, class Address>
  __device__ static void fetch_rows(T::Rows target, int first, Index index_of, Address address_of) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first + half * 4 + lane() / 8, own = lane() % 8;
      const int index = index_of(row);
      const bf16* const from = ptx::settled(address_of(max(index, 0)) + own * 8);
      const uint32_t to = ptx::settled(target.at(row, own));
#pragma unroll
      for (int piece = 0; piece < T::kRow / 8; piece += 8) {
        if (piece + 8 > T::kRow / 8 && piece + own >= T::kRow / 8) continue;
        ptx::copy_or_zero(T::Rows::moved(to, 0, piece), from + piece * 8, index >= 0);
      }
    }
  }

  __device__ void fetch_queries(const LatentTask& task) const {
    if (warp() * 8 >= T::kHeads) return;
    const bf16* const heads = op_.q.template row<bf16>(task.token);
    fetch_rows(
        queries_, warp() * 8,
        [&](int row) {
          return task.first_head + row < op_.shape.heads ? task.first_head + row : -1;
        },
        [&](int head) { return heads + int64_t{head} * T::kRow; });
  }

  // Where tasks are short, a prompt's queries are much of what it reads, and nothing would hide
  // their way from device memory. This brings those of a task of the next round into L2.
  __device__ void expect_queries(const LatentTask& task) const {
    const int token = task.token + ceil_div(gridDim.x, ceil_div(op_.shape.heads, T::kHeads));
    const int head = task.first_head + threadIdx.x;
    if (threadIdx.x >= T::kHeads || token >= op_.q.rows || head >= op_.shape.heads) return;
    ptx::prefetch_bytes(op_.q.template row<bf16>(token) + head * T::kRow, T::kRow * sizeof(bf16));
  }

  __device__ void fetch_tile(int tile, int eighth) const {
    fetch_rows(
        stage(tile), eighth * 8, [&](int row) { return slots_[tile * kLatentTile + row]; },
        [&](int slot) { return op_.address(slot, T::kRow); });
  }

  // Finds the slots of a window's rows, from `first`. Those of masked rows are negative.
  __device__ void look_up(const LatentTask& task, int first) const {
    constexpr int kEach = kWindow / kLatentThreads;
    const int own = ptx::settled(threadIdx.x);
    int rows[kEach], slots[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int row = first + i * kLatentThreads + own;
      rows[i] = row < task.end ? row : -1;
    }
    op_.find(task.token, rows, slots);
    if (first > task.begin) __syncthreads();  // the last window's last tile may still be reading
#pragma unroll
    for (int i = 0; i < kEach; ++i) slots_[i * kLatentThreads + own] = slots[i];
  }

  __device__ static void await_copies() {
    ptx::close_copy_group();
    ptx::await_copy_groups<0>();
    if constexpr (T::kHeads == kLatentGroupHeads) ptx::fence_bulk_copies();
  }

  // Fetches the first tile, and turns the queries while it is on its way.
  __device__ void start_turning(const LatentTask& task) const {
    const bool turns = op_.rotary.size() > 0;
    const WarpHeadTurn turn(op_.rotary, turns ? op_.rotary.positions[task.token] : 0, T::kRow,
                            false);
    look_up(task, task.begin);
    await_copies();
    __syncthreads();
    fetch_tile(0, warp());
    if (turns) turn_shared_heads<T::kHeads / T::kWarps>(turn, op_.epsilon, queries_, warp());
    await_copies();
  }

  // The second half of the warps start the next tile's copies while the first half score this one.
  // They are awaited before any total is parked, or the fence would wait for that too.
  __device__ void add_tile(T::State& state, const LatentTask& task, int row) const {
    constexpr int kHalf = T::kWarps / 2;
    constexpr bool kAllScore = Products::kScoringWarps == T::kWarps;
    const int tile = static_cast<unsigned>(row - task.begin) / kLatentTile % kWindowTiles;
    const bool is_fetched = Source::kTurns && row == task.begin;
    if (tile == 0 && !is_fetched) look_up(task, row);
    if ((tile == 0 || job_.stages == 1) && !is_fetched) {
      __syncthreads();
      fetch_tile(tile, warp());
      await_copies();
    }
    __syncthreads();
    const bool ahead = job_.stages == 2 && tile + 1 < kWindowTiles && row + kLatentTile < task.end;
    if (ahead && warp() >= kHalf) {
      if constexpr (!kAllScore) fetch_tile(tile + 1, warp() - kHalf);
      fetch_tile(tile + 1, warp());
    }
    typename Products::Scores scores;
    products_.score(scores, stage(tile));
    if (kAllScore && ahead && warp() < kHalf) fetch_tile(tile + 1, warp());
    products_.weigh(state, scores, stage(tile), slots_ + tile * kLatentTile, job_.scale);
    await_copies();
  }

  __device__ static int head_of(const LatentTask& task, int which) {
    return task.first_head + T::group() * kLatentHeadGroup + which * 8 + lane() / 4;
  }

  __device__ void store_output(const LatentTask& task, T::State& total) const {
    const SoftmaxOutput outputs[] = {op_.ending(head_of(task, 0))(total.m[0], total.l[0]),
                                     op_.ending(head_of(task, 1))(total.m[1], total.l[1])};
#pragma unroll
    for (int i = 0; i < 4 * T::kBlocks; ++i) {
      total.o[i / 4][i % 4] = outputs[i % 4 / 2](total.o[i / 4][i % 4]);
    }
    if constexpr (Source::kTurns) {
      turn_outputs(op_.rotary, task.token, T::kDims, T::share() * T::kBlocks * 8, total.o);
    }
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int head = head_of(task, which);
      const auto pair = [&](int block) {
        return pack(total.o[block][2 * which], total.o[block][2 * which + 1]);
      };
      bf16* const out =
          op_.out.template row<bf16>(task.token) + head * T::kDims + T::share() * T::kBlocks * 8;
#pragma unroll
      for (int block = 0; block < T::kBlocks; block += 2) {
        store_sixteen(out + block * 8, pair(block), pair(block + 1), head < op_.shape.heads);
      }
    }
  }

  __device__ void store_state(const LatentTask& task, const T::State& total) const {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int head = head_of(task, which);
      if (head >= op_.shape.heads) continue;
      auto* const pairs = reinterpret_cast<float2*>(job_.state(task.token, task.part, head));
      float2* const own = pairs + T::share() * T::kBlocks * 4 + lane() % 4;
#pragma unroll
      for (int block = 0; block < T::kBlocks; ++block) {
        own[block * 4] = {total.o[block][2 * which], total.o[block][2 * which + 1]};
      }
      if (own == pairs) pairs[T::kDims / 2] = {total.m[which], total.l[which]};
    }
  }

  const LatentJob<Source>& job_;
  const Source& op_;
  T::Rows queries_;
  int32_t* slots_;  // of the window's rows
  Products products_;
};

template <class Products, class Source>
__device__ void attend(const LatentJob<Source>& job, std::byte* shared) {
  ptx::admit_next_kernel();
  const Attend<Products, Source> block(job, shared);
  [[maybe_unused]] bool is_first = true;
  // Tasks follow from step inputs alone, and the first block always has one.
  for_each_latent_task(job, Products::Tiling::kHeads, [&](const LatentTask& task) {
    if constexpr (Source::kShortTasks && Products::Tiling::kHeads == kLatentHeadGroup) {
      if (std::exchange(is_first, false)) block.expect_rows(task);
    }
    ptx::await_earlier_kernels();
    block.run(task);
  });
}

template <class Source, int kLatent, int kHeads>
__global__ void __launch_bounds__(kLatentThreads, 1)
    attend_by_warps(const __grid_constant__ LatentJob<Source> job) {
  constexpr int kRotary = kLatent == 512 ? Source::kRealRotary : Source::kTinyRotary;
  extern __shared__ __align__(1024) std::byte shared[];
  attend<LatentWarpProducts<LatentTiling<kLatent, kRotary, kHeads>>>(job, shared);
}

template <class Source>
__global__ void __launch_bounds__(kLatentThreads, 1)
    attend_by_groups([[maybe_unused]] const __grid_constant__ LatentJob<Source> job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte shared[];
  attend<LatentGroupProducts<LatentTiling<512, Source::kRealRotary, kLatentGroupHeads>>>(job,
                                                                                         shared);
#endif
}

// A block merges the parts of one head of one token, in order. A thread has four dimensions.
template <class Source>
__global__ void __launch_bounds__(128, 4)
    merge_latent_parts(const __grid_constant__ LatentJob<Source> job) {
  constexpr int kAhead = 8;  // states loaded before the first is needed
  const int heads = job.op.shape.heads, dims = job.op.dims();
  const int token = blockIdx.x / heads, head = blockIdx.x % heads;
  ptx::admit_next_kernel();
  const int parts = job.parts_of(token).count();
  const auto ending = job.op.ending(head);
  const auto turn = job.op.output_turn(token, 4 * threadIdx.x);
  const auto next_turn = job.op.output_turn(token, 4 * threadIdx.x + 2);
  ptx::await_earlier_kernels();
  if (parts == 1) return;
  float m = -INFINITY, l = 0;
  float4 o{};
  for (int first = 0; first < parts; first += kAhead) {
    float2 part_ml[kAhead];
    float4 part_o[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const float* const state = job.state(token, min(first + i, parts - 1), head);
      part_ml[i] = __ldcg(reinterpret_cast<const float2*>(state + dims));
      part_o[i] = __ldcg(reinterpret_cast<const float4*>(state) + threadIdx.x);
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      // A repeat of the last part gets a weight of 0.
      const SoftmaxMerge merge = softmax_merge(m, first + i < parts ? part_ml[i].x : -INFINITY);
      m = merge.m;
      l = merge(l, part_ml[i].y);
      o = {merge(o.x, part_o[i].x), merge(o.y, part_o[i].y), merge(o.z, part_o[i].z),
           merge(o.w, part_o[i].w)};
    }
  }
  const SoftmaxOutput output = ending(m, l);
  const float2 low = turn({output(o.x), output(o.y)}), high = next_turn({output(o.z), output(o.w)});
  reinterpret_cast<uint2*>(job.op.out.template row<bf16>(token) + head * dims)[threadIdx.x] = {
      pack(low.x, low.y), pack(high.x, high.y)};
}

template <class Source>
auto kernel_of(const Source& op, const LatentPlan& plan) -> void (*)(LatentJob<Source>) {
  if (op.dims() == 128) return attend_by_warps<Source, 128, 16>;
  if (plan.tile_heads == kLatentGroupHeads) return attend_by_groups<Source>;
  if (plan.tile_heads == 32) return attend_by_warps<Source, 512, 32>;
  return attend_by_warps<Source, 512, 16>;
}

template <class Source>
cudaError_t enqueue_source(const Queue& queue, const Source& op, const LatentPlan& plan) {
  LS_CHECK(rows_aligned(op.q, 16) && rows_aligned(op.out, 16));
  const LatentJob<Source> job{op,
                              static_cast<float>(op.scale * std::numbers::log2e),
                              plan.stages,
                              plan.parts,
                              reinterpret_cast<float4*>(op.scratch.data),
                              reinterpret_cast<float*>(op.scratch.data + first_state_byte(plan))};
  const LatentBlockMemory memory{op.width(), plan.tile_heads, plan.stages};
  const cudaError_t error = launch_with_room(
      queue, kernel_of(op, plan), {dim3(plan.blocks), kLatentThreads, memory.bytes()}, job);
  if (error || plan.parts == 1) return error;
  return launch(queue, merge_latent_parts<Source>,
                {dim3(op.q.rows * op.shape.heads), op.dims() / 4}, job);
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const LatentAttention& op, const LatentPlan& plan) {
  LS_CHECK(rows_aligned(op.cache, 16));
  return enqueue_source(queue, LatentSource{op}, plan);
}

cudaError_t enqueue(const Queue& queue, const PooledAttention& op, const LatentPlan& plan) {
  LS_CHECK(rows_aligned(op.window, 16) && rows_aligned(op.pooled, 16));
  LS_CHECK(std::max(op.window.rows, op.pooled.rows) <= PooledSource::kPooledSlot);
  LS_CHECK(op.rotary.size() % kPooledRotaryStep == 0 && op.rotary.size() <= kWidestPooledRotary);
  LS_CHECK((op.shape.rate & (op.shape.rate - 1)) == 0);
  return enqueue_source(queue, PooledSource{op}, plan);
}

}  // namespace lockstep
