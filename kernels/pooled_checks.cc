#include "kernels/backend.h"
#include "kernels/latent_checks.h"
#include "kernels/pooled_ops.h"

namespace lockstep {
namespace {

void check_window(const WindowPages& pages) {
  LS_CHECK(pages.slots && pages.tables && pages.pages);
}

void check_pool(const PoolRows& op, const PoolRows::Pool& pool, DType type) {
  const int inputs = pool.cache.columns * (op.overlap ? 2 : 1);
  LS_CHECK(pool.position_bias && pool.norm && pool.values.rows % kPageTokens == 0);
  LS_CHECK(is(pool.values, type, pool.gates.rows, inputs));
  LS_CHECK(is(pool.gates, type, pool.values.rows, inputs));
  check_rows(pool.cache, type, pool.cache.columns, op.rate);
  check_rotations(op.rotary, pool.cache.columns);
}

}  // namespace

bool Backend::has_work(const CacheWindow& op, DType activations) {
  const int tokens = op.row.x.rows;
  LS_CHECK(op.row.slots && op.row.norm && op.row.x.dtype == activations);
  LS_CHECK(op.row.rotary.pairing == Pairing::kNeighbours);
  check_rotary(op.row.rotary, op.row.x.columns);
  check_rows(op.row.cache, activations, op.row.x.columns);
  if (op.query.x) {
    LS_CHECK(op.query.norm && is(op.query.x, activations, tokens, op.query.x.columns));
  }
  if (op.inputs.x) {
    LS_CHECK(op.inputs.slots && is(op.inputs.x, activations, tokens, op.inputs.x.columns));
    check_rows(op.inputs.cache, activations, op.inputs.x.columns);
  }
  return tokens > 0;
}

bool Backend::has_work(const PoolRows& op, DType activations) {
  LS_CHECK(op.rate >= 1 && op.pools[0].cache && op.rotary.pairing == Pairing::kNeighbours);
  check_pages(op.pages);
  check_window(op.inputs);
  for (const PoolRows::Pool& pool : op.pools) {
    if (pool.cache) check_pool(op, pool, activations);
  }
  return op.tokens > 0;
}

bool Backend::has_work(const TurnHeads& op, DType activations) {
  check_rotary(op.rotary, op.head_dim);
  LS_CHECK(op.rotary.pairing == Pairing::kNeighbours);
  LS_CHECK(op.x.dtype == activations && op.x.columns % op.head_dim == 0);
  return op.x.rows > 0 && op.x.columns > 0;
}

bool Backend::has_work(const PooledAttention& op, DType activations) {
  const PooledShape& shape = op.shape;
  LS_CHECK(shape.heads > 0 && shape.head_dim > 0 && shape.window > 0 && shape.rate >= 0);
  LS_CHECK(op.sinks && op.pages.positions && op.pages.context > 0);
  check_window(op.window_pages);
  check_rows(op.window, activations, shape.head_dim);
  if (shape.rate > 0) {
    check_pages(op.pages);
    check_rows(op.pooled, activations, shape.head_dim, shape.rate);
  }
  if (op.rotary.size() > 0) {
    LS_CHECK(op.rotary.pairing == Pairing::kNeighbours);
    check_rotary(op.rotary, shape.head_dim);
  }
  LS_CHECK(!op.selected || (shape.rate > 0 && shape.index.selected > 0));
  LS_CHECK(is(op.q, activations, op.out.rows, shape.heads * shape.head_dim));
  LS_CHECK(is(op.out, activations, op.q.rows, shape.heads * shape.head_dim));
  return op.out.rows > 0;
}

}  // namespace lockstep
