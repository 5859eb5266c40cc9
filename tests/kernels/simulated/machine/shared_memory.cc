#include "tests/kernels/simulated/machine/shared_memory.h"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "tests/kernels/simulated/machine/block.h"
#include "tests/kernels/simulated/machine/global_memory.h"

// Every kernel's `extern __shared__` array: see ../shadow/cuda_runtime.h. It is longer than any
// launch may use, so that an overrun is seen as one.
alignas(1024) thread_local std::byte
    lockstep_dynamic_shared[lockstep::simulated::kMostSharedBytes + 4096];

namespace lockstep::simulated {
namespace {

constexpr std::byte kPoison{0xff};

std::span<std::byte> whole, dynamic;
std::array<std::span<std::byte>, 2> statics;  // before and after the dynamic array

struct AsyncCopy {
  void* target;
  const void* source;
  int bytes, read;
  int group;
};

struct ThreadCopies {
  std::vector<AsyncCopy> started;
  int open_group = 0;
};

std::array<ThreadCopies, kMostThreads> copies;

// Times are counted in fences and blocks.
struct PieceWrite {
  uint64_t time = 0;
  int thread = 0;
};

uint64_t now = 0, block_start = 0;
std::array<uint64_t, kMostThreads> last_fences;
std::vector<PieceWrite> last_writes;  // of every 16 bytes

int find_storage(dl_phdr_info* program, size_t, void*) {
  for (const auto& segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
    if (segment.p_type != PT_TLS) continue;
    whole = {static_cast<std::byte*>(program->dlpi_tls_data), segment.p_memsz};
  }
  return 1;  // the program comes before its libraries
}

size_t offset_in(std::span<std::byte> part, const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(part.data());
}

}  // namespace

SharedMemory::SharedMemory(size_t dynamic_bytes) {
  dl_iterate_phdr(find_storage, nullptr);
  last_writes.resize(whole.size() / 16 + 1);
  dynamic = {lockstep_dynamic_shared, dynamic_bytes};
  const size_t start = offset_in(whole, dynamic.data());
  statics = {whole.first(start), whole.subspan(start + sizeof lockstep_dynamic_shared)};
  for (const auto part : statics) saved_.insert(saved_.end(), part.begin(), part.end());
}

SharedMemory::~SharedMemory() {
  const auto middle = saved_.begin() + std::ssize(statics[0]);
  std::copy(saved_.begin(), middle, statics[0].begin());
  std::copy(middle, saved_.end(), statics[1].begin());
}

void SharedMemory::poison() const {
  block_start = ++now;
  for (const auto part : {statics[0], dynamic, statics[1]}) {
    std::memset(part.data(), static_cast<int>(kPoison), part.size());
  }
}

size_t SharedMemory::static_bytes_written() const {
  size_t count = 0;
  for (const auto part : statics) count += part.size() - std::ranges::count(part, kPoison);
  return count;
}

bool check_shared_access(const void* address, size_t bytes, bool writes) {
  const size_t offset = offset_in(dynamic, address);
  if (offset < sizeof lockstep_dynamic_shared && offset + bytes > dynamic.size()) {
    fault("out of bounds: {} bytes at offset {} of {} in dynamic shared memory", bytes, offset,
          dynamic.size());
  }
  if (offset_in(whole, address) >= whole.size()) return false;
  if (writes) last_writes[offset_in(whole, address) / 16] = {now, thread_number()};
  return true;
}

void fence_shared_writes() { last_fences[thread_number()] = ++now; }

const void* swizzled_operand(uint32_t address) {
  const void* const piece = shared_pointer(swizzled(address), 16);
  const PieceWrite write = last_writes[offset_in(whole, piece) / 16];
  if (write.time >= block_start && last_fences[write.thread] <= write.time) {
    fault("wgmma reads what thread {} wrote and has not fenced", write.thread);
  }
  return piece;
}

// Addresses count from the dynamic array, which thus fits wgmma's descriptors, and wrap around.
uint32_t shared_address(const void* pointer) {
  if (offset_in(whole, pointer) > whole.size()) fault("{} is not in shared memory", pointer);
  return offset_in(dynamic, pointer);
}

void* shared_pointer(uint32_t address, int bytes) {
  if (address % bytes != 0) fault("misaligned: {} bytes at shared address {:#x}", bytes, address);
  std::byte* const pointer = dynamic.data() + static_cast<int32_t>(address);
  if (!check_shared_access(pointer, bytes, false))
    fault("out of bounds: shared address {:#x}", address);
  return pointer;
}

// A copy may land at any time until it is awaited, so its target holds neither the old bytes nor
// the new.
void start_copy(uint32_t target, const void* source, int bytes, int read) {
  if (reinterpret_cast<uintptr_t>(source) % bytes != 0) {
    fault("misaligned: an asynchronous copy of {} bytes from {}", bytes, source);
  }
  if (read > 0) check_global_access(source, read, false);
  void* const place = std::memset(shared_pointer(target, bytes), static_cast<int>(kPoison), bytes);
  ThreadCopies& own = copies[thread_number()];
  own.started.push_back({place, source, bytes, read, own.open_group});
}

void close_copy_group() { ++copies[thread_number()].open_group; }

void await_copy_groups(int pending) {
  ThreadCopies& own = copies[thread_number()];
  const auto later = std::ranges::find_if(
      own.started, [&](const AsyncCopy& copy) { return copy.group >= own.open_group - pending; });
  // The newest first: nothing orders two copies to one place, and a kernel would expect the other.
  for (auto copy = std::reverse_iterator(later); copy != own.started.rend(); ++copy) {
    check_shared_access(copy->target, copy->bytes, true);
    std::memset(copy->target, 0, copy->bytes);
    if (copy->read > 0) std::memcpy(copy->target, copy->source, copy->read);
  }
  own.started.erase(own.started.begin(), later);
}

void forget_copies() { copies[thread_number()].started.clear(); }

}  // namespace lockstep::simulated
