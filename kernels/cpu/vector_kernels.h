#pragma once

#include <cstdint>

#include "base/range.h"
#include "kernels/expert_ops.h"
#include "kernels/ops.h"

// Parts of ops, each run by one thread with the best instruction set of the machine. How an op is
// cut into parts changes no bit.

namespace lockstep::cpu {

// The name that Highway gives the instruction set in use.
const char* instruction_set();

// Multiples of every instruction set's tile of outputs.
inline constexpr int kOutputGrain = 12;
inline constexpr int kBlockedOutputGrain = 32;

// These ignore `op.paired`.
void matmul_outputs(const Matmul& op, Range outputs);
void blocked_matmul_outputs(const Matmul& op, Range outputs);

void attend(const Attention& op, const AttentionItem& item, int kv_head);

void add_norm_row(const AddNorm& op, int row);
void add_bias_row(const AddBias& op, int row);
void swiglu_row(const SwiGlu& op, int row);
void rope_cache_row(const RopeCache& op, int row);
void combine_row(const CombineExperts& op, int row);

// The highest clean_logit() of a row, and the logarithm of the sum of exp(clean logit - best).
float best_logit(const float* logits, int count);
float log_sum_exp(const float* logits, int count, float best);

}  // namespace lockstep::cpu
