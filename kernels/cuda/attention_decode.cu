// Attention for items of a few queries, whose cost is in reading the cache. A block's warps share
// out a tile's keys to score them, exchange the scores, and share out the output's dimensions. The
// tiles of keys and of values are each refilled as soon as they are used, so one is always on its
// way, and several blocks share a multiprocessor.

#include <algorithm>

#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/attention_results.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/rope.cuh"

namespace lockstep {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kWarpKeys = kKeyTile / kWarps;
constexpr int kWarpPages = kWarpKeys / kPageTokens;
static_assert(kNarrowQueries == 8 && kNarrowQueries % kWarps == 0);

template <class F>
struct Shared {
  std::byte tiles[2][F::Stored::kTileBytes];  // keys, then values
  std::byte queries[F::Operand::kGroupBytes];
  float4 scores[kScoreBlocks / 2][kWarp];
  uint4 fresh[2][F::Stored::kPieces];  // the key and value that a fused RopeCache made
};

// On Hopper.
template <class F>
constexpr int kMostResident = sizeof(Shared<F>) > 56 << 10 ? 3 : 4;

template <class F>
class Decode {
 public:
  __device__ Decode(const RopeAttention& op, const AttentionTask& task, Shared<F>& shared)
      : rope_(op.rope), op_(op.attention), task_(task), shared_(shared), warp_(warp_index()) {}

  __device__ void run(AttentionScales scales) {
    const AttentionItem& item = task_.item;
    find_pages(task_.first_tile());
    if (!fused()) ptx::await_earlier_kernels();
    fetch(kKeys, task_.first_tile());
    fetch(kValues, task_.first_tile());
    find_pages(task_.first_tile() + kKeyTile);
    const QueryPlace place = task_.place(op_.shape, lane() / 4);
    const int positions[] = {place.position};
    const LaneRows<F, 1> rows(queries(), 0, tile(kKeys), warp_ * kWarpKeys, tile(kValues),
                              warp_ * (F::kDim / kWarps));
    DecodeResults<F, kWarps> results(op_, task_, place, warp_);
    prepare_heads();
    __syncthreads();

    typename DecodeResults<F, kWarps>::State segment;
    for (int start = task_.first_tile();;) {
      const int next = start + kKeyTile;
      await(kKeys, start);
      float own[kWarpKeys / 8][4] = {};
      score(own, rows);
      __syncwarp();
      fetch(kKeys, next);
      mask(own, positions, op_.shape.window, start + warp_ * kWarpKeys);
      Scores scores;
      await(kValues, start);
      exchange(own, scores);
      weigh(segment, scores, rows, scales.score);
      if (next >= item.key_end) break;
      __syncthreads();
      fetch(kValues, next);
      find_pages(next + kKeyTile);
      if (next == segment_end(start)) results.close(segment);
      start = next;
    }
    results.close(segment);
    results.finish(scales.value);
    __syncthreads();
  }

 private:
  static constexpr int kKeys = 0, kValues = 1;

  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ bool fused() const { return rope_.qkv.data != nullptr; }
  __device__ F::Stored tile(int half) const { return {ptx::shared_address(shared_.tiles[half])}; }
  __device__ F::Operand queries() const { return {ptx::shared_address(shared_.queries)}; }

  __device__ void find_pages(int start) {
#pragma unroll
    for (int i = 0; i < kWarpPages; ++i) {
      pages_[i] = task_.page(op_, start + warp_ * kWarpKeys + i * kPageTokens);
    }
  }

  // Starts copying the warp's pages of a tile, as one group.
  __device__ void fetch(int half, int start) const {
    const AttentionItem& item = task_.item;
    const int end = fused() ? min(item.key_end, item.position) : item.key_end;
    if (start < item.key_end) {
#pragma unroll
      for (int i = 0; i < kWarpPages; ++i) {
        const int row = warp_ * kWarpKeys + i * kPageTokens;
        fetch_page<F>(tile(half), row, half == kKeys ? op_.cache.keys : op_.cache.values,
                      task_.first_row(op_.shape, pages_[i]), item.key_begin - start - row,
                      end - start - row);
      }
    }
    ptx::close_copy_group();
  }

  // Waits for the warp's pages of a tile, and adds the token's own row if it is made here.
  __device__ void await(int half, int start) const {
    ptx::await_copy_groups<1>();
    __syncwarp();
    if (moves_fresh_ && start + kKeyTile > task_.item.position) {
      ptx::store_shared(fresh_piece_ + half * F::Stored::kTileBytes, shared_.fresh[half][lane()]);
    }
    __syncwarp();
  }

  // A warp takes two queries. If RopeCache is fused, two warps of the item that reaches the token's
  // own position also take its key and its value.
  __device__ void prepare_heads() {
    constexpr int kEach = kNarrowQueries / kWarps;
    const AttentionItem& item = task_.item;
    const AttentionShape& shape = op_.shape;
    const HeadLane held(shape.head_dim);
    const bool caches = fused() && item.key_end > item.position && warp_ <= kValues;
    const bool is_value = warp_ == kValues;
    const HeadTurn query_turn =
        fused() ? load_turn(rope_, item.position, rope_.query_norm, held) : HeadTurn{};
    const HeadTurn key_turn =
        caches ? load_turn(rope_, item.position, rope_.key_norm, held) : HeadTurn{};
    const auto source = [&](int token, int head) {
      return ptx::settled(op_.q.row<bf16>(token) + head * shape.head_dim + held.at);
    };
    const bf16* sources[kEach];
    QueryWords words[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const QueryPlace place = task_.place(shape, warp_ + i * kWarps);
      sources[i] = source(place.token, place.head);
      words[i] = query_words(warp_ + i * kWarps, held);
    }
    const bf16* const own_source =
        source(item.token, shape.heads + is_value * shape.kv_heads + task_.kv_head);
    std::byte* const own_target = ptx::settled(cached_head<F::kE4M3>(
        rope_, is_value, caches ? rope_.slots[item.token] : 0, task_.kv_head, held));
    place_fresh_row();
    ptx::await_earlier_kernels();

    HeadPairs heads[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) heads[i] = load_head(sources[i], held);
    HeadPairs own = caches ? load_head(own_source, held) : HeadPairs{};
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (fused()) heads[i] = query_turn(rope_, heads[i]);
      if (held.at >= F::kDim / 2) continue;
      ptx::store_shared(words[i].low, F::query_operand(heads[i].low));
      ptx::store_shared(words[i].high, F::query_operand(heads[i].high));
    }
    if (!caches) return;
    if (!is_value) own = key_turn(rope_, own);
    own = to_cached<F::kE4M3>(own, is_value ? op_.cache.value_scale : op_.cache.key_scale);
    store_head<F::kE4M3>(
        reinterpret_cast<std::byte*>(shared_.fresh[is_value]) + held.at * F::kValueBytes, own,
        held);
    store_head<F::kE4M3>(own_target, own, held);
  }

  struct QueryWords {
    uint32_t low, high;
  };

  // Lanes that hold none of the head have zeros, and pad it with them.
  __device__ QueryWords query_words(int row, HeadLane held) const {
    const int low = held.holds() ? held.at : 2 * held.at;
    const int high = low + (held.holds() ? held.half : 2);
    return {ptx::settled(F::query_word(queries(), row, low / 2)),
            ptx::settled(F::query_word(queries(), row, high / 2))};
  }

  // The warp that fetches the page of the token's own position moves its row, a piece to a lane.
  __device__ void place_fresh_row() {
    const unsigned row = task_.item.position % kKeyTile;
    moves_fresh_ =
        fused() && row / kWarpKeys == warp_ && lane() * 16 < op_.shape.head_dim * F::kValueBytes;
    fresh_piece_ = ptx::settled(tile(kKeys).at(row, lane()));
  }

  // Its barrier also shows each warp the others' values.
  __device__ void exchange(const float (&own)[kWarpKeys / 8][4], Scores& scores) const {
#pragma unroll
    for (int i = 0; i < kWarpKeys / 16; ++i) {
      shared_.scores[warp_ * (kWarpKeys / 16) + i][lane()] = {own[2 * i][0], own[2 * i][1],
                                                              own[2 * i + 1][0], own[2 * i + 1][1]};
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kScoreBlocks / 2; ++i) {
      const float4 four = shared_.scores[i][lane()];
      scores[2 * i][0] = four.x;
      scores[2 * i][1] = four.y;
      scores[2 * i + 1][0] = four.z;
      scores[2 * i + 1][1] = four.w;
    }
  }

  const RopeCache& rope_;
  const Attention& op_;
  const AttentionTask& task_;
  Shared<F>& shared_;
  int warp_;
  PageId pages_[kWarpPages];  // of the tile that is fetched next
  bool moves_fresh_ = false;
  uint32_t fresh_piece_ = 0;
};

template <class F>
__global__ void __launch_bounds__(kThreads, kMostResident<F>)
    decode(const __grid_constant__ RopeAttention op, AttentionScales scales) {
  extern __shared__ __align__(128) std::byte shared[];
  ptx::admit_next_kernel();
  for_each_task(op.attention, AttentionPhase::kDecode, [&](const AttentionTask& task) {
    Decode<F>(op, task, *reinterpret_cast<Shared<F>*>(shared)).run(scales);
  });
  // Other idle blocks leave at once, to make room for the next kernel.
  if (blockIdx.x == 0) ptx::await_earlier_kernels();
}

// A graph asks for the most items that any plan could have, and thousands of blocks that find
// nothing to do would cost more than blocks that each take several. Plans have about an item for
// each token, or else enough to fill the card once.
template <class F>
int count_blocks(const GpuFacts& gpu, const Attention& op) {
  const int resident =
      std::clamp<int>(gpu.block_shared_bytes / sizeof(Shared<F>), 1, kMostResident<F>);
  const int likely = std::max(op.q.rows * op.shape.kv_heads, gpu.multiprocessors * resident);
  return static_cast<int>(std::min<int64_t>(int64_t{op.launch.narrow} * op.shape.kv_heads, likely));
}

}  // namespace

cudaError_t configure_decode(const AttentionForm& form) {
  return with_format(form, []<class F>(F) {
    return cudaFuncSetAttribute(decode<F>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                sizeof(Shared<F>));
  });
}

cudaError_t enqueue_decode(const Queue& queue, const AttentionForm& form, const RopeAttention& op,
                           AttentionScales scales) {
  return with_format(form, [&]<class F>(F) {
    const dim3 blocks(count_blocks<F>(queue.gpu, op.attention));
    return launch(queue, decode<F>, {blocks, kThreads, sizeof(Shared<F>)}, op, scales);
  });
}

}  // namespace lockstep
