#pragma once

#include <utility>

#include "kernels/backend.h"
#include "worker/model/weights.h"

namespace lockstep {

inline int outputs_of(const LinearWeights& weights) {
  int outputs = 0;
  for (const ConstTensor& matrix : weights.matrices) outputs += matrix.rows;
  return outputs;
}

// Matrix `first` and the one after it, if there is one. `out` starts at their columns.
inline Matmul pair_from(const LinearWeights& weights, size_t first, MatmulRole role, ConstTensor x,
                        Tensor out) {
  Matmul op{.x = x, .weight = weights.matrices[first], .role = role};
  if (first + 1 < weights.matrices.size()) op.paired = weights.matrices[first + 1];
  op.out = out.slice_columns({0, op.weight.rows + op.paired.rows});
  return op;
}

// Queues all the projections, into the first columns of `out`.
inline void run_linear(Backend& backend, const LinearWeights& weights, MatmulRole role,
                       ConstTensor x, Tensor out) {
  Tensor rest = out;
  for (size_t first = 0; first < weights.matrices.size(); first += 2) {
    const Matmul op = pair_from(weights, first, role, x, rest);
    backend.run(op);
    rest = rest.slice_columns({op.out.columns, rest.columns});
  }
  if (weights.bias) backend.run(AddBias{out.slice_columns({0, weights.biased}), weights.bias});
}

// Takes the first columns off `rest`.
inline Tensor take_columns(Tensor& rest, int count) {
  const Tensor whole = std::exchange(rest, rest.slice_columns({count, rest.columns}));
  return whole.slice_columns({0, count});
}

}  // namespace lockstep
