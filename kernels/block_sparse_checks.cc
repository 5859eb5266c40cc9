#include "kernels/block_sparse_checks.h"

#include <climits>
#include <cmath>

#include "kernels/backend.h"
#include "kernels/shape_check.h"

namespace lockstep {
namespace {

bool is_taken(DType type, DType activations) { return type == activations || type == DType::kBF16; }

Status check_rows(const char* name, ConstTensor tensor, DType type, int rows, int columns) {
  if (!tensor) return invalid("{} has no data", name);
  if (!is(tensor, type, rows, columns) || tensor.stride != columns) {
    return invalid("{} is {} rows of {} {}, {} apart; expected {} rows of {} {}, with no gaps",
                   name, tensor.rows, tensor.columns, name_of(tensor.dtype), tensor.stride, rows,
                   columns, name_of(type));
  }
  if (reinterpret_cast<uintptr_t>(tensor.data) % 16 != 0) {
    return invalid("{} does not start on a multiple of 16 bytes", name);
  }
  return {};
}

std::string name_of_list(const BlockSparseShape& shape, int place) {
  const int head = place / shape.query_blocks();
  return fmt::format("the list of batch {}, head {}, query block {}", head / shape.heads,
                     head % shape.heads, place % shape.query_blocks());
}

}  // namespace

Status check_sizes(const BlockSparseShape& shape) {
  for (const auto& [name, size] : {std::pair{"batch", shape.batch},
                                   {"heads", shape.heads},
                                   {"kv_heads", shape.kv_heads},
                                   {"queries", shape.queries},
                                   {"keys", shape.keys},
                                   {"head_dim", shape.head_dim},
                                   {"block", shape.block}}) {
    if (size < 1 || size >= BlockSparseFault::kMostPlaces) {
      return invalid("{} is {}; it must be positive and under 2^30", name, size);
    }
  }
  if (shape.heads % shape.kv_heads != 0) {
    return invalid("{} KV heads do not divide {} heads", shape.kv_heads, shape.heads);
  }
  const auto fits = [&](int heads, int each, int64_t most) {
    return int64_t{shape.batch} * heads <= most / each;
  };
  if (!fits(shape.heads, shape.queries, INT_MAX) || !fits(shape.kv_heads, shape.keys, INT_MAX)) {
    return invalid("batch * heads * tokens must be under 2^31, for queries and for keys");
  }
  constexpr int64_t kMost = BlockSparseFault::kMostPlaces - 1;
  if (!fits(shape.heads, shape.query_blocks(), kMost) || !fits(1, shape.key_blocks(), kMost)) {
    return invalid("there must be under 2^30 lists, and under 2^30 key blocks in all");
  }
  return {};
}

Status check_operands(const BlockSparseAttention& op, DType activations) {
  const BlockSparseShape& shape = op.shape;
  LS_TRY(check_sizes(shape));
  const DType type = op.q.dtype;
  if (!is_taken(type, activations)) {
    return invalid("q is {}; this backend takes bf16{}", name_of(type),
                   activations == DType::kF32 ? " or f32" : "");
  }
  const int queries = shape.batch * shape.heads * shape.queries;
  const int keys = shape.batch * shape.kv_heads * shape.keys;
  LS_TRY(check_rows("q", op.q, type, queries, shape.head_dim));
  LS_TRY(check_rows("k", op.k, type, keys, shape.head_dim));
  LS_TRY(check_rows("v", op.v, type, keys, shape.head_dim));
  LS_TRY(check_rows("out", op.out, type, queries, shape.head_dim));
  if (op.list_length < 0) return invalid("list_length is {}", op.list_length);
  if (!op.counts) return invalid("there are no counts");
  if (!op.lists && op.list_length > 0) return invalid("there are no lists");
  if (!(op.scale > 0 && std::isfinite(op.scale))) {
    return invalid("scale is {}; it must be positive and finite", op.scale);
  }
  return {};
}

Status status_of(BlockSparseFault fault, const BlockSparseAttention& op) {
  const BlockSparseShape& shape = op.shape;
  const int place = fault.place();
  switch (fault.kind()) {
    case BlockSparseFault::kLength:
      return invalid("key block {} of batch {} has {} valid tokens; a block holds from 0 to {}",
                     place % shape.key_blocks(), place / shape.key_blocks(), fault.value(),
                     shape.block);
    case BlockSparseFault::kCount:
      return invalid("{} has a count of {}; a list holds from 0 to {}", name_of_list(shape, place),
                     fault.value(), op.list_length);
    case BlockSparseFault::kIndex:
      return invalid("{} names key block {}; there are {}", name_of_list(shape, place),
                     fault.value(), shape.key_blocks());
    case BlockSparseFault::kNone:
      break;
  }
  return {};
}

Status run_checked(Backend& backend, BlockSparseAttention op) {
  LS_TRY(check_operands(op, backend.traits().activations));
  LS_TRY(backend.supports_block_sparse(op.shape));
  LS_ASSIGN(const Buffer scratch, backend.allocate(op.shape.scratch_bytes()));
  LS_ASSIGN(const Buffer report, backend.allocate(sizeof(BlockSparseFault)));
  op.scratch = {scratch.get(), op.shape.scratch_bytes()};
  op.fault = reinterpret_cast<BlockSparseFault*>(report.get());
  backend.run(op);
  BlockSparseFault fault;
  backend.copy(&fault, op.fault, sizeof fault);
  LS_TRY(backend.finish());
  return status_of(fault, op);
}

bool Backend::has_work(const BlockSparseAttention& op, DType activations) {
  if (const Status status = check_operands(op, activations); !status) {
    check_failed(status.error().message.c_str(), __FILE__, __LINE__);
  }
  LS_CHECK(op.fault && op.scratch.data && op.scratch.bytes >= op.shape.scratch_bytes());
  return true;
}

bool Backend::has_work(const MergeSoftmax& op, DType activations) {
  LS_CHECK(is_taken(op.out.dtype, activations) && op.log_sum_exp && op.other_log_sum_exp);
  LS_CHECK(is(op.other, op.out.dtype, op.out.rows, op.out.columns) && op.out.columns > 0);
  return op.out.rows > 0;
}

}  // namespace lockstep
