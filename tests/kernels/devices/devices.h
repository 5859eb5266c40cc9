#pragma once

#include <gtest/gtest.h>

#include <string>

#include "kernels/backend.h"

namespace lockstep {

// The process's backend for "cpu" or "cuda", or null if this build or host has no such device.
Backend* shared_backend(const std::string& device);

class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!shared_backend(GetParam())) GTEST_SKIP() << "needs a CUDA build and a GPU";
  }

  Backend& backend() const { return *shared_backend(GetParam()); }
};

}  // namespace lockstep

#define LS_ON_EACH_DEVICE(Suite)                                           \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, testing::Values("cpu", "cuda"), \
                           [](const auto& test) { return test.param; })
