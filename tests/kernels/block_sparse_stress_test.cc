// A ring fails only when its slots are reused, which takes many more tiles than resident blocks.

#include <algorithm>
#include <cstring>
#include <span>

#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/block_sparse_problem.h"

namespace lockstep {
namespace {

using Bytes = std::span<const std::byte>;

constexpr std::byte kUnwritten{0xff};  // NaN in every type

struct TileDamage {
  // Both have `tiles` equal parts.
  TileDamage(Bytes got, Bytes first, int64_t tiles) {
    const size_t size = got.size() / tiles;
    for (int tile = 0; tile < tiles; ++tile) {
      const Bytes own = got.subspan(tile * size, size);
      if (std::ranges::all_of(own, [](std::byte byte) { return byte == kUnwritten; })) {
        never_written.push_back(tile);
      } else if (std::memcmp(own.data(), &first[tile * size], size) != 0) {
        written_wrongly.push_back(tile);
      }
    }
  }

  std::vector<int> never_written, written_wrongly;
};

// An output of the op, and what the first call left in it.
class WatchedOutput {
 public:
  WatchedOutput(Backend& backend, void* data, int64_t bytes)
      : backend_(backend),
        data_(data),
        bytes_(bytes),
        nans_(backend, std::vector(bytes, kUnwritten)),
        host_(must(backend.allocate_host(bytes))) {}

  void spoil() { backend_.copy(data_, nans_.data(), bytes_); }

  TileDamage inspect(int64_t tiles) {
    backend_.copy(host_.get(), data_, bytes_);
    must(backend_.finish());
    const Bytes got(host_.get(), bytes_);
    if (first_.empty()) first_.assign(got.begin(), got.end());
    return {got, first_, tiles};
  }

 private:
  Backend& backend_;
  void* data_;
  int64_t bytes_;
  DeviceArray<std::byte> nans_;
  Buffer host_;
  std::vector<std::byte> first_;
};

class BlockSparseStress : public OnEachDevice {
 protected:
  // On a GPU, 1,280 tiles are three waves of up to three on each of 142 multiprocessors. The
  // simulated card gives every tile to one block, and the CPU has no ring, so they need few.
  void stress(int block) const {
    const bool gpu = GetParam() == "cuda";
    const int calls = gpu ? 300 : 3;
    const BlockSparseShape shape{2,          gpu ? 16 : 2, 2,    (gpu ? 40 : 3) * block,
                                 16 * block, 128,          block};
    BlockSparseProblem problem(shape, DType::kBF16, gpu ? 16 : 5);
    problem.draw_valid();
    problem.spoil_unseen();
    const DeviceBlockSparse device(backend(), problem);
    const BlockSparseAttention& op = device.op();
    WatchedOutput outputs[] = {{backend(), op.out.data, op.out.rows * op.out.row_bytes()},
                               {backend(), op.log_sum_exp, op.out.rows * int64_t{sizeof(float)}}};
    for (int call = 0; call < calls && !HasFailure(); ++call) {
      for (WatchedOutput& output : outputs) output.spoil();
      backend().run(op);
      must(device.status());
      for (WatchedOutput& output : outputs) {
        SCOPED_TRACE(
            fmt::format("the {} of call {}", &output == outputs ? "output" : "log-sum-exp", call));
        const TileDamage damage = output.inspect(shape.tiles());
        EXPECT_THAT(damage.never_written, testing::IsEmpty());
        EXPECT_THAT(damage.written_wrongly, testing::IsEmpty());
      }
    }
    EXPECT_TRUE(problem.matches(device.result(), block - 3));  // a row of every tile
  }
};
LS_ON_EACH_DEVICE(BlockSparseStress);

TEST_P(BlockSparseStress, EveryCallRepeatsTheFirstInBlocksOf64) { stress(64); }
TEST_P(BlockSparseStress, EveryCallRepeatsTheFirstInBlocksOf128) { stress(128); }

TEST(BlockSparseDamage, TellsTilesNeverWrittenFromTilesWrittenWrongly) {
  const std::vector<std::byte> first(8, std::byte{1});
  std::vector<std::byte> got = first;
  got[2] = got[3] = got[4] = kUnwritten;
  got[7] = std::byte{2};
  const TileDamage damage(got, first, 4);
  EXPECT_THAT(damage.never_written, testing::ElementsAre(1));
  EXPECT_THAT(damage.written_wrongly, testing::ElementsAre(2, 3));
}

}  // namespace
}  // namespace lockstep
