#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace lockstep::simulated {

// To the host's compiler `__shared__` is `thread_local`, the one storage class that fits both its
// static and its extern form. So shared memory is the program's thread-local storage. This borrows
// it for a launch, during which nothing else runs on the host's thread, and then restores it.
class SharedMemory {
 public:
  explicit SharedMemory(size_t dynamic_bytes);
  SharedMemory(const SharedMemory&) = delete;
  ~SharedMemory();

  // Fills it with 0xff, which is NaN in every type.
  void poison() const;
  // Since it was poisoned. The kernel declares at least so many.
  size_t static_bytes_written() const;

 private:
  std::vector<std::byte> saved_;
};

// False if the address is not in shared memory at all.
bool check_shared_access(const void* address, size_t bytes, bool writes);

// The 16 bytes that wgmma finds at an address with the 128-byte swizzle. Their writer must have
// fenced them.
const void* swizzled_operand(uint32_t address);

constexpr uint32_t swizzled(uint32_t address) { return address ^ address / 128 % 8 * 16; }

// Drops the asynchronous copies that the thread's predecessor never awaited.
void forget_copies();

}  // namespace lockstep::simulated
