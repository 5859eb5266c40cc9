#pragma once

namespace lockstep::ptx {

inline void prefetch_sector(const void*) {}

}  // namespace lockstep::ptx
