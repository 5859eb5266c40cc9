#pragma once

// Where a decode block's results go: to `out`, or if the token's keys are spread over several
// blocks, to a slot for each segment, which the last block to finish merges.

#include "kernels/cuda/attention_warp.cuh"
#include "kernels/cuda/ptx/tally.cuh"

namespace lockstep {

// Warp w of kWarps holds the w-th share of every query's dimensions.
template <class F, int kWarps>
class DecodeResults {
 public:
  using State = AttentionState<1, F::kDim / kWarps>;

  // `place` is that of the lane's query.
  __device__ DecodeResults(const Attention& op, const AttentionTask& task, QueryPlace place,
                           int warp)
      : op_(op), task_(task), warp_(warp), first_head_(__shfl_sync(kAllLanes, place.head, 0)) {
    const int first_dim = warp * (F::kDim / kWarps);
    const bool real = threadIdx.x % kWarp / 4 < task.item.queries;
    dims_ = real ? op.shape.head_dim - first_dim : 0;
    const int own = first_dim + lane_dim<F>();
    target_ = ptx::settled(spread() ? static_cast<void*>(slot(task.item.partial, place.head) + own)
                                    : out(place.token, place.head) + own);
  }

  // Takes a finished segment, and empties it.
  __device__ void close(State& segment) {
    close_segment(total_, segment);
    segment = {};
    if (!spread()) return;
    float* const own = static_cast<float*>(target_) + slots_++ * slot_floats();
    for_each_pair<F>(total_.o, 0, dims_,
                     [&](int dim, float2 o) { *reinterpret_cast<float2*>(own + dim) = o; });
    if (warp_ == 0 && threadIdx.x % 4 == 0 && dims_ > 0) {
      *reinterpret_cast<float2*>(own + op_.shape.head_dim) = {total_.m[0], total_.l[0]};
    }
    total_ = {};
  }

  // By the whole block.
  __device__ void finish(float value_scale) const {
    if (!spread())
      return store_output<F>(static_cast<bf16*>(target_), dims_, total_, 0, value_scale);
    const AttentionItem& item = task_.item;
    int32_t* const tally = op_.plan + item.tally + task_.kv_head;
    __syncthreads();
    int counted = 0;
    if (threadIdx.x == 0) counted = ptx::tally(tally, slots_);
    const float* parts = ptx::settled(slot(item.first_partial, first_head_ + warp_));
    bf16* row = ptx::settled(out(item.token, first_head_ + warp_));
    if (!__syncthreads_or(counted == item.partials)) return;
    for (int query = warp_; query < item.queries; query += kWarps) {
      merge(parts, row, value_scale);
      parts += kWarps * partial_head_floats(op_.shape);
      row += kWarps * op_.shape.head_dim;
    }
    if (threadIdx.x == 0) *tally = 0;
  }

 private:
  __device__ bool spread() const { return task_.item.partial >= 0; }
  __device__ unsigned slot_floats() const { return static_cast<int>(partial_floats(op_.shape)); }

  __device__ float* slot(int index, int head) const {
    return op_.partials + int64_t{index} * slot_floats() + head * partial_head_floats(op_.shape);
  }

  __device__ bf16* out(int token, int head) const {
    return op_.out.row<bf16>(token) + head * op_.shape.head_dim;
  }

  // A warp merges one query's slots in order, and writes its output. A lane has four dimensions.
  __device__ void merge(const float* parts, bf16* row, float value_scale) const {
    constexpr int kAhead = 16;  // slots loaded before the first is needed
    constexpr int kRun = 4;     // slots between two checks for the end
    const int head_dim = op_.shape.head_dim;
    const unsigned lane = threadIdx.x % kWarp;
    const int dim = min(lane * 4, head_dim - 4);
    float m = -INFINITY, l = 0;
    float4 o{};
    for (int left = task_.item.partials; left > 0; left -= kAhead) {
      float2 own_ml{-INFINITY, 0};
      if (lane < min(left, kAhead)) {
        own_ml = __ldcg(reinterpret_cast<const float2*>(parts + head_dim + lane * slot_floats()));
      }
      const auto* const own_o = ptx::settled(reinterpret_cast<const float4*>(parts + dim));
      float4 part_o[kAhead] = {};
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (i % kRun == 0 && i >= left) break;
        if (i < left) part_o[i] = __ldcg(own_o + i * (slot_floats() / 4));
      }
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (i % kRun == 0 && i >= left) break;
        const SoftmaxMerge merge = softmax_merge(m, __shfl_sync(kAllLanes, own_ml.x, i));
        m = merge.m;
        l = merge(l, __shfl_sync(kAllLanes, own_ml.y, i));
        o = {merge(o.x, part_o[i].x), merge(o.y, part_o[i].y), merge(o.z, part_o[i].z),
             merge(o.w, part_o[i].w)};
      }
      parts += kAhead * slot_floats();
    }
    // Lanes past the head's end repeat its last dimensions.
    const SoftmaxOutput output = softmax_output(l, value_scale);
    *reinterpret_cast<uint2*>(row + dim) = {pack(output(o.x), output(o.y)),
                                            pack(output(o.z), output(o.w))};
  }

  const Attention& op_;
  const AttentionTask& task_;
  int warp_;
  int first_head_;
  int dims_;       // of the head, from the warp's first; none if the lane has no query
  void* target_;   // the lane's first dimension, in `out` or in the item's first slot
  int slots_ = 0;  // stored so far
  State total_;
};

}  // namespace lockstep
