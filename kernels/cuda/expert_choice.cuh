#pragma once

// routing_rule.h, for one token in one warp. Lane l has kEach experts from l * kEach. That shapes
// the softmax's sum, so kEach must be experts_of_lane().

#include "kernels/cuda/reduce.cuh"
#include "kernels/expert_ops.h"
#include "kernels/routing_rule.h"

namespace lockstep {

constexpr int experts_of_lane(int experts) {
  return experts <= 4 * kWarp ? 4 : experts <= 8 * kWarp ? 8 : kMaxExperts / kWarp;
}

// Atomic only so that the thread need not wait for the old totals.
__device__ inline void add_batch(ExpertLoad& load, int tokens) {
  atomicAdd(reinterpret_cast<unsigned long long*>(&load.tokens), tokens);
  atomicAdd(reinterpret_cast<unsigned long long*>(&load.reads), 1);
}

constexpr bool has_plain_rule(const ChooseExperts& op) {
  return op.rule.scoring != Scoring::kSqrtSoftplus && !op.table.experts;
}

__device__ inline float sigmoid_score(float logit) { return 1.0f / (1.0f + expf(-logit)); }

__device__ inline float softplus_score(float logit) {
  return sqrtf(logit > kLinearSoftplus ? logit : log1pf(expf(logit)));
}

// kPlain promises has_plain_rule(), for a kernel that has no registers to spare.
template <int kEach, bool kPlain = false>
class WarpChooser {
 public:
  // Reads only weights, so it may come before the wait for earlier kernels. If `scored`, choose()
  // is given scores in place of logits.
  __device__ explicit WarpChooser(const ChooseExperts& op, bool scored = false)
      : rule_(op.rule),
        scored_(scored),
        by_logit_(ranks_by_logit(op.rule, op.bias)),
        by_ratio_(by_logit_ && op.rule.normalize && (kPlain || !op.table.experts)) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) bias_[i] = op.bias && exists(i) ? op.bias[expert(i)] : 0;
  }

  // Lane i gets choice i, up to rule.chosen.
  __device__ ExpertChoice choose(const float* logits, const ExpertTable& table, int token) const {
    float own[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) own[i] = exists(i) ? logits[expert(i)] : -INFINITY;
    Keys keys;
#pragma unroll
    for (int i = 0; i < kEach; ++i) keys[i] = exists(i) ? merit_key(own[i]) : 0;
    const Scorer score = scorer(own, keys);
    const int chosen = !kPlain && table.experts ? listed(table, token) : ranked(own, score, keys);
    float own_score = 0;
    if (lane() < rule_.chosen) {
      const float given = logits[chosen];
      own_score = scored_ ? given : by_softplus() ? softplus_score(given) : score(given);
    }
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kMaxChosenExperts; ++i) sum += __shfl_sync(kAllLanes, own_score, i);
    return {chosen, routing_weight(rule_, own_score, sum)};
  }

 private:
  using Keys = uint32_t[kEach];  // of merit_key(), or 0 for an expert that cannot be chosen

  struct Scorer {
    bool softmax;
    float largest, factor;

    __device__ float operator()(float logit) const {
      return softmax ? expf(logit - largest) * factor : sigmoid_score(logit);
    }
  };

  struct Best {
    uint32_t key;
    int expert;
  };

  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ static int expert(int i) { return lane() * kEach + i; }
  __device__ bool exists(int i) const { return expert(i) < rule_.experts; }

  __device__ static float merit_of(uint32_t key) {
    return __uint_as_float(key >> 31 ? key & 0x7fffffffu : ~key);
  }

  __device__ static uint32_t own_best(const Keys& keys) {
    uint32_t best = keys[0];
#pragma unroll
    for (const uint32_t key : keys) best = max(best, key);
    return best;
  }

  __device__ bool by_softplus() const { return !kPlain && rule_.scoring == Scoring::kSqrtSoftplus; }

  __device__ int listed(const ExpertTable& table, int token) const {
    if (lane() >= rule_.chosen) return 0;
    return listed_expert(rule_, table.expert(token, rule_.chosen, lane()));
  }

  // `keys` start as the logits'.
  __device__ int ranked(const float (&logits)[kEach], const Scorer& score, Keys& keys) const {
    if (!by_logit_) {
      const auto rank_by = [&](const auto& scoring) {
#pragma unroll
        for (int i = 0; i < kEach; ++i) {
          keys[i] = exists(i) ? merit_key(scoring(logits[i]) + bias_[i]) : 0;
        }
      };
      if (scored_) {
        rank_by([](float given) { return given; });
      } else if (by_softplus()) {
        rank_by([](float logit) { return softplus_score(logit); });
      } else {
        rank_by(score);
      }
      if (rule_.groups > 1) keep_best_groups(keys);
    }
    int chosen = 0;
#pragma unroll 2
    for (int i = 0; i < rule_.chosen; ++i) {
      const int best = take_best(keys).expert;
      if (i == lane()) chosen = best;
    }
    return chosen;
  }

  // `keys` are the logits'. Where only the ratios of the scores matter, the softmax needs no sum.
  __device__ Scorer scorer(const float (&logits)[kEach], const Keys& keys) const {
    if (rule_.scoring != Scoring::kSoftmax) return {};
    const float largest = merit_of(__reduce_max_sync(kAllLanes, own_best(keys)));
    if (by_ratio_) return {true, largest, 1};
    float total = 0;
#pragma unroll
    for (const float logit : logits) total += expf(logit - largest);
    return {true, largest, 1 / reduce_lanes(total, Sum{})};
  }

  // It also clears that expert's key.
  __device__ static Best take_best(Keys& keys) {
    const uint32_t own = own_best(keys);
    const uint32_t best = __reduce_max_sync(kAllLanes, own);
    int place = 0;
#pragma unroll
    for (int i = kEach - 1; i >= 0; --i) place = keys[i] == own ? i : place;
    const uint32_t holders = __ballot_sync(kAllLanes, own == best);
    const bool wins = (holders & ((2u << lane()) - 1)) == 1u << lane();
#pragma unroll
    for (int i = 0; i < kEach; ++i) keys[i] = wins && i == place ? 0 : keys[i];
    return {best, __shfl_sync(kAllLanes, expert(place), __ffs(holders) - 1)};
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
  bool scored_;
  bool by_logit_;
  bool by_ratio_;
  float bias_[kEach];
};

}  // namespace lockstep
