// The simulation must catch what a GPU would get wrong.

#include <numeric>

#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/on_device.h"
#include "tests/kernels/simulated/faulty_kernel.h"
#include "tests/kernels/simulated/machine/device.h"

namespace lockstep {
namespace {

using enum Slip;

// Whether a sound launch and then one with the slip give back what the first was given.
bool survives(Slip slip) {
  constexpr int kRuns = 32;
  std::vector<uint32_t> words(size_t{kRuns} * kReversedRun);
  std::iota(words.begin(), words.end(), 0);
  Backend& backend = *shared_backend("simulated_h100");
  const DeviceArray<uint32_t> given(backend, words), reversed(backend, words);
  const DeviceArray<uint32_t> restored(backend, std::vector<uint32_t>(words.size()));
  reverse_runs(given.data(), reversed.data(), kRuns, kNone);
  reverse_runs(reversed.data(), restored.data(), kRuns, slip);
  EXPECT_EQ(reversed.read()[1], kReversedRun - 2);
  return restored.read() == words;
}

TEST(SimulatedFaults, MissingBarriersAndWaitsSpoilTheResultInAnyOrder) {
  for (int seed = 0; seed < 8; ++seed) {
    simulated::seed_orders(seed);
    EXPECT_TRUE(survives(kNone));
    for (const Slip slip : {kNoBarrier, kNoWarpBarrier, kNoWait, kWaitAfterBarrier, kEarlyRefill}) {
      EXPECT_FALSE(survives(slip)) << "slip " << static_cast<int>(slip) << ", seed " << seed;
    }
  }
}

TEST(SimulatedFaults, TheRestAbortByName) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const std::pair<Slip, const char*> kCases[] = {
      {kMisalignedCopy, "misaligned: an asynchronous copy"},
      {kMisalignedVector, "misaligned: .* at .*faulty_kernel.cu"},
      {kMisalignedMatrix, "misaligned: 16 bytes at shared address"},
      {kPastBuffer, "out of bounds: .* of a buffer of 65536"},
      {kPastShared, "out of bounds: .* of 2048 in dynamic shared memory"},
      {kPastArray, "out of bounds: index 129"},
      {kNoOptIn, "48128 bytes of dynamic shared memory and at least .* it asked for 0"},
      {kTooManyThreads, "no block has 1056"},
      {kDivergentBarrier, "divergence.*lanes 0x55555555 of warp 0 are at a barrier"},
      {kDivergentShuffle, "divergence.*lanes 0x55555555 of warp 0 are at a shuffle"},
      {kUnfencedOperand, "wgmma reads what thread .* has not fenced"},
      {kUnfencedSums, "a wgmma has no wgmma_fence"},
      {kChangedOperand, "an operand of a wgmma changed"},
      {kEarlyRead, "a read before await_earlier_kernels"},
      {kEarlyWrite, "a write before await_earlier_kernels"},
      {kNoAwait, "no thread of a grid called await_earlier_kernels"},
  };
  for (const auto& [slip, message] : kCases) EXPECT_DEATH(survives(slip), message) << message;
}

}  // namespace
}  // namespace lockstep
