#include "kernels/latent_checks.h"

#include "kernels/backend.h"

namespace lockstep {
namespace {

void check_projections(const LatentProjections& projections) {
  const LatentShape& shape = projections.shape;
  LS_CHECK(shape.heads > 0 && shape.plain > 0 && shape.value > 0);
  LS_CHECK(projections.weight.rows == projections.first_key_row(shape.heads));
  LS_CHECK(projections.weight.columns == shape.latent);
}

}  // namespace

bool Backend::has_work(const CacheLatents& op, DType activations) {
  const int tokens = op.latent.x.rows;
  LS_CHECK(op.slots && op.latent.norm && op.latent.x.dtype == activations);
  check_rotary(op.latent.rotary, op.latent.x.columns - 1);
  check_rows(op.latent.cache, activations, op.latent.x.columns);
  if (op.query.x) {
    LS_CHECK(op.query.norm && is(op.query.x, activations, tokens, op.query.x.columns));
  }
  if (op.index.x) {
    LS_CHECK(op.index.norm && op.index.bias);
    LS_CHECK(is(op.index.x, activations, tokens, op.index.x.columns));
    check_rotary(op.index.rotary, op.index.x.columns);
    check_rows(op.index.cache, activations, op.index.x.columns);
  }
  return tokens > 0;
}

bool Backend::has_work(const RotateHeads& op, DType activations) {
  check_rotary(op.rotary, op.head_dim);
  LS_CHECK(op.x.dtype == activations && op.x.columns % op.head_dim == 0);
  return op.x.rows > 0;
}

bool Backend::has_work(const ScoreIndex& op, DType activations) {
  const int tokens = op.out.rows;
  const int heads = op.weights.columns;
  check_pages(op.pages);
  LS_CHECK(op.rate >= 1);
  check_rows(op.keys, activations, op.keys.columns, op.rate);
  LS_CHECK(heads > 0 && is(op.weights, activations, tokens, heads));
  LS_CHECK(is(op.q, activations, tokens, heads * op.keys.columns));
  LS_CHECK(op.out.dtype == DType::kF32 && op.out.columns >= op.pages.context / op.rate);
  LS_CHECK(op.out.row_bytes() % 16 == 0);
  return tokens > 0 && op.out.columns > 0;
}

bool Backend::has_work(const SelectTop& op, DType) {
  LS_CHECK(op.scores.dtype == DType::kF32 && op.out && op.k >= 1 && op.k <= kMaxSelected);
  LS_CHECK(op.rate >= 1);
  return op.scores.rows > 0;
}

bool Backend::has_work(const AbsorbQueries& op, DType activations) {
  const LatentShape& shape = op.projections.shape;
  check_projections(op.projections);
  check_rotary(op.rotary, shape.rotary);
  LS_CHECK(op.rotary.size() == shape.rotary);
  LS_CHECK(is(op.q, activations, op.out.rows, shape.heads * (shape.plain + shape.rotary)));
  LS_CHECK(is(op.out, activations, op.q.rows, shape.heads * shape.row()));
  return op.out.rows > 0;
}

bool Backend::has_work(const ExpandValues& op, DType activations) {
  const LatentShape& shape = op.projections.shape;
  check_projections(op.projections);
  LS_CHECK(is(op.x, activations, op.out.rows, shape.heads * shape.latent));
  LS_CHECK(is(op.out, activations, op.x.rows, shape.heads * shape.value));
  return op.out.rows > 0;
}

bool Backend::has_work(const LatentAttention& op, DType activations) {
  const LatentShape& shape = op.shape;
  check_pages(op.pages);
  check_rows(op.cache, activations, shape.row());
  LS_CHECK(shape.heads > 0 && shape.latent > 0 && (!op.selected || shape.index.selected > 0));
  LS_CHECK(is(op.q, activations, op.out.rows, shape.heads * shape.row()));
  LS_CHECK(is(op.out, activations, op.q.rows, shape.heads * shape.latent));
  return op.out.rows > 0;
}

}  // namespace lockstep
