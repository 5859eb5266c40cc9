// Kernels that pass their tests on a GPU must pass on the simulation, or it is the one at fault.

#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/attention_batch.h"

namespace lockstep {
namespace {

class KnownKernels : public OnEachDevice {};
LS_ON_EACH_DEVICE(KnownKernels);

// Between them these have the kernels on mma.sync and on wgmma, in bf16 and f16, and merges across
// blocks.
TEST_P(KnownKernels, AttentionMatchesTheReference) {
  const struct {
    AttentionShape shape;  // heads, KV heads, head_dim, window
    int length;
    bool e4m3;
  } kCases[] = {{{8, 2, 128, 0}, 270, false},
                {{3, 1, 80, 100}, 400, true},
                {{9, 3, 64, 0}, 270, true},
                {{3, 1, 64, 0}, 2600, false}};
  for (const auto& [shape, n, e4m3] : kCases) {
    const AttentionContext context(shape, DType::kBF16, n, 1, e4m3);
    const std::vector<AttentionRun> runs = {
        {&context, {n - 21, n}}, {&context, {n - 1, n}}, {&context, {0, 37}}};
    const std::vector<Matrix> got = run_attention(backend(), runs, {.partial_slots = 64});
    Comparison comparison;
    for (size_t i = 0; i < runs.size(); ++i) {
      for (int t = 0; t < got[i].rows; ++t) {
        context.compare(static_cast<int>(runs[i].positions.begin) + t, got[i][t], comparison);
      }
    }
    EXPECT_TRUE(comparison.result()) << shape.head_dim;
    EXPECT_TRUE(same_bits(got[1], got[0].slice_rows({20, 21}))) << shape.head_dim;
  }
}

}  // namespace
}  // namespace lockstep
