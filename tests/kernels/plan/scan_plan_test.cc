#include "kernels/plan/scan_plan.h"

#include <gmock/gmock.h>

#include <set>

#include "kernels/plan/scan_tiling.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

constexpr RecurrentShape layer(int rank, int chunk, int head_dim = 64, int state = 128) {
  return {.heads = 64,
          .group_heads = 64,
          .groups = 1,
          .head_dim = head_dim,
          .state = state,
          .rank = rank,
          .angles = state / 4,
          .chunk = chunk};
}

std::string path_of(const RecurrentShape& shape, DType type = DType::kBF16) {
  return name_of(plan_scan(shape, type));
}

std::string refusal_of(const RecurrentShape& shape) {
  const Status status = check_recurrent_shape(shape);
  return status ? "" : status.error().message;
}

TEST(ScanPlan, GoesByTypeRowsAndWidths) {
  EXPECT_EQ(path_of(layer(1, 64)), "tensor-core+tensor-core");
  EXPECT_EQ(path_of(layer(4, 16)), "tensor-core+tensor-core");
  EXPECT_EQ(path_of(layer(2, 12, 48, 72)), "tensor-core+tensor-core");
  EXPECT_EQ(path_of(layer(8, 12)), "streamed+streamed");
  EXPECT_EQ(path_of(layer(2, 64, 128)), "streamed+streamed");
  EXPECT_EQ(path_of(layer(4, 64)), "streamed+streamed");
  EXPECT_EQ(path_of(layer(1, 64), DType::kF32), "generic+generic");
  EXPECT_EQ(path_of(layer(1, 64, 136)), "generic+generic");
  EXPECT_EQ(path_of(layer(4, 64, 64, 256)), "generic+generic");
}

TEST(ScanPlan, ListsWhatItSelectsOnAnyRank) {
  std::set<std::string> selected, listed;
  for (const ScanPath& path : selectable_scan_paths()) listed.insert(name_of(path));
  for (const DType type : {DType::kF32, DType::kBF16}) {
    for (const int rank : {1, 2, 4, 8}) {
      for (const int chunk : {1, 8, 12, 16, 32, 64, 256}) {
        for (int width = 8; width <= kMaxScanWidth; width += 8) {
          for (RecurrentShape shape : {layer(rank, chunk, width), layer(rank, chunk, 64, width)}) {
            const std::string whole = path_of(shape, type);
            selected.insert(whole);
            shape.heads = 3;
            shape.first_head = 61;
            ASSERT_EQ(path_of(shape, type), whole);
          }
        }
      }
    }
  }
  EXPECT_EQ(selected, listed);
}

TEST(ScanPlan, RefusesByName) {
  for (const int rank : {0, 3, 16, 32, 64}) {
    EXPECT_THAT(refusal_of(layer(rank, 4)), HasSubstr("mimo_rank is " + std::to_string(rank)));
  }
  EXPECT_THAT(refusal_of(layer(1, 64, 20)), HasSubstr("headdim is 20"));
  EXPECT_THAT(refusal_of(layer(1, 64, 64, 264)), HasSubstr("d_state is 264"));
  EXPECT_THAT(refusal_of(layer(1, 257)), HasSubstr("chunk_size is 257"));
  EXPECT_EQ(refusal_of(layer(8, 256, 256, 256)), "");
}

TEST(ScanScratch, HoldsAHeadOfTheMostChunks) {
  for (const RecurrentShape& shape : {layer(1, 64), layer(4, 16), layer(8, 12, 16, 72)}) {
    const int64_t bytes = scan_scratch_bytes_of(shape, 2048, 256);
    // 255 runs of one token, and one of the rest.
    const int chunks = 255 + ceil_div(2048 - 255, shape.chunk);
    for (const DType type : {DType::kF32, DType::kBF16}) {
      const ScanPath path = plan_scan(shape, type);
      const int heads = scan_heads_at_once(shape, path, chunks, bytes);
      ASSERT_GT(heads, 0);
      EXPECT_LE(lay_out_scan(shape, path, chunks, heads).bytes, bytes);
    }
  }
  EXPECT_EQ(scan_heads_at_once(layer(1, 64), {}, 1, 1024), 0);
}

TEST(ScanScratch, TakesLongPromptsInOnePass) {
  for (const auto& [shape, mebibytes] : {std::pair{layer(1, 64), 80}, {layer(4, 16), 200}}) {
    const int64_t bytes = scan_scratch_bytes_of(shape, 2048, 256);
    EXPECT_LT(bytes, mebibytes << 20);
    const int chunks = 2048 / shape.chunk + 15;
    EXPECT_EQ(scan_heads_at_once(shape, plan_scan(shape, DType::kBF16), chunks, bytes), 64);
  }
}

}  // namespace
}  // namespace lockstep
