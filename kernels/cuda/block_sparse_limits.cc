#include "kernels/cuda/block_sparse_limits.h"

#include "kernels/block_sparse_checks.h"

namespace lockstep {
namespace {

constexpr int64_t kMostTiles = int64_t{1} << 29;  // a stage's note names half a tile in 30 bits

}  // namespace

Status has_kernels(const BlockSparseShape& shape, const GpuFacts&) {
  LS_TRY(check_sizes(shape));
  if (shape.head_dim != 64 && shape.head_dim != 128) {
    return invalid("on a GPU, block-sparse attention takes a head size of 64 or 128, not {}",
                   shape.head_dim);
  }
  if (shape.block != 64 && shape.block != 128) {
    return invalid("on a GPU, block-sparse attention takes blocks of 64 or 128 tokens, not {}",
                   shape.block);
  }
  if (shape.tiles() > kMostTiles || int64_t{shape.heads} * shape.head_dim > INT32_MAX) {
    return invalid("on a GPU, block-sparse attention cannot take {} heads in {} tiles", shape.heads,
                   shape.tiles());
  }
  return {};
}

}  // namespace lockstep
