// Prefill on wgmma. One warpgroup feeds tiles to two others, which have 64 of an item's queries
// each. They take turns, so that one's softmax runs during the other's products.

#include <algorithm>

#include "kernels/cuda/attention_feed.cuh"
#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/attention_tile.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tensor_map.h"

namespace lockstep {
namespace {

constexpr int kThreads = kGroupThreads + kConsumerWarps * kWarp;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;
constexpr int kTurnGate = 1;  // of the first consumer; the second's follows

// A turn covers a tile's exponentials, whose unit is the scarcest. The registers hold a segment,
// the total and one tile's scores, so a warpgroup cannot also score its next tile meanwhile.
template <class F>
class Consumer {
 public:
  __device__ Consumer(const Attention& op, AttentionFeed<F> feed, AttentionScales scales)
      : op_(op), feed_(feed), scales_(scales), group_(warp_index() / kGroupWarps - 1) {
    if (group_ == 1) end_turn();
  }

  // Takes the turn that the second warpgroup passed last.
  __device__ void finish() const {
    if (group_ == 0) begin_turn();
  }

  __device__ void run(const AttentionTask& task) {
    const int query = first_row() + threadIdx.x % kWarp / 4;
    const int positions[] = {task.place(op_.shape, query).position,
                             task.place(op_.shape, query + 8).position};
    feed_.queries().await_tile(tasks_);
    State total, segment;
    bool opens = true;  // whether the tile is the first of a segment
    for (int start = task.first_tile(); start < task.item.key_end; start += kKeyTile, ++tiles_) {
      Scores scores;
      // If a branch came between a product's start and its end, the compiler would wait there.
      if (opens && start > task.item.key_begin) {
        start_scores(scores);
        ptx::pin(segment.o);
        close_segment(total, segment);
        ptx::pin(total.o);
        finish_scores(scores);
      } else {
        start_scores(scores);
        finish_scores(scores);
      }
      mask(scores, positions, op_.shape.window, start);
      weigh(segment, scores, opens);
      opens = segment_end(start) == start + kKeyTile;
    }
    feed_.queries().release(tasks_++);
    close_segment(total, segment);
    store(task, total);
  }

 private:
  using State = AttentionState<2, F::kDim>;
  static constexpr int kGroupBytes = F::Operand::kGroupBytes;

  __device__ static int first_row() { return (threadIdx.x / kWarp - kGroupWarps) * 16; }

  __device__ void begin_turn() const { ptx::wait_at_gate(kTurnGate + group_, 2 * kGroupThreads); }
  __device__ void end_turn() const { ptx::pass_gate(kTurnGate + 1 - group_, 2 * kGroupThreads); }

  __device__ void start_scores(Scores& scores) const {
    const uint64_t queries = ptx::wgmma_descriptor(
        feed_.queries().tile(tasks_).start + group_ * 8 * kGroupBytes, kGroupBytes);
    const uint64_t keys = ptx::wgmma_descriptor(feed_.keys().tile(tiles_).start, kGroupBytes);
    feed_.keys().await_tile(tiles_);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < F::kDim / 16; ++step) {
      const int offset = (step / 4 * 1024 + step % 4 * 32) / 16;
      ptx::wgmma_by_rows<F::kE4M3>(scores, queries + offset, keys + offset, step > 0);
    }
    ptx::wgmma_commit();
  }

  __device__ void finish_scores(Scores& scores) const {
    ptx::wgmma_wait<0>();
    ptx::pin(scores);
    feed_.keys().release(tiles_);
  }

  // The first half of the weights is multiplied while the second is made. The first product of a
  // segment replaces O, which may hold anything.
  __device__ void weigh(State& segment, const Scores& scores, bool opens) const {
    constexpr int kSteps = kWeightSteps / 2;
    const uint64_t values =
        ptx::wgmma_descriptor(feed_.values().tile(tiles_).start, kGroupBytes, 1024);
    raise_maximum(segment, scores, scales_.score);
    ptx::pin(segment.o);
    feed_.values().await_tile(tiles_);
    begin_turn();
    uint32_t weights[2][kSteps][4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < kSteps; ++i) {
        exponentiate<F>(weights[half][i], segment, scores, half * kSteps + i, scales_.score);
      }
      ptx::pin(weights[half]);
      if (half == 1) end_turn();
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < kSteps; ++i) {
        const int step = half * kSteps + i;
        ptx::wgmma_by_columns<F::kE4M3>(segment.o, weights[half][i],
                                        values + step * 2 * kGroupBytes / 16, step > 0 || !opens);
      }
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(segment.o);
    feed_.values().release(tiles_);
  }

  // Outputs pass through the warp's own rows of shared memory, and leave in whole sectors.
  __device__ void store(const AttentionTask& task, const State& total) const {
    const auto outputs = feed_.outputs();
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const SoftmaxOutput output = softmax_output(total.l[row], scales_.value);
#pragma unroll
      for (int block = 0; block < F::kDim / 8; ++block) {
        ptx::store_shared(
            outputs.at(first_row() + lane / 4 + row * 8, block) + lane % 4 * 4,
            pack(output(total.o[block][2 * row]), output(total.o[block][2 * row + 1])));
      }
    }
    __syncwarp();
    const int query = first_row() + lane / 2;
    if (query < task.item.queries) {
      const QueryPlace place = task.place(op_.shape, query);
      auto* const out =
          reinterpret_cast<uint4*>(op_.out.row<bf16>(place.token) + place.head * F::kDim);
#pragma unroll
      for (int piece = 0; piece < F::Operand::kPieces; piece += 2) {
        uint32_t words[4];
        ptx::load_shared<16>(words, outputs.at(query, piece + lane % 2));
        out[piece + lane % 2] = {words[0], words[1], words[2], words[3]};
      }
    }
    __syncwarp();
  }

  const Attention& op_;
  AttentionFeed<F> feed_;
  AttentionScales scales_;
  int group_;
  unsigned tasks_ = 0, tiles_ = 0;  // that have passed through the feed
};

#endif

template <class F>
__global__ void __launch_bounds__(kThreads, 1)
    prefill_warpgroups([[maybe_unused]] const __grid_constant__ Attention op,
                       [[maybe_unused]] const __grid_constant__ PageMaps maps,
                       [[maybe_unused]] AttentionScales scales) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte tiles[];
  const AttentionFeed<F> feed{ptx::shared_address(tiles)};
  if (threadIdx.x == 0) feed.init();
  __syncthreads();
  begin_kernel();
  if (threadIdx.x < kGroupThreads) {
    ptx::lower_registers<kProducerRegisters>();
    Producer<F> producer(op, maps, feed);
    for_each_task(op, AttentionPhase::kPrefill,
                  [&](const AttentionTask& task) { producer.run(task); });
  } else {
    ptx::raise_registers<kConsumerRegisters>();
    Consumer<F> consumer(op, feed, scales);
    for_each_task(op, AttentionPhase::kPrefill,
                  [&](const AttentionTask& task) { consumer.run(task); });
    consumer.finish();
  }
#endif
}

// The dimensions are 64 columns, 8 rows, the row's runs of 64 columns, and groups of 8 rows.
cudaError_t describe_pages(CUtensorMap* map, ConstTensor cache) {
  const int64_t row_bytes = cache.row_bytes();
  const int runs = cache.columns / 64;
  return encode_tensor_map(map, cache.data, sizeof(bf16),
                           {{64, 0, 64},
                            {8, row_bytes, 8},
                            {runs, 128, runs},
                            {cache.rows / 8, 8 * row_bytes, kPageTokens / 8}},
                           128);
}

}  // namespace

cudaError_t configure_prefill_warpgroups(const AttentionForm& form) {
  return with_format(form, []<class F>(F) {
    return cudaFuncSetAttribute(prefill_warpgroups<F>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                AttentionFeed<F>::kBytes);
  });
}

cudaError_t enqueue_prefill_warpgroups(const Queue& queue, const AttentionForm& form,
                                       const Attention& op, AttentionScales scales) {
  PageMaps maps{};
  if (form.cache == DType::kBF16) {
    if (const cudaError_t error = describe_pages(&maps.keys, op.cache.keys)) return error;
    if (const cudaError_t error = describe_pages(&maps.values, op.cache.values)) return error;
  }
  const dim3 blocks(std::min(op.launch.wide * op.shape.kv_heads, queue.gpu.multiprocessors));
  return with_format(form, [&]<class F>(F) {
    return launch(queue, prefill_warpgroups<F>, {blocks, kThreads, AttentionFeed<F>::kBytes}, op,
                  maps, scales);
  });
}

}  // namespace lockstep
