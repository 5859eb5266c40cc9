#include "tests/kernels/simulated/machine/global_memory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>

#include "base/check.h"
#include "base/range.h"
#include "tests/kernels/simulated/machine/block.h"

namespace lockstep::simulated {
namespace {

constexpr int kAlignment = 256;
// Unused bytes after a buffer, so that an overrun does not land in the next.
constexpr int kGapBytes = 64 << 10;

struct Free {
  void operator()(void* data) const { std::free(data); }
};

template <class T>
using Malloced = std::unique_ptr<T[], Free>;

struct GlobalBuffer {
  Malloced<std::byte> data;
  size_t bytes;
  Malloced<uint32_t> writers;  // for every 4 bytes; pages that are never touched cost nothing

  size_t offset_of(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(data.get());
  }
};

// Never destroyed, since statics may hold buffers.
auto& buffers = *new std::map<const void*, GlobalBuffer, std::greater<>>;
std::array<const GlobalBuffer*, 64> lately_found;  // by page
uint32_t newest = 0, settled = 0;                  // launches

// The buffer that the address is in, or in the gap of.
const GlobalBuffer* find(const void* address) {
  const auto holds = [&](const GlobalBuffer* buffer) {
    return buffer && buffer->offset_of(address) < buffer->bytes + kGapBytes;
  };
  auto& found = lately_found[reinterpret_cast<uintptr_t>(address) / 4096 % lately_found.size()];
  if (holds(found)) return found;
  const auto before = buffers.lower_bound(address);
  return before != buffers.end() && holds(&before->second) ? found = &before->second : nullptr;
}

void check_end(const GlobalBuffer& buffer, const void* address, size_t bytes) {
  if (buffer.offset_of(address) + bytes <= buffer.bytes) return;
  fault("out of bounds: {} bytes at offset {} of a buffer of {}", bytes, buffer.offset_of(address),
        buffer.bytes);
}

}  // namespace

std::byte* add_buffer(int64_t bytes) {
  auto* const data = static_cast<std::byte*>(
      std::aligned_alloc(kAlignment, round_up(bytes + kGapBytes, kAlignment)));
  auto* const writers = static_cast<uint32_t*>(std::calloc(bytes / 4 + 1, sizeof(uint32_t)));
  LS_CHECK(data && writers);
  std::memset(data, 0xff, bytes);
  GlobalBuffer& buffer = buffers[data];
  buffer.data.reset(data);
  buffer.bytes = bytes;
  buffer.writers.reset(writers);
  return data;
}

void remove_buffer(std::byte* data) {
  lately_found = {};
  buffers.erase(data);
}

void check_host_access(const void* address, size_t bytes) {
  if (const GlobalBuffer* const buffer = find(address)) check_end(*buffer, address, bytes);
}

void check_global_access(const void* address, size_t bytes, bool writes) {
  const GlobalBuffer* const buffer = find(address);
  if (!buffer) fault("out of bounds: {} is in none of the device's buffers", address);
  check_end(*buffer, address, bytes);
  const size_t offset = buffer->offset_of(address);
  uint32_t* const first = &buffer->writers[offset / 4];
  uint32_t* const end = &buffer->writers[(offset + bytes + 3) / 4];
  if (is_ordered()) {
    if (writes) std::fill(first, end, newest);
  } else if (writes) {
    fault("a write before await_earlier_kernels()");
  } else if (std::any_of(first, end, [](uint32_t writer) { return writer > settled; })) {
    fault("a read before await_earlier_kernels(), of what a kernel may still be writing");
  }
}

void begin_writes() { ++newest; }

void settle_writes(int but) { settled = std::max(settled, newest - but); }

}  // namespace lockstep::simulated
