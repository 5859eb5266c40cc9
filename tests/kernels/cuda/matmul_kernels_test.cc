// Every kernel and tiling that a matmul can be given to, against the generic kernel, bit for bit.

#include <optional>
#include <vector>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/matmul_launcher.h"
#include "kernels/cuda/memory.h"
#include "kernels/cuda/open_queue.h"
#include "tests/support/results.h"

namespace lockstep {
namespace {

void ok(cudaError_t error) { must(checked(error, "in a test")); }

class MatmulKernels : public testing::Test {
 protected:
  void SetUp() override {
    if (must(count_cuda_devices()) == 0) GTEST_SKIP() << "needs a GPU";
    opened_ = must(open_queue(0));
  }

  const Queue& queue() const { return opened_->queue; }

  // Makes random operands, and their product by the generic kernel.
  void pose(const MatmulShape& shape, int tokens) {
    buffers_.clear();
    x_ = tensor(DType::kBF16, tokens, shape.inputs);
    weight_ = tensor(DType::kBF16, shape.outputs, shape.inputs);
    expected_ = tensor(shape.out, tokens, shape.outputs);
    out_ = tensor(shape.out, tokens, shape.outputs);
    ok(enqueue(queue(), FillDummy{.out = x_, .key = 11, .spread = 3}));
    ok(enqueue(queue(), FillDummy{.out = weight_, .key = 12, .spread = 1}));
    ok(enqueue_generic(queue(), {x_, weight_, expected_}));
    ok(cudaStreamSynchronize(queue().stream));
  }

  // An op on the first tokens, its output filled with NaN.
  Matmul poisoned(int tokens) const {
    ok(cudaMemsetAsync(out_.data, 0xff, tokens * out_.stride * size_of(out_.dtype),
                       queue().stream));
    return {x_.first_rows(tokens), weight_, out_.first_rows(tokens)};
  }

  bool matches(const Matmul& op) const {
    const Buffer flag = must(allocate_pinned(sizeof(int)));
    int& differs = *reinterpret_cast<int*>(flag.get()) = 0;
    ok(enqueue_compare(queue(), op.out, expected_, &differs));
    ok(cudaStreamSynchronize(queue().stream));
    return differs == 0;
  }

 private:
  Tensor tensor(DType dtype, int rows, int columns) {
    const int64_t stride = round_up(columns, 8);
    buffers_.push_back(must(allocate_on_device(rows * stride * size_of(dtype))));
    return {buffers_.back().get(), dtype, rows, columns, stride};
  }

  std::optional<OpenQueue> opened_;
  std::vector<Buffer> buffers_;
  Tensor x_, weight_, expected_, out_;
};

TEST_F(MatmulKernels, TheComparisonSeesOneChangedBit) {
  pose({40, 64, DType::kF32}, 3);
  const Matmul op = poisoned(3);
  ok(enqueue_generic(queue(), op));
  ASSERT_TRUE(matches(op));
  uint32_t last = 0;
  ok(cudaMemcpy(&last, op.out.row<float>(2) + 39, sizeof last, cudaMemcpyDefault));
  last ^= 1;
  ok(cudaMemcpyAsync(op.out.row<float>(2) + 39, &last, sizeof last, cudaMemcpyDefault,
                     queue().stream));
  EXPECT_FALSE(matches(op));
}

TEST_F(MatmulKernels, EveryStreamTilingGivesTheSameBits) {
  pose({203, 4160, DType::kF32}, 37);  // every ring wraps, and every edge is ragged
  for (const int warps : {1, 2, 4}) {
    for (const int token_tiles : {1, 2, 4}) {
      for (const int stages : {2, 3, 8}) {
        const StreamTiling tiling{warps, token_tiles, stages};
        if (tiling.shared_bytes() > queue().gpu.block_shared_bytes) continue;
        const Matmul op = poisoned(37);
        ok(enqueue_stream(queue(), op, tiling));
        EXPECT_TRUE(matches(op)) << warps << " " << token_tiles << " " << stages;
      }
    }
  }
}

// Admission tries the two ends of a band; this tries every count between them.
TEST_F(MatmulKernels, CublasLtGivesTheSameBitsAtEveryTokenCount) {
  constexpr int kMostTokens = 2048;
  for (const MatmulShape shape :
       {MatmulShape{6144, 4096}, {4096, 14336}, {576, 1536}, {8200, 576, DType::kF32}}) {
    MatmulLauncher launcher(queue());
    must(launcher.admit({&shape, 1}, kMostTokens));
    pose(shape, kMostTokens);
    int by_vendor = 0;
    for (int tokens = 1; tokens <= kMostTokens; ++tokens) {
      const Matmul op = poisoned(tokens);
      by_vendor += launcher.plan(op).kernel == MatmulKernel::kVendor;
      ok(launcher.enqueue(op));
      ASSERT_TRUE(matches(op)) << shape.outputs << " x " << shape.inputs << " at " << tokens;
    }
    EXPECT_GT(by_vendor, 0) << shape.outputs << " x " << shape.inputs;
  }
}

}  // namespace
}  // namespace lockstep
