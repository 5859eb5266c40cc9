// Prefill on mma.sync, for any card and head size. Each warp has 16 queries, and fetches one page
// of each tile. Keys arrive while the values are in use, and values while the keys are.

#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/attention_warp.cuh"
#include "kernels/cuda/launch.cuh"

namespace lockstep {
namespace {

constexpr int kWarps = kWideQueries / 16;
static_assert(kWarps * kPageTokens == kKeyTile && kWideQueries == kKeyTile);

template <class F>
constexpr int kSharedBytes = F::Operand::kTileBytes + 2 * F::Stored::kTileBytes;

template <class F>
__device__ void run_task(const Attention& op, const AttentionTask& task, uint32_t shared,
                         AttentionScales scales) {
  const AttentionItem& item = task.item;
  const typename F::Operand queries{shared};
  const typename F::Stored keys{shared + F::Operand::kTileBytes};
  const typename F::Stored values{keys.start + F::Stored::kTileBytes};
  const int own = warp_index() * 16;  // the first of the warp's queries, and of its page
  const LaneRows<F, 2> rows(queries, own, keys, 0, values, 0);
  const auto fetch = [&](typename F::Stored tile, ConstTensor cache, PageId page, int start) {
    fetch_page<F>(tile, own, cache, task.first_row(op.shape, page), item.key_begin - start - own,
                  item.key_end - start - own);
    ptx::close_copy_group();
  };
  const int query = own + threadIdx.x % kWarp / 4;
  const int positions[] = {task.place(op.shape, query).position,
                           task.place(op.shape, query + 8).position};

  PageId page = task.page(op, task.first_tile() + own);
  fetch_queries<F>(op, task, queries, own);
  fetch(keys, op.cache.keys, page, task.first_tile());
  ptx::await_copy_groups<0>();
  __syncwarp();
  convert_queries<F>(queries, own);

  AttentionState<2, F::kDim> total, segment;
  for (int start = task.first_tile(); start < item.key_end; start += kKeyTile) {
    const int next = start + kKeyTile;
    ptx::await_copy_groups<0>();
    __syncthreads();
    fetch(values, op.cache.values, page, start);
    page = task.page(op, next + own);
    Scores scores = {};
    score(scores, rows);
    mask(scores, positions, op.shape.window, start);
    ptx::await_copy_groups<0>();
    __syncthreads();
    if (next < item.key_end) fetch(keys, op.cache.keys, page, next);
    weigh(segment, scores, rows, scales.score);
    if (next >= min(segment_end(start), item.key_end)) {
      close_segment(total, segment);
      segment = {};
    }
  }
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    if (query + row * 8 >= item.queries) break;
    const QueryPlace place = task.place(op.shape, query + row * 8);
    store_output<F>(op.out.row<bf16>(place.token) + place.head * op.shape.head_dim + lane_dim<F>(),
                    op.shape.head_dim, total, row, scales.value);
  }
  __syncwarp();
}

template <class F>
__global__ void __launch_bounds__(kWarps* kWarp)
    prefill_warps(const __grid_constant__ Attention op, AttentionScales scales) {
  extern __shared__ __align__(128) std::byte shared[];
  begin_kernel();
  for_each_task(op, AttentionPhase::kPrefill, [&](const AttentionTask& task) {
    run_task<F>(op, task, ptx::shared_address(shared), scales);
  });
}

}  // namespace

cudaError_t configure_prefill_warps(const AttentionForm& form) {
  return with_format(form, []<class F>(F) {
    return cudaFuncSetAttribute(prefill_warps<F>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                kSharedBytes<F>);
  });
}

cudaError_t enqueue_prefill_warps(const Queue& queue, const AttentionForm& form,
                                  const Attention& op, AttentionScales scales) {
  const dim3 blocks(op.launch.wide * op.shape.kv_heads);
  return with_format(form, [&]<class F>(F) {
    return launch(queue, prefill_warps<F>, {blocks, kWarps * kWarp, kSharedBytes<F>}, op, scales);
  });
}

}  // namespace lockstep
