// What Backend checks of the op in stream_ops.h.

#include "kernels/backend.h"
#include "kernels/shape_check.h"
#include "kernels/stream_ops.h"

namespace lockstep {

bool Backend::has_work(const MixStreams& op, DType activations) {
  const StreamShape& shape = op.shape;
  const int tokens = op.x.rows;
  LS_CHECK(shape.streams > 0 && shape.hidden > 0 && shape.iterations > 0);
  LS_CHECK(op.weights.projection && op.weights.bias && op.weights.scales);
  LS_CHECK(is(op.x, activations, tokens, shape.hidden));
  LS_CHECK(is(op.streams, activations, tokens, shape.streams * shape.hidden));
  LS_CHECK(is(op.mixes, DType::kF32, tokens, shape.mixes()));
  LS_CHECK(is(op.out, activations, tokens, shape.hidden));
  LS_CHECK(tokens == 0 || op.out.data != op.x.data);
  return tokens > 0;
}

}  // namespace lockstep
