#include "kernels/backend.h"

#include "kernels/shape_check.h"

namespace lockstep {
namespace {

void check_cache(const KvCache& cache, const AttentionShape& shape, DType type) {
  LS_CHECK(shape.kv_heads > 0 && shape.heads % shape.kv_heads == 0 && shape.head_dim % 2 == 0);
  LS_CHECK(cache.keys.rows % (shape.kv_heads * kPageTokens) == 0);
  if (cache.keys.dtype == DType::kE4M3) type = DType::kE4M3;
  for (const Tensor& half : {cache.keys, cache.values}) {
    LS_CHECK(is(half, type, cache.keys.rows, shape.head_dim) && half.stride == shape.head_dim);
  }
}

}  // namespace

bool Backend::has_work(const FillDummy& op, DType) { return op.out.rows > 0; }

bool Backend::has_work(const Quantize& op, DType activations) {
  LS_CHECK(op.values.dtype == DType::kF32 || op.values.dtype == activations);
  LS_CHECK(is_blocked(op.out.dtype) && is(op.out, op.out.dtype, op.values.rows, op.values.columns));
  return op.out.rows > 0;
}

bool Backend::has_work(const StoreBlocks& op, DType) {
  LS_CHECK(is_blocked(op.weight.dtype));
  LS_CHECK(is(op.blocks, op.weight.dtype, op.blocks.rows, op.weight.columns));
  LS_CHECK(op.first_row >= 0 && op.first_row + op.blocks.rows <= op.weight.rows);
  return op.blocks.rows > 0;
}

bool Backend::has_work(const Embed& op, DType activations) {
  LS_CHECK(is(op.out, activations, op.out.rows, op.table.columns));
  return op.out.rows > 0;
}

bool Backend::has_work(const GatherRows& op, DType activations) {
  LS_CHECK(op.x.dtype == activations && is(op.out, activations, op.out.rows, op.x.columns));
  return op.out.rows > 0;
}

bool Backend::has_work(const AddNorm& op, DType activations) {
  LS_CHECK(op.weight && op.out.dtype == activations);
  LS_CHECK(is(op.residual, activations, op.out.rows, op.out.columns));
  LS_CHECK(!op.x || is(op.x, activations, op.out.rows, op.out.columns));
  return op.out.rows > 0;
}

bool Backend::has_work(const Matmul& op, DType activations) {
  LS_CHECK(op.groups > 0 && op.weight.rows % op.groups == 0);
  LS_CHECK(op.groups == 1 || (!op.paired && op.role != MatmulRole::kRouter));
  LS_CHECK(is(op.x, activations, op.out.rows, op.groups * op.weight.columns));
  LS_CHECK(op.out.columns == op.weight.rows + op.paired.rows);
  LS_CHECK(op.weight.rows > 0 && op.x.columns > 0);
  LS_CHECK(!op.paired || (op.paired.columns == op.x.columns && op.role != MatmulRole::kRouter));
  LS_CHECK(op.out.dtype == activations || op.out.dtype == DType::kF32);
  return op.out.rows > 0;
}

bool Backend::has_work(const GatedMatmul& op, DType activations) {
  LS_CHECK(op.product.groups == 1);
  return has_work(op.product, activations) && has_work(SwiGlu{op.product.out, op.out}, activations);
}

bool Backend::has_work(const NominatingMatmul& op, DType activations) {
  LS_CHECK(op.product.groups == 1);
  return has_work(op.product, activations) &&
         has_work(Nominate{op.product.out, op.first_id, op.out}, activations);
}

void Backend::launch(const GatedMatmul& op) {
  launch(op.product);
  launch(SwiGlu{op.product.out, op.out, op.gating});
}

void Backend::launch(const NominatingMatmul& op) {
  launch(op.product);
  launch(Nominate{op.product.out, op.first_id, op.out});
}

bool Backend::has_work(const AddBias& op, DType activations) {
  LS_CHECK(op.bias && op.x.dtype == activations);
  return op.x.rows > 0;
}

bool Backend::has_work(const SwiGlu& op, DType activations) {
  LS_CHECK(op.out.dtype == activations);
  LS_CHECK(is(op.gate_up, activations, op.out.rows, 2 * op.out.columns));
  return op.out.rows > 0;
}

bool Backend::has_work(const RopeCache& op, DType activations) {
  const AttentionShape& shape = op.shape;
  const KvCache& cache = op.cache;
  check_cache(cache.values ? cache : KvCache{cache.keys, cache.keys}, shape, activations);
  const int heads = shape.heads + (cache.values ? 2 : 1) * shape.kv_heads;
  LS_CHECK(is(op.qkv, activations, op.qkv.rows, heads * shape.head_dim));
  const int rotated = op.rotations.columns;
  LS_CHECK(op.rotations.dtype == DType::kF32 && op.rotations.stride >= rotated);
  LS_CHECK(rotated > 0 && rotated % 2 == 0 && rotated <= shape.head_dim);
  return op.qkv.rows > 0;
}

bool Backend::has_work(const Attention& op, DType activations) {
  check_cache(op.cache, op.shape, activations);
  const int width = op.shape.heads * op.shape.head_dim;
  LS_CHECK(is(op.q, activations, op.out.rows, width) && is(op.out, activations, op.q.rows, width));
  LS_CHECK(op.plan);
  return op.out.rows > 0;
}

bool Backend::has_work(const RopeAttention& op, DType activations) {
  LS_CHECK(op.attention.q.data == op.rope.qkv.data && op.attention.q.rows == op.rope.qkv.rows);
  LS_CHECK(op.attention.cache.keys.data == op.rope.cache.keys.data);
  return has_work(op.rope, activations) && has_work(op.attention, activations);
}

void Backend::launch(const RopeAttention& op) {
  launch(op.rope);
  launch(op.attention);
}

bool Backend::has_work(const TallyTokens& op, DType) {
  LS_CHECK(op.tallies.data && op.tallies.vocab > 0);
  return op.count > 0;
}

bool Backend::has_work(const AdjustLogits& op, DType) {
  LS_CHECK(op.rules && op.logits.dtype == DType::kF32 && op.logits.columns == op.tallies.vocab);
  LS_CHECK(is(op.out, DType::kF32, op.logits.rows, op.logits.columns));
  return op.logits.rows > 0;
}

bool Backend::has_work(const Sample& op, DType) {
  LS_CHECK(op.logits.dtype == DType::kF32 && op.logits.columns > 0);
  LS_CHECK(!op.adjusted || is(op.adjusted, DType::kF32, op.logits.rows, op.logits.columns));
  return op.logits.rows > 0;
}

bool Backend::has_work(const Nominate& op, DType) {
  LS_CHECK(op.logits.dtype == DType::kF32 && op.logits.columns > 0);
  LS_CHECK(is(op.out, DType::kF32, op.logits.rows, 2) &&
           op.first_id + op.logits.columns <= 1 << 24);
  return op.logits.rows > 0;
}

bool Backend::has_work(const Elect& op, DType) {
  LS_CHECK(op.nominations.dtype == DType::kF32 && op.nominations.columns % 2 == 0);
  return op.nominations.rows > 0;
}

}  // namespace lockstep
