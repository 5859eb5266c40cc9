// Takes the place of ../devices/devices.cc, so that op tests run on the simulated GPU.

#include <fmt/core.h>

#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/plan/cards.h"
#include "tests/kernels/simulated/gpu/simulated_backend.h"

namespace lockstep {
namespace {

class SimulationListener : public testing::EmptyTestEventListener {
  // The flag is 0 unless it is given, so a test has the same orders in every run.
  void OnTestStart(const testing::TestInfo&) override {
    simulated::seed_orders(GTEST_FLAG_GET(random_seed));
  }

  void OnTestProgramEnd(const testing::UnitTest&) override {
    for (const auto& [op, work] : simulated_work()) {
      if (work.products == 0) continue;
      fmt::print("{}: {} launches, {} mma, {} blocks of ldmatrix with {} bank conflicts\n", op,
                 work.launches, work.products, work.matrix_blocks,
                 work.matrix_passes - work.matrix_blocks);
    }
  }
};

[[maybe_unused]] const bool kListens =
    (testing::UnitTest::GetInstance()->listeners().Append(new SimulationListener), true);

}  // namespace

// The second has no wgmma, no overlapping kernels, and the least shared memory.
std::vector<std::string> tested_devices() { return {"simulated_h100", "simulated_a10"}; }

Backend* shared_backend(const std::string& device) {
  static const std::unique_ptr<Backend> cpu = open_cpu_backend();
  static const std::unique_ptr<Backend> h100 = open_simulated_backend(kH100);
  static const std::unique_ptr<Backend> a10 = open_simulated_backend(kA10);
  return (device == "cpu" ? cpu : device == "simulated_h100" ? h100 : a10).get();
}

}  // namespace lockstep
