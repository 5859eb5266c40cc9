#pragma once

#include <cstddef>
#include <cstdint>

// The device's buffers, and which launch last wrote each of their words.

namespace lockstep::simulated {

std::byte* add_buffer(int64_t bytes);
void remove_buffer(std::byte* data);

// What begins in a buffer must end in it.
void check_host_access(const void* address, size_t bytes);
// For a thread. It must be within a buffer, and must not race with an earlier kernel.
void check_global_access(const void* address, size_t bytes, bool writes);

// Later writes are those of a new launch.
void begin_writes();
// What all launches but the newest `but` wrote may now be read without waiting.
void settle_writes(int but);

}  // namespace lockstep::simulated
