#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "kernels/backend.h"

namespace lockstep {

// "cpu" and "cuda". The programs of tests/kernels/simulated define both functions for themselves,
// and have simulated cards instead.
std::vector<std::string> tested_devices();

// The process's backend for "cpu" or one of those, or null if this build or host has no such
// device.
Backend* shared_backend(const std::string& device);

class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!shared_backend(GetParam())) GTEST_SKIP() << "needs a CUDA build and a GPU";
  }

  Backend& backend() const { return *shared_backend(GetParam()); }
  // The CUDA kernels then run on one core, which is too slow for large cases.
  bool simulated() const { return GetParam().starts_with("simulated"); }
};

}  // namespace lockstep

#define LS_ON_EACH_DEVICE(Suite)                                                \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, testing::ValuesIn(tested_devices()), \
                           [](const auto& test) { return test.param; })
