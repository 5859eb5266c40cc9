// The rule of sampling_rule.h, a block per row, with no sorting. Whatever is summed in an order
// that can vary is an integer.

#include <cub/block/block_scan.cuh>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/sampling_rule.h"

namespace lockstep {
namespace {

constexpr int kThreads = 1024;

using Key = unsigned long long;  // a rank_key(), in the type that shuffles take
constexpr Key kAnyKey = 1;

struct Row {
  const float* logits;
  int size;

  __device__ float operator[](TokenId id) const { return clean_logit(logits[id]); }

  // Calls visit(id, logit, key) for this thread's share of the tokens above -inf, in order.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
    constexpr int kAhead = 8;
    for (int first = threadIdx.x; first < size; first += kAhead * kThreads) {
      float loaded[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        loaded[i] = first + i * kThreads < size ? logits[first + i * kThreads] : -INFINITY;
      }
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const TokenId id = first + i * kThreads;
        const float logit = clean_logit(loaded[i]);
        if (logit != -INFINITY) visit(id, logit, Key{rank_key(logit, id)});
      }
    }
  }

  // Reduces term(id, logit, key) over the tokens whose key is at least `least`.
  template <class Op, class Term>
  __device__ auto reduce(Key least, Op op, Term term) const {
    decltype(term(0, 0.0f, least)) result{};
    for_each([&](TokenId id, float logit, Key key) {
      if (key >= least) result = op(result, term(id, logit, key));
    });
    return reduce_block(result, op);
  }

  // 0 if no token is above -inf.
  __device__ Key best_key() const {
    return reduce(kAnyKey, Max{}, [](TokenId, float, Key key) { return key; });
  }
};

// The key that exactly the `count` best tokens reach, or kAnyKey if there are fewer. Each pass
// fixes 11 more bits; equal logits make it go on into the bits of the id.
__device__ __noinline__ Key select_key(const Row row, int count) {
  constexpr int kBins = 2 * kThreads;
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage scan;
  __shared__ int bins[kBins];  // the highest digit first
  __shared__ int found_bin, found_before;
  Key prefix = 0, known = 0;
  for (int shift = 53;; shift = max(shift - 11, 0)) {
    __syncthreads();
    bins[2 * threadIdx.x] = bins[2 * threadIdx.x + 1] = 0;
    __syncthreads();
    row.for_each([&](TokenId, float, Key key) {
      if ((key & known) == prefix) atomicAdd(&bins[kBins - 1 - (key >> shift) % kBins], 1);
    });
    __syncthreads();
    int sizes[2] = {bins[2 * threadIdx.x], bins[2 * threadIdx.x + 1]}, before[2], total;
    Scan(scan).ExclusiveSum(sizes, before, total);
    if (total < count) return kAnyKey;
    for (int i = 0; i < 2; ++i) {
      if (before[i] >= count || before[i] + sizes[i] < count) continue;
      found_bin = 2 * threadIdx.x + i;
      found_before = before[i];
    }
    __syncthreads();
    prefix |= static_cast<Key>(kBins - 1 - found_bin) << shift;
    known |= static_cast<Key>(kBins - 1) << shift;
    count -= found_before;
    if (bins[found_bin] == count) return prefix;
  }
}

// Top-p needs no cut-off. If the winner among a larger set is inside the nucleus, it is also the
// nucleus's winner. If not, nothing ranked after it is inside either, and the set shrinks.
__device__ TokenId draw_token(const Row row, const Draw& draw, Key best_key) {
  const Sampling& sampling = draw.sampling;
  const float best = row[id_of_key(best_key)];
  const uint64_t noise = noise_key(sampling, draw.position);
  const auto scaled = [&](float logit) { return scaled_logit(logit, best, sampling.temperature); };
  const auto mass_from = [&](Key least) {
    return row.reduce(least, Sum{},
                      [&](TokenId, float logit, Key) { return Key{token_mass(scaled(logit))}; });
  };

  Key least = sampling.top_k > 0 ? select_key(row, sampling.top_k) : kAnyKey;
  // No token's key is below that of the same logit with an id of -1.
  least = max(least, Key{rank_key(least_logit(best, sampling), -1)});
  const bool nucleus = sampling.top_p < 1;
  const Key limit = nucleus ? mass_limit(mass_from(least), sampling.top_p) : 0;
  while (true) {
    const TokenId winner = id_of_key(row.reduce(least, Max{}, [&](TokenId id, float logit, Key) {
      return Key{rank_key(scaled(logit) + gumbel(noise, id), id)};
    }));
    const Key key = rank_key(row[winner], winner);
    if (!nucleus || key == best_key || mass_from(key + 1) < limit) return winner;
    least = key + 1;
  }
}

__device__ void write_scores(const Row row, float best, TokenId token, int count, DrawScores& out) {
  const float log_sum = logf(
      row.reduce(kAnyKey, Sum{}, [&](TokenId, float logit, Key) { return expf(logit - best); }));
  if (threadIdx.x == 0) out.logprob = logprob_of(row[token], best, log_sum);
  if (count == 0) return;

  __shared__ Key top[kMaxLogprobs];
  __shared__ int found;
  if (threadIdx.x == 0) found = 0;
  const Key least = select_key(row, count);
  row.for_each([&](TokenId, float, Key key) {
    if (key >= least) top[atomicAdd(&found, 1)] = key;
  });
  __syncthreads();
  if (const int mine = threadIdx.x; mine < found) {
    int rank = 0;
    for (int other = 0; other < found; ++other) rank += top[other] > top[mine];
    out.top_ids[rank] = id_of_key(top[mine]);
    out.top_logprobs[rank] = logprob_of(row[id_of_key(top[mine])], best, log_sum);
  } else if (mine < count) {
    out.top_ids[mine] = -1;
    out.top_logprobs[mine] = kLowestLogprob;
  }
}

__global__ void __launch_bounds__(kThreads) sample(Sample op) {
  const Draw draw = op.draws[blockIdx.x];
  begin_kernel();
  const Row raw{op.logits.row<float>(blockIdx.x), op.logits.columns};
  const Row row{op.adjusted ? op.adjusted.row<float>(blockIdx.x) : raw.logits, raw.size};
  const Key best_key = row.best_key();
  TokenId token = best_key ? id_of_key(best_key) : 0;
  if (draw.forced >= 0) {
    token = draw.forced;
  } else if (best_key && draw.sampling.temperature > 0) {
    token = draw_token(row, draw, best_key);
  }
  if (threadIdx.x == 0) op.ids[blockIdx.x] = token;
  if (draw.logprobs < 0) return;
  const Key raw_key = op.adjusted ? raw.best_key() : best_key;
  const float best = raw[raw_key ? id_of_key(raw_key) : 0];
  write_scores(raw, best, token, draw.logprobs, op.scores[blockIdx.x]);
}

__global__ void __launch_bounds__(kThreads) nominate(Nominate op) {
  begin_kernel();
  const Row row{op.logits.row<float>(blockIdx.x), op.logits.columns};
  const Key best_key = row.best_key();
  const TokenId best = best_key ? id_of_key(best_key) : 0;
  if (threadIdx.x > 0) return;
  op.out.row<float>(blockIdx.x)[0] = row[best];
  op.out.row<float>(blockIdx.x)[1] = static_cast<float>(op.first_id + best);
}

__global__ void __launch_bounds__(kWarp) elect_rows(Elect op) {
  begin_kernel();
  if (const int row = blockIdx.x * kWarp + threadIdx.x; row < op.nominations.rows) {
    op.ids[row] = elect(op.nominations.row<float>(row), op.nominations.columns / 2);
  }
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const Nominate& op) {
  return launch(queue, nominate, {dim3(op.logits.rows), kThreads}, op);
}

cudaError_t enqueue(const Queue& queue, const Elect& op) {
  return launch(queue, elect_rows, {dim3(ceil_div(op.nominations.rows, kWarp)), kWarp}, op);
}

cudaError_t enqueue(const Queue& queue, const Sample& op) {
  return launch(queue, sample, {dim3(op.logits.rows), kThreads}, op);
}

}  // namespace lockstep
