#pragma once

#include <random>
#include <vector>

#include "kernels/block_sparse_checks.h"
#include "tests/kernels/matrix/on_device.h"

namespace lockstep {

std::string name_of(const BlockSparseShape& shape);

struct BlockSparseResult {
  Matrix out;
  Matrix log_sum_exp;  // one column
};

// The inputs of BlockSparseAttention, on the host.
struct BlockSparseProblem {
  // Scores are a few units apart. Each list has from 0 to `list_length` different blocks in a
  // random order, and then entries that are out of range.
  BlockSparseProblem(const BlockSparseShape& shape, DType type, int list_length, uint64_t seed = 1);

  // Gives the key blocks random valid lengths, of which some are full and some are 0.
  void draw_valid();
  // Puts NaN in the keys and values that are past a valid length or in no list.
  void spoil_unseen();

  int32_t* list(int64_t tile) { return lists.data() + tile * list_length; }

  // Compares every `step`-th row with a float64 reference under a dense mask.
  testing::AssertionResult matches(const BlockSparseResult& got, int step = 1) const;

  BlockSparseShape shape;
  DType type;
  int list_length;
  float scale = 0.11f;
  Matrix q, k, v;
  std::vector<int32_t> lists, counts;
  std::vector<int32_t> valid;  // optional

 private:
  int row_of(int batch, int head, int heads, int token, int tokens) const;
  // How often the tile's list lets its queries see each key, causality aside.
  std::vector<int> mask_of(int tile) const;

  std::mt19937_64 generator_;
};

// A problem in a backend's memory, with outputs of NaN, and a scratch and a fault of other bits.
class DeviceBlockSparse {
 public:
  DeviceBlockSparse(Backend& backend, const BlockSparseProblem& problem);

  const BlockSparseAttention& op() const { return op_; }
  // These wait for the queue.
  BlockSparseResult result() const { return {out_.read(), log_sum_exp_.read()}; }
  Status status() const { return status_of(fault_.read()[0], op_); }

 private:
  DeviceMatrix q_, k_, v_, out_, log_sum_exp_;
  DeviceArray<int32_t> lists_, counts_, valid_;
  DeviceArray<BlockSparseFault> fault_;
  DeviceArray<uint8_t> scratch_;
  BlockSparseAttention op_;
};

}  // namespace lockstep
