// Paged attention: which block takes which item, and how its keys reach shared memory.
// Heads narrower than a kernel's kDim are padded with zeros.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/cuda/attention_tile.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/async_copy.cuh"

namespace lockstep {
namespace {

// Wide blocks give each warp 16 queries. Narrow blocks have only 16, so their warps all score them
// and then share out the output's dimensions.
template <int kDimension, bool kIsWide>
struct Form {
  static constexpr int kDim = kDimension;
  static constexpr bool kWide = kIsWide;
  static constexpr int kWarps = kWide ? kWideQueries / 16 : 4;
  static constexpr int kThreads = kWarps * kWarp;
  static constexpr int kOut = kWide ? kDim : kDim / kWarps;
  static constexpr int kStages = 2;
  static constexpr int kSharedBytes = kStages * 2 * SharedTile<kDim>::kBytes;

  __device__ static int first_query() { return kWide ? threadIdx.x / kWarp * 16 : 0; }
  __device__ static int first_dim() { return kWide ? 0 : threadIdx.x / kWarp * kOut; }
  __device__ static SharedTile<kDim> tile(uint32_t shared, int tile_start, bool values) {
    return {shared + (tile_start / kKeyTile % kStages * 2 + values) * SharedTile<kDim>::kBytes};
  }
};

struct Task {
  AttentionItem item;
  int kv_head;
};

// One of a lane's two queries. Rows past the item's end repeat its last query and are not stored.
struct QueryPlace {
  int token, head, position;
  bool real;
};

template <class F>
__device__ QueryPlace place_of(const Attention& op, const Task& task, int row) {
  const int group = op.shape.group();
  const int index = F::first_query() + threadIdx.x % kWarp / 4 + row * 8;
  const int query = task.item.first_query + min(index, task.item.queries - 1);
  return {task.item.token + query / group, task.kv_head * group + query % group,
          task.item.position + query / group, index < task.item.queries};
}

template <class F>
__device__ Queries<F::kDim> load_queries(const Attention& op, const Task& task) {
  Queries<F::kDim> queries;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const QueryPlace place = place_of<F>(op, task, row);
    const bf16* const q = op.q.row<bf16>(place.token) + place.head * op.shape.head_dim;
    queries.first_key[row] = first_visible(place.position, op.shape.window);
    queries.last_key[row] = place.position;
#pragma unroll
    for (int piece = 0; piece < F::kDim / 8; ++piece) {
      queries.fragments[piece / 2][piece % 2 * 2 + row] =
          piece * 8 < op.shape.head_dim ? load_pair(q + piece * 8 + threadIdx.x % 4 * 2) : 0;
    }
  }
  return queries;
}

// Lane i gets the id of a tile's page i % 4, or 0 for a page that the item does not read.
__device__ PageId load_pages(const Attention& op, const AttentionItem& item, int tile_start) {
  static_assert(kKeyTile == 4 * kPageTokens);
  const int start = tile_start + threadIdx.x % 4 * kPageTokens;
  const bool read = start < item.key_end && start + kPageTokens > item.key_begin;
  return read ? op.plan[item.table + start / kPageTokens] : 0;
}

// Starts a tile's copies, as one group. Slots outside the item become zeros, whatever they hold.
template <class F>
__device__ void fetch_tile(const Attention& op, const Task& task, uint32_t shared, int tile_start,
                           PageId pages) {
  constexpr int kPieces = SharedTile<F::kDim>::kPieces;
  const int piece = threadIdx.x % kPieces;
  if (tile_start < task.item.key_end) {
#pragma unroll
    for (int first = 0; first < kKeyTile; first += F::kThreads / kPieces) {
      const int key = first + threadIdx.x / kPieces;
      const PageId page = __shfl_sync(kAllLanes, pages, key / kPageTokens);
      const bool read = tile_start + key >= task.item.key_begin &&
                        tile_start + key < task.item.key_end && piece * 8 < op.shape.head_dim;
      const int64_t row =
          (int64_t{page} * op.shape.kv_heads + task.kv_head) * kPageTokens + key % kPageTokens;
      const int64_t at = read ? row * op.shape.head_dim + piece * 8 : 0;
      ptx::copy_or_zero(F::tile(shared, tile_start, false).at(key, piece),
                        op.cache.keys.row<bf16>(0) + at, read);
      ptx::copy_or_zero(F::tile(shared, tile_start, true).at(key, piece),
                        op.cache.values.row<bf16>(0) + at, read);
    }
  }
  ptx::close_copy_group();
}

__device__ float* partial_of(const Attention& op, int slot, int head) {
  return op.partials + slot * partial_floats(op.shape) + head * partial_head_floats(op.shape);
}

template <class F>
__device__ void store(const Attention& op, const Task& task, const AttentionState<F::kOut>& state) {
  const int head_dim = op.shape.head_dim;
  const bool is_partial = !F::kWide && task.item.partial >= 0;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const QueryPlace place = place_of<F>(op, task, row);
    if (!place.real) continue;
    float* const partial = partial_of(op, task.item.partial, place.head);
    bf16* const out = op.out.row<bf16>(place.token) + place.head * head_dim;
#pragma unroll
    for (int block = 0; block < F::kOut / 8; ++block) {
      const int dim = F::first_dim() + block * 8 + threadIdx.x % 4 * 2;
      const float2 o{state.o[block][2 * row], state.o[block][2 * row + 1]};
      if (dim >= head_dim) continue;
      if (is_partial) {
        *reinterpret_cast<float2*>(partial + dim) = o;
        if (dim == 0) *reinterpret_cast<float2*>(partial + head_dim) = {state.m[row], state.l[row]};
      } else {
        store_pair(out + dim,
                   pack(softmax_output(o.x, state.l[row]), softmax_output(o.y, state.l[row])));
      }
    }
  }
}

template <class F>
__device__ void run_task(const Attention& op, const Task& task, uint32_t shared, float scale) {
  const AttentionItem& item = task.item;
  const int begin = item.key_begin / kKeyTile * kKeyTile;
  const PageId first_pages = load_pages(op, item, begin);
  const PageId second_pages = load_pages(op, item, begin + kKeyTile);
  ptx::await_earlier_kernels();
  fetch_tile<F>(op, task, shared, begin, first_pages);
  fetch_tile<F>(op, task, shared, begin + kKeyTile, second_pages);
  const Queries<F::kDim> queries = load_queries<F>(op, task);

  AttentionState<F::kOut> total, segment;
  for (int start = begin; start < item.key_end; start += kKeyTile) {
    const int refill = start + F::kStages * kKeyTile;
    const PageId pages = load_pages(op, item, refill);
    ptx::await_copy_groups<F::kStages - 1>();
    __syncthreads();
    attend_tile(segment, queries, F::tile(shared, start, false), F::tile(shared, start, true),
                start, F::first_dim(), scale);
    __syncthreads();
    fetch_tile<F>(op, task, shared, refill, pages);
    if (start + kKeyTile >= min(segment_end(start), item.key_end)) close_segment(total, segment);
  }
  store<F>(op, task, total);
}

template <class F>
__global__ void __launch_bounds__(F::kThreads) attend(Attention op, float scale) {
  extern __shared__ __align__(128) std::byte shared[];
  ptx::admit_next_kernel();
  const auto& header = *reinterpret_cast<const AttentionHeader*>(op.plan);
  const AttentionHeader::List list = F::kWide ? header.wide : header.narrow;
  const auto* const items = reinterpret_cast<const AttentionItem*>(op.plan + list.offset);
  const int kv_heads = op.shape.kv_heads;
  for (int task = blockIdx.x; task < list.count * kv_heads; task += gridDim.x) {
    run_task<F>(op, {items[task / kv_heads], task % kv_heads}, ptx::shared_address(shared), scale);
  }
  // Other idle blocks leave at once, to make room for the next kernel.
  if (blockIdx.x == 0) ptx::await_earlier_kernels();
}

// A block per token and head, and a thread per dimension.
__global__ void __launch_bounds__(kMaxHeadDim) merge_partials(Attention op) {
  constexpr int kAhead = 8;  // partials loaded before the first is needed
  ptx::admit_next_kernel();
  const AttentionHeader::List list = reinterpret_cast<const AttentionHeader*>(op.plan)->merges;
  const auto* const merges = reinterpret_cast<const AttentionMerge*>(op.plan + list.offset);
  const int head_dim = op.shape.head_dim;
  for (int index = blockIdx.x; index < list.count; index += gridDim.x) {
    const AttentionMerge merge = merges[index];
    ptx::await_earlier_kernels();
    float m = -INFINITY, l = 0, o = 0;
    for (int first = 0; first < merge.partials; first += kAhead) {
      float2 part_ml[kAhead];
      float part_o[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const float* const part = partial_of(op, merge.first_partial + first + i, blockIdx.y);
        const bool real = first + i < merge.partials;
        part_ml[i] =
            real ? *reinterpret_cast<const float2*>(part + head_dim) : float2{-INFINITY, 0};
        part_o[i] = real ? part[threadIdx.x] : 0;
      }
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const SoftmaxMerge combine = softmax_merge(m, part_ml[i].x);
        m = combine.m;
        l = combine(l, part_ml[i].y);
        o = combine(o, part_o[i]);
      }
    }
    op.out.row<bf16>(merge.token)[blockIdx.y * head_dim + threadIdx.x] =
        __float2bfloat16(softmax_output(o, l));
  }
  if (blockIdx.x == 0) ptx::await_earlier_kernels();
}

template <class F>
cudaError_t configure() {
  return cudaFuncSetAttribute(attend<F>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              F::kSharedBytes);
}

template <class F>
cudaError_t enqueue_form(const Queue& queue, const Attention& op, int items) {
  if (items == 0) return cudaSuccess;
  int64_t blocks = int64_t{items} * op.shape.kv_heads;
  if (!F::kWide) {
    // A graph asks for the most that any plan could need. Blocks that are all resident, and each
    // take several items, cost less than thousands that find nothing to do.
    const int per_multiprocessor = std::clamp(queue.gpu.block_shared_bytes / F::kSharedBytes, 1, 3);
    blocks = std::min<int64_t>(blocks, queue.gpu.multiprocessors * per_multiprocessor);
  }
  const auto scale = static_cast<float>(std::numbers::log2e / std::sqrt(op.shape.head_dim));
  return launch(queue, attend<F>, {dim3(blocks), F::kThreads, F::kSharedBytes}, op, scale);
}

template <int kDim>
cudaError_t enqueue_items(const Queue& queue, const Attention& op) {
  const cudaError_t error = enqueue_form<Form<kDim, true>>(queue, op, op.launch.wide);
  return error ? error : enqueue_form<Form<kDim, false>>(queue, op, op.launch.narrow);
}

}  // namespace

cudaError_t configure_attention() {
  for (const cudaError_t error : {configure<Form<64, false>>(), configure<Form<64, true>>(),
                                  configure<Form<128, false>>(), configure<Form<128, true>>()}) {
    if (error) return error;
  }
  return cudaSuccess;
}

cudaError_t enqueue(const Queue& queue, const Attention& op) {
  LS_CHECK(op.shape.head_dim % 8 == 0 && op.shape.head_dim <= kMaxHeadDim);
  LS_CHECK(rows_aligned(op.q, 4) && rows_aligned(op.out, 4));
  LS_CHECK(rows_aligned(op.cache.keys, 16) && rows_aligned(op.cache.values, 16));
  const cudaError_t error =
      op.shape.head_dim <= 64 ? enqueue_items<64>(queue, op) : enqueue_items<128>(queue, op);
  if (error || op.launch.merges == 0) return error;
  return launch(queue, merge_partials, {dim3(op.launch.merges, op.shape.heads), op.shape.head_dim},
                op);
}

}  // namespace lockstep
