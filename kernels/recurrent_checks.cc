#include "kernels/backend.h"
#include "kernels/shape_check.h"

namespace lockstep {
namespace {

void check_shape(const RecurrentShape& shape) {
  LS_CHECK(shape.heads > 0 && shape.first_head >= 0 && shape.group_heads > 0);
  LS_CHECK(shape.group_of(shape.heads - 1) < shape.groups);
  LS_CHECK(shape.head_dim > 0 && shape.rank > 0 && shape.chunk > 0);
  LS_CHECK(shape.state > 0 && shape.state % 2 == 0);
  LS_CHECK(shape.angles > 0 && 2 * shape.angles <= shape.state);
}

void check_weights(const RecurrentWeights& weights) {
  LS_CHECK(weights.dt_bias && weights.skip && weights.b_norm && weights.c_norm);
  LS_CHECK(weights.b_bias && weights.c_bias);
  LS_CHECK(!weights.mimo_x == !weights.mimo_z && !weights.mimo_x == !weights.mimo_out);
}

void check_recurrence(const Recurrence& op, DType activations) {
  const RecurrentShape& shape = op.shape;
  check_shape(shape);
  check_weights(op.weights);
  const DType type = op.out.dtype;
  const auto has = [&](ConstTensor x, int columns) { return is(x, type, op.out.rows, columns); };
  const int inner = shape.heads * shape.head_dim;
  const int mixing = shape.rank * shape.groups * shape.state;
  LS_CHECK(type == activations || type == DType::kF32);
  LS_CHECK(has(op.z, inner) && has(op.x, inner) && has(op.out, inner));
  LS_CHECK(has(op.b, mixing) && has(op.c, mixing) && has(op.angles, shape.angles));
  LS_CHECK(has(op.dt, shape.heads) && has(op.a, shape.heads) && has(op.trap, shape.heads));
  LS_CHECK(op.states.dtype == DType::kF32 && op.states.columns == shape.slot_floats());
  LS_CHECK(op.states.stride == op.states.columns);
}

}  // namespace

bool Backend::has_work(const ScanChunks& op, DType activations) {
  check_recurrence(op.recurrence, activations);
  LS_CHECK(op.count == 0 || (op.runs && op.chunks >= op.count));
  return op.count > 0;
}

bool Backend::has_work(const StepStates& op, DType activations) {
  check_recurrence(op.recurrence, activations);
  LS_CHECK(op.count == 0 || op.runs);
  return op.count > 0;
}

}  // namespace lockstep
