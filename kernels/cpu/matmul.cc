#include <algorithm>

#include "kernels/cpu/vector_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul.cc"
#include <hwy/foreach_target.h>  // before the headers that are compiled for each instruction set

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

// The sums, one vector of each weight row and one of x fill the registers.
constexpr int kTileTokens = kManyRegisters ? 6 : 4;
constexpr int kTileOutputs = kManyRegisters ? 4 : 3;
static_assert(kOutputGrain % kTileOutputs == 0);

// This much of x stays in the second-level cache while the weight's rows pass by.
constexpr int kBlockFloats = 48 * 1024;

template <int kTokens, int kOutputs, class W>
HWY_NOINLINE void multiply_rows(Rows<const float> x, Rows<const W> weight, int tokens, int inputs,
                                Rows<float> out) {
  int t = 0;
  for (; t + kTokens <= tokens; t += kTokens) {
    dot_tile<kTokens, kOutputs>(x.from(t), weight, inputs, out.from(t));
  }
  if constexpr (kTokens > 1) {
    if (t == tokens) return;
    multiply_rows<kTokens / 2, kOutputs>(x.from(t), weight, tokens - t, inputs, out.from(t));
  }
}

template <class W>
void multiply(const Matmul& op, Range outputs) {
  const Rows<const float> x{op.x.row<float>(0), op.x.stride};
  const Rows<const W> weight{op.weight.row<W>(0), op.weight.stride};
  const Rows<float> out{op.out.row<float>(0), op.out.stride};
  const int inputs = op.x.columns;
  const int block = round_up(ceil_div(kBlockFloats, inputs), kTileTokens);
  for (int t = 0; t < op.x.rows; t += block) {
    const int tokens = std::min(block, op.x.rows - t);
    int64_t o = outputs.begin;
    for (; o + kTileOutputs <= outputs.end; o += kTileOutputs) {
      multiply_rows<kTileTokens, kTileOutputs>(x.from(t), weight.from(o), tokens, inputs,
                                               out.from(t, o));
    }
    for (; o < outputs.end; ++o) {
      multiply_rows<1, 1>(x.from(t), weight.from(o), tokens, inputs, out.from(t, o));
    }
  }
}

}  // namespace

void matmul_outputs(const Matmul& op, Range outputs) {
  if (op.weight.dtype == DType::kBF16) return multiply<hwy::bfloat16_t>(op, outputs);
  if (op.weight.dtype == DType::kF16) return multiply<hwy::float16_t>(op, outputs);
  LS_CHECK(op.weight.dtype == DType::kF32);
  multiply<float>(op, outputs);
}

const char* instruction_set() { return hwy::TargetName(HWY_TARGET); }

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(matmul_outputs);
HWY_EXPORT(instruction_set);

void matmul_outputs(const Matmul& op, Range outputs) {
  HWY_DYNAMIC_DISPATCH(matmul_outputs)(op, outputs);
}

const char* instruction_set() { return HWY_DYNAMIC_DISPATCH(instruction_set)(); }

}  // namespace lockstep::cpu
#endif
