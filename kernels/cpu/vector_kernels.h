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

inline Tensor float_rows(float* data, int rows, int columns, int64_t stride) {
  return {reinterpret_cast<std::byte*>(data), DType::kF32, rows, columns, stride};
}
inline ConstTensor float_rows(const float* data, int rows, int columns, int64_t stride) {
  return {reinterpret_cast<const std::byte*>(data), DType::kF32, rows, columns, stride};
}

// Multiples of every instruction set's tile of outputs.
inline constexpr int kOutputGrain = 12;
inline constexpr int kBlockedOutputGrain = 32;

// These ignore `op.paired`.
void matmul_outputs(const Matmul& op, Range outputs);
void blocked_matmul_outputs(const Matmul& op, Range outputs);

// sums[i] += weights[i, k] * rows[k], for each k in order. `rows` has a type that is not blocked,
// and may have more columns than `sums`.
void add_weighted_rows(const ConstTensor& weights, const ConstTensor& rows, const Tensor& sums);

// out[c, r] = weight[r, first_column + c], for whole tiles of a blocked weight's rows.
// `first_column` is a multiple of kTransposedColumns.
inline constexpr int kTransposedColumns = 128;
void transpose_blocks(const ConstTensor& weight, int first_column, const Tensor& out);

// The RMS norm of `x`, times `weight`. `out` may be `x`.
void normalise(const float* x, const float* weight, float epsilon, int count, float* out);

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
