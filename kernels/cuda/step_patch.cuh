#pragma once

#include "kernels/cuda/ptx/global_store.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/step_job.h"

namespace lockstep {

// 8 rows and 128 columns of a head's S in a warp's registers. Each half of the warp has four rows,
// and a lane two runs of four columns in each, so that it uses all that it reads from shared memory
// at least four times. Columns past a row's end are zeros.
//
// Every pointer is to the patch's first row or column, and is aligned to 16 bytes.
class StatePatch {
 public:
  // With no `columns`, it reads nothing.
  __device__ void load(const float* at, int stride, int columns) {
    each_quad(at, stride, columns, [](float4& s, const float* place, bool inside) {
      s = inside ? __ldcg(reinterpret_cast<const float4*>(place)) : float4{};
    });
  }

  // The compiler would split a plain assignment into four stores.
  __device__ void store(float* at, int stride, int columns) {
    each_quad(at, stride, columns, [](const float4& s, float* place, bool inside) {
      ptx::store_global_if(
          inside, place,
          {__float_as_uint(s.x), __float_as_uint(s.y), __float_as_uint(s.z), __float_as_uint(s.w)});
    });
  }

  __device__ void scale(float by) {
#pragma unroll
    for (int i = 0; i < kLaneRows * kLaneRuns; ++i) {
      float4& s = quads_[i / kLaneRuns][i % kLaneRuns];
      s = {s.x * by, s.y * by, s.z * by, s.w * by};
    }
  }

  // S += v k^T
  __device__ void add_product(const float* v, const float* k) {
    const float4 own = quad_at(v + first_row());
    const float values[kLaneRows] = {own.x, own.y, own.z, own.w};
#pragma unroll
    for (int run = 0; run < kLaneRuns; ++run) {
      const float4 key = quad_at(k + column_of(run));
#pragma unroll
      for (int row = 0; row < kLaneRows; ++row) {
        float4& s = quads_[row][run];
        const float by = values[row];
        s = {fmaf(by, key.x, s.x), fmaf(by, key.y, s.y), fmaf(by, key.z, s.z),
             fmaf(by, key.w, s.w)};
      }
    }
  }

  // y += S q
  __device__ void multiply(const float* q, float* y) const {
    const float before = y[lane() / 4];
    float sums[kLaneRows] = {};
#pragma unroll
    for (int run = 0; run < kLaneRuns; ++run) {
      const float4 by = quad_at(q + column_of(run));
#pragma unroll
      for (int row = 0; row < kLaneRows; ++row) {
        const float4 s = quads_[row][run];
        sums[row] = fmaf(s.w, by.w, fmaf(s.z, by.z, fmaf(s.y, by.y, fmaf(s.x, by.x, sums[row]))));
      }
    }
    // Two exchanges leave each run of four lanes with one row's terms.
    const float terms = keep_one(keep_one(sums[0], sums[2], 8), keep_one(sums[1], sums[3], 8), 4);
    const float sum = reduce_lanes<4>(terms, Sum{});
    if (lane() % 4 == 0) y[lane() / 4] = before + sum;
  }

 private:
  static constexpr int kLaneRows = 4;
  static constexpr int kLaneRuns = 2;
  static constexpr int kRowLanes = 16;
  static_assert(2 * kLaneRows == kPatchRows && 4 * kLaneRuns * kRowLanes == kPatchColumns);

  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ static int first_row() { return lane() / kRowLanes * kLaneRows; }
  __device__ static int column_of(int run) { return 4 * (run * kRowLanes + lane() % kRowLanes); }
  __device__ static float4 quad_at(const float* at) { return *reinterpret_cast<const float4*>(at); }

  // Of two lanes `distance` apart, the first gets the sum of their `low`, the second of their
  // `high`.
  __device__ static float keep_one(float low, float high, int distance) {
    const bool second = lane() & distance;
    return (second ? high : low) + __shfl_xor_sync(kAllLanes, second ? low : high, distance);
  }

  template <class Float, class Visit>
  __device__ void each_quad(Float* at, int stride, int columns, Visit visit) {
    at += first_row() * stride + column_of(0);
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row, at += stride) {
#pragma unroll
      for (int run = 0; run < kLaneRuns; ++run) {
        visit(quads_[row][run], at + 4 * kRowLanes * run, column_of(run) < columns);
      }
    }
  }

  float4 quads_[kLaneRows][kLaneRuns];
};

}  // namespace lockstep
