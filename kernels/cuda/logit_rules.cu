#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/rule_kernels.h"
#include "kernels/sampling_rule.h"

namespace lockstep {
namespace {

constexpr int kTallyThreads = 1024;
constexpr int kAdjustThreads = 256;

// A block for each run. Tallies are integers, so the order of the atomics changes nothing.
__global__ void __launch_bounds__(kTallyThreads) tally_tokens(TallyTokens op) {
  begin_kernel();
  const TallyRun run = op.runs[blockIdx.x];
  uint32_t* const tallies = op.tallies.of(run.seat);
  if (op.afresh) {
    for (int id = threadIdx.x; id < op.tallies.vocab; id += kTallyThreads) tallies[id] = 0;
    __syncthreads();
  }
  for (int i = threadIdx.x; i < run.prompt + run.output; i += kTallyThreads) {
    uint32_t* const tally = tallies + op.tokens[run.first + i];
    if (i < run.prompt) {
      atomicOr(tally, kInPrompt);
    } else {
      atomicAdd(tally, kInOutput);
    }
  }
}

// Rows go along x, and pieces of a row along y. A thread has one token.
__global__ void __launch_bounds__(kAdjustThreads) adjust_logits(AdjustLogits op) {
  begin_kernel();
  const TokenId id = blockIdx.y * kAdjustThreads + threadIdx.x;
  if (id >= op.logits.columns) return;
  const RowRules rules = op.rules[blockIdx.x];
  const float logit = op.logits.row<float>(blockIdx.x)[id];
  op.out.row<float>(blockIdx.x)[id] =
      op.allows(rules, id)
          ? adjusted_logit(logit, op.bias(rules, id), op.tally(rules, id), rules.penalties)
          : -INFINITY;
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const TallyTokens& op) {
  return launch(queue, tally_tokens, {dim3(op.count), kTallyThreads}, op);
}

cudaError_t enqueue(const Queue& queue, const AdjustLogits& op) {
  const dim3 blocks(op.logits.rows, ceil_div(op.logits.columns, kAdjustThreads));
  return launch(queue, adjust_logits, {blocks, kAdjustThreads}, op);
}

}  // namespace lockstep
