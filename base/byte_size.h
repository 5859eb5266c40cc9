#pragma once

#include <fmt/core.h>

#include <cstdint>

namespace lockstep {

// Formats as "1.50 GiB".
struct ByteSize {
  int64_t bytes = 0;
};

}  // namespace lockstep

template <>
struct fmt::formatter<lockstep::ByteSize> {
  constexpr auto parse(format_parse_context& context) { return context.begin(); }

  auto format(lockstep::ByteSize size, format_context& context) const {
    constexpr const char* kUnits[] = {"KiB", "MiB", "GiB", "TiB"};
    double value = static_cast<double>(size.bytes) / 1024;
    int unit = 0;
    for (; value >= 1024 && unit < 3; ++unit) value /= 1024;
    return fmt::format_to(context.out(), "{:.2f} {}", value, kUnits[unit]);
  }
};
