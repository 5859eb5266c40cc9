#include "kernels/backend.h"
#include "kernels/key_block_ops.h"
#include "kernels/shape_check.h"

namespace lockstep {
namespace {

void check_lists(const KeyBlockShape& shape, const TokenPages& pages) {
  LS_CHECK(shape.kv_heads > 0 && shape.block > 0);
  LS_CHECK(shape.selected >= 1 && shape.selected <= kMaxSelected);
  LS_CHECK(pages.positions && pages.tables && pages.pages && pages.context > 0);
}

void check_pool(ConstTensor cache, DType type, int page_rows, int columns) {
  LS_CHECK(is(cache, type, cache.rows, columns) && cache.stride == columns);
  LS_CHECK(columns > 0 && cache.rows % page_rows == 0);
}

}  // namespace

bool Backend::has_work(const ChooseKeyBlocks& op, DType activations) {
  const KeyBlockShape& shape = op.shape;
  check_lists(shape, op.pages);
  check_pool(op.keys, activations, kPageTokens, shape.index_dim);
  LS_CHECK(op.out && shape.local >= 0 && shape.local <= shape.selected);
  LS_CHECK(is(op.q, activations, op.q.rows, shape.kv_heads * shape.index_dim));
  return op.q.rows > 0;
}

bool Backend::has_work(const KeyBlockAttention& op, DType activations) {
  const KeyBlockShape& shape = op.shape;
  check_lists(shape, op.pages);
  for (const Tensor& half : {op.cache.keys, op.cache.values}) {
    check_pool(half, activations, shape.kv_heads * kPageTokens, shape.head_dim);
  }
  LS_CHECK(op.lists && op.cache.keys.rows == op.cache.values.rows);
  LS_CHECK(shape.heads > 0 && shape.heads % shape.kv_heads == 0);
  const int width = shape.heads * shape.head_dim;
  LS_CHECK(is(op.q, activations, op.out.rows, width) && is(op.out, activations, op.q.rows, width));
  return op.out.rows > 0;
}

}  // namespace lockstep
