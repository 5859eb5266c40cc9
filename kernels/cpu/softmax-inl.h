// The online softmax of attention. Compiled once for each instruction set, as lanes-inl.h is.
#if defined(LOCKSTEP_KERNELS_CPU_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_SOFTMAX_INL_H
#undef LOCKSTEP_KERNELS_CPU_SOFTMAX_INL_H
#else
#define LOCKSTEP_KERNELS_CPU_SOFTMAX_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>

#include "base/cache_group.h"
#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// A query takes its keys a tile at a time. Tiles start at multiples of this, and a key's lane
// follows from its position, so a query's arithmetic depends on nothing but its own position.
inline constexpr int kTile = 4 * kPageTokens;

// The online softmax of one query. Its weighted sum of values is kept in its row of `out`.
struct OnlineSoftmax {
  float best = -INFINITY;
  float total = 0;
};

// Turns a tile's scores into weights, and returns the factor by which the earlier sums shrink.
inline float weigh(float* scores, float scale, OnlineSoftmax& softmax) {
  Vector best = splat(softmax.best);
  for (int i = 0; i < kTile; i += kLanes) best = hn::Max(best, load(scores + i));
  best = splat(max_of(best));
  Vector total = splat(0);
  for (int i = 0; i < kTile; i += kLanes) {
    const Vector weight = hn::Exp(Floats(), hn::Mul(hn::Sub(load(scores + i), best), splat(scale)));
    store(weight, scores + i);
    total = hn::Add(total, weight);
  }
  const float shrink =
      hn::GetLane(hn::Exp(Floats(), splat((softmax.best - hn::GetLane(best)) * scale)));
  softmax = {hn::GetLane(best), softmax.total * shrink + sum_of(total)};
  return shrink;
}

// Turns the weighted sum into the mean, once every tile was weighed.
inline void divide_by_total(const OnlineSoftmax& softmax, int width, float* sum) {
  for (int c = 0; c < width; c += kLanes) {
    store(hn::Div(load(sum + c, width - c), splat(softmax.total)), sum + c, width - c);
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
