#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "kernels/cpu/vector_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/row_kernels.cc"
#include <hwy/foreach_target.h>  // before the headers that are compiled for each instruction set

#include <hwy/contrib/math/math-inl.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

void normalise(const float* x, const float* weight, float epsilon, int count, float* out) {
  float squares = 0;
  dot_tile<1, 1>({x, 0}, Rows<const float>{x, 0}, count, {&squares, 0});
  const Vector scale = splat(1 / std::sqrt(squares / static_cast<float>(count) + epsilon));
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    store(hn::Mul(hn::Mul(load(x + i, left), scale), load(weight + i, left)), out + i, left);
  }
}

namespace {

void add_to(float* sum, const float* x, int count) {
  for (int i = 0; i < count; i += kLanes) {
    store(hn::Add(load(sum + i, count - i), load(x + i, count - i)), sum + i, count - i);
  }
}

// Each element is paired with the one half of the rotated part away. `out` may be `head`.
void rotate_head(const RopeCache& op, const float* head, const float* norm, const float* rotation,
                 float* out) {
  if (norm) {
    normalise(head, norm, op.epsilon, op.shape.head_dim, out);
    head = out;
  }
  const int half = op.rotations.columns / 2;
  if (head != out) std::copy(head + 2 * half, head + op.shape.head_dim, out + 2 * half);
  for (int i = 0; i < half; i += kLanes) {
    const int left = half - i;
    const Vector a = load(head + i, left);
    const Vector b = load(head + half + i, left);
    const Vector cosine = load(rotation + i, left);
    const Vector sine = load(rotation + half + i, left);
    store(hn::NegMulAdd(b, sine, hn::Mul(a, cosine)), out + i, left);
    store(hn::MulAdd(a, sine, hn::Mul(b, cosine)), out + half + i, left);
  }
}

void write_cache(const float* head, float scale, const Tensor& half, int64_t row) {
  if (half.dtype == DType::kE4M3) {
    uint8_t* const codes = half.row<uint8_t>(row);
    for (int i = 0; i < half.columns; ++i) codes[i] = float_to_e4m3(head[i] / scale);
  } else {
    std::copy_n(head, half.columns, half.row<float>(row));
  }
}

// As clean_logit(), but for the sign of zero. Lanes past the row's end are -inf.
HWY_INLINE Vector load_logits(const float* logits, int left) {
  const Vector v = load(logits, left);
  const auto real = hn::And(hn::Eq(v, v), hn::FirstN(Floats(), std::min(left, kLanes)));
  return hn::IfThenElse(real, hn::Min(v, splat(FLT_MAX)), splat(-INFINITY));
}

}  // namespace

void add_norm_row(const AddNorm& op, int row) {
  float* residual = op.residual.row<float>(row);
  if (op.x) add_to(residual, op.x.row<float>(row), op.out.columns);
  normalise(residual, op.weight, op.epsilon, op.out.columns, op.out.row<float>(row));
}

void add_bias_row(const AddBias& op, int row) {
  add_to(op.x.row<float>(row), op.bias, op.x.columns);
}

void swiglu_row(const SwiGlu& op, int row) {
  constexpr float kLargestExponent = 100;  // already overflows, and Exp is undefined past 104
  const int width = op.out.columns;
  const float* gates = op.gate_up.row<float>(row);
  const Vector limit = splat(op.gating.limit);
  for (int i = 0; i < width; i += kLanes) {
    const int left = width - i;
    Vector gate = load(gates + i, left), up = load(gates + width + i, left);
    gate = hn::IfThenElse(hn::Gt(gate, limit), limit, gate);
    up = hn::IfThenElse(hn::Gt(hn::Abs(up), limit), hn::CopySignToAbs(limit, up), up);
    up = hn::Sub(up, splat(0 - op.gating.up_offset));
    const Vector exponent = hn::Mul(gate, splat(-op.gating.sharpness));
    const Vector decay = hn::Exp(Floats(), hn::Min(exponent, splat(kLargestExponent)));
    const Vector silu = hn::Div(gate, hn::Add(splat(1), decay));
    store(hn::Mul(silu, up), op.out.row<float>(row) + i, left);
  }
}

void rope_cache_row(const RopeCache& op, int row) {
  if (op.slots[row] < 0) return;
  const AttentionShape& shape = op.shape;
  const Rows<float> heads{op.qkv.row<float>(row), shape.head_dim};
  const float* rotation = op.rotations.row<float>(op.positions[row]);
  for (int h = 0; h < shape.heads; ++h)
    rotate_head(op, heads[h], op.query_norm, rotation, heads[h]);
  thread_local std::vector<float> key;
  key.resize(shape.head_dim);
  for (int h = 0; h < shape.kv_heads; ++h) {
    const int64_t target = cache_row(op.slots[row], h, shape.kv_heads);
    rotate_head(op, heads[shape.heads + h], op.key_norm, rotation, key.data());
    write_cache(key.data(), op.cache.key_scale, op.cache.keys, target);
    if (!op.cache.values) continue;
    write_cache(heads[shape.heads + shape.kv_heads + h], op.cache.value_scale, op.cache.values,
                target);
  }
}

void combine_row(const CombineExperts& op, int row) {
  const float* outputs[kMaxChosenExperts];
  float weights[kMaxChosenExperts];
  int terms = 0;
  for (int c = 0; c < op.choices.chosen; ++c) {
    const ExpertChoice& choice = op.choices.of(row)[c];
    const int index = row * op.choices.chosen + c;
    const int source = op.rows ? op.rows[index] : index;
    if (choice.expert < 0 || source < 0 || source >= op.outputs.rows) continue;
    outputs[terms] = op.outputs.row<float>(source);
    weights[terms++] = choice.weight;
  }
  for (int i = 0; i < op.out.columns; i += kLanes) {
    const int left = op.out.columns - i;
    Vector total = splat(0);
    for (int t = 0; t < terms; ++t) {
      total = hn::MulAdd(splat(weights[t]), load(outputs[t] + i, left), total);
    }
    if (op.shared) total = hn::Add(total, load(op.shared.row<float>(row) + i, left));
    store(total, op.out.row<float>(row) + i, left);
  }
}

float best_logit(const float* logits, int count) {
  Vector best = splat(-INFINITY);
  for (int i = 0; i < count; i += kLanes) best = hn::Max(best, load_logits(logits + i, count - i));
  return max_of(best) + 0.0f;
}

float log_sum_exp(const float* logits, int count, float best) {
  // One float32 sum over a whole vocabulary would drop its many tiny terms.
  constexpr int kBlock = 256;
  double total = 0;
  for (int start = 0; start < count; start += kBlock) {
    Vector sum = splat(0);
    for (int i = start; i < std::min(start + kBlock, count); i += kLanes) {
      const Vector gap = hn::Sub(load_logits(logits + i, count - i), splat(best));
      sum = hn::Add(sum, hn::Exp(Floats(), gap));
    }
    total += sum_of(sum);
  }
  return static_cast<float>(std::log(total));
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(normalise);
HWY_EXPORT(add_norm_row);
HWY_EXPORT(add_bias_row);
HWY_EXPORT(swiglu_row);
HWY_EXPORT(rope_cache_row);
HWY_EXPORT(combine_row);
HWY_EXPORT(best_logit);
HWY_EXPORT(log_sum_exp);

void add_norm_row(const AddNorm& op, int row) { HWY_DYNAMIC_DISPATCH(add_norm_row)(op, row); }
void add_bias_row(const AddBias& op, int row) { HWY_DYNAMIC_DISPATCH(add_bias_row)(op, row); }
void swiglu_row(const SwiGlu& op, int row) { HWY_DYNAMIC_DISPATCH(swiglu_row)(op, row); }
void rope_cache_row(const RopeCache& op, int row) { HWY_DYNAMIC_DISPATCH(rope_cache_row)(op, row); }
void combine_row(const CombineExperts& op, int row) { HWY_DYNAMIC_DISPATCH(combine_row)(op, row); }

void normalise(const float* x, const float* weight, float epsilon, int count, float* out) {
  HWY_DYNAMIC_DISPATCH(normalise)(x, weight, epsilon, count, out);
}

float best_logit(const float* logits, int count) {
  return HWY_DYNAMIC_DISPATCH(best_logit)(logits, count);
}

float log_sum_exp(const float* logits, int count, float best) {
  return HWY_DYNAMIC_DISPATCH(log_sum_exp)(logits, count, best);
}

}  // namespace lockstep::cpu
#endif
