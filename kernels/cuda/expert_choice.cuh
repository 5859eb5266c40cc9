#pragma once

// routing_rule.h, for one token in one warp. Lane l has experts l, l + 32 and so on, kEach of them,
// and the bits do not depend on kEach.

#include "kernels/cuda/reduce.cuh"
#include "kernels/expert_ops.h"
#include "kernels/routing_rule.h"

namespace lockstep {

// Atomic only so that the thread need not wait for the old totals.
__device__ inline void add_batch(ExpertLoad& load, int tokens) {
  atomicAdd(reinterpret_cast<unsigned long long*>(&load.tokens), tokens);
  atomicAdd(reinterpret_cast<unsigned long long*>(&load.reads), 1);
}

template <int kEach>
class WarpChooser {
 public:
  // Reads only weights, so it may come before the wait for earlier kernels.
  __device__ explicit WarpChooser(const ChooseExperts& op)
      : rule_(op.rule), by_logit_(ranks_by_logit(op.rule, op.bias)) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) bias_[i] = op.bias && exists(i) ? op.bias[expert(i)] : 0;
  }

  // Lane i gets choice i, up to rule.chosen.
  __device__ ExpertChoice choose(const float* logits) const {
    float own[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) own[i] = exists(i) ? logits[expert(i)] : -INFINITY;
    const Scorer score = scorer(own);
    Keys keys;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      keys[i] = exists(i) ? merit_key(by_logit_ ? own[i] : score(own[i]) + bias_[i]) : 0;
    }
    if (rule_.groups > 1) keep_best_groups(keys);

    int chosen = 0;
    for (int i = 0; i < rule_.chosen; ++i) {
      const int best = take_best(keys).expert;
      if (i == lane()) chosen = best;
    }
    const float own_score = score(logits[chosen]);
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kMaxChosenExperts; ++i) {
      const float each = __shfl_sync(kAllLanes, own_score, i);
      if (i < rule_.chosen) sum += each;
    }
    return {chosen, routing_weight(rule_, own_score, sum)};
  }

 private:
  using Keys = uint32_t[kEach];  // of merit_key(), or 0 for an expert that cannot be chosen

  struct Scorer {
    bool softmax;
    float largest, total;

    __device__ float operator()(float logit) const {
      return softmax ? expf(logit - largest) / total : 1.0f / (1.0f + expf(-logit));
    }
  };

  struct Best {
    uint32_t key;
    int expert;
  };

  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ static int expert(int i) { return i * kWarp + lane(); }
  __device__ bool exists(int i) const { return expert(i) < rule_.experts; }

  __device__ static float merit_of(uint32_t key) {
    return __uint_as_float(key >> 31 ? key & 0x7fffffffu : ~key);
  }

  __device__ Scorer scorer(const float (&logits)[kEach]) const {
    if (rule_.scoring != Scoring::kSoftmax) return {};
    float largest = -INFINITY;
#pragma unroll
    for (const float logit : logits) largest = fmaxf(largest, logit);
    largest = merit_of(__reduce_max_sync(kAllLanes, merit_key(largest)));
    float total = 0;
#pragma unroll
    for (const float logit : logits) total += expf(logit - largest);
    return {true, largest, reduce_lanes(total, Sum{})};
  }

  // It also clears that expert's key.
  __device__ static Best take_best(Keys& keys) {
    Best own{keys[0], expert(0)};
#pragma unroll
    for (int i = 1; i < kEach; ++i) {
      if (keys[i] > own.key) own = {keys[i], expert(i)};
    }
    const uint32_t key = __reduce_max_sync(kAllLanes, own.key);
    const int best = __reduce_min_sync(kAllLanes, own.key == key ? own.expert : kMaxExperts);
#pragma unroll
    for (int i = 0; i < kEach; ++i) keys[i] = expert(i) == best ? 0 : keys[i];
    return {key, best};
  }

  // Lane g ranks group g.
  __device__ void keep_best_groups(Keys& keys) const {
    const int size = rule_.experts / rule_.groups;
    uint32_t own = 0;
    for (int group = 0; group < rule_.groups; ++group) {
      Keys members;
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        members[i] = expert(i) >= group * size && expert(i) < (group + 1) * size ? keys[i] : 0;
      }
      const float first = merit_of(take_best(members).key);
      const float second = merit_of(take_best(members).key);
      if (group == lane()) own = merit_key(first + second);
    }
    int better = 0;
    for (int group = 0; group < rule_.groups; ++group) {
      const uint32_t other = __shfl_sync(kAllLanes, own, group);
      better += other > own || (other == own && group < lane());
    }
    const uint32_t kept = __ballot_sync(kAllLanes, better < rule_.chosen_groups);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (!exists(i) || (kept >> expert(i) / size & 1) == 0) keys[i] = 0;
    }
  }

  RoutingRule rule_;
  bool by_logit_;
  float bias_[kEach];
};

}  // namespace lockstep
