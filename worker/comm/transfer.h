#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep {

struct Send {
  int peer = 0;
  const std::byte* data = nullptr;
  int64_t bytes = 0;
};

struct Receive {
  int peer = 0;
  std::byte* data = nullptr;
  int64_t bytes = 0;
};

}  // namespace lockstep
