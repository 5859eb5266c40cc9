#pragma once

// The Form of block_sparse_loop.cuh for KeyBlockAttention. A run is one segment of a token's list,
// for up to 16 query heads of a KV head. A tile is all of a list's runs, which the consumer merges,
// or only one, whose state goes to the scratch for another kernel to merge in the same way.

#include "kernels/cuda/attention_warp.cuh"
#include "kernels/cuda/block_sparse_softmax.cuh"
#include "kernels/cuda/block_sparse_warps.cuh"
#include "kernels/key_block_ops.h"

namespace lockstep {

struct KeyBlockJob {
  KeyBlockAttention op;
  TileQueue queue;
  int stages = 0;
  int pieces = 1;   // as in KeyBlockPlan
  float scale = 0;  // turns a score into a power of 2

  // Where a tile that is a piece leaves the state of a row.
  __device__ float* partial(int tile, int row) const {
    return reinterpret_cast<float*>(op.scratch.data) +
           (int64_t{tile} * kSparseTileHeads + row) *
               sparse_partial_floats(sparse_width(op.shape.head_dim));
  }
};

constexpr int lists_of_kv_head(const KeyBlockShape& shape) {
  return ceil_div(shape.heads / shape.kv_heads, kSparseTileHeads);
}

// Whose list it is. One KV head's come together, since they share keys.
struct ListOwner {
  int token, kv_head, first_head, heads;

  __device__ ListOwner(const KeyBlockAttention& op, unsigned list) {
    const unsigned parts = lists_of_kv_head(op.shape), tokens = op.q.rows;
    const int group = op.shape.heads / op.shape.kv_heads;
    const int before = list % parts * kSparseTileHeads;
    token = list / parts % tokens;
    kv_head = list / parts / tokens;
    first_head = kv_head * group + before;
    heads = min(group - before, kSparseTileHeads);
  }

  // The heads are a run's last rows.
  __device__ bool has(int row) const { return row >= kSparseTileHeads - heads; }
  __device__ bf16* out(const KeyBlockAttention& op, int row) const {
    return op.out.row<bf16>(token) +
           (first_head + row - (kSparseTileHeads - heads)) * op.shape.head_dim;
  }
};

template <int kDim>
class PagedLists {
 public:
  using Job = KeyBlockJob;
  using Unit = SparseWarps<kDim, kSparseTileHeads / 16>;

  __device__ explicit PagedLists(const Job& job) : job_(job) {}

  __device__ static void load(const Job& job, int tile, typename Unit::Loader& loader) {
    const KeyBlockAttention& op = job.op;
    const KeyBlockShape& shape = op.shape;
    const ListOwner owner(op, tile / job.pieces);
    const int table = op.pages.tables[owner.token], position = op.pages.positions[owner.token];
    const int32_t* const list =
        op.lists + (int64_t{owner.token} * shape.kv_heads + owner.kv_head) * shape.selected;
    const int block_pages = shape.block / kPageTokens;
    const int length = length_of(list, shape.selected, position / shape.block);
    const int pages = table < 0 ? 0 : length * block_pages;
    const int first = tile % job.pieces;
    const int last = job.pieces > 1 ? first : max(pages - 1, 0) / kSegmentPages;
    for (int segment = first; segment <= last; ++segment) {
      // Each lane looks up one page.
      int visible = 0;
      PageId page = 0;
      if (const int own = segment * kSegmentPages + lane(); lane() < kSegmentPages && own < pages) {
        const int of_sequence = list[own / block_pages] * block_pages + own % block_pages;
        visible = min(max(position + 1 - of_sequence * kPageTokens, 0), kPageTokens);
        if (visible > 0) page = op.pages.pages[table + of_sequence];
      }
      loader.send_rows(StageNote::of(StageNote::kQueries, 2 * tile + (segment == last)),
                       op.q.row<bf16>(owner.token) + owner.first_head * shape.head_dim,
                       shape.head_dim, shape.head_dim, owner.heads, kSparseTileHeads);
      const unsigned row = (static_cast<unsigned>(page) * shape.kv_heads + owner.kv_head);
      load_segment(op.cache, row * kPageTokens, visible, loader);
    }
  }

  // `detail` counts the hidden slots at the end of each page.
  __device__ static void hide(float (&scores)[Unit::kKeys / 8][4], uint32_t detail) {
#pragma unroll
    for (int block = 0; block < Unit::kKeys / 8; ++block) {
      const int hidden = (detail >> block / 2 * kCountBits) % (1 << kCountBits);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int slot = block % 2 * 8 + lane() % 4 * 2 + i % 2;
        if (slot + hidden >= kPageTokens) scores[block][i] = -INFINITY;
      }
    }
  }

  __device__ void take_result(int run, AttentionState<2, kDim>& segment) {
    close_segment(total_, segment);
    if (run % 2 == 0) return;
    const KeyBlockAttention& op = job_.op;
    const int tile = run / 2, dim = lane_dim<Format>();
    const ListOwner owner(op, tile / job_.pieces);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = lane() / 4 + 8 * half;
      if (!owner.has(row)) continue;
      if (job_.pieces > 1) {
        float* const partial = job_.partial(tile, row);
        for_each_pair<Format>(total_.o, half, kDim, [&](int at, float2 o) {
          *reinterpret_cast<float2*>(partial + dim + at) = o;
        });
        if (dim == 0) *reinterpret_cast<float2*>(partial + kDim) = {total_.m[half], total_.l[half]};
      } else {
        const SoftmaxOutput output = output_or_zeros(total_.l[half]);
        bf16* const out = owner.out(op, row) + dim;
        for_each_pair<Format>(total_.o, half, op.shape.head_dim, [&](int at, float2 o) {
          store_pair(out + at, pack(output(o.x), output(o.y)));
        });
      }
    }
    total_ = {};
  }

 private:
  using Format = Unit::Format;
  static constexpr int kStepPages = Unit::kKeys / kPageTokens;
  static constexpr int kSegmentPages = kSparseSegmentKeys / kPageTokens;
  static constexpr int kCountBits = 5;
  static_assert(kPageTokens == 16 && kSegmentPages <= kWarp);

  __device__ static int lane() { return threadIdx.x % kWarp; }

  // The entries before the first that is negative or past `own_block`.
  __device__ static int length_of(const int32_t* list, int selected, int own_block) {
    for (int first = 0;; first += kWarp) {
      const int block = first + lane() < selected ? list[first + lane()] : -1;
      const unsigned ends = __ballot_sync(kAllLanes, block < 0 || block > own_block);
      if (ends != 0) return first + __ffs(ends) - 1;
    }
  }

  // Lane i has the first row and the visible slots of the segment's page i. The other slots become
  // zeros, and a step with none is left out, as it would change no bit.
  __device__ static void load_segment(const KvCache& cache, unsigned own_row, int own_visible,
                                      typename Unit::Loader& loader) {
#pragma unroll 1
    for (int first = 0; first < kSegmentPages; first += kStepPages) {
      unsigned rows[kStepPages];
      int visible[kStepPages], any = 0;
      uint32_t hidden = 0;
#pragma unroll
      for (int i = 0; i < kStepPages; ++i) {
        rows[i] = __shfl_sync(kAllLanes, own_row, first + i);
        visible[i] = __shfl_sync(kAllLanes, own_visible, first + i);
        hidden |= (kPageTokens - visible[i]) << i * kCountBits;
        any |= visible[i];
      }
      if (any == 0) continue;
      const auto send = [&](StageNote note, ConstTensor half) {
        loader.send(note, [&](typename Unit::Rows stage) {
#pragma unroll
          for (int i = 0; i < kStepPages; ++i) {
            fetch_page<Format>(stage, i * kPageTokens, half, rows[i], 0, visible[i]);
          }
        });
      };
      send(StageNote::of(StageNote::kKeys, hidden), cache.keys);
      send(StageNote::of(StageNote::kValues), cache.values);
    }
  }

  const Job& job_;
  AttentionState<2, kDim> total_;
};

}  // namespace lockstep
