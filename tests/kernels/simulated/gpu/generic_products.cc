#include "tests/kernels/simulated/gpu/generic_products.h"

#include "kernels/backend.h"
#include "kernels/cuda/matmul_kernels.h"
#include "kernels/matmul_groups.h"
#include "kernels/packed_layout.h"

namespace lockstep {
namespace {

template <class T>
T row_of(T tensor, int row) {
  return tensor.slice_rows({row, row + 1});
}

ConstTensor weight_of(const ExpertMatrix& matrix, int64_t expert) {
  if (!matrix.weight) return {};
  return matrix.weight.slice_rows({expert * matrix.pitch, expert * matrix.pitch + matrix.outputs});
}

// Calls enqueue_row(row in the grouped order, its choice, its expert among those held).
template <class EnqueueRow>
cudaError_t for_each_row(const ExpertBatch& batch, EnqueueRow enqueue_row) {
  const ExpertOrder order(batch.order, batch.choices.count());
  for (int row = 0; row < order.row_count(); ++row) {
    const int choice = order.choice_of_row()[row];
    const int64_t expert = batch.choices.at(choice).expert - batch.held.begin;
    if (const cudaError_t error = enqueue_row(row, choice, expert)) return error;
  }
  return cudaSuccess;
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const Matmul& op) {
  if (op.groups > 1) {
    for (int group = 0; group < op.groups; ++group) {
      if (const cudaError_t error = enqueue(queue, group_of(op, group, kUnitRows))) return error;
    }
    return cudaSuccess;
  }
  const auto part = [&](ConstTensor weight, int first) {
    const Tensor out = op.out.slice_columns({first, first + weight.rows});
    return enqueue_generic(queue, {.x = op.x, .weight = weight, .out = out, .role = op.role});
  };
  const cudaError_t error = part(op.weight, 0);
  return error || !op.paired ? error : part(op.paired, op.weight.rows);
}

cudaError_t enqueue(const Queue& queue, const ExpertsUp& op) {
  const int width = 2 * op.up.outputs;
  const Buffer memory(simulated::allocate(bytes_of(op.out.dtype, width)), simulated::release);
  const Tensor gate_up{memory.get(), op.out.dtype, 1, width, width};
  return for_each_row(op.batch, [&](int row, int choice, int64_t expert) {
    const ConstTensor x = row_of(op.x, choice / op.batch.choices.chosen);
    const ConstTensor gate = weight_of(op.gate, expert), up = weight_of(op.up, expert);
    if (!gate) return enqueue(queue, Matmul{x, up, row_of(op.out, row)});
    const cudaError_t error = enqueue(queue, Matmul{x, gate, gate_up, up});
    return error ? error : enqueue(queue, SwiGlu{gate_up, row_of(op.out, row), op.gating});
  });
}

cudaError_t enqueue(const Queue& queue, const ExpertsDown& op) {
  return for_each_row(op.batch, [&](int row, int choice, int64_t expert) {
    return enqueue(queue,
                   Matmul{row_of(op.x, row), weight_of(op.down, expert), row_of(op.out, choice)});
  });
}

}  // namespace lockstep
