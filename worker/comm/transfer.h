#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

struct Send {
  int peer = 0;
  const std::byte* data = nullptr;
  int64_t bytes = 0;
};

// A send of which only the first `*filled` bytes matter. That count is in the backend's memory, is
// read when the exchange runs, and is clamped to the room.
struct PartialSend {
  Send room;
  const int64_t* filled = nullptr;
};

inline std::vector<Send> whole_sends(std::span<const PartialSend> sends) {
  std::vector<Send> whole;
  for (const PartialSend& send : sends) whole.push_back(send.room);
  return whole;
}

struct Receive {
  int peer = 0;
  std::byte* data = nullptr;
  int64_t bytes = 0;
};

}  // namespace lockstep
