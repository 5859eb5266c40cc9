// Kernels are compiled with GCC's instrumentation for ThreadSanitizer, which makes a call before
// every load and store, and for some of UBSan's checks. Neither's library is linked: the calls come
// here.

#include "tests/kernels/simulated/machine/block.h"
#include "tests/kernels/simulated/machine/global_memory.h"
#include "tests/kernels/simulated/machine/shared_memory.h"

// The linker's bounds of the program, which holds kernels' constants and arguments.
extern "C" const char __executable_start[], _end[];

namespace lockstep::simulated {
namespace {

[[gnu::noinline]] void check_far_access(const void* address, size_t bytes, bool writes) {
  // Launchers are instrumented too, and run on the host's stack.
  if (!is_on_a_stack(__builtin_frame_address(0))) return;
  if (!writes && address >= __executable_start && address < _end) return;
  if (!check_shared_access(address, bytes, writes)) check_global_access(address, bytes, writes);
}

void check_access(const void* address, size_t bytes, bool writes) {
  if (!is_on_a_stack(address)) check_far_access(address, bytes, writes);
}

// How the data of each of UBSan's checks begins.
struct CheckPlace {
  const char* file;
  uint32_t line;
};

}  // namespace

extern "C" {

void __tsan_init() {}
void __tsan_vptr_update(void*, void*) {}
void __tsan_read_range(void* address, size_t bytes) { check_access(address, bytes, false); }
void __tsan_write_range(void* address, size_t bytes) { check_access(address, bytes, true); }

#define LS_ACCESS_HOOKS(bytes)                                                    \
  void __tsan_read##bytes(void* address) { check_access(address, bytes, false); } \
  void __tsan_write##bytes(void* address) { check_access(address, bytes, true); }

LS_ACCESS_HOOKS(1)
LS_ACCESS_HOOKS(2)
LS_ACCESS_HOOKS(4)
LS_ACCESS_HOOKS(8)
LS_ACCESS_HOOKS(16)

// The guard of a function's static variable.
uint8_t __tsan_atomic8_load(const uint8_t* at, int) {
  return __atomic_load_n(at, __ATOMIC_ACQUIRE);
}

void __ubsan_handle_type_mismatch_v1_abort(const CheckPlace* place, const void* address) {
  fault("misaligned: {} at {}:{}", address, place->file, place->line);
}

void __ubsan_handle_out_of_bounds_abort(const CheckPlace* place, intptr_t index) {
  fault("out of bounds: index {} at {}:{}", static_cast<int>(index), place->file, place->line);
}

// A GPU would give 0 or the sign, and this processor something else.
void __ubsan_handle_shift_out_of_bounds_abort(const CheckPlace* place, intptr_t, intptr_t count) {
  fault("a shift by {} at {}:{}", static_cast<int>(count), place->file, place->line);
}

}  // extern "C"

}  // namespace lockstep::simulated
